//! Sealing what a hostile script has left.

use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fchmod, mkdirat};
use nix::unistd::{mkfifo, mkfifoat};
use ocx_protocol::unpacker::{DIRECTORIES, FILES, MAX_TEXT};

use crate::listing::list;
use crate::workshop::{Workshop, unprivileged};

#[test]
fn what_jobs_could_talk_through_is_removed_and_all_else_made_readable() {
    let shop = Workshop::empty();
    let at = |name| shop.path("root").join(name);
    unprivileged(|| {
        fs::create_dir(at("shut")).unwrap();
        fs::create_dir(at("tmp")).unwrap();
        mkfifo(&at("shut/pipe"), Mode::S_IRWXU).unwrap();
        UnixListener::bind(at("socket")).unwrap();
        fs::write(at("shut/su"), "").unwrap();
        for (name, mode) in [("shut/su", 0o4111), ("shut", 0), ("tmp", 0o1777), ("", 0)] {
            fs::set_permissions(at(name), Permissions::from_mode(mode)).unwrap();
        }
    });
    let about = shop.seal();
    assert_eq!((about.special_files, about.setuid_files), (2, 1));
    let tree = list(&at(""));
    assert!(!tree.contains_key("/socket") && !tree.contains_key("/shut/pipe"));
    let modes = ["", "/shut", "/shut/su", "/tmp"].map(|name| &tree[name].mode);
    assert_eq!(modes, ["40500", "40500", "100511", "41777"]);
    assert!(DIRECTORIES.iter().all(|name| tree[*name].mode.starts_with('4')));
    assert!(FILES.iter().all(|name| tree[*name].mode == "100644"));
    assert_eq!((shop.seal().special_files, list(&at(""))), (0, tree));
}

#[test]
fn what_is_in_the_way_of_a_mount_is_replaced_and_no_link_is_followed() {
    let shop = Workshop::empty();
    let at = |name| shop.path("root").join(name);
    unprivileged(|| {
        fs::create_dir_all(at("etc/hosts/inner")).unwrap();
        symlink("../outside", at("sys")).unwrap();
        symlink("../../../outside", at("etc/hosts/link")).unwrap();
        symlink("../../outside/canary", at("etc/passwd")).unwrap();
        symlink("../../outside/new", at("etc/resolv.conf")).unwrap();
        fs::write(at("etc/group"), "g".repeat(MAX_TEXT + 1)).unwrap();
        fs::write(at("proc"), "").unwrap();
    });
    let about = shop.seal();
    assert_eq!((about.passwd, about.group), (None, None));
    assert!(at("proc").is_dir() && !at("sys").is_symlink() && at("etc/hosts").is_file());
    assert!(at("etc/passwd").is_symlink() && at("etc/resolv.conf").is_symlink());
}

#[test]
fn no_depth_is_too_great() {
    let shop = Workshop::empty();
    unprivileged(|| {
        let mut here = OwnedFd::from(File::open(shop.path("root")).unwrap());
        for name in ["etc", "hosts"].into_iter().chain(["deep"; 3000]) {
            mkdirat(&here, name, Mode::S_IRWXU).unwrap();
            let inner = openat(&here, name, OFlag::O_CLOEXEC, Mode::empty()).unwrap();
            fchmod(std::mem::replace(&mut here, inner), Mode::empty()).unwrap();
        }
        mkfifoat(&here, "pipe", Mode::S_IRWXU).unwrap();
    });
    assert_eq!(shop.seal().special_files, 1);
    assert!(shop.path("root/etc/hosts").is_file());
}
