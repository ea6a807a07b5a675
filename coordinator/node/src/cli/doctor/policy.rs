//! The jailer's policy against the node's configuration. The jailer is asked, so what counts is the
//! policy in force, not its file.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use ocx_protocol::wire::{self, Home, Jail, Reply, Tree};

use super::context::Doctor;
use super::links;
use super::report::{Finding, Problem, failure, warning};
use crate::jailer::{self, Asked, Unanswered};
use crate::run::consent;
use ocx_core::config::{LimitsConfig, PatternFile, UserConfig};
use ocx_core::ids::ProjectName;
use ocx_core::jail::{self, SYSTEM, Wanted};

/// Names the doctor's requests in the jailer's log.
pub const LABEL: &str = "doctor";

/// A jail that asks for nothing.
fn bare() -> Jail {
    Jail { label: LABEL.into(), command: vec!["true".into()], cwd: "/".into(), ..Jail::default() }
}

fn in_policy(change: impl std::fmt::Display) -> String {
    format!("in the jailer's policy, {change}; then restart the jailer")
}

fn left_out(refused: &[&str]) -> Finding {
    if refused.is_empty() {
        return Ok("jails get all of it that this host has".into());
    }
    let found = format!("jails go without {refused:?}, so tools that read them may fail");
    let add = in_policy("add them to read_only");
    Err(warning(found, format!("leave them out of read_only_if_allowed; or, {add}")))
}

/// The jailer's reason, without the advice that it words for the sender of a run.
fn reason(why: &str) -> &str {
    why.split("; ").next().unwrap_or(why)
}

