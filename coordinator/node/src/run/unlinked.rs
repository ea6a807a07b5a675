//! Finding the files that a command has deleted and still writes to.
//!
//! They take room and no directory lists them. A jail's descriptors are closed to the node, but Linux
//! still reports each write to the directory that such a file was in. It does not say how large the
//! write was, so a file is charged with what the disk lost while it was being written.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use ocx_core::ids::RunId;
use ocx_core::run::plan::{Plan, Tmp};
use ocx_core::run::program::Program;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};

use crate::tree;

/// The most open files that are followed for one command, and the most of its directories.
const MAX_FILES: usize = 4096;
const MAX_DIRECTORIES: usize = 4096;
/// As many events as Linux holds by default. A command can cause them faster than they are read.
const MAX_EVENTS: usize = 16_384;

/// A file that has been written to, and not closed since.
#[derive(Clone, Copy, Debug)]
pub struct Unlinked {
    /// The bytes that the disk lost, less those that it won, between the looks that found it written to.
    pub fall: u64,
    /// The dates of the looks before the first and the last such write.
    pub first: i64,
    pub last: i64,
    /// Whether none of its writes can have been missed.
    pub is_whole: bool,
}

/// The watch of each running command.
#[derive(Debug, Default)]
pub struct Watches(RefCell<HashMap<RunId, Watch>>);

/// Ends a watch when it is dropped.
#[derive(Debug)]
pub struct Watching<'a>(&'a Watches, RunId);

#[derive(Clone, Debug)]
pub struct Watch(Arc<Mutex<Followed>>);

#[derive(Debug)]
struct Followed {
    events: OwnedFd,
    /// Whether each directory has been watched from the start.
    directories: HashMap<i32, bool>,
    files: HashMap<(i32, CString), Unlinked>,
}

impl Watches {
    /// Watches where a command is likely to put temporary files. Its other directories follow when
    /// the disk is low. If Linux has no watch to spare, only files with names count against it.
    pub fn begin(&self, plan: &Plan, command: &Program, is_new: bool) -> Watching<'_> {
        if let Some(top) = plan.workspace()
            && let Ok(events) = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
        {
            let mut followed =
                Followed { events, directories: HashMap::new(), files: HashMap::new() };
            let named = ["HOME", "TMPDIR"].map(|name| command.env.get(name).map(String::as_str));
            let tmp = match plan.sandbox.as_ref().and_then(|sandbox| sandbox.tmp.as_ref()) {
                Some(Tmp::Directory(path)) => Some(path.as_str()),
                Some(Tmp::Memory(_)) | None => None,
            };
            let usual = [plan.workspace_in_jail(), Some(&command.cwd), tmp];
            for path in named.into_iter().chain(usual).filter_map(|it| plan.on_host(it?)) {
                if let Ok(directory) = tree::open_inside(Path::new(top), Path::new(&path), false) {
                    followed.watch(&directory, is_new);
                }
            }
            self.0.borrow_mut().insert(plan.id.clone(), Watch(Arc::new(followed.into())));
        }
        Watching(self, plan.id.clone())
    }

    pub fn of(&self, id: &RunId) -> Option<Watch> {
        self.0.borrow().get(id).cloned()
    }

    /// Takes in what has been written since the look at `date`, with the `free` bytes then and now.
    pub fn read(&self, free: [u64; 2], date: i64) {
        self.0.borrow().values().for_each(|watch| watch.lock().read(free, date));
    }
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        // Linux takes some milliseconds to close one. A node that stops drops its runs outside the runtime.
        if let Some(watch) = self.0.0.borrow_mut().remove(&self.1)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(move || drop(watch));
        }
    }
}

