//! Describes trees, to compare them.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ocx_protocol::unpacker::{DIRECTORIES, FILES};

/// Times in the tests' layers are earlier. A later one is the time of unpacking.
const RECENT: i64 = 1_500_000_000;

pub type Listing = BTreeMap<String, Item>;

#[derive(Debug, PartialEq)]
pub struct Item {
    /// With the file's type, in octal.
    pub mode: String,
    pub mtime: (i64, i64),
    /// A file's text or a link's target.
    pub content: String,
    /// The first name of the same file.
    pub same_as: String,
}

pub fn list(root: &Path) -> Listing {
    let mut listing = Listing::new();
    let mut first_names = HashMap::new();
    let mut waiting = vec![String::new()];
    while let Some(name) = waiting.pop() {
        let path = root.join(name.trim_start_matches('/'));
        let found = path.symlink_metadata().unwrap();
        let mut content = String::new();
        if found.is_dir() {
            let inner = fs::read_dir(path).unwrap().map(|it| it.unwrap().file_name());
            waiting.extend(inner.map(|it| format!("{name}/{}", it.display())));
            waiting.sort();
        } else if found.is_symlink() {
            content = fs::read_link(path).unwrap().display().to_string();
        } else if found.is_file() {
            content = fs::read_to_string(path).unwrap();
        }
        let same_as = first_names.entry(found.ino()).or_insert(name.clone()).clone();
        let mode = format!("{:o}", found.mode());
        let mtime = (found.mtime(), found.mtime_nsec());
        listing.insert(name, Item { mode, mtime, content, same_as });
    }
    listing
}

/// Asserts that `root` is umoci's tree, but for the places to mount on.
pub fn assert_same(root: &Path, theirs: &Listing, case: &str) {
    let mut ours = list(root);
    let is_place =
        |name: &str| DIRECTORIES.iter().chain(&FILES).any(|it| Path::new(it).starts_with(name));
    ours.retain(|name, _| theirs.contains_key(name) || !is_place(name));
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()), "{case}");
    for ((name, ours), theirs) in ours.iter_mut().zip(theirs.values()) {
        // Directories for which umoci has no time from a layer.
        if theirs.mode.starts_with('4') && !(1..RECENT).contains(&theirs.mtime.0) {
            ours.mtime = theirs.mtime;
        }
        assert_eq!(ours, theirs, "{case}: {name}");
    }
}
