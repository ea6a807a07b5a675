//! Writing files whole or not at all, with their owner and mode set before they get their names.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use secrecy::{ExposeSecret, SecretString};
use tempfile::NamedTempFile;

use super::output::say;
use crate::cli::account::Account;

/// A file's next contents, beside it. Unless committed, they are deleted.
#[derive(Debug)]
pub struct Staged {
    new: NamedTempFile,
    path: PathBuf,
}

impl Staged {
    /// A configuration keeps its owner and mode. A new one is the caller's, and anyone may read it.
    pub fn configuration(path: &Path, text: &str) -> Result<Self> {
        let old = path.metadata().ok();
        let mode = old.as_ref().map_or(0o644, MetadataExt::mode);
        Self::new(path, text, old.map(|old| (old.uid(), old.gid())), mode)
    }

    /// A password is for `account` alone.
    pub fn password(path: &Path, password: &SecretString, account: &Account) -> Result<Self> {
        let owner = (account.uid.as_raw(), account.gid.as_raw());
        Self::new(path, &format!("{}\n", password.expose_secret()), Some(owner), 0o600)
    }

    fn new(path: &Path, text: &str, owner: Option<(u32, u32)>, mode: u32) -> Result<Self> {
        let stage = || {
            let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            let directory = path.with_file_name("");
            make_directory(&directory, 0o755)?;
            let mut new = tempfile::Builder::new().prefix(".ocx-init-").tempfile_in(directory)?;
            fchown(&new, owner.map(|it| it.0), owner.map(|it| it.1))?;
            new.as_file().set_permissions(Permissions::from_mode(mode))?;
            new.write_all(text.as_bytes())?;
            new.as_file().sync_all()?;
            Ok(Self { new, path })
        };
        stage().map_err(|cause| cannot_write(path, &cause))
    }

    /// Puts the contents in place, durably.
    pub fn commit(self) -> Result<()> {
        let Self { new, path } = self;
        let renamed = new.persist(&path).map_err(io::Error::from);
        let synced = renamed.and_then(|_| File::open(path.with_file_name(""))?.sync_all());
        synced.map_err(|cause| cannot_write(&path, &cause))
    }
}

/// Keeps every other `init` from the configuration at `path`, until the result is dropped. The lock
/// is on the directory, since the file is replaced and may not exist yet.
pub fn lock(path: &Path) -> Result<File> {
    let directory = path.canonicalize().unwrap_or_else(|_| path.to_owned()).with_file_name("");
    let context = || format!("cannot lock {}", directory.display());
    let lock = File::open(&directory).with_context(context)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "another `ocx-node init` is at work in {}; let it finish, and run this again",
            directory.display()
        ),
        locked => locked.with_context(context).map(|()| lock),
    }
}

/// Makes the state directory for `account`, unless it exists.
pub fn make_state(state: &Path, account: &Account) -> Result<()> {
    if !state.exists() {
        make_directory(state, 0o700)
            .and_then(|()| lchown(state, Some(account.uid.as_raw()), Some(account.gid.as_raw())))
            .map_err(|cause| cannot_write(state, &cause))?;
        say!("Made {}, which only {account} can enter.", state.display());
    }
    Ok(())
}

/// Whatever the umask, the node's user can pass through the parents that this makes.
fn make_directory(path: &Path, mode: u32) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), |parent| make_directory(parent, 0o755))?;
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn cannot_write(path: &Path, cause: &io::Error) -> anyhow::Error {
    let fix = match cause.kind() {
        ErrorKind::PermissionDenied => {
            "run this with sudo, or give --config and --state your own paths"
        }
        _ => "correct that, and run this again",
    };
    anyhow!("cannot write {}: {}; {fix}", path.display(), cause.kind())
}
