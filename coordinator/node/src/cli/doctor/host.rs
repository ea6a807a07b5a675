//! The checks of this host that need neither the jailer nor a server.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::context::Doctor;
use super::report::{Finding, Problem, failure, warning};
use crate::control::{self, ControlRequest};

/// The oldest Fossil that works, as client or server.
pub const OLDEST_FOSSIL: (u32, u32) = (2, 21);
const OLDEST_LINUX: (u32, u32) = (6, 1);
/// From this release Landlock keeps a jail that shares the network from abstract sockets.
const SCOPED_LINUX: (u32, u32) = (6, 12);
const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];

impl Doctor<'_> {
    /// Reads the configuration once more, now as the node's user.
    pub fn configuration(&self, path: &Path) -> Finding {
        let account = self.account;
        let file = path.display();
        let config = crate::config::load(path).map_err(|error| {
            failure(error, format!("let the user {account} read it, and enter its directory"))
        })?;
        if config.project.is_empty() {
            return Err(failure(format!("{file} has no project"), "ocx-node init URL"));
        }
        if path.metadata().is_ok_and(|it| it.mode() & 0o002 != 0) {
            return Err(failure(format!("anyone may change {file}"), format!("chmod o-w {file}")));
        }
        Ok(format!("{file} sets up the node {}; checking as the user {account}", config.name))
    }

    /// The release, and the features that every jail uses.
    pub fn kernel(&self) -> Finding {
        let sysctl = |name: &str| {
            let text = fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")));
            text.unwrap_or_default().trim().to_owned()
        };
        let release = sysctl("kernel.osrelease");
        if version(&release) < Some(OLDEST_LINUX) {
            return Err(failure(format!("Linux {release} is too old"), "boot Linux 6.1 or later"));
        }
        for name in NAMESPACES.map(|kind| format!("user.max_{kind}_namespaces")) {
            if matches!(sysctl(&name).as_str(), "" | "0") {
                let fix = format!("sysctl {name}=15000, and keep that in /etc/sysctl.d");
                return Err(failure(format!("{name} allows no such namespace"), fix));
            }
        }
        if sysctl("kernel.seccomp.actions_avail").is_empty() {
            let fix = "boot a kernel built with CONFIG_SECCOMP_FILTER";
            return Err(failure("it cannot filter system calls", fix));
        }
        if version(&release) < Some(SCOPED_LINUX) && self.users().any(|(_, user)| user.network) {
            return Err(warning(
                format!("on Linux {release}, a run with network = true reaches abstract sockets"),
                "boot Linux 6.12 or later, or give no user network = true",
            ));
        }
        Ok(format!("Linux {release}, with namespaces and seccomp"))
    }

    /// The free space in the state directory.
    pub fn disk(&self) -> Finding {
        let state = self.config.state.display();
        let least = self.config.min_free_disk;
        let fix = format!("free some space or inodes in {state}, or lower min_free_disk");
        let free = crate::tree::free_space(&self.config.state).map_err(|it| failure(it, &fix))?;
        let found = format!("{} MiB free in {state}", free >> 20);
        if free < least.0 {
            Err(failure(format!("{found}, and no run starts with less than {least}"), fix))
        } else if free / 2 < least.0 {
            Err(warning(format!("{found}, and runs are ended at {least}"), fix))
        } else {
            Ok(found)
        }
    }

    /// Whether `$$release$$` holds `ocx2`.
    pub fn release(&self) -> Finding {
        let program = self.config.release.join("ocx2");
        let name = program.display();
        match program.metadata() {
            Ok(_) => Ok(format!("{name} is there")),
            Err(cause) => Err(failure(
                format!("cannot find {name}: {cause}"),
                format!("install -D \"$(command -v ocx2)\" {name}, or correct `release`"),
            )),
        }
    }

    /// The Fossil program, if it is new enough.
    pub async fn fossil(&self) -> Result<(PathBuf, String), Problem> {
        let fix = "install Fossil 2.21 or later, and name it in `fossil` if it is not on PATH";
        let program =
            crate::config::find_fossil(self.config).map_err(|it| failure(it.root_cause(), fix))?;
        let name = program.display();
        let mut ask = tokio::process::Command::new(&program);
        let said = ask.arg("version").env_clear().kill_on_drop(true).output().await;
        let said = said.map_err(|cause| failure(format!("cannot run {name}: {cause}"), fix))?;
        let said = String::from_utf8_lossy(&said.stdout);
        match said.split_once("fossil version ").and_then(|(_, rest)| version(rest)) {
            Some(found @ (major, minor)) => {
                let fact = format!("{name} is Fossil {major}.{minor}");
                if found < OLDEST_FOSSIL { Err(failure(fact, fix)) } else { Ok((program, fact)) }
            }
            None => Err(failure(format!("{name} does not answer as Fossil does"), fix)),
        }
    }

    /// What the node itself says, if it is running.
    pub fn node(&self) -> Finding {
        let start = "systemctl start ocx-node, or run `ocx-node serve` as its user";
        let status = control::ask(self.config, &ControlRequest::Status)
            .map_err(|_| warning("it is not running", start))?;
        if !status.troubles.is_empty() {
            let fix = "it keeps trying; after a change to its configuration, ocx-node reload";
            return Err(warning(format!("it reports: {}", status.troubles.join("; ")), fix));
        }
        if !status.holds.is_empty() {
            let fix = "see why with `ocx-node status`; `ocx-node drain --resume` ends a drain";
            return Err(warning("it is running, but starts no run", fix));
        }
        Ok(format!("running, with {} of {} places taken", status.slots_taken, status.slots))
    }
}

/// The two numbers that `text` starts with.
fn version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
