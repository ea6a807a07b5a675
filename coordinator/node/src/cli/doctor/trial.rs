//! Real jails and a real Fossil client, started as the node starts them, in a directory that goes
//! afterwards.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use ocx_protocol::report::Exit;
use ocx_protocol::wire::{self, Jail, Tree};

use super::context::Doctor;
use super::policy::LABEL;
use super::report::{Finding, Problem, failure, warning};
use super::server::{host_of, is_address};
use crate::config::read_text;
use crate::keeper::client::Keeper;
use crate::keeper::{Spec, Target};
use crate::tree;
use ocx_core::config::ProjectConfig;
use ocx_core::jail::{SYSTEM, fossil_prefix};
use ocx_core::run::machine::End;

const TIMEOUT: Duration = Duration::from_secs(60);
const COMPILE: &str = "command -v cc >/dev/null || { echo none; exit; }; cd /tmp && \
    printf '#include <stdio.h>\\nint main(void) { return puts(\"built\") < 0; }\\n' >trial.c && \
    cc -o trial trial.c && ./trial";

/// The doctor's directory, among the workspaces.
pub struct Trial<'a> {
    doctor: &'a Doctor<'a>,
    /// No `process.user` starts with a dot.
    pub directory: PathBuf,
    made_work: bool,
    /// Only one doctor works at a time, so each can clear up after one that was killed.
    _lock: File,
}

impl<'a> Trial<'a> {
    /// Makes the directory, which is also the check of the state.
    pub fn begin(doctor: &'a Doctor<'a>) -> Result<(Self, String), Problem> {
        let Doctor { config, account, .. } = doctor;
        let state = config.state.display();
        let work = config.paths().work();
        let directory = work.join(".doctor");
        let made_work = !work.exists();
        let foreign = |path: &Path| {
            let owner = path.symlink_metadata().ok()?.uid();
            (owner != account.uid.as_raw()).then(|| format!("uid {owner} owns {}", path.display()))
        };
        let paths = config.paths();
        if let Some(found) =
            [&work, &paths.store(), &paths.lock()].iter().find_map(|it| foreign(it))
        {
            return Err(failure(found, format!("chown -R {account}: {state}")));
        }
        let begin = || {
            let lock = File::open(&*config.state)?;
            lock.lock()?;
            tree::remove(&directory)?;
            tree::make_private(&directory.join("workspace")).map(|()| lock)
        };
        let lock = begin().map_err(|cause| {
            let fix = format!("install -d -o {account} -g {} -m 700 {state}", account.gid);
            failure(format!("{account} cannot write in {state}: {cause}"), fix)
        })?;
        let fact = format!("{account} can write in {state}");
        Ok((Self { doctor, directory, made_work, _lock: lock }, fact))
    }

    /// Leaves the state as it was found.
    pub async fn end(self) -> Result<()> {
        Keeper::clear(&self.directory.join("keeper")).await?;
        tree::remove(&self.directory)?;
        let paths = self.doctor.config.paths();
        // A node that has started meanwhile counts on the directory.
        if self.made_work && !paths.lock().exists() {
            let _ = fs::remove_dir(paths.work());
        }
        Ok(())
    }

    /// Runs what runs commonly do. Returns whether jails can be built at all.
    pub async fn examine_jails(&self, has_release: bool, fossil: Option<&Path>) -> bool {
        let report = self.doctor.report;
        let config = self.doctor.config;
        let built = self.in_jail(self.jail(&["true"])).await.map_err(|why| {
            failure(why, "see the jailer's log; it must run as root, and not in a container")
        });
        if !report.add("jail", built.map(|_| "a command ran in one".into())) {
            report.skip("other trial jails");
            return false;
        }
        report.add("id mapping", self.id_mapping().await);
        report.add("cc in a jail", self.compile().await);
        let ocx2 = has_release.then(|| config.release.join("ocx2"));
        for (name, program, argument, shown) in [
            ("ocx2", ocx2.as_deref(), "--version", Some(config.release.as_str().to_owned())),
            ("fossil", fossil, "version", fossil.and_then(fossil_prefix)),
        ] {
            let Some(program) = program.map(Path::to_string_lossy) else { continue };
            let mut jail = self.jail(&[&program, argument]);
            jail.read_only.extend(shown);
            let fix = format!("let every user run {program}, and keep its libraries below /usr");
            let said = self.in_jail(jail).await.map_err(|why| failure(why, fix));
            let said = if name == "ocx2" {
                said.and_then(|said| of_this_release(&program, said))
            } else {
                said
            };
            report.add(&format!("{name} in a jail"), said);
        }
        true
    }