impl Followed {
    fn watch(&mut self, directory: &OwnedFd, is_new: bool) -> Option<i32> {
        let path = format!("/proc/self/fd/{}", directory.as_raw_fd());
        let wanted = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_FROM;
        let number = inotify::add_watch(&self.events, path, wanted).ok()?;
        if self.directories.len() >= MAX_DIRECTORIES && !self.directories.contains_key(&number) {
            let _ = inotify::remove_watch(&self.events, number);
            return None;
        }
        self.directories.entry(number).or_insert(is_new);
        Some(number)
    }

    fn read(&mut self, [before, after]: [u64; 2], date: i64) {
        let Self { events, directories, files } = self;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut written = HashSet::new();
        let mut reader = Reader::new(&*events, &mut buffer);
        for count in 0.. {
            if count > MAX_EVENTS && reader.is_buffer_empty() {
                break;
            }
            let Ok(event) = reader.next() else { break };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                // Any of them may have been closed.
                files.clear();
                written.clear();
                directories.values_mut().for_each(|is_whole| *is_whole = false);
            }
            let Some(name) = event.file_name() else { continue };
            let key = (event.wd(), name.to_owned());
            if event.events().contains(ReadFlags::MODIFY) {
                written.insert(key);
            } else {
                written.remove(&key);
                files.remove(&key);
            }
        }
        for key in written {
            if files.len() < MAX_FILES || files.contains_key(&key) {
                let is_whole = directories.get(&key.0) == Some(&true);
                let new = Unlinked { fall: 0, first: date, last: date, is_whole };
                let file = files.entry(key).or_insert(new);
                file.fall = (file.fall + before).saturating_sub(after);
                file.last = date;
            }
        }
    }
}

impl Watch {
    fn lock(&self) -> MutexGuard<'_, Followed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Begins to tell the open files that have lost their names from the others.
    pub fn search(&self) -> Search<'_> {
        Search { watch: self, nameless: self.lock().files.clone() }
    }
}

/// To be shown each directory of the command's.
#[derive(Debug)]
pub struct Search<'a> {
    watch: &'a Watch,
    nameless: HashMap<(i32, CString), Unlinked>,
}

impl Search<'_> {
    pub fn enter(&mut self, directory: &OwnedFd) {
        let Some(number) = self.watch.lock().watch(directory, false) else { return };
        self.nameless.retain(|(at, name), _| {
            let stat = || fstatat(directory, name.as_c_str(), AtFlags::AT_SYMLINK_NOFOLLOW);
            *at != number || stat().err() == Some(Errno::ENOENT)
        });
    }

    /// Files that are written together are charged alike, so only one counts.
    pub fn largest(self) -> Option<Unlinked> {
        self.nameless.into_values().max_by_key(|file| file.fall)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_watch_can_end_outside_the_runtime() {
        let events = inotify::init(CreateFlags::NONBLOCK).unwrap();
        let followed = Followed { events, directories: HashMap::new(), files: HashMap::new() };
        let watches = Watches::default();
        let id = RunId::from("id");
        watches.0.borrow_mut().insert(id.clone(), Watch(Arc::new(followed.into())));
        drop(Watching(&watches, id.clone()));
        assert!(watches.of(&id).is_none());
    }

    #[test]
    fn room_that_came_back_is_not_charged_to_a_file() {
        let top = tempfile::tempdir().unwrap();
        let events = inotify::init(CreateFlags::NONBLOCK).unwrap();
        let directories = HashMap::new();
        let files = HashMap::new();
        let mut followed = Followed { events, directories, files };
        followed.watch(&tree::open_inside(top.path(), top.path(), false).unwrap(), true);
        let mut file = std::fs::File::create(top.path().join("file")).unwrap();
        let mut fall_after = |free| {
            file.write_all(b"x").unwrap();
            followed.read(free, 0);
            followed.files.values().map(|it| it.fall).sum::<u64>()
        };
        assert_eq!(
            [[900, 300], [300, 899], [899, 2000], [2000, 1995]].map(&mut fall_after),
            [600, 1, 0, 5]
        );
    }
}
