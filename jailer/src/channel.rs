//! Packets between processes, and waiting for a packet or for a child's end.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use bincode::config;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{self, AddressFamily, MsgFlags, Shutdown, SockFlag, SockType};
use nix::unistd::Pid;
use ocx_protocol::wire::{MAX_PACKET, Status};
use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Fault, Step};
use crate::sys;

const AT_ONCE: MsgFlags = MsgFlags::MSG_DONTWAIT.union(MsgFlags::MSG_NOSIGNAL);

/// One end of a `SOCK_SEQPACKET` connection. Nothing here waits for a packet or for room.
pub struct Channel(pub OwnedFd);

impl Channel {
    pub fn pair() -> Result<(Self, Self), Fault> {
        let flags = SockFlag::SOCK_CLOEXEC;
        let pair = socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags);
        pair.map(|(one, other)| (Self(one), Self(other))).step("make a socket pair")
    }

    /// A failure needs no handling: a peer that has gone is noticed on the next read.
    pub fn send(&self, value: &impl Serialize) {
        if let Ok(packet) = bincode::serde::encode_to_vec(value, config::legacy()) {
            let _ = socket::send(self.0.as_raw_fd(), &packet, AT_ONCE);
        }
    }

    pub fn send_descriptor(&self, fd: &OwnedFd) -> Result<(), Fault> {
        let fds = [fd.as_raw_fd()];
        let byte = [IoSlice::new(&[0])];
        let rights = [socket::ControlMessage::ScmRights(&fds)];
        match socket::sendmsg::<()>(self.0.as_raw_fd(), &byte, &rights, AT_ONCE, None) {
            Ok(_) | Err(Errno::EPIPE) => Ok(()), // init has failed, and its own packet says why
            Err(cause) => Err(cause).step("pass a descriptor to init"),
        }
    }

    /// Discards what is unread. If any were left when this end closes, Linux would give the peer
    /// ECONNRESET ahead of the last packet.
    pub fn stop_reading(&self) {
        let _ = socket::shutdown(self.0.as_raw_fd(), Shutdown::Read);
        while matches!(socket::recv(self.0.as_raw_fd(), &mut [0], AT_ONCE), Ok(1)) {}
    }

    /// `None` stands for a hang-up and for nonsense alike. The kernel discards any descriptors.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        let mut packet = [0; 8192];
        let length = socket::recv(self.0.as_raw_fd(), &mut packet, AT_ONCE).ok()?;
        decode(&packet[..length])
    }

    pub fn is_closed(&self) -> bool {
        socket::recv(self.0.as_raw_fd(), &mut [0], AT_ONCE | MsgFlags::MSG_PEEK) == Ok(0)
    }
}

/// Decodes exactly one value, allocating no more than a packet could hold.
pub fn decode<T: DeserializeOwned>(packet: &[u8]) -> Option<T> {
    let config = config::legacy().with_limit::<MAX_PACKET>();
    let (value, used) = bincode::serde::decode_from_slice(packet, config).ok()?;
    (used == packet.len()).then_some(value)
}

/// The index of the first descriptor that is readable or hung up; `None` once `deadline` has passed.
pub fn first_ready(fds: &[BorrowedFd], deadline: Option<Instant>) -> Result<Option<usize>, Fault> {
    first_event(&mut fds.iter().copied().map(readable).collect::<Vec<_>>(), deadline)
}

/// The event that `fd` is readable or hung up.
pub fn readable(fd: BorrowedFd) -> PollFd {
    PollFd::new(fd, PollFlags::POLLIN)
}

/// The index of the first event that has happened; `None` once `deadline` has passed.
pub fn first_event(fds: &mut [PollFd], deadline: Option<Instant>) -> Result<Option<usize>, Fault> {
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return Ok(None);
        }
        match ppoll(fds, left.map(Into::into), None) {
            Ok(0) | Err(Errno::EINTR) => {}
            Ok(_) => return Ok(fds.iter().position(|fd| fd.any() != Some(false))),
            Err(cause) => return Err(cause).step("wait for an event"),
        }
    }
}

/// Blocks `signal`, and returns what is readable while it is pending.
pub fn watch_signal(signal: Signal) -> Result<SignalFd, Fault> {
    let signals = SigSet::from(signal);
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let watched = signals.thread_block().and_then(|()| SignalFd::with_flags(&signals, flags));
    watched.step(format_args!("watch for {signal}"))
}

/// Readable when a child has ended.
pub struct Children(SignalFd);

impl Children {
    pub fn watch() -> Result<Self, Fault> {
        watch_signal(Signal::SIGCHLD).map(Self)
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Reaps every child that has ended.
    pub fn reap(&self) -> impl Iterator<Item = (Pid, Status)> {
        let _ = self.0.read_signal();
        std::iter::from_fn(|| sys::wait(Pid::from_raw(-1), libc::WNOHANG))
    }
}
