//! A node's state directory, in a form that git can hold.
//!
//! `state/` has the files. `state.txt` has what git would lose: a line for each entry, with its kind,
//! its mode, its path and a link's target, parted by tabs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use ocx_tests::{Node, image_input, succeed};

/// Saves these entries of `state`, and the directories above them, in the release's directory `to`.
pub fn save(state: &Path, entries: impl Iterator<Item = PathBuf>, to: &Path) {
    let busybox = fs::read(image_input("busybox")).unwrap();
    let mut names = BTreeSet::new();
    for entry in entries {
        names.extend(entry.strip_prefix(state).unwrap().ancestors().map(Path::to_owned));
    }
    names.remove(Path::new(""));

    let mut list = String::new();
    for name in names {
        let path = state.join(&name);
        let metadata = path.symlink_metadata().unwrap();
        let mode = metadata.permissions().mode() & 0o7777;
        let line = |kind: &str| format!("{kind}\t{mode:o}\t{}", name.display());
        if metadata.is_dir() {
            list += &line("directory");
        } else if metadata.is_symlink() {
            list += &format!("{}\t{}", line("link"), path.read_link().unwrap().display());
        } else if !metadata.is_file() {
            // A socket, on which nothing listens any more.
            continue;
        } else if fs::read(&path).unwrap() == busybox {
            list += &line("busybox");
        } else {
            let copy = to.join("state").join(&name);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(copy, fs::read(&path).unwrap()).unwrap();
            list += &line("file");
        }
        list.push('\n');
    }
    fs::write(to.join("state.txt"), list).unwrap();
}

/// Gives `node` the state in the release's directory `from`.
pub fn restore(from: &Path, node: &Node) {
    succeed(Command::new("cp").arg("-R").arg(from.join("state/.")).arg(&node.state));
    succeed(Command::new("chmod").args(["-R", "go="]).arg(&node.state));
    // Release 1 has only plain files, and no list.
    for line in fs::read_to_string(from.join("state.txt")).unwrap_or_default().lines() {
        let fields = Vec::from_iter(line.split('\t'));
        let path = node.state.join(fields[2]);
        match fields[0] {
            "directory" => fs::create_dir_all(&path).unwrap(),
            "busybox" => fs::write(&path, fs::read(image_input("busybox")).unwrap()).unwrap(),
            "link" => {
                symlink(fields[3], &path).unwrap();
                continue;
            }
            kind => assert_eq!(kind, "file"),
        }
        let mode = u32::from_str_radix(fields[1], 8).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
    }
    succeed(Command::new("chown").arg("-hR").arg(format!("{0}:{0}", node.uid)).arg(&node.state));
}
