//! Applies the entries of layers to the tree, as the OCI image specification says.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, ErrorKind, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, fchmod, mkdirat, utimensat};
use nix::unistd::{linkat, mkfifoat, symlinkat};

use super::archive::{Archive, ArchiveEntry, Extent, Kind};
use super::budget::{BLOCK, Budget};
use super::directory::{CREATE, Directory, OPEN, kind_of};
use super::failure::{Result, Within, quoted, refuse};
use super::names;
use super::seal::{SET_ID, directory_mode, file_mode};
use super::umask::UNMASKED;

const WHITEOUT: &[u8] = b".wh.";
/// What follows [`WHITEOUT`] to hide all that lower layers have in a directory.
const OPAQUE: &[u8] = b".wh..opq";

pub struct Tree {
    root: OwnedFd,
    budget: Budget,
    /// Where the last entry went, as the next mostly goes there too.
    last: Option<Place>,
    /// `None` in the lowest layer, whose whiteouts have nothing to hide.
    upper: Option<Upper>,
    pub setuid_files: u64,
}

/// A directory of the tree, and its path without links.
struct Place {
    path: Vec<u8>,
    directory: Directory,
}

impl Tree {
    pub fn open(root: &Path, budget: Budget) -> Result<Self> {
        let root = File::open(root).within(|| format!("cannot open {}", root.display()))?.into();
        Ok(Self { root, budget, last: None, upper: None, setuid_files: 0 })
    }

    pub fn end_layer(&mut self) -> Result<()> {
        self.upper = Some(Upper::default());
        self.close_last()
    }

    pub fn apply(&mut self, entry: &ArchiveEntry, data: &mut Archive<impl BufRead>) -> Result<()> {
        self.budget.spend(cost(&entry.kind))?;
        let (parent, name) = match (names::split(&entry.name)?, &entry.kind) {
            (Some(split), _) => split,
            (None, Kind::Directory) => (Vec::new(), &b"."[..]),
            (None, _) => refuse!("it would replace the root directory; build the image without it"),
        };
        if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            return self.white_out(&parent, hidden);
        }
        let mut place = match self.last.take_if(|last| last.path == parent) {
            Some(last) => last,
            None => self.make_place(&parent)?,
        };
        self.create(&mut place.directory, name, entry, data)?;
        if let Some(upper) = &mut self.upper {
            upper.add(&place.path, name);
        }
        self.last = Some(place);
        Ok(())
    }

    fn close_last(&mut self) -> Result<()> {
        Ok(self.last.take().map_or(Ok(()), |last| last.directory.close())?)
    }

    /// The directory that `path` leads to, if there is one.
    fn find_place(&self, path: &[u8]) -> Result<Option<Place>> {
        // Most paths have no link in them, and take this one call.
        let direct = ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_BENEATH;
        if let Ok(fd) =
            openat2(&self.root, or_dot(path), OpenHow::new().flags(OPEN).resolve(direct))
        {
            return Ok(Some(Place { path: path.into(), directory: fd.into() }));
        }
        let path = names::resolve(&self.root, path)?;
        match Directory::open(&self.root, or_dot(&path)) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
            opened => Ok(Some(Place { path, directory: opened? })),
        }
    }

    /// The directory that `path` leads to, made with its parents if need be.
    fn make_place(&mut self, path: &[u8]) -> Result<Place> {
        self.close_last()?;
        if let Some(place) = self.find_place(path)? {
            return Ok(place);
        }
        let path = names::resolve(&self.root, path)?;
        let mut directory = Directory::open(&self.root, b".")?;
        for name in names::parts(&path) {
            if directory.stat(name)?.is_none() {
                self.budget.spend(BLOCK)?;
                mkdirat(directory.writable()?, name, Mode::from_bits_truncate(0o755))?;
            }
            match directory.enter(name) {
                Err(Errno::ENOTDIR) => {
                    refuse!("{} on its way is not a directory; build the image again", quoted(name))
                }
                entered => entered?,
            }
        }
        Ok(Place { path, directory })
    }

    fn create(
        &mut self,
        parent: &mut Directory,
        name: &[u8],
        entry: &ArchiveEntry,
        data: &mut Archive<impl BufRead>,
    ) -> Result<()> {
        let mode = Mode::from_bits_truncate(entry.mode);
        match &entry.kind {
            Kind::File { size, extents } => {
                self.setuid_files += u64::from(mode.intersects(SET_ID));
                let mode = file_mode(mode);
                let file = File::from(replace(parent, name, |at| openat(at, name, CREATE, mode))?);
                fill(&file, *size, extents, data)?;
                if mode.bits() & !UNMASKED != 0 {
                    fchmod(&file, mode)?;
                }
            }
            Kind::Directory => {
                if name == b"." {
                    // Or closing it would bring back the root's former mode and time.
                    parent.enter(name)?;
                } else if !parent.has_directory(name)? {
                    replace(parent, name, |at| mkdirat(at, name, Mode::S_IRWXU))?;
                }
                parent.set_mode(name, directory_mode(mode))?;
            }
            Kind::Symlink(target) => {
                names::check(target)?;
                if target.is_empty() {
                    refuse!("the link has no target; build the image without it");
                }
                replace(parent, name, |at| symlinkat(&target[..], at, name))?;
            }
            Kind::HardLink(target) => {
                let linked = self.hard_link(parent, name, target);
                return linked.within(|| format!("hard link to {}", quoted(target)));
            }
            // A pipe holds its place, for whiteouts and hard links to find, until sealing removes it.
            Kind::Special => replace(parent, name, |at| mkfifoat(at, name, Mode::empty()))?,
        }
        Ok(utimensat(
            &parent.fd,
            name,
            &entry.mtime,
            &entry.mtime,
            UtimensatFlags::NoFollowSymlink,
        )?)
    }

    fn hard_link(&self, parent: &mut Directory, name: &[u8], target: &[u8]) -> Result<()> {
        const NO_FILE: &str = "the image has no such file at that point; build it again";
        let Some((from, original)) = names::split(target)? else { refuse!("{NO_FILE}") };
        let Some(Place { directory: from, .. }) = self.find_place(&from)? else {
            refuse!("{NO_FILE}")
        };
        let found = from.stat(original)?.filter(|found| kind_of(found) != SFlag::S_IFDIR);
        let Some(found) = found else { refuse!("{NO_FILE}") };
        if let Some(present) = parent.stat(name)? {
            // GNU tar links a file to itself if it is given the name twice.
            if present.st_ino == found.st_ino {
                return Ok(());
            }
            parent.remove(name)?;
        }
        match linkat(&from.fd, original, parent.writable()?, name, AtFlags::empty()) {
            Err(Errno::ENOENT) => refuse!("{NO_FILE}"),
            linked => Ok(linked?),
        }
    }

    fn white_out(&mut self, parent: &[u8], hidden: &[u8]) -> Result<()> {
        if matches!(hidden, b"" | b"." | b"..") {
            refuse!(
                "the whiteout is of {}, which is no file; build the image again",
                quoted(hidden)
            );
        }
        self.close_last()?;
        let (Some(Place { path, mut directory }), Some(upper)) =
            (self.find_place(parent)?, &self.upper)
        else {
            return Ok(());
        };
        let mut key = upper.key_of(&path);
        if hidden != OPAQUE {
            let Some(inner) = upper.hide(&mut directory, hidden, key)? else {
                return Ok(directory.close()?);
            };
            directory.enter(hidden)?;
            key = inner;
        }
        directory.walk(key, |parent, name, key| upper.hide(parent, name, key), |_, _| Ok(()))
    }
}

