//! What the tests take from the machine and from the checkout.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, panic, thread};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Uid, User, geteuid};
use tempfile::TempDir;

/// The Fossil binary under test.
pub fn fossil() -> PathBuf {
    let name = PathBuf::from(env::var_os("FOSSIL").unwrap_or_else(|| "fossil".into()));
    let found = if name.components().count() > 1 {
        Some(name.clone())
    } else {
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path).map(|dir| dir.join(&name)).find(|file| file.is_file())
    };
    found
        .and_then(|file| file.canonicalize().ok())
        .unwrap_or_else(|| panic!("{} was not found: install Fossil or set FOSSIL", name.display()))
}

/// The directory that a jail must be shown before it can run [`fossil`].
pub fn fossil_prefix() -> PathBuf {
    let binary = fossil();
    let dir = binary.parent().unwrap();
    if dir.ends_with("bin") { dir.parent().unwrap() } else { dir }.to_owned()
}

/// The checkout's `examples/`.
pub fn examples_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples")
}

/// The whole post in `examples/NAME`.
pub fn example(name: &str) -> String {
    fs::read_to_string(examples_dir().join(name))
        .unwrap_or_else(|cause| panic!("examples/{name}: {cause}"))
}

/// Everything below `dir`, at any depth. Links are listed and not followed.
pub fn files_below(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        found.push(entry.path());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(files_below(&entry.path()));
        }
    }
    found
}

/// A new directory that every user can reach.
pub(crate) fn lab_dir() -> TempDir {
    assert!(geteuid().is_root(), "these tests start the jailer, so they need root: use tests/run");
    // Not /tmp: that is often a tmpfs, which Linux cannot id-map before 6.3.
    let parent = env::var_os("OCX_TEST_DIR").unwrap_or_else(|| "/var/tmp".into());
    let parent = Path::new(&parent).canonicalize().unwrap();
    let dir = tempfile::Builder::new().prefix("ocx-").tempdir_in(parent).unwrap();
    set_mode(dir.path(), 0o755);
    dir
}

/// An id for the node that no account has.
pub(crate) fn unused_uid() -> u32 {
    (60_600..61_000).find(|&id| User::from_uid(Uid::from_raw(id)).unwrap().is_none()).unwrap()
}

/// Does `test` on a thread with a mount namespace of its own.
pub fn with_mounts_of_its_own(test: impl FnOnce() + Send) {
    let apart = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let none = None::<&str>;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
        test();
    };
    thread::scope(|scope| scope.spawn(apart).join()).unwrap_or_else(|it| panic::resume_unwind(it));
}

/// The directory that holds the binaries under test.
pub fn binaries() -> PathBuf {
    env::var_os("OCX_BIN").map_or_else(
        || env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned(),
        PathBuf::from,
    )
}

/// Puts the product's binaries in `dir`, since the node's user may not reach the checkout.
pub(crate) fn install_binaries(dir: &Path) {
    install_binaries_from(&binaries(), dir);
}

/// Puts the binaries in `built` in `dir`, in place of any there. What runs goes on running.
pub fn install_binaries_from(built: &Path, dir: &Path) {
    make_dir(dir, 0o755);
    for name in ["ocx-jailer", "ocx-node", "ocx2"] {
        let from = built.join(name);
        let to = dir.join(name);
        let Ok(file) = from.metadata() else {
            panic!("{} is missing: run `cargo build` or set OCX_BIN", from.display());
        };
        let _ = fs::remove_file(&to);
        if file.permissions().mode() & 0o005 != 0o005 || fs::hard_link(&from, &to).is_err() {
            // Copied by another process: if this one held the file open for writing while some
            // other test forked, running it could fail with "text file busy".
            succeed(Command::new("install").arg(from).arg(to));
        }
    }
}

/// Runs a command to its end and gives its standard output.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stderr}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub(crate) fn make_dir(path: &Path, mode: u32) {
    fs::create_dir_all(path).unwrap();
    set_mode(path, mode);
}

pub(crate) fn write_file(path: &Path, text: &str, mode: u32) {
    fs::write(path, text).unwrap();
    set_mode(path, mode);
}

pub(crate) fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}
