//! A command with no jail. The keeper does for it what a jail's init does.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{Pid, getpid};
use ocx_protocol::wire::Status;

/// How long what the command leaves behind may take to finish its output.
const LINGER: Duration = Duration::from_secs(1);

/// Held to reap, and to signal, so that no child's id is given up between finding it and its signal.
static IDS: Mutex<()> = Mutex::new(());

/// Whether the grace period is over. A process that is forked after that is killed too.
static KILLED: AtomicBool = AtomicBool::new(false);

/// The keeper's own child.
#[derive(Debug)]
pub struct Process {
    pid: Pid,
    is_stopping: AtomicBool,
}

impl Process {
    /// Starts the command.
    pub fn spawn(
        command: &[String],
        env: &[(String, String)],
        cwd: &str,
        stdio: [OwnedFd; 3],
    ) -> Result<Self> {
        // Whatever the command orphans becomes the keeper's child, and can be found and ended.
        nix::sys::prctl::set_child_subreaper(true)?;
        nix::sys::stat::umask(Mode::from_bits_truncate(0o022));
        let (name, arguments) = command.split_first().context("the command is empty")?;
        fs::read_dir(cwd).with_context(|| format!("cannot enter {cwd:?}"))?;
        let path = env.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path);
        let program = which::which_in(name, path, cwd).map_err(|_| {
            anyhow!("cannot find the program {name:?}; check command, and PATH in env")
        })?;
        let [stdin, stdout, stderr] = stdio;
        let child = Command::new(program)
            .arg0(name)
            .args(arguments)
            .env_clear()
            .envs(env.iter().cloned())
            .current_dir(cwd)
            .process_group(0)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .with_context(|| format!("cannot start {name:?}"))?;
        Ok(Self { pid: Pid::from_raw(child.id().cast_signed()), is_stopping: false.into() })
    }

    /// Asks every process to end. They then have until [`kill_all`].
    pub fn terminate(&self) {
        self.is_stopping.store(true, Relaxed);
        signal_all(Signal::SIGTERM);
    }

    /// Reaps orphans until the command ends, gives whatever is left its time, and then ends that.
    pub fn wait(&self) -> nix::Result<Status> {
        let status = loop {
            waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)?;
            match reap()? {
                WaitStatus::Exited(pid, code) if pid == self.pid => break Status::Exited(code),
                WaitStatus::Signaled(pid, by, _) if pid == self.pid => {
                    break Status::Signaled(by as i32);
                }
                _ => {}
            }
        };
        let ended = Instant::now();
        while let Ok(reaped) = reap() {
            if reaped == WaitStatus::StillAlive {
                if ended.elapsed() > LINGER && !self.is_stopping.load(Relaxed)
                    || KILLED.load(Relaxed)
                {
                    kill_all();
                }
                thread::sleep(Duration::from_millis(5));
            }
        }
        Ok(status)
    }
}

/// Kills every process that the command started.
pub fn kill_all() {
    KILLED.store(true, Relaxed);
    signal_all(Signal::SIGKILL);
}

fn reap() -> nix::Result<WaitStatus> {
    let _ids = IDS.lock().unwrap_or_else(PoisonError::into_inner);
    waitpid(None, Some(WaitPidFlag::WNOHANG))
}

/// Signals the keeper's descendants.
fn signal_all(signal: Signal) {
    let _ids = IDS.lock().unwrap_or_else(PoisonError::into_inner);
    let with_parent = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let parent = String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse();
        Some((Pid::from_raw(pid), Pid::from_raw(parent.ok()?)))
    };
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for (pid, parent) in
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent)
    {
        children.entry(parent).or_default().push(pid);
    }
    let mut pending = children.remove(&getpid()).unwrap_or_default();
    while let Some(pid) = pending.pop() {
        pending.extend(children.remove(&pid).unwrap_or_default());
        let _ = kill(pid, signal);
    }
}