/// The paths that the current layer has written, with their parents, which its whiteouts spare.
/// Each is kept as a hash under a random key, so that it takes eight bytes however long it is.
#[derive(Default)]
struct Upper {
    hasher: RandomState,
    written: HashSet<u64>,
}

impl Upper {
    fn key_of(&self, path: &[u8]) -> u64 {
        names::parts(path).fold(0, |parent, name| self.hasher.hash_one((parent, name)))
    }

    fn add(&mut self, parent: &[u8], name: &[u8]) {
        let mut key = 0u64;
        for name in names::parts(parent).chain([name]) {
            key = self.hasher.hash_one((key, name));
            self.written.insert(key);
        }
    }

    /// Removes `name` if it is of a lower layer. For a directory that stays, gives its key.
    fn hide(&self, parent: &mut Directory, name: &[u8], parents_key: u64) -> Result<Option<u64>> {
        let key = self.hasher.hash_one((parents_key, name));
        if self.written.contains(&key) {
            return Ok(parent.has_directory(name)?.then_some(key));
        }
        parent.remove(name).map(|()| None)
    }
}

/// What an entry takes on disk: the blocks that its data touches, and at least one.
fn cost(kind: &Kind) -> u64 {
    let Kind::File { extents, .. } = kind else { return BLOCK };
    let mut blocks = 0;
    let mut counted = 0;
    for extent in extents.iter().filter(|extent| extent.length > 0) {
        let end = (extent.offset + extent.length).div_ceil(BLOCK);
        blocks += end - counted.max(extent.offset / BLOCK);
        counted = end;
    }
    blocks.max(1) * BLOCK
}

/// Has `make` create `name`, in place of whatever is there. A file is never written over, as other
/// names may be linked to it.
fn replace<T>(
    parent: &mut Directory,
    name: &[u8],
    make: impl Fn(&OwnedFd) -> nix::Result<T>,
) -> Result<T> {
    match make(parent.writable()?) {
        Err(Errno::EEXIST) => parent.remove(name)?,
        made => return Ok(made?),
    }
    Ok(make(&parent.fd)?)
}

fn fill(
    mut file: &File,
    size: u64,
    extents: &[Extent],
    data: &mut Archive<impl BufRead>,
) -> Result<()> {
    if extents.iter().map(|extent| extent.length).sum::<u64>() < size {
        match file.set_len(size) {
            Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                refuse!(
                    "a sparse file of {size} bytes is too long to store; build the image without it"
                )
            }
            grown => grown?,
        }
    }
    for extent in extents {
        if extent.offset > 0 {
            file.seek(SeekFrom::Start(extent.offset))?;
        }
        data.copy(extent.length, &mut file)?;
    }
    Ok(())
}

fn or_dot(path: &[u8]) -> &[u8] {
    if path.is_empty() { b"." } else { path }
}
