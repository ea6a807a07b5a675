//! Learning from the bridge that it could not start its command.
//!
//! The bridge connects before the command exists, and only the first connection counts. So nothing
//! that the command prints, sends or exits with can pass for that failure.

use std::io::{self, Read};
use std::os::unix::net::UnixListener;
use std::path::Path;

use ocx_protocol::bridge::START_SOCKET;

const MAX_WHY: u64 = 1000;

#[derive(Debug)]
pub struct StartSocket(UnixListener);

impl StartSocket {
    /// Listens in the directory of a run's sockets. Linux holds the connection until it is asked for.
    pub fn open(sockets: &Path) -> io::Result<Self> {
        let listener = ocx_inside::sockets::bind(&sockets.join(START_SOCKET))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Why the command was not started, if it was not. Its jail must have ended.
    pub fn failure(self) -> Option<String> {
        let (first, _) = self.0.accept().ok()?;
        first.set_nonblocking(true).ok()?;
        let mut why = Vec::new();
        first.take(MAX_WHY).read_to_end(&mut why).ok()?;
        String::from_utf8_lossy(&why).lines().next().map(str::to_owned)
    }
}
