//! The network between workers and their node.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::daemon::lock;

/// Passes connections on from one loopback port to another, until the tests end.
pub struct Relay {
    /// Where it listens.
    pub address: SocketAddr,
    /// During a cut, the connections that have lost something.
    broken: Arc<Mutex<Option<Vec<Arc<TcpStream>>>>>,
}

impl Relay {
    pub(super) fn to(node: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), broken: Arc::default() };
        let broken = relay.broken.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().map(Arc::new) {
                let Ok(far) = TcpStream::connect(node).map(Arc::new) else { continue };
                for (from, to) in [(near.clone(), far.clone()), (far, near)] {
                    let broken = broken.clone();
                    thread::spawn(move || pass(&from, &to, &broken));
                }
            }
        });
        relay
    }

    /// From now on all that is sent is lost, and neither side is told.
    pub fn cut(&self) {
        *lock(&self.broken) = Some(Vec::new());
    }

    /// Whether anything has been lost in this cut.
    pub fn has_lost_something(&self) -> bool {
        lock(&self.broken).as_ref().is_some_and(|broken| !broken.is_empty())
    }

    /// Ends the cut, and each connection that has lost something in it.
    pub fn heal(&self) {
        let mut broken = lock(&self.broken);
        for stream in broken.take().unwrap() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn pass(from: &Arc<TcpStream>, to: &Arc<TcpStream>, broken: &Mutex<Option<Vec<Arc<TcpStream>>>>) {
    let mut buffer = vec![0; 32 << 10];
    let _ = to.set_nodelay(true);
    loop {
        let count = (&**from).read(&mut buffer).unwrap_or(0);
        let is_lost =
            lock(broken).as_mut().map(|it| it.extend([from.clone(), to.clone()])).is_some();
        if !is_lost && (count == 0 || (&**to).write_all(&buffer[..count]).is_err()) {
            return drop(to.shutdown(Shutdown::Write));
        } else if count == 0 {
            return;
        }
    }
}
