//! `keep.files`: copying files out of a workspace whose run has ended, following no link.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use globset::GlobSet;
use nix::dir::Dir;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use super::workspace;
use crate::tree;
use ocx_core::config::Config;
use ocx_core::pool::wire::{MAX_DEPTH, MAX_FILES, MAX_PATH};
use ocx_core::run::machine::Say;
use ocx_core::run::plan::Plan;
use ocx_core::run::verdict::Fault;

/// The most directory entries looked at.
const MAX_ENTRIES: u32 = 1_000_000;
/// Opening never waits, even on a named pipe.
const READ: OFlag =
    OFlag::O_RDONLY.union(OFlag::O_NOFOLLOW).union(OFlag::O_NONBLOCK).union(OFlag::O_CLOEXEC);

/// Copies what `globs` match into the directory `into`, in place of what that held.
pub fn copy(plan: &Plan, globs: &[String], into: &Path) -> Result<Collector> {
    let (top, root) = workspace::locate(plan, &plan.outputs.root)?;
    tree::remove(into)?;
    let mut kept = Collector {
        globs: plan.globs(globs)?,
        into: into.to_owned(),
        room: plan.terms.max_kept_files.0,
        names: Vec::new(),
        too_many: 0,
        entries: 0,
        has_directory: false,
    };
    // Files that match by themselves have the first claim on the room.
    for wanted in [Wanted::Matching, Wanted::BelowMatching] {
        if wanted == Wanted::Matching || kept.has_directory {
            kept.entries = 0;
            // A job may have put anything in the place of its tree.
            let Ok(root) = tree::open_inside(&top, &root, true) else { break };
            kept.search(root, Path::new(""), wanted)?;
        }
    }
    Ok(kept)
}

/// Copies what the run keeps, and gives a sentence about it; `None` if there is nothing to say.
pub fn collect(config: &Config, plan: &Plan, passed: bool) -> Result<Option<Say>> {
    let globs = &plan.outputs.keep;
    if globs.is_empty() {
        return Ok(None);
    }
    let mut kept = copy(plan, globs, &config.paths().files(&plan.id))?;
    if !passed && kept.names.is_empty() && kept.too_many == 0 {
        // A build that failed is expected to leave nothing.
        return Ok(None);
    }
    kept.names.sort();
    let count = kept.names.len();
    let bytes = plan.terms.max_kept_files.0 - kept.room;
    let mut words = match &kept.names[..] {
        [] => "no file is kept.".to_owned(),
        [only] => format!("kept {only} ({bytes} bytes)."),
        [first, ..] => format!("kept {count} files ({bytes} bytes), from {first} on."),
    };
    let max = plan.terms.max_kept_files;
    if plan.outputs.are_required && passed && (kept.too_many > 0 || kept.entries > MAX_ENTRIES) {
        bail!(Fault::asked(format!(
            "keep: the node keeps at most {MAX_FILES} files and {max}, from a tree of at most \
             {MAX_ENTRIES} names; keep less, or pack the files into an archive"
        )));
    }
    if kept.too_many > 0 {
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

/// What has been copied.
pub struct Collector {
    globs: GlobSet,
    into: PathBuf,
    room: u64,
    pub names: Vec<String>,
    /// How many more matched than there was room for.
    pub too_many: u64,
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
                || path.as_os_str().len() > MAX_PATH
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
        let mode = 0o600 | about.mode() & 0o100;
        let mut copy = File::options().write(true).create_new(true).mode(mode).open(copy)?;
        self.room -= io::copy(&mut file.take(about.len()), &mut copy)?;
        self.names.push(path.display().to_string());
        Ok(())
    }
}