    async fn id_mapping(&self) -> Finding {
        let workspace = self.directory.join("workspace");
        let work = self.doctor.config.paths().work();
        let mut jail = self.jail(&["touch", "/workspace/made"]);
        let source = workspace.display().to_string();
        jail.trees.push(Tree { source, at: "/workspace".into(), writable: true });
        let fix = "keep `state` on ext4, XFS or Btrfs, with no mount below it";
        self.in_jail(jail).await.map_err(|why| failure(why, fix))?;
        let owner = workspace.join("made").symlink_metadata().map(|it| it.uid()).ok();
        if owner != Some(self.doctor.account.uid.as_raw()) {
            return Err(failure("a file that a jail made is not the node's", fix));
        }
        Ok(format!("what a jail writes below {} is the node's", work.display()))
    }

    async fn compile(&self) -> Finding {
        let fix = "install the C library's headers (libc6-dev), and keep /etc/alternatives and \
                   /etc/ld.so.cache in always_read_only";
        let said = self.in_jail(self.jail(&["sh", "-c", COMPILE])).await;
        if said.map_err(|why| failure(why, fix))? != "none" {
            Ok("it built a program, which ran".into())
        } else if let Ok(cc) = which::which_in("cc", Some("/usr/bin:/bin"), "/") {
            Err(failure(format!("the host has {}, but a jail cannot find it", cc.display()), fix))
        } else {
            Ok("this host has none to try".into())
        }
    }

    /// Whether Fossil's own client reaches the server, as it must to keep the mirror.
    pub async fn mirror(&self, project: &ProjectConfig, fossil: &Path) -> Finding {
        let home = self.directory.display().to_string();
        let mut env = vec![("FOSSIL_HOME".into(), home.clone())];
        env.extend(crate::config::authorities(project).map(|file| ("SSL_CERT_FILE".into(), file)));
        let target = Target::Unconfined { command: fetch(fossil, project), env, cwd: home };
        let fix = if project.url.is_https() && is_address(&host_of(&project.url)) {
            "Fossil matches a certificate by name only, so put a host name in `url` and in the \
             server's certificate"
        } else {
            "see that `fossil clone` works from this host; for a private authority, set ca_file"
        };
        fetched(self.run(target).await).map_err(|why| {
            failure(format!("Fossil's own client cannot reach {}: {why}", project.url), fix)
        })?;
        Ok("Fossil's own client reaches the server".into())
    }

    /// Whether a jail with the host's network finds and trusts the project's server.
    pub async fn examine_network(&self, name: &str, project: &ProjectConfig, fossil: &Path) {
        let doctor = self.doctor;
        let title = |what| format!("{name} {what} in a jail");
        if !doctor.shares_network() {
            let fix = "none, unless runs need it: then set network = true there and for their user";
            let found = "not checked, since the jailer's policy gives no jail the host's network";
            doctor.report.add(&title("DNS and certificates"), Err(warning(found, fix)));
            return;
        }
        // It is no failure while no run can meet it.
        let used = project.user.values().any(|user| user.network);
        let weigh = |finding: Finding| if used { finding } else { finding.map_err(Problem::minor) };
        let found = self.resolve(project).await;
        let resolves = found.is_ok();
        doctor.report.add(&title("DNS"), weigh(found));
        if resolves && project.url.is_https() {
            doctor.report.add(&title("certificates"), weigh(self.trust(project, fossil).await));
        }
    }

    async fn resolve(&self, project: &ProjectConfig) -> Finding {
        let host = host_of(&project.url);
        if is_address(&host) {
            return Ok(format!("{host} needs no lookup"));
        }
        let jail = self.networked(&["getent", "ahosts", &host], &["/etc/resolv.conf"])?;
        self.in_jail(jail).await.map_err(|why| {
            let fix = "put the name in DNS: a jail has /etc/resolv.conf, but not the host's \
                       /etc/hosts or name services";
            failure(format!("cannot look up {host}: {why}"), fix)
        })?;
        Ok(format!("{host} is found"))
    }

