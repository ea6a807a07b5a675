//! Places to mount on that an image lacks. The image is shared, so they cannot be made in it.
//!
//! The directory that lacks an entry is replaced, for one run, by a directory of the run's
//! own that has the new entry, hard links to the old one's files, and its subdirectories mounted in it.
//! A job needs none, since every stored image has the places that jobs use.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ocx_core::jail;
use ocx_protocol::quoted;
use ocx_protocol::unpacker::DIRECTORIES;
use ocx_protocol::wire::{Jail, Tree};

use crate::tree;

/// The most entries of a directory that is replaced.
const MAX_ENTRIES: usize = 4096;
/// The most subdirectories of all such directories. Each is a mount, and a jail has under a thousand.
const MAX_MOUNTS: usize = 400;

/// The places in the image on which `jails` mount something, each with whether that is a directory.
fn places(jails: &[Jail]) -> BTreeMap<PathBuf, bool> {
    let mut all = BTreeMap::new();
    for jail in jails {
        let made = jail.trees.iter().map(|it| &it.at).chain(&jail.proc).chain(&jail.dev);
        let made = made.chain(&jail.tmp).filter(|at| *at != "/").map(|at| (at, true));
        let shown =
            jail.read_only.iter().filter_map(|at| Some((at, fs::metadata(at).ok()?.is_dir())));
        let files = jail.files.iter().map(|file| (&file.at, false));
        all.extend(made.chain(shown).chain(files).map(|(at, it)| (PathBuf::from(at), it)));
    }
    let is_outermost = |at: &Path| !at.ancestors().skip(1).any(|above| all.contains_key(above));
    all.iter().filter(|(at, _)| is_outermost(at)).map(|(at, it)| (at.clone(), *it)).collect()
}

/// The last directory on the way to `place` that the image has. If a link or a file is in the way, the
/// jailer says so. Nothing can change `root`, so what has been found to be no link stays none.
fn lacking<'a>(root: &Path, place: &'a Path) -> Option<&'a Path> {
    let mut way = Vec::from_iter(place.ancestors());
    way.reverse();
    for [above, at] in way.array_windows() {
        match inside(root, at).symlink_metadata() {
            Ok(found) if found.is_dir() => {}
            Err(error) if error.kind() == ErrorKind::NotFound => return Some(above),
            _ => return None,
        }
    }
    None
}

fn inside(root: &Path, at: &Path) -> PathBuf {
    root.join(at.strip_prefix("/").unwrap_or(at))
}

/// Makes the mount points that `jails` need in the image at `root`, below `own`. Returns what to mount.
pub fn make(root: &Path, jails: &[Jail], own: &Path) -> Result<Vec<Tree>> {
    let places = places(jails);
    let mut wanted: BTreeMap<&Path, Vec<(&Path, bool)>> = BTreeMap::new();
    for (place, is_directory) in &places {
        let at = lacking(root, place);
        if let Some(at) = at {
            wanted.entry(at).or_default().push((place, *is_directory));
        }
    }
    // Parents come first, so a subdirectory's replacement is mounted in place of the image's own.
    let mut sources: BTreeMap<PathBuf, PathBuf> = BTreeMap::new();
    for (number, (at, mut new)) in wanted.into_iter().enumerate() {
        let mount_point = own.join(number.to_string());
        tree::make_private(&mount_point)?;
        fs::set_permissions(&mount_point, PermissionsExt::from_mode(0o755))?;
        let name = || quoted(&at.to_string_lossy());
        for (count, entry) in fs::read_dir(inside(root, at))?.enumerate() {
            ensure!(
                count < MAX_ENTRIES && sources.len() < MAX_MOUNTS,
                "{} has too many entries to mount a new one in it; choose another place",
                name()
            );
            let entry = entry?;
            let shown = at.join(entry.file_name());
            let copy = mount_point.join(entry.file_name());
            if !entry.file_type()?.is_dir() {
                // A link is itself linked to, and not followed.
                fs::hard_link(entry.path(), copy)?;
            } else if shown == Path::new("/sys") {
                // The jailer fills `/sys` only if nothing is mounted there.
                new.extend(
                    DIRECTORIES
                        .iter()
                        .map(|it| (Path::new(it), true))
                        .filter(|it| it.0.starts_with(&shown)),
                );
            } else {
                tree::make_inside(&mount_point, &copy)?;
                if !places.contains_key(&shown) {
                    sources.insert(shown, entry.path());
                }
            }
        }
        let add = |(place, is_directory): (&Path, bool)| {
            let path = mount_point.join(place.strip_prefix(at).map_err(io::Error::other)?);
            tree::make_inside(
                &mount_point,
                if is_directory { &path } else { path.parent().unwrap_or(&mount_point) },
            )?;
            if is_directory { Ok(()) } else { File::create_new(path).map(drop) }
        };
        new.into_iter().try_for_each(add).with_context(|| format!("cannot add to {}", name()))?;
        sources.insert(at.to_owned(), mount_point);
    }
    Ok(sources
        .iter()
        .map(|(at, source)| jail::tree(source, &at.to_string_lossy(), false))
        .collect())
}
