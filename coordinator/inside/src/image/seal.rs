//! Makes a tree fit to be shared as the root of jails. A hostile script may have had it as its own.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, SFlag, mkdirat};
use ocx_protocol::unpacker::{About, DIRECTORIES, FILES, MAX_TEXT};

use super::directory::{CREATE, Directory, kind_of, mode_of};
use super::failure::{Result, Within};
use super::names::parts;

pub const SET_ID: Mode = Mode::S_ISUID.union(Mode::S_ISGID);

/// A jail's one user stands for root but has no capabilities, so it needs the owner's bits to read.
pub fn file_mode(mode: Mode) -> Mode {
    mode.difference(SET_ID) | Mode::S_IRUSR
}

/// Likewise. A directory's setgid bit grants nothing, and stays.
pub fn directory_mode(mode: Mode) -> Mode {
    mode | Mode::S_IRUSR | Mode::S_IXUSR
}

/// Seals the tree at `root`, following none of its links. It sets the process's umask.
pub fn seal(root: &Path) -> Result<About> {
    super::umask::set();
    seal_tree(root).within(|| "cannot seal the image".into())
}

fn seal_tree(root: &Path) -> Result<About> {
    let mode = Mode::from_bits_truncate(fs::metadata(root)?.permissions().mode());
    if directory_mode(mode) != mode {
        fs::set_permissions(root, Permissions::from_mode(directory_mode(mode).bits()))?;
    }
    let root = File::open(root)?;
    let mut about = About::default();
    let visit = |parent: &mut Directory, name: &[u8], ()| tame(parent, name, &mut about);
    Directory::open(&root, b".")?.walk((), visit, |_, _| Ok(()))?;
    for path in DIRECTORIES {
        make_directory(&root, path).and_then(|made| Ok(made.close()?)).within(|| path.into())?;
    }
    for path in FILES {
        make_file(&root, path).within(|| path.into())?;
    }
    let etc = Directory::open(&root, b"etc")?;
    Ok(About { passwd: read_text(&etc, b"passwd")?, group: read_text(&etc, b"group")?, ..about })
}

/// `Some` for a directory.
fn tame(parent: &mut Directory, name: &[u8], about: &mut About) -> Result<Option<()>> {
    let Some(found) = parent.stat(name)? else { return Ok(None) };
    let kind = kind_of(&found);
    let mode = mode_of(&found);
    let wanted = match kind {
        SFlag::S_IFLNK => mode,
        SFlag::S_IFDIR => directory_mode(mode),
        SFlag::S_IFREG => {
            about.setuid_files += u64::from(mode.intersects(SET_ID));
            file_mode(mode)
        }
        // Jobs could talk through a pipe or a socket, even on a read-only mount.
        _ => {
            about.special_files += 1;
            return parent.remove(name).map(|()| None);
        }
    };
    if wanted != mode {
        parent.set_mode(name, wanted)?;
    }
    Ok((kind == SFlag::S_IFDIR).then_some(()))
}

fn make_directory(root: &File, path: &str) -> Result<Directory> {
    let mut here = Directory::open(root, b".")?;
    for name in parts(path.as_bytes()) {
        if !here.has_directory(name)? {
            here.remove(name)?;
            mkdirat(here.writable()?, name, Mode::from_bits_truncate(0o755))?;
        }
        here.enter(name)?;
    }
    Ok(here)
}

fn make_file(root: &File, path: &str) -> Result<()> {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    let mut parent = make_directory(root, parent)?;
    let name = name.as_bytes();
    if parent.stat(name)?.is_none_or(|found| kind_of(&found) == SFlag::S_IFDIR) {
        parent.remove(name)?;
        openat(parent.writable()?, name, CREATE, Mode::from_bits_truncate(0o644))?;
    }
    Ok(parent.close()?)
}

fn read_text(parent: &Directory, name: &[u8]) -> Result<Option<String>> {
    if parent.stat(name)?.is_none_or(|found| kind_of(&found) != SFlag::S_IFREG) {
        return Ok(None);
    }
    let file = openat(&parent.fd, name, OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    let mut bytes = Vec::new();
    File::from(file).take(MAX_TEXT as u64 + 1).read_to_end(&mut bytes)?;
    Ok(String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_TEXT && !text.contains('\0')))
}
