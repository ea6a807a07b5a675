//! One connection to the jailer, and its packets.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr, sockopt,
};
use nix::sys::time::TimeVal;
use ocx_protocol::wire::{JailerRequest, MAX_PACKET, Reply, VERSION};
use serde::Serialize;

/// How many seconds the jailer has for its first reply.
const TIMEOUT: i64 = 30;

/// A connection. The jail that it asked for lives no longer.
#[derive(Debug)]
pub struct Connection(OwnedFd);

/// Why there is no reply.
#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    /// Nothing was sent, so asking again is safe.
    #[error(
        "cannot reach the jailer at {0}: {1}; start ocx-jailer, or correct `jailer` in the configuration"
    )]
    Unreachable(String, io::Error),
    /// It refuses every request, being of another release or for another user. Nothing was made.
    #[error(
        "the jailer at {0} does not match this node, which is OCX {release}, and refuses all that it asks: {1}",
        release = env!("CARGO_PKG_VERSION")
    )]
    Mismatched(String, String),
    /// The request may have been carried out.
    #[error("the jailer at {0} gave no answer: {1}; see its log, and check its coordinator_user")]
    Broken(String, io::Error),
}

/// Sends one request on a new connection, and waits for the first reply.
pub(super) fn exchange(
    path: &Path,
    request: &JailerRequest,
    fds: &[RawFd],
) -> Result<(Connection, Reply), Unanswered> {
    let name = || path.display().to_string();
    let connection =
        Connection::open(path).map_err(|error| Unanswered::Unreachable(name(), error))?;
    let reply = match connection.request(request, fds) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            Reply::Refused { field: "request".into(), index: None, why: error.to_string() }
        }
        reply => reply.map_err(|error| Unanswered::Broken(name(), error))?,
    };
    Ok((connection, reply))
}

/// The index in `read_only` of the path that `reply` refuses.
pub(super) fn refused_mount(reply: &Reply) -> Option<usize> {
    match reply {
        Reply::Refused { field, index, .. } if field == "read_only" => (*index)?.try_into().ok(),
        _ => None,
    }
}

impl Connection {
    fn open(path: &Path) -> io::Result<Self> {
        let fd =
            socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)?;
        socket::setsockopt(&fd, sockopt::SendTimeout, &TimeVal::new(TIMEOUT, 0))?;
        socket::connect(fd.as_raw_fd(), &UnixAddr::new(path)?)?;
        Ok(Self(fd))
    }

    fn request(&self, request: &JailerRequest, fds: &[RawFd]) -> io::Result<Reply> {
        self.send(&(VERSION, request), fds)?;
        socket::setsockopt(&self.0, sockopt::ReceiveTimeout, &TimeVal::new(TIMEOUT, 0))?;
        let reply = self.receive()?;
        socket::setsockopt(&self.0, sockopt::ReceiveTimeout, &TimeVal::new(0, 0))?;
        Ok(reply)
    }

    pub fn send(&self, value: &impl Serialize, fds: &[RawFd]) -> io::Result<()> {
        let packet = bincode::serde::encode_to_vec(value, bincode::config::legacy());
        let packet = packet.map_err(io::Error::other)?;
        if packet.len() > MAX_PACKET {
            let why = "the jail's description is over 128 KiB; shorten command, env and files";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let rights = [ControlMessage::ScmRights(fds)];
        let rights = if fds.is_empty() { &rights[..0] } else { &rights };
        let fd = self.0.as_raw_fd();
        let packet = [IoSlice::new(&packet)];
        socket::sendmsg::<UnixAddr>(fd, &packet, rights, MsgFlags::MSG_NOSIGNAL, None)?;
        Ok(())
    }

    /// Waits for one packet.
    pub fn receive(&self) -> io::Result<Reply> {
        let mut packet = vec![0; MAX_PACKET];
        let length = loop {
            match socket::recv(self.0.as_raw_fd(), &mut packet, MsgFlags::empty()) {
                // A signal that the jailer never read is reported first, and its reply after.
                Err(Errno::EINTR | Errno::ECONNRESET) => {}
                Ok(0) => return Err(io::Error::other("it hung up")),
                received => break received?,
            }
        };
        let limited = bincode::config::legacy().with_limit::<MAX_PACKET>();
        let decoded = bincode::serde::decode_from_slice(&packet[..length], limited);
        decoded.map(|(reply, _)| reply).map_err(io::Error::other)
    }
}
