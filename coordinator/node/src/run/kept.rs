//! `keep.files`: copying files out of a workspace whose run has ended, following no link.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::GlobSet;
use nix::dir::Dir;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;

use crate::tree;
use ocx_core::config::Config;
use ocx_core::machine::Say;
use ocx_core::plan::Plan;

/// The most files kept of one run.
const MAX_FILES: usize = 1000;
/// The most directory entries looked at, and the deepest.
const MAX_ENTRIES: u32 = 1_000_000;
const MAX_DEPTH: usize = 32;
/// Opening never waits, even on a named pipe.
const READ: OFlag =
    OFlag::O_RDONLY.union(OFlag::O_NOFOLLOW).union(OFlag::O_NONBLOCK).union(OFlag::O_CLOEXEC);

/// Copies what the run's globs match, and gives a sentence about it; `None` if there is nothing to say.
pub fn collect(config: &Config, plan: &Plan, passed: bool) -> Result<Option<Say>> {
    let Some(top) = plan.workspace().filter(|_| !plan.run.process.keep.files.is_empty()) else {
        return Ok(None);
    };
    let into = config.paths().files(&plan.id);
    tree::remove(&into)?;
    let (globs, room) = (plan.kept_globs()?, plan.terms.max_kept_files.0);
    let mut kept = Collector {
        globs,
        into,
        room,
        names: Vec::new(),
        too_many: 0,
        entries: 0,
        has_directory: false,
    };
    // Files that match by themselves have the first claim on the room.
    for wanted in [Wanted::Matching, Wanted::BelowMatching] {
        if wanted == Wanted::Matching || kept.has_directory {
            kept.entries = 0;
            kept.search(
                open(top, READ | OFlag::O_DIRECTORY, Mode::empty())?,
                Path::new(""),
                wanted,
            )?;
        }
    }
    if !passed && kept.names.is_empty() && kept.too_many == 0 {
        // A build that failed is expected to leave nothing.
        return Ok(None);
    }
    kept.names.sort();
    let (count, bytes) = (kept.names.len(), room - kept.room);
    let mut words = match &kept.names[..] {
        [] => "no file is kept.".to_owned(),
        [only] => format!("kept {only} ({bytes} bytes)."),
        [first, ..] => format!("kept {count} files ({bytes} bytes), from {first} on."),
    };
    if kept.too_many > 0 {
        let max = plan.terms.max_kept_files;
        words += &format!(
            " {} more would pass the node's limit of {MAX_FILES} files or {max}.",
            kept.too_many
        );
    } else if count == 0 {
        words += " Nothing matches keep.files; links are not followed.";
    }
    if kept.entries > MAX_ENTRIES {
        words += &format!(" The search ended after {MAX_ENTRIES} names.");
    }
    Ok(Some(if count == 0 { Say::Note(words) } else { Say::Files(words) }))
}

/// Which files a search keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Matching,
    /// Those that do not match, but lie in a directory that does.
    BelowMatching,
    /// Those that do not match.
    TheRest,
}

struct Collector {
    globs: GlobSet,
    into: PathBuf,
    room: u64,
    names: Vec<String>,
    too_many: u64,
    entries: u32,
    /// Whether a directory has matched.
    has_directory: bool,
}

impl Collector {
    fn search(&mut self, directory: OwnedFd, at: &Path, mut wanted: Wanted) -> io::Result<()> {
        if self.globs.is_match(at) {
            self.has_directory = true;
            if wanted == Wanted::BelowMatching {
                wanted = Wanted::TheRest;
            }
        }
        for entry in Dir::from_fd(directory.try_clone()?)? {
            let entry = entry?;
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                break;
            }
            let Ok(name) = entry.file_name().to_str() else { continue };
            let path = at.join(name);
            if matches!(name, "." | "..")
                || name.contains(char::is_control)
                || path.as_os_str().len() > 1024
            {
                continue;
            }
            // A link, or anything unreadable, fails to open and is passed over.
            if let Ok(below) = openat(&directory, name, READ | OFlag::O_DIRECTORY, Mode::empty()) {
                if path.iter().count() < MAX_DEPTH {
                    self.search(below, &path, wanted)?;
                }
            } else if wanted
                == if self.globs.is_match(&path) { Wanted::Matching } else { Wanted::TheRest }
                && let Ok(file) = openat(&directory, name, READ, Mode::empty())
            {
                self.keep(file.into(), &path)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, file: File, path: &Path) -> io::Result<()> {
        let about = file.metadata()?;
        if !about.is_file() {
            return Ok(());
        }
        if about.len() > self.room || self.names.len() == MAX_FILES {
            self.too_many += 1;
            return Ok(());
        }
        let copy = self.into.join(path);
        tree::make_private(copy.parent().unwrap_or(&self.into))?;
        self.room -= io::copy(&mut file.take(about.len()), &mut File::create_new(copy)?)?;
        self.names.push(path.display().to_string());
        Ok(())
    }
}
