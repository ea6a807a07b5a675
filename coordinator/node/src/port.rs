//! A TCP port, with the task that serves it.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpListener;
use tokio::task::{JoinHandle, spawn_local};

/// An open port. Dropping it closes the port and its connections.
#[derive(Debug)]
pub struct Port {
    /// Where it listens.
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Port {
    /// Listens at `address`, and starts `serve`.
    pub fn open(
        address: SocketAddr,
        serve: impl AsyncFnOnce(TcpListener) + 'static,
    ) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        Ok(Self { address, task: spawn_local(async move { serve(listener).await }) })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.task.abort();
    }
}
