//! Unix sockets whose paths may be longer than the 108 bytes that an address holds.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};

/// Listens at `path`, in place of any socket that was there.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    by_short_name(path, |path| UnixListener::bind(path))
}

/// [`bind`], for the runtime.
pub fn listen(path: &Path) -> io::Result<tokio::net::UnixListener> {
    let listener = bind(path)?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    by_short_name(path, |path| UnixStream::connect(path))
}

/// [`connect`], for the runtime. It fails where that would wait: a jail can fill a socket's backlog.
pub fn connect_for_runtime(path: &Path) -> io::Result<tokio::net::UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    by_short_name(path, |path| Ok(socket::connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?))?;
    tokio::net::UnixStream::from_std(stream.into())
}

fn by_short_name<T>(path: &Path, action: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() >= 108 => {
            let directory = File::open(parent)?;
            action(&Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))
        }
        _ => action(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_backlog_is_an_error_and_no_wait() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("long".repeat(40)).join("socket");
        fs::create_dir(path.parent().unwrap()).unwrap();
        let listener = bind(&path).unwrap();
        socket::listen(&listener, socket::Backlog::new(0).unwrap()).unwrap();
        let _first = connect_for_runtime(&path).unwrap();
        assert_eq!(connect_for_runtime(&path).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}
