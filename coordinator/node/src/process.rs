//! What a process that carries runs out does first, be it a coordinator or a worker.

use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use ocx_core::config::Config;

/// Sets this process up for `command`.
pub fn begin(command: &str) -> Result<()> {
    ensure!(
        !nix::unistd::geteuid().is_root(),
        "{command} does not run as root; run it as the user that the jailer's policy names as \
         coordinator_user"
    );
    umask(Mode::from_bits_truncate(0o077));
    // Each connection through a run's proxy takes two descriptors.
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard.min(65_536).max(soft), hard)?)
}

/// Runs `main` and the tasks that it starts on this thread, and waits for none of them after it.
pub fn run_tasks<T>(main: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = tokio::task::LocalSet::new().block_on(&runtime, main);
    runtime.shutdown_background();
    done
}

/// Makes the directory of workspaces. A process can leave a setuid file in one, so nobody else may enter.
pub fn make_work(config: &Config) -> io::Result<()> {
    crate::tree::make_private(&config.paths().work())?;
    fs::set_permissions(config.paths().work(), PermissionsExt::from_mode(0o700))
}
