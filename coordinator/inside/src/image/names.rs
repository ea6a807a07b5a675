//! From the names in a layer to paths that lie inside the tree and pass through no link.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;

use nix::errno::Errno;
use nix::fcntl::readlinkat;

use super::failure::{Result, quoted, refuse};

/// Linux's own limits.
const MAX_PATH: usize = 4095;
const MAX_PART: usize = 255;
const MAX_LINKS: usize = 40;

pub fn parts(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"."))
}

/// Refuses what the kernel takes neither as a path nor as a link's target.
pub fn check(path: &[u8]) -> Result<()> {
    if path.len() > MAX_PATH || path.contains(&0) {
        refuse!("a path has NUL in it or more than {MAX_PATH} bytes; build the image without it");
    }
    Ok(())
}

/// A name's directory and last part; `None` for the root. A leading slash means nothing.
pub fn split(name: &[u8]) -> Result<Option<(Vec<u8>, &[u8])>> {
    check(name)?;
    let mut parts: Vec<_> = parts(name).collect();
    if parts.contains(&&b".."[..]) {
        refuse!("the path has \"..\" in it; build the image without it");
    }
    parts.iter().try_for_each(|part| check_part(part))?;
    Ok(parts.pop().map(|last| (parts.join(&b'/'), last)))
}

fn check_part(part: &[u8]) -> Result<()> {
    if part.len() > MAX_PART {
        refuse!("a file's name has more than {MAX_PART} bytes; build the image without it");
    }
    Ok(())
}

/// Where `path` leads, whether or not that exists.
///
/// The kernel could do it with `RESOLVE_BENEATH`, but that gives up at `..` whenever anything on the
/// machine is being renamed or mounted.
pub fn resolve(root: &OwnedFd, path: &[u8]) -> Result<Vec<u8>> {
    let mut ahead: Vec<Vec<u8>> = parts(path).rev().map(Vec::from).collect();
    let mut behind = Vec::new();
    let mut links = 0;
    let mut last_link = String::new();
    while let Some(part) = ahead.pop() {
        if part == b".." {
            if behind.pop().is_none() {
                refuse!("the link {last_link} leads out of the image; build it with the real path");
            }
            continue;
        }
        check_part(&part)?;
        behind.push(part);
        let here = behind.join(&b'/');
        check(&here)?;
        let target = match readlinkat(root, &here[..]) {
            Err(Errno::EINVAL | Errno::ENOENT | Errno::ENOTDIR) => continue,
            target => target?.into_vec(),
        };
        links += 1;
        last_link = format!("{} -> {}", quoted(here), quoted(&target));
        if target.starts_with(b"/") {
            refuse!(
                "the link {last_link} on its way is absolute; build the image with the real path"
            );
        }
        if links > MAX_LINKS {
            refuse!("the link {last_link} is one of over {MAX_LINKS} on its way; look for a loop");
        }
        behind.pop();
        ahead.extend(parts(&target).rev().map(Vec::from));
    }
    Ok(behind.join(&b'/'))
}
