//! A lab's processes as `/proc` shows them, those that a crash has orphaned included.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A process that a test has started, or that descends from one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Process(pub(crate) Pid);

impl Process {
    /// Those that run the binaries of the lab in `dir`, or have their home in a node's state there.
    pub(crate) fn all_of(dir: &Path) -> Vec<Self> {
        let home = format!("HOME={}/lab-", dir.display());
        let ids = fs::read_dir("/proc").unwrap().flatten();
        let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let belongs = |process: &Self| {
            fs::read_link(process.file("exe")).is_ok_and(|exe| exe.starts_with(dir))
                || process.read("environ").contains(&home)
        };
        ids.map(|id| Self(Pid::from_raw(id))).filter(belongs).collect()
    }

    /// Whether it is a keeper.
    pub fn is_keeper(self) -> bool {
        self.read("cmdline") == "ocx-node\0keeper\0"
    }

    /// Whether this is one of its arguments.
    pub fn has_argument(self, argument: &str) -> bool {
        self.read("cmdline").split('\0').any(|it| it == argument)
    }

    /// Sends it SIGKILL.
    pub fn kill(self) {
        let _ = kill(self.0, Signal::SIGKILL);
    }

    /// Sends it SIGSTOP.
    pub fn freeze(self) {
        assert!(self.try_to_freeze());
    }

    /// The same for one that may be gone. Says whether it was there.
    pub fn try_to_freeze(self) -> bool {
        kill(self.0, Signal::SIGSTOP).is_ok()
    }

    /// The most memory that it has had resident, in KiB.
    pub fn peak_memory(self) -> u64 {
        let status = self.read("status");
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// What each of its descriptors is open on.
    pub fn descriptors(self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.file("fd")).unwrap().flatten();
        entries.filter_map(|entry| fs::read_link(entry.path()).ok()).collect()
    }

    /// The mounts in its namespace that name `dir`, as their source or their place.
    pub fn mounts_of(self, dir: &Path) -> Vec<String> {
        let mounts = self.read("mountinfo");
        let name = dir.file_name().unwrap().to_str().unwrap();
        let paths = |line: &str| line.split(' ').skip(3).take(2).collect::<Vec<_>>().join(" on ");
        mounts.lines().map(paths).filter(|paths| paths.contains(name)).collect()
    }

    /// The name of its namespace of a kind such as `net`.
    pub fn namespace(self, kind: &str) -> PathBuf {
        fs::read_link(self.file("ns").join(kind)).unwrap()
    }

    /// Whether it has a child, even a dead one.
    pub fn has_children(self) -> bool {
        !self.descendants().is_empty()
    }

    /// All that descends from it, each parent before its children.
    pub fn descendants(self) -> Vec<Self> {
        let tasks = fs::read_dir(self.file("task")).into_iter().flatten().flatten();
        let lists = tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
        let list = lists.collect::<Vec<_>>().join(" ");
        let children = list.split_whitespace().map(|id| Self(Pid::from_raw(id.parse().unwrap())));
        children.flat_map(|child| [vec![child], child.descendants()].concat()).collect()
    }

    fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// Empty once it is gone.
    fn read(self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.file(name)).unwrap_or_default()).into_owned()
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.80}", self.0, self.read("cmdline").replace('\0', " "))
    }
}

/// When dropped, kills what is left of the lab in this directory: a keeper can outlive its parent.
pub(crate) struct Strays(pub PathBuf);

impl Drop for Strays {
    fn drop(&mut self) {
        Process::all_of(&self.0).into_iter().for_each(Process::kill);
    }
}
