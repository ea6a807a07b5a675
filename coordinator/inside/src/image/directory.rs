//! Changing and walking directories with only an owner's rights, and without following a link.

use std::os::fd::{AsFd, OwnedFd};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{
    FchmodatFlags, FileStat, Mode, SFlag, fchmod, fchmodat, fstat, fstatat, futimens,
};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::failure::{Result, Within, quoted};

pub const OPEN: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);
pub const CREATE: OFlag =
    OFlag::O_WRONLY.union(OFlag::O_CREAT).union(OFlag::O_EXCL).union(OFlag::O_CLOEXEC);

/// An open directory, whose mode and time survive changes to what is in it, once it is closed.
pub struct Directory {
    pub fd: OwnedFd,
    before: Option<FileStat>,
}

impl From<OwnedFd> for Directory {
    fn from(fd: OwnedFd) -> Self {
        Self { fd, before: None }
    }
}

impl Directory {
    pub fn open(parent: impl AsFd, name: &[u8]) -> nix::Result<Self> {
        openat(parent, name, OPEN, Mode::empty()).map(Self::from)
    }

    /// The descriptor through which to add or remove entries.
    pub fn writable(&mut self) -> nix::Result<&OwnedFd> {
        if self.before.is_none() {
            let mode = mode_of(self.before.insert(fstat(&self.fd)?));
            if !mode.contains(Mode::S_IWUSR) {
                fchmod(&self.fd, mode | Mode::S_IWUSR)?;
            }
        }
        Ok(&self.fd)
    }

    pub fn close(self) -> nix::Result<()> {
        let Some(before) = self.before else { return Ok(()) };
        if !mode_of(&before).contains(Mode::S_IWUSR) {
            fchmod(&self.fd, mode_of(&before))?;
        }
        futimens(
            &self.fd,
            &TimeSpec::UTIME_OMIT,
            &TimeSpec::new(before.st_mtime, before.st_mtime_nsec),
        )
    }

    /// Becomes the directory `name` in this one.
    pub fn enter(&mut self, name: &[u8]) -> nix::Result<()> {
        let next = Self::open(&self.fd, name)?;
        std::mem::replace(self, next).close()
    }

    pub fn stat(&self, name: &[u8]) -> nix::Result<Option<FileStat>> {
        match fstatat(&self.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn has_directory(&self, name: &[u8]) -> nix::Result<bool> {
        Ok(self.stat(name)?.is_some_and(|found| kind_of(&found) == SFlag::S_IFDIR))
    }

    /// The caller must have seen that `name` is no link: the C library needs `/proc` to make sure.
    pub fn set_mode(&self, name: &[u8], mode: Mode) -> nix::Result<()> {
        fchmodat(&self.fd, name, mode, FchmodatFlags::FollowSymlink)
    }

    /// Removes `name`, if it is there, with all that is in it.
    pub fn remove(&mut self, name: &[u8]) -> Result<()> {
        if self.unlink(name)?.is_some() {
            let rmdir = |parent: &mut Self, name: &[u8]| {
                Ok(unlinkat(parent.writable()?, name, UnlinkatFlags::RemoveDir)?)
            };
            Self::open(&self.fd, name)?.walk((), |parent, name, ()| parent.unlink(name), rmdir)?;
            rmdir(self, name)?;
        }
        Ok(())
    }

    /// `Some` if `name` stays, because it is a directory.
    fn unlink(&mut self, name: &[u8]) -> Result<Option<()>> {
        match unlinkat(self.writable()?, name, UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(None),
            Err(Errno::EISDIR) => Ok(Some(())),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Calls `visit` for each entry, with the value that belongs to its directory. To have a
    /// directory walked, `visit` returns a value for it; `leave` is then called after its contents.
    ///
    /// It neither recurses nor keeps parents open, so no depth is too great.
    pub fn walk<T: Copy>(
        mut self,
        top: T,
        mut visit: impl FnMut(&mut Self, &[u8], T) -> Result<Option<T>>,
        mut leave: impl FnMut(&mut Self, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut list = |directory: &mut Self, value| {
            let mut below = Vec::new();
            for entry in Dir::openat(&directory.fd, ".", OPEN, Mode::empty())? {
                let entry = entry?;
                let name = entry.file_name().to_bytes();
                if !matches!(name, b"." | b"..") {
                    let inner = visit(directory, name, value).within(|| quoted(name))?;
                    below.extend(inner.map(|inner| (name.to_vec(), inner)));
                }
            }
            Result::Ok(below)
        };
        let mut waiting = list(&mut self, top)?;
        let mut above = Vec::new();
        loop {
            if let Some((name, value)) = waiting.pop() {
                self.enter(&name)?;
                above.push((name, std::mem::replace(&mut waiting, list(&mut self, value)?)));
            } else if let Some((name, siblings)) = above.pop() {
                self.enter(b"..")?;
                leave(&mut self, &name)?;
                waiting = siblings;
            } else {
                return Ok(self.close()?);
            }
        }
    }
}

pub fn kind_of(found: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(found.st_mode) & SFlag::S_IFMT
}

pub fn mode_of(found: &FileStat) -> Mode {
    Mode::from_bits_truncate(found.st_mode)
}