impl Doctor<'_> {
    /// Whether the jailer answers this user.
    pub fn jailer(&self) -> Finding {
        let socket = self.config.jailer.display();
        let account = self.account;
        self.allows(bare(), |why| failure(why, "see its log"))?;
        Ok(format!("it answers {account} at {socket}"))
    }

    fn wrong_user(&self) -> String {
        let account = self.account;
        format!(
            "make {account} the policy's coordinator_user and the socket's owner; if the node runs \
             as another user, check as that one"
        )
    }

    /// Compares the two. Returns whether the policy allows the trial jails.
    pub fn examine_policy(&self, fossil: Option<&Path>) -> bool {
        let config = self.config;
        let report = self.report;
        let always = config.always_read_only.iter().map(|it| it.as_str().to_owned()).collect();
        let mut allowed = report.add("policy workspaces", self.workspaces());
        for (title, paths) in [
            ("policy system", SYSTEM.map(Into::into).to_vec()),
            ("policy always_read_only", always),
            ("policy release", vec![config.release.as_str().to_owned()]),
            ("policy fossil", fossil.and_then(jail::fossil_prefix).into_iter().collect()),
        ] {
            allowed &= paths.is_empty() || report.add(title, self.shows(&paths));
        }
        let (shown, refused) = self.optional_mounts();
        report.add("policy read_only_if_allowed", left_out(&refused));
        report.add("links into /etc", links::examine(config, &shown, &refused));
        report.add("policy homes", self.homes());
        report.add("policy network", self.network());
        report.add("policy time", self.time());
        report.add("limits", self.limits());
        if fossil.is_none() {
            return allowed;
        }
        for (name, project) in &config.project {
            for pattern in project.patterns() {
                report
                    .add(&format!("{name} command {}", pattern.name), self.pattern(name, pattern));
            }
            if let Some(ci) = &project.ci {
                report.add(&format!("{name} jobs"), self.job_jail(name, project, ci));
            }
        }
        allowed
    }

    /// Every configured user, with the name of its table.
    pub fn users(&self) -> impl Iterator<Item = (String, &UserConfig)> {
        self.config.project.iter().flat_map(|(project, it)| {
            it.user.iter().map(move |(name, user)| (format!("project.{project}.user.{name}"), user))
        })
    }

    /// Whether a jail may share the host's network.
    pub fn shares_network(&self) -> bool {
        self.allows(Jail { network: true, ..bare() }, |why| failure(why, "")).is_ok()
    }

    /// Whether a jail may be shown `paths`.
    pub fn shows(&self, paths: &[String]) -> Finding {
        for path in paths {
            self.allows(Jail { read_only: vec![path.clone()], ..bare() }, |why| {
                failure(why, in_policy(format_args!("add {path:?} to read_only")))
            })?;
        }
        Ok(format!("jails may read {}", paths.join(", ")))
    }

    /// What the host has of `read_only_if_allowed`: the paths that the policy allows, and the rest.
    fn optional_mounts(&self) -> (Vec<&str>, Vec<&str>) {
        let present = self.config.read_only_if_allowed.iter().filter(|path| path.exists());
        present.map(|path| path.as_str()).partition(|&path| self.shows(&[path.into()]).is_ok())
    }

    /// Its secrets have checks of their own, so the jailer is asked without them.
    fn pattern(&self, project: &ProjectName, file: PatternFile<'_>) -> Finding {
        let pattern = file.path.display();
        let asked =
            consent::ask_for_pattern(self.config, project, file, |_, _| Ok(Default::default()));
        asked.map_err(|error| failure(format!("{error:#}"), "see the jailer's log"))?.map_err(
            |refusal| {
                let found = format!("every run of {pattern} would be refused: {refusal}");
                failure(found, format!("change that file; or, {}", in_policy("allow it")))
            },
        )?;
        Ok(format!("the jailer allows {pattern}"))
    }

    fn workspaces(&self) -> Finding {
        let work = self.config.paths().work();
        let source = work.join(".none").display().to_string();
        let trees = vec![Tree { source, at: "/workspace".into(), writable: true }];
        let change = format!("set workspaces = {work:?}, a path with no symbolic link in it");
        self.allows(Jail { trees, ..bare() }, |why| failure(why, in_policy(change)))?;
        Ok(format!("jails may write below {}", work.display()))
    }

    fn homes(&self) -> Finding {
        let mut count = 0;
        for (table, user) in self.users() {
            for path in user.homes.iter().map(|it| it.as_str()) {
                let homes = vec![Home { source: path.into(), at: "/home".into() }];
                self.allows(Jail { homes, ..bare() }, |why| {
                    let list = in_policy(format_args!("list {path:?} in homes"));
                    let fix =
                        format!("drop it from {table}.homes; or see that root owns it and, {list}");
                    failure(why, fix)
                })?;
                count += 1;
            }
        }
        Ok(if count == 0 { "no user has any" } else { "it lists every user's" }.into())
    }

    fn network(&self) -> Finding {
        let Some((table, _)) = self.users().find(|(_, user)| user.network) else {
            return Ok("no user has the host's network".into());
        };
        self.allows(Jail { network: true, ..bare() }, |why| {
            let fix = format!("drop that line; or, {}", in_policy("set network = true"));
            failure(format!("{table} has network = true, but {why}"), fix)
        })?;
        Ok("jails may share the host's network".into())
    }

    fn time(&self) -> Finding {
        let wall = self.config.limits.max_wall();
        for (key, time) in [("limits.max.wall", wall), ("step_wall", self.config.step_wall)] {
            let seconds = self.limited(bare(), time.0).jail.limits.seconds;
            let limits = wire::Limits { seconds, ..Default::default() };
            self.allows(Jail { limits, ..bare() }, |why| {
                let raise = format!("raise max_seconds to {}", seconds.unwrap_or_default());
                let fix = format!("lower {key}; or, {}", in_policy(raise));
                failure(format!("{key} is {time}, but {why}"), fix)
            })?;
        }
        Ok(format!("a jail may last the node's longest wall, {wall}"))
    }

    /// Tries modest limits, which only need a cgroup, and then the greatest that the node names.
    fn limits(&self) -> Finding {
        let limits = wire::Limits {
            seconds: None,
            memory: Some(16 << 20),
            pids: Some(1),
            millicpus: Some(10),
        };
        self.allows(Jail { limits, ..bare() }, |why| {
            let found = format!(
                "memory, pids and cpus are inactive, so a run that names one is refused: {why}"
            );
            warning(found, "start the jailer from ocx-jailer.service, on a host with cgroup v2")
        })?;
        let LimitsConfig { default, max } = self.config.limits;
        for (table, bounds) in [("default", default), ("max", max)] {
            let limits = LimitsConfig { default: bounds, max: Default::default() };
            let mut jail = jail::limited(limits, Default::default(), bare(), Duration::ZERO).jail;
            jail.limits.seconds = None;
            self.allows(jail, |why| {
                let raise = in_policy("raise max_memory_bytes, max_pids or max_millicpus");
                let found = format!("a value in limits.{table} is inactive: {why}");
                warning(found, format!("change it; or, {raise}"))
            })?;
        }
        Ok("memory, pids and cpus are enforced".into())
    }

    /// `jail` for `time`, under the node's default limits.
    pub fn limited(&self, jail: Jail, time: Duration) -> Wanted {
        jail::limited(self.config.limits, Default::default(), jail, time)
    }

    fn allows(&self, jail: Jail, refused: impl FnOnce(&str) -> Problem) -> Result<(), Problem> {
        match self.ask(&Wanted { jail, optional: Vec::new(), optional_mounts: Vec::new() })?.reply {
            Reply::Allowed { .. } => Ok(()),
            Reply::Refused { why, .. } => Err(refused(reason(&why))),
            other => Err(failure(format!("the jailer answers {other:?}"), "see its log")),
        }
    }

    fn ask(&self, wanted: &Wanted) -> Result<Asked, Problem> {
        let socket = &self.config.jailer;
        jailer::ask(socket, wanted, None).map_err(|error| match (error, socket.metadata()) {
            (Unanswered::Unreachable(name, cause), Ok(found))
                if cause.kind() == ErrorKind::PermissionDenied =>
            {
                failure(format!("{name} is only for uid {}", found.uid()), self.wrong_user())
            }
            (Unanswered::Unreachable(name, cause), _) => failure(
                format!("cannot reach {name}: {cause}"),
                format!(
                    "systemctl enable --now ocx-jailer.socket; or, as root, ocx-jailer --policy \
                     FILE --listen {name}; or correct `jailer`"
                ),
            ),
            (Unanswered::Mismatched(_, why), _) => failure(
                format!("it refuses every request: {}", reason(&why)),
                format!(
                    "install ocx-node and ocx-jailer from one release, and run `systemctl \
                     reload-or-restart ocx-jailer.service`; and {}",
                    self.wrong_user()
                ),
            ),
            (Unanswered::Broken(name, cause), _) => failure(
                format!("no answer at {name}: {cause}"),
                "see `journalctl -u ocx-jailer`, and `ocx-jailer --policy FILE --check`",
            ),
        })
    }
}
