//! The tree that a node stores, beside the one that umoci unpacks.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use ocx_tests::{Image, Layer, Registry, files_below, unpack_with_umoci};

use super::*;

/// What a node adds where an image lacks it, to mount on.
const PLACES: &str = ".ocx dev etc etc/group etc/hosts etc/passwd etc/resolv.conf proc sys \
    sys/devices sys/devices/system sys/fs sys/fs/cgroup tmp workspace";

/// Each path's type and mode, with a link's target or a file's first name, time and content. The
/// bits that a node adds for the owner count as set.
pub fn describe(root: &Path) -> BTreeMap<String, String> {
    let mut paths = files_below(root);
    let mut first_names = BTreeMap::new();
    paths.sort();
    let describe = |path: &PathBuf| {
        let found = path.symlink_metadata().unwrap();
        let name = path.strip_prefix(root).unwrap().display().to_string();
        let first = first_names.entry(found.ino()).or_insert_with(|| name.clone());
        let (bits, more) = if found.is_file() {
            let mut content = DefaultHasher::new();
            content.write(&fs::read(path).unwrap());
            (0o400, format!("{first} {} {:x}", found.mtime(), content.finish()))
        } else {
            (0o500, format!("{:?}", fs::read_link(path).ok()))
        };
        (name, format!("{:o} {more}", found.mode() | bits))
    };
    paths.iter().map(describe).collect()
}

/// Requires that a node's tree equals umoci's, but for the places to mount on.
#[track_caller]
fn assert_same(ours: &Path, umocis: &Path) {
    let mut ours = describe(ours);
    let umocis = describe(umocis);
    for place in PLACES.split(' ').filter(|place| !umocis.contains_key(*place)) {
        assert!(ours.remove(place).is_some(), "no {place}");
    }
    let [ours, umocis] = [ours, umocis].map(BTreeSet::from_iter);
    let differences: Vec<_> = ours.symmetric_difference(&umocis).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

fn layered(add: fn(Image, Layer) -> Image) -> Image {
    let lower = Layer::busybox()
        .directory("a", 0o755)
        .text("a/gone", "gone")
        .text("a/replaced", "old")
        .text("a/first", "linked")
        .hard_link("a/second", "a/first")
        .directory("opaque", 0o755)
        .text("opaque/hidden", "hidden")
        .directory("closed", 0o555)
        .file("closed/private", 0o400, "private")
        .symlink("link", "a");
    let upper = Layer::default()
        .text("a/.wh.gone", "")
        .text("a/replaced", "new")
        .hard_link("a/third", "a/first")
        .text("opaque/shown", "shown")
        .text("opaque/.wh..wh..opq", "")
        .text("closed/added", "added")
        .text("link/through", "through");
    add(add(Image::scratch(), lower), upper).with("Env", ["PATH=/bin"])
}

#[test]
fn the_tree_equals_umocis_for_gzip_zstd_and_an_index() {
    let registry = Registry::plain();
    let gzip = layered(Image::gzip);
    let foreign = Image::busybox().for_another_architecture();
    let digests = [
        ("gzip", registry.push("gzip:1", &gzip)),
        ("zstd", registry.push("zstd:1", &layered(Image::zstd))),
        ("index", registry.push_index("index:1", &[&foreign, &gzip])),
    ];
    let lab = allowing(&registry.host()).start();
    // umoci reads no zstd, but all three hold the same entries.
    let index = registry.reference("index:1");
    let dir = tempfile::tempdir_in(lab.dir()).unwrap();
    let umocis = unpack_with_umoci(&index, dir.path(), |it| Command::new(it));

    for (name, digest) in digests {
        let order = in_image(&registry.reference(&format!("{name}:1")), "echo /a/* /opaque/*");
        let run = lab.admin().posts_run(order);
        let files = "/a/first /a/replaced /a/second /a/third /a/through /opaque/shown\n";
        assert_eq!(run.output(), files);
        assert_eq!(run.value("image"), registry.reference(&format!("{name}@{digest}")));
        assert_same(&trees(&lab)[0], &umocis);
        prune_all(&lab);
    }
}
