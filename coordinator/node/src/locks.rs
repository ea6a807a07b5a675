//! Locks on images, caches and workers' jobs. The workers of one host share those, so a lock holds
//! between processes as well as tasks, and ends with its holder.
//!
//! Each is a byte of one file, chosen by its name. So none takes room, and none is left behind.

use std::fs::File;
use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use ocx_core::config::Config;
use ring::digest::{SHA256, digest};

/// How often a lock is tried. A wait in the kernel could not be cancelled.
const RETRY: Duration = Duration::from_millis(10);

/// Whether others may hold a lock too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Shared,
    Alone,
}

/// Held until it is dropped.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Waits for the lock of this name. Safe to cancel.
    pub async fn take(config: &Config, name: &str, mode: Mode) -> io::Result<Self> {
        // Whoever waits holds a gate, so that a stream of sharers cannot keep it out.
        let gate = Self::open(config)?;
        let lock = Self::open(config)?;
        for (held, byte, mode) in [(&gate, byte(name) + 1, Mode::Alone), (&lock, byte(name), mode)]
        {
            while !held.try_set(byte, mode)? {
                tokio::time::sleep(RETRY).await;
            }
        }
        Ok(lock)
    }

    /// The lock of this name, unless anyone holds it.
    pub fn if_free(config: &Config, name: &str) -> io::Result<Option<Self>> {
        let lock = Self::open(config)?;
        Ok(lock.try_set(byte(name), Mode::Alone)?.then_some(lock))
    }

    fn open(config: &Config) -> io::Result<Self> {
        File::options().read(true).append(true).create(true).open(config.paths().lock()).map(Self)
    }

    fn try_set(&self, byte: i64, mode: Mode) -> io::Result<bool> {
        let kind = if mode == Mode::Alone { libc::F_WRLCK } else { libc::F_RDLCK };
        let l_type = kind.try_into().map_err(io::Error::other)?;
        let range = libc::flock { l_type, l_whence: 0, l_start: byte, l_len: 1, l_pid: 0 };
        match fcntl(&self.0, FcntlArg::F_OFD_SETLK(&range)) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            set => Ok(set.map(|_| true)?),
        }
    }
}

/// The place in the file for this name: an even number below 2 to the 57th.
fn byte(name: &str) -> i64 {
    let hash = digest(&SHA256, name.as_bytes());
    hash.as_ref().iter().take(7).fold(0, |sum, byte| sum << 8 | i64::from(*byte)) << 1
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn sharers_keep_a_writer_out_and_one_that_waits_keeps_new_sharers_out() {
        let state = tempfile::tempdir().unwrap();
        let config = Config::parse(&format!("name = 'a'\nstate = {:?}", state.path())).unwrap();
        let take = |name, mode| Lock::take(&config, name, mode).map(Result::unwrap).boxed_local();
        let sharers = (take("a", Mode::Shared).await, take("a", Mode::Shared).await);
        assert!(Lock::if_free(&config, "a").unwrap().is_none());
        assert!(take("b", Mode::Alone).now_or_never().is_some());
        let mut writer = take("a", Mode::Alone);
        assert!((&mut writer).now_or_never().is_none());
        assert!(take("a", Mode::Shared).now_or_never().is_none());
        drop(sharers);
        writer.await;
    }
}