    async fn trust(&self, project: &ProjectConfig, fossil: &Path) -> Finding {
        let command = fetch(fossil, project);
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        let mut jail = self.networked(&command, &["/etc/ssl/certs"])?;
        if !is_address(&host_of(&project.url)) {
            jail.read_only.push("/etc/resolv.conf".into());
        }
        jail.read_only.extend(fossil_prefix(fossil));
        let Err(why) = fetched(self.in_jail(jail.clone()).await) else {
            return Ok("/etc/ssl/certs vouches for the server".into());
        };
        let fix = "copy its authority's certificate to /usr/local/share/ca-certificates/NAME.crt, \
                   and run update-ca-certificates";
        if let Some(Ok(text)) = project.ca_file.as_deref().map(read_text) {
            jail.files.push(wire::File { at: "/ca.pem".into(), text });
            jail.env.push("SSL_CERT_FILE=/ca.pem".into());
            if fetched(self.in_jail(jail).await).is_ok() {
                return Ok("ca_file vouches for the server, and a run's clone gets a copy".into());
            }
        }
        let found = format!("Fossil cannot reach {}: {why}", project.url);
        Err(failure(found, format!("use a host name that the server's certificate bears; {fix}")))
    }

    /// A jail with the host's network, and with `paths` if the policy allows them.
    fn networked(&self, command: &[&str], paths: &[&str]) -> Result<Jail, Problem> {
        let paths: Vec<String> = paths.iter().map(|&path| path.to_owned()).collect();
        self.doctor.shows(&paths).map_err(Problem::minor)?;
        let mut jail = Jail { network: true, ..self.jail(command) };
        jail.read_only.extend(paths);
        let text = "127.0.0.1 localhost\n::1 localhost\n".into();
        jail.files.push(wire::File { at: "/etc/hosts".into(), text });
        Ok(jail)
    }

    pub fn jail(&self, command: &[&str]) -> Jail {
        let always = self.doctor.config.always_read_only.iter().map(|path| path.as_str());
        let [proc, dev, tmp] = ["/proc", "/dev", "/tmp"].map(|at| Some(at.to_owned()));
        Jail {
            label: LABEL.into(),
            uid: 1000,
            gid: 1000,
            read_only: SYSTEM.into_iter().chain(always).map(Into::into).collect(),
            proc,
            dev,
            tmp,
            command: command.iter().map(|&word| word.into()).collect(),
            env: vec!["PATH=/usr/local/bin:/usr/bin:/bin".into(), "HOME=/tmp".into()],
            cwd: "/".into(),
            ..Jail::default()
        }
    }

    pub async fn in_jail(&self, jail: Jail) -> Result<String, String> {
        let mut wanted = self.doctor.limited(jail, TIMEOUT);
        // The keeper watches the time, and the policy's ceiling has a check of its own.
        wanted.jail.limits.seconds = None;
        self.run(Target::Jail(self.doctor.config.jailer.to_path_buf(), wanted.into())).await
    }

    /// The command's last words if it succeeds, and else what went wrong.
    async fn run(&self, target: Target) -> Result<String, String> {
        let keeper = self.directory.join("keeper");
        let never = std::future::pending::<()>();
        let spec = Spec::helper(target, TIMEOUT, Vec::new());
        let outcome = Keeper::once(&keeper, spec, String::new(), never).await;
        let outcome = outcome.map_err(|error| format!("{error:#}"))?;
        let words = outcome.last_words();
        Err(match outcome.end {
            End::Exited(Exit::Code(0)) => return Ok(words),
            End::Exited(_) if !words.is_empty() => words,
            End::Exited(Exit::Code(code)) => format!("exit code {code}"),
            End::Exited(Exit::Signal(signal)) => format!("killed by {signal}"),
            End::TimedOut => format!("not done in {} s", TIMEOUT.as_secs()),
            End::Limit(limit) => format!("it reached the node's default {limit} limit"),
            End::Failed(why) | End::Lost(why) => why,
        })
    }
}

/// A node and the `ocx2` in its jails speak to each other, so they must be of one release.
fn of_this_release(program: &str, version: String) -> Finding {
    let wanted = concat!("ocx2 ", env!("CARGO_PKG_VERSION"));
    if version == wanted {
        return Ok(version);
    }
    let found = format!("{program} calls itself {version:?}, and this node needs {wanted}");
    Err(failure(found, format!("install -D \"$(command -v ocx2)\" {program}")))
}

/// Has Fossil's client read one public page, which takes no login and no lock.
fn fetch(fossil: &Path, project: &ProjectConfig) -> Vec<String> {
    let page = format!("{}/login", project.url);
    [&*fossil.to_string_lossy(), "test-httpmsg", "--out", "/dev/null", &page].map(Into::into).into()
}

/// That command exits 0 whatever happens, and is silent if all is well.
fn fetched(said: Result<String, String>) -> Result<(), String> {
    let said = said?;
    said.split(" / ").next().filter(|first| !first.is_empty()).map_or(Ok(()), |it| Err(it.into()))
}
