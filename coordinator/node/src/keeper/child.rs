//! Starting, signalling and waiting for the command, in a jail or unconfined.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{self, Signal};
use nix::sys::stat::{Mode, fchmod};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{Pid, getpid};
use ocx_protocol::report::Exit;
use ocx_protocol::wire::{self, Limit, Reply, Status};

use super::{News, Target};
use crate::jailer::{self, Asked, Connection, Unanswered};
use ocx_core::machine::End;

/// The jailer had the request and gave no account of it, so the command may have run.
#[derive(Debug, thiserror::Error)]
#[error("the node's jailer went down and took the process with it")]
pub struct JailerWentDown;

/// The command's own ends of its three streams.
#[derive(Debug)]
pub struct Pipes(PipeReader, PipeWriter, PipeWriter);

impl Pipes {
    /// The command's ends, and the keeper's.
    pub fn new() -> Result<(Self, PipeWriter, [PipeReader; 2])> {
        let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
        for pipe in [input.0.as_fd(), output.1.as_fd(), errors.1.as_fd()] {
            // A jail has another user, who could not open /dev/stdout otherwise.
            fchmod(pipe, Mode::from_bits_truncate(0o666))?;
        }
        // A larger pipe only saves time, and a user's share of them may be spent.
        let _ = fcntl(&output.0, FcntlArg::F_SETPIPE_SZ(256 << 10));
        Ok((Self(input.0, output.1, errors.1), input.1, [output.0, errors.0]))
    }
}

/// A command that has started.
#[derive(Debug)]
pub enum Child {
    /// In a jail.
    Jailed(Arc<Connection>),
    /// The keeper's own child, until it is reaped.
    Unconfined(Arc<Mutex<Option<Pid>>>),
}

impl Child {
    /// Starts the command, whose end goes to `tell`. The inner error is a reason to try again later.
    pub(super) fn start(
        target: &Target,
        pipes: &Pipes,
        tell: Sender<News>,
    ) -> Result<Result<Self, String>> {
        let (child, wait): (Self, Box<dyn FnOnce() -> End + Send>) = match target {
            Target::Jail(socket, wanted) => {
                let stdio = [pipes.0.as_raw_fd(), pipes.1.as_raw_fd(), pipes.2.as_raw_fd()];
                let connection = match jailer::ask(socket, wanted, Some(stdio)) {
                    Ok(Asked { reply: Reply::Started, connection, .. }) => Arc::new(connection),
                    Ok(Asked { reply: Reply::Busy, .. }) => {
                        return Ok(Err("the node's jailer had no jail free".into()));
                    }
                    Ok(Asked { reply: Reply::Failed { why }, .. }) => bail!(why),
                    Ok(Asked { reply: Reply::Refused { field, why, .. }, .. }) => {
                        bail!("{field}: {why}")
                    }
                    Ok(Asked { reply, .. }) => bail!("the jailer answered {reply:?}"),
                    Err(Unanswered::Unreachable(..)) => {
                        return Ok(Err("the node could not reach its jailer".into()));
                    }
                    Err(Unanswered::Broken(..)) => bail!(JailerWentDown),
                };
                (Self::Jailed(connection.clone()), Box::new(move || wait_for_jail(&connection)))
            }
            Target::Unconfined { command, env, cwd } => {
                let pid = spawn(command, env, cwd, pipes)?;
                let shared = Arc::new(Mutex::new(Some(pid)));
                (Self::Unconfined(shared.clone()), Box::new(move || wait_for_own(pid, &shared)))
            }
        };
        thread::spawn(move || tell.send(News::Ended(wait())));
        Ok(Ok(child))
    }

    /// SIGTERM to the command.
    pub fn terminate(&self) {
        self.signal(wire::Signal::Terminate, Signal::SIGTERM);
    }

    /// SIGKILL to the command, and so to all that it started.
    pub fn kill(&self) {
        self.signal(wire::Signal::Kill, Signal::SIGKILL);
    }

    /// An error means that it has ended already.
    fn signal(&self, jailed: wire::Signal, own: Signal) {
        match self {
            Self::Jailed(connection) => drop(connection.send(&jailed, &[])),
            Self::Unconfined(pid) => {
                if let Some(pid) = *pid.lock().unwrap_or_else(PoisonError::into_inner) {
                    let _ = signal::kill(pid, own);
                }
            }
        }
    }
}

fn wait_for_jail(connection: &Connection) -> End {
    match connection.receive() {
        Ok(Reply::Ended { limit: Some(Limit::Seconds), .. }) => End::TimedOut,
        Ok(Reply::Ended { limit: Some(Limit::Memory), .. }) => End::Limit("memory".into()),
        Ok(Reply::Ended { limit: Some(Limit::Pids), .. }) => End::Limit("pids".into()),
        Ok(Reply::Ended { status, limit: None }) => exited(status),
        _ => End::Lost(JailerWentDown.to_string()),
    }
}

fn exited(status: Status) -> End {
    End::Exited(match status {
        Status::Exited(code) => Exit::Code(code),
        Status::Signaled(number) => Exit::Signal(
            Signal::try_from(number).map_or(format!("SIG{number}"), |signal| signal.to_string()),
        ),
    })
}

fn spawn(command: &[String], env: &[(String, String)], cwd: &str, pipes: &Pipes) -> Result<Pid> {
    // Whatever the command orphans becomes the keeper's child, and can be found and ended.
    nix::sys::prctl::set_child_subreaper(true)?;
    nix::sys::stat::umask(Mode::from_bits_truncate(0o022));
    let (name, arguments) = command.split_first().context("the command is empty")?;
    fs::read_dir(cwd).with_context(|| format!("cannot enter {cwd:?}"))?;
    let path = env.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path);
    let program = which::which_in(name, path, cwd)
        .map_err(|_| anyhow!("cannot find the program {name:?}; check command, and PATH in env"))?;
    let child = Command::new(program)
        .arg0(name)
        .args(arguments)
        .env_clear()
        .envs(env.iter().cloned())
        .current_dir(cwd)
        .process_group(0)
        .stdin(pipes.0.try_clone()?)
        .stdout(pipes.1.try_clone()?)
        .stderr(pipes.2.try_clone()?)
        .spawn()
        .with_context(|| format!("cannot start {name:?}"))?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// Reaps orphans until the command ends, then ends whatever is left.
fn wait_for_own(pid: Pid, shared: &Mutex<Option<Pid>>) -> End {
    use nix::sys::wait::WaitStatus::{Exited, Signaled};
    let status = loop {
        // Its id is not given up until nobody can signal it any more.
        match waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) {
            Ok(Exited(ended, code)) if ended == pid => break exited(Status::Exited(code)),
            Ok(Signaled(ended, by, _)) if ended == pid => {
                break exited(Status::Signaled(by as i32));
            }
            Ok(orphan) => drop(waitpid(orphan.pid(), None)),
            Err(error) => break End::Failed(format!("cannot learn how it ended: {error}")),
        }
    };
    *shared.lock().unwrap_or_else(PoisonError::into_inner) = None;
    let _ = signal::killpg(pid, Signal::SIGKILL);
    loop {
        let children = own_children();
        if children.is_empty() {
            return status;
        }
        children.iter().for_each(|child| _ = signal::kill(*child, Signal::SIGKILL));
        children.iter().for_each(|child| _ = waitpid(*child, None));
    }
}

fn own_children() -> Vec<Pid> {
    let keeper = getpid().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
        (parent == keeper).then(|| Pid::from_raw(pid))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
