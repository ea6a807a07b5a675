//! The listener: gets the socket, and forks a supervisor for each connection. It parses nothing.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use caps::{CapSet, Capability};
use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::Signal::SIGUSR1;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr, sockopt};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Uid, geteuid, setgroups};

use crate::cgroup::Delegated;
use crate::channel::{Channel, Children, first_ready, watch_signal};
use crate::error::{Fault, Step};
use crate::host::Host;
use crate::log::log;
use crate::policy::Policy;
use crate::{ids, mounts, seccomp, supervisor, sys};

/// Supervisors beyond `max_jails`, which answer `Check` and `Busy`. Further peers wait their turn.
const SPARE_SUPERVISORS: usize = 16;
/// How long to wait before trying something again.
const PAUSE: Duration = Duration::from_millis(100);

/// Serves until the process is killed or, after SIGUSR1, until it first has no connection.
pub fn serve(policy: Policy, path: Option<PathBuf>) -> Result<(), Fault> {
    if !geteuid().is_root() {
        return Err(Fault(format!("running as uid {}; start the jailer as root", geteuid())));
    }
    let inherited = sys::shed_inheritance(path.is_none() && activated()).step("start afresh")?;
    setgroups(&[]).step("drop supplementary groups")?;
    let socket = match path {
        Some(path) => listen(&path, policy.coordinator_user.0)?,
        None => inherited.filter(is_listening).ok_or_else(|| {
            Fault(
                "no socket: give --listen SOCKET, or start ocx-jailer.socket, which must have \
                   one ListenSequentialPacket and Accept=no"
                    .into(),
            )
        })?,
    };
    let host = Host {
        slots: memfd_create("slots", MFdFlags::MFD_CLOEXEC).step("make the table of jails")?,
        template: mounts::template()?,
        filter: seccomp::filter(seccomp::NATIVE).step("compile the system call filter")?,
        has_scopes: sys::landlock_has_scopes(),
        cgroups: Delegated::claim()?,
        policy,
    };
    // From here on, a file gets exactly the mode that the code names.
    umask(Mode::empty());
    if host.policy.network && !host.has_scopes {
        log("warning: this kernel has no Landlock scopes (Linux 6.12), so a jail that shares the \
             host's network can reach its abstract Unix sockets");
    }
    let (children, retire) = (Children::watch()?, watch_signal(SIGUSR1)?);
    log("ready");

    let most = usize::from(host.policy.max_jails.get()) + SPARE_SUPERVISORS;
    let (mut supervisors, mut ended, mut retiring) = (0, Vec::new(), false);
    while !retiring || supervisors > 0 {
        let watched = [children.as_fd(), retire.as_fd(), socket.as_fd()];
        let watched = if supervisors < most { &watched[..] } else { &watched[..2] };
        let ready = first_ready(watched, (!ended.is_empty()).then(|| Instant::now() + PAUSE))?;
        retiring |= matches!(retire.read_signal(), Ok(Some(_)));
        for (supervisor, _) in children.reap() {
            supervisors = supervisors.saturating_sub(1);
            // One that crashed has left its jail's cgroup behind.
            host.cgroups.iter().for_each(|cgroups| cgroups.kill(supervisor));
            ended.push(supervisor);
        }
        ended.retain(|&supervisor| host.cgroups.as_ref().is_some_and(|it| !it.remove(supervisor)));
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
    log("retiring, as asked, now that no jail is left");
    Ok(())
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
