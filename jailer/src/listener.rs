//! The listener: gets the socket, and forks a supervisor for each connection. It parses nothing.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use caps::{CapSet, Capability};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::CloneFlags;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::Signal::SIGUSR1;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr, sockopt};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Uid, geteuid, setgroups};
use ocx_protocol::wire::Status;

use crate::cgroup::Delegated;
use crate::channel::{Channel, Children, first_ready, watch_signal};
use crate::error::{Fault, Step};
use crate::host::Host;
use crate::log::log;
use crate::policy::Policy;
use crate::{ids, mounts, supervisor, sys};

/// Supervisors beyond `max_jails`, which answer `Preflight` and `Busy`. Further peers wait.
const SPARE_SUPERVISORS: usize = 16;
/// The socket, where systemd puts it, and the table of jails. A listener that makes them gets the
/// same numbers, as they are the first that it opens.
const KEPT: [RawFd; 2] = [3, 4];
/// How long to wait before trying something again.
const PAUSE: Duration = Duration::from_millis(100);

/// Serves until the process is killed or, after SIGUSR1, until it first has no connection.
/// `resumed` is the number of supervisors that a predecessor has handed over.
pub fn serve(policy: Policy, path: Option<PathBuf>, resumed: Option<usize>) -> Result<(), Fault> {
    if !geteuid().is_root() {
        return Err(Fault(format!("running as uid {}; start the jailer as root", geteuid())));
    }
    let count = if resumed.is_some() { 2 } else { usize::from(path.is_none() && activated()) };
    let mut inherited = sys::shed_inheritance(&KEPT[..count]).step("start afresh")?.into_iter();
    setgroups(&[]).step("drop supplementary groups")?;
    let socket = match path {
        Some(path) => listen(&path, policy.coordinator_user.0)?,
        None => inherited.next().filter(is_listening).ok_or_else(|| {
            Fault(
                "no socket: give --listen SOCKET, or start ocx-jailer.socket, which must have \
                   one ListenSequentialPacket and Accept=no"
                    .into(),
            )
        })?,
    };
    // From here on, a file gets exactly the mode that the code names.
    umask(Mode::empty());
    let slots = inherited.next().map_or_else(|| memfd_create("slots", MFdFlags::MFD_CLOEXEC), Ok);
    let host = Host {
        slots: slots.step("make the table of jails")?,
        template: mounts::template()?,
        program: std::env::current_exe().step("find the jailer's binary")?,
        has_scopes: sys::landlock_has_scopes(),
        cgroups: Delegated::claim(resumed.is_some())?,
        policy,
    };
    let children = Children::watch()?;
    let upgrade = watch_signal(SIGUSR1)?;
    log("ready");

    let mut supervisors = resumed.unwrap_or(0);
    let mut retiring = resumed.is_some();
    // The old policy may have allowed more jails than the new one does.
    let most = supervisors.max(host.policy.max_jails.get().into()) + SPARE_SUPERVISORS;
    let mut ended = Vec::new();
    loop {
        for (supervisor, status) in children.reap() {
            supervisors = supervisors.saturating_sub(1);
            if status != Status::Exited(0) {
                log(&format!("pid={supervisor} outcome=lost status={status:?}"));
            }
            // One that crashed has left its jail's cgroup behind.
            if let Some(cgroups) = &host.cgroups {
                cgroups.kill(supervisor);
            }
            ended.push(supervisor);
        }
        ended.retain(|&supervisor| host.cgroups.as_ref().is_some_and(|it| !it.remove(supervisor)));
        if matches!(upgrade.read_signal(), Ok(Some(_))) {
            match hand_over(&host, &socket, supervisors) {
                Ok(()) => retiring = true,
                Err(Fault(why)) => log(&format!("{why}; this jailer serves on")),
            }
        }
        if retiring && supervisors == 0 {
            log("retiring, as asked, now that no jail is left");
            return Ok(());
        }
        let watched = [children.as_fd(), upgrade.as_fd(), socket.as_fd()];
        let watched = if supervisors < most { &watched[..] } else { &watched[..2] };
        let ready = first_ready(watched, (!ended.is_empty()).then(|| Instant::now() + PAUSE))?;
        if ready != Some(2) {
            continue;
        }
        let forked = socket::accept4(&socket, SockFlag::SOCK_CLOEXEC).and_then(|connection| {
            let kept = [connection.as_fd(), host.slots.as_fd(), host.template.as_fd()];
            let kept = kept.map(|fd| fd.as_raw_fd());
            sys::fork(CloneFlags::empty(), None, || {
                // A jail must not keep the socket of a dead listener alive.
                if sys::close_all_but(&kept).is_ok() {
                    supervisor::serve(&host, &Channel(connection));
                }
            })
        });
        match forked {
            Ok(_) => supervisors += 1,
            Err(cause) => {
                log(&format!("cannot serve a connection: {cause}"));
                std::thread::sleep(PAUSE);
            }
        }
    }
}

/// Tries whichever jailer is installed now and, if there are supervisors to hand over, becomes it. The
/// process stays the same, so systemd sees no change and the supervisors keep their parent.
fn hand_over(host: &Host, socket: &OwnedFd, supervisors: usize) -> Result<(), Fault> {
    let step = format!("hand over to {}", host.program.display());
    let mut next = Command::new(&host.program);
    next.arg("--policy").arg(&host.policy.file).args(["--resume", &supervisors.to_string()]);
    // One that exits, because it rejects the policy or cannot resume, would end every jail.
    let trial = Command::new(&host.program).args(next.get_args()).arg("--check").status();
    if !trial.step(&step)?.success() {
        return Err("its --check fails").step(&step);
    } else if supervisors == 0 {
        return Ok(());
    }
    for fd in [socket, &host.slots] {
        fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty())).step(&step)?;
    }
    Err(next.exec()).step(&step)
}

/// Whether systemd says that it passed this process exactly one descriptor.
fn activated() -> bool {
    let is = |name, wanted: u32| std::env::var(name) == Ok(wanted.to_string());
    is("LISTEN_PID", std::process::id()) && is("LISTEN_FDS", 1)
}

fn is_listening(socket: &OwnedFd) -> bool {
    socket::getsockopt(socket, sockopt::SockType) == Ok(SockType::SeqPacket)
        && socket::getsockopt(socket, sockopt::AcceptConn) == Ok(true)
        && socket::getsockname::<UnixAddr>(socket.as_raw_fd()).is_ok()
}

/// Makes a socket that only `owner` can open, in place of a stale one.
fn listen(path: &Path, owner: Uid) -> Result<OwnedFd, Fault> {
    let step = format!("listen on {}", path.display());
    let address = UnixAddr::new(path).step(&step)?;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let new = || socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None).step(&step);
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            return Err("it exists and is not a socket; choose another path").step(&step);
        }
        if socket::connect(new()?.as_raw_fd(), &address) != Err(Errno::ECONNREFUSED) {
            return Err("another process listens there; stop it first").step(&step);
        }
        fs::remove_file(path).step(&step)?;
    }
    let socket = new()?;
    // The file is born with its owner and mode: a chown by path could be led to another file.
    umask(Mode::from_bits_truncate(0o177));
    ids::with_file_ids(owner, Gid::from_raw(0), || {
        caps::raise(None, CapSet::Effective, Capability::CAP_DAC_OVERRIDE).step(&step)?;
        socket::bind(socket.as_raw_fd(), &address).step(&step)
    })?;
    socket::listen(&socket, Backlog::MAXCONN).step(&step)?;
    Ok(socket)
}
