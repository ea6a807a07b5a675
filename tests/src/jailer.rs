//! The real `ocx-jailer`, as root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::Pid;
use serde_json::json;

use crate::daemon::Daemon;
use crate::host::{fossil_prefix, unused_uid, write_file};
use crate::process::Process;
use crate::settings::Settings;

/// One node's jailer.
pub struct Jailer {
    /// Where it listens.
    pub socket: PathBuf,
    pub policy: PathBuf,
    pub(crate) daemon: Daemon,
    binary: PathBuf,
    stand_ins: PathBuf,
}

/// Hides the real `/root` and `/usr/local` from the jailer and all its jails.
const WITH_STAND_INS: &str =
    r#"mount -n --bind "$0/root" /root && mount -n --bind "$0/local" /usr/local && exec "$@""#;

impl Jailer {
    pub(crate) fn create(lab: &Path, dir: &Path, workspaces: &Path, extra: &Settings) -> Self {
        let packaged = include_str!("../../packaging/jailer.toml");
        let list = packaged.split("\nread_only = [").nth(1).unwrap().split(']').next().unwrap();
        let mut read_only = vec![json!(lab.join("bin"))];
        read_only.extend(list.split('"').skip(1).step_by(2).map(|path| json!(path)));
        if !fossil_prefix().starts_with("/usr") {
            read_only.push(json!(fossil_prefix()));
        }
        let mut policy = Settings::default();
        policy.set("", &format!("coordinator_user = {}", unused_uid()));
        policy.set("", &format!("workspaces = {workspaces:?}\nread_only = {}", json!(read_only)));
        policy.extend(extra);

        let jailer = Self {
            socket: dir.join("jailer.sock"),
            daemon: Daemon::new(dir.join("jailer.log")),
            binary: lab.join("bin/ocx-jailer"),
            policy: dir.join("jailer.toml"),
            stand_ins: lab.join("stand-ins"),
        };
        write_file(&jailer.policy, &policy.to_string(), 0o644);
        jailer
    }

    /// Starts it in a mount namespace of its own, and waits until it is ready.
    pub fn start(&self) {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--propagation", "private", "sh", "-c", WITH_STAND_INS]);
        command.arg(&self.stand_ins).arg(&self.binary);
        command.arg("--policy").arg(&self.policy).arg("--listen").arg(&self.socket);
        self.daemon.spawn(command.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/"));
        self.daemon.wait_until_it_prints("ocx-jailer: ready");
    }

    /// The listener's process.
    pub fn pid(&self) -> Pid {
        self.daemon.pid().unwrap()
    }

    /// Kills it and its jails, and removes its socket.
    pub fn stop(&self) {
        self.daemon.end();
        fs::remove_file(&self.socket).unwrap();
    }

    /// Kills the listener alone, with SIGKILL. Its jails go on.
    pub fn crash(&self) {
        self.daemon.crash();
    }

    /// Kills it and the jails that it has started, and leaves its socket behind.
    pub fn crash_with_its_jails(&self) {
        self.daemon.end();
    }

    /// Whether anyone is connected, accepted or not. Each connection bears the listener's name.
    pub fn has_a_peer(&self) -> bool {
        let sockets = fs::read("/proc/net/unix").unwrap();
        String::from_utf8_lossy(&sockets).matches(self.socket.to_str().unwrap()).count() > 1
    }

    /// The listener's process.
    pub fn process(&self) -> Process {
        Process(self.daemon.pid().unwrap())
    }

    /// Its audit lines, and all else that it has printed.
    pub fn log(&self) -> String {
        self.daemon.log()
    }
}
