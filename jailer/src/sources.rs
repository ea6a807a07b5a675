//! Opens the host paths that a request names. Policy is applied before any lookup, and the
//! descriptor that was checked is the one that gets mounted.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use nix::sys::stat::{fstat, stat};

use crate::error::{Field, Refusal, show, unlisted};
use crate::ids::Ids;
use crate::policy::Policy;

/// Opens a path at or beneath one of the policy's `read_only`; `None` if the host lacks it.
pub fn read_only(
    policy: &Policy,
    ids: Ids,
    field: Field,
    path: &Path,
) -> Result<Option<OwnedFd>, Refusal> {
    let roots = || policy.read_only.iter().map(|root| root.0.as_path());
    if !roots().any(|root| path.starts_with(root)) {
        return unlisted(field, &path.to_string_lossy());
    }
    let opened = if roots().any(|root| root == path) {
        listed(policy, path)
    } else {
        let real: Vec<_> =
            roots().filter_map(|root| real_path(policy, root, &entry, &mut 0).ok()).collect();
        // Root's rights serve only on the way to a listed path. Elsewhere, the mere choice of
        // error would tell what a closed directory holds.
        let look = |path: &Path| {
            if roots().chain(real.iter().map(PathBuf::as_path)).any(|root| root.starts_with(path)) {
                return entry(path);
            }
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
            let parent = open(AT_FDCWD, parent, OFlag::O_DIRECTORY)?;
            ids.as_jail(|| open(&parent, name.as_ref(), OFlag::O_NOFOLLOW))
        };
        real_path(policy, path, &look, &mut 0).and_then(|found| {
            // Wherever links have led, that must be allowed too. The source itself is opened
            // in one step from the policy's path, with the jail's rights.
            let root =
                real.iter().filter(|root| found.starts_with(root)).max().ok_or(Errno::ELOOP)?;
            let top = open(AT_FDCWD, root, OFlag::empty())?;
            match found.strip_prefix(root) {
                Ok(rest) if found != *root => ids.as_jail(|| open(&top, rest, OFlag::empty())),
                _ => Ok(top),
            }
        })
    };
    match opened {
        Ok(source) => Ok(Some(source)),
        Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
        Err(cause) => unreachable_source(field, path, cause),
    }
}

/// Opens a directory of the coordinator's below `workspaces`; `None` if it may come later.
pub fn tree(
    policy: &Policy,
    ids: Ids,
    field: Field,
    path: &Path,
    must_exist: bool,
) -> Result<Option<OwnedFd>, Refusal> {
    let top = &policy.workspaces.0;
    let Some(rest) = path.strip_prefix(top).ok().filter(|rest| !rest.as_os_str().is_empty()) else {
        let path = show(path);
        let top = show(top);
        return field.refuse(format!(
            "{path} is not below {top}, where the jailer's policy has its `workspaces`; use a \
             path in the run's workspace, or ask the operator to make node and policy agree"
        ));
    };
    let resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_XDEV;
    let how = how(OFlag::O_DIRECTORY).resolve(resolve | ResolveFlag::RESOLVE_NO_SYMLINKS);
    let opened = open(AT_FDCWD, top, OFlag::O_DIRECTORY).and_then(|top| openat2(top, rest, how));
    let uid = ids.coordinator_uid;
    let gid = ids.coordinator_gid;
    match opened.and_then(|source| Ok((fstat(&source)?, source))) {
        Ok((found, source)) if (found.st_uid, found.st_gid) == (uid, gid) => Ok(Some(source)),
        Ok((found, _)) => field.refuse(format!(
            "{} is owned by {}:{}, not by the node's {uid}:{gid}; ask the operator to correct that",
            show(path),
            found.st_uid,
            found.st_gid
        )),
        Err(Errno::ENOENT) if !must_exist => Ok(None),
        Err(cause) => unreachable_source(field, path, cause),
    }
}

/// Opens one of the policy's `homes`.
pub fn home(policy: &Policy, field: Field, path: &Path) -> Result<OwnedFd, Refusal> {
    if !policy.homes.iter().any(|home| home.0 == path) {
        return unlisted(field, &path.to_string_lossy());
    }
    let opened = listed(policy, path)
        .and_then(|source| Ok((fstat(&source)?.st_uid, kind(&source)?, source)));
    match opened {
        Ok((0, libc::S_IFREG | libc::S_IFDIR, source)) => Ok(source),
        Ok((owner, ..)) => field.refuse(format!(
            "{}, owned by uid {owner}, is not a file or directory of root's; ask the operator to \
             make it one",
            show(path)
        )),
        Err(cause) => unreachable_source(field, path, cause),
    }
}

/// Opens a path that the policy itself names, with root's rights.
fn listed(policy: &Policy, path: &Path) -> nix::Result<OwnedFd> {
    open(AT_FDCWD, &real_path(policy, path, &entry, &mut 0)?, OFlag::empty())
}

/// The last component of `path`, found with root's rights. It may be a link, but only root's own.
fn entry(path: &Path) -> nix::Result<OwnedFd> {
    let entry = open(AT_FDCWD, path, OFlag::O_NOFOLLOW)?;
    if fstat(&entry)?.st_uid != 0 && kind(&entry)? == libc::S_IFLNK {
        Err(Errno::ELOOP)
    } else {
        Ok(entry)
    }
}

/// Where a listed path leads; `None` if someone other than root could change that.
pub fn real_path_if_roots(policy: &Policy, path: &Path) -> Option<PathBuf> {
    let look = |path: &Path| {
        let parent = stat(path.parent().unwrap_or(path))?;
        let found = entry(path);
        let is_roots = found.as_ref().is_ok_and(|it| fstat(it).is_ok_and(|it| it.st_uid == 0));
        let sticks = is_roots && parent.st_mode & libc::S_ISVTX != 0;
        let safe = parent.st_uid == 0 && (parent.st_mode & 0o022 == 0 || sticks);
        if safe { found } else { Err(Errno::ELOOP) }
    };
    match real_path(policy, path, &look, &mut 0) {
        Err(Errno::ELOOP) => None,
        found => Some(found.unwrap_or_else(|_| path.into())),
    }
}

/// Opens `path` as a process would whose root is `root`. `RESOLVE_IN_ROOT` does that too, but fails
/// with EAGAIN if a `..` meets any mount or rename on the whole host.
pub fn open_in(policy: &Policy, root: &OwnedFd, path: &Path) -> nix::Result<OwnedFd> {
    let below = |at: &Path| Path::new(".").join(at.strip_prefix("/").unwrap_or(at));
    let look = |at: &Path| open(root, &below(at), OFlag::O_NOFOLLOW);
    look(&real_path(policy, path, &look, &mut 0)?)
}

/// Resolves links by hand, so as to follow none that the coordinator, or a jail, may have made.
/// The result is only a name: the caller opens it without following any link.
fn real_path(
    policy: &Policy,
    path: &Path,
    look: &impl Fn(&Path) -> nix::Result<OwnedFd>,
    links: &mut u32,
) -> nix::Result<PathBuf> {
    let mut real = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => real.push(name),
            Component::ParentDir => _ = real.pop(),
            _ => continue,
        }
        let entry = look(&real)?;
        let found = fstat(&entry)?;
        if found.st_mode & libc::S_IFMT == libc::S_IFLNK {
            *links += 1;
            if *links > 40 || found.st_uid == policy.coordinator_user.0.as_raw() {
                return Err(Errno::ELOOP);
            }
            real.pop();
            real = real_path(policy, &real.join(readlinkat(&entry, "")?), look, links)?;
        }
    }
    Ok(real)
}

fn unreachable_source<T>(field: Field, path: &Path, cause: Errno) -> Result<T, Refusal> {
    let why = match cause {
        Errno::ENOENT => "does not exist on this host; leave it out, or have it made first",
        Errno::ENOTDIR => "is not a directory; name one",
        Errno::EXDEV => "lies on a mount of its own; use a plain directory",
        Errno::ELOOP => {
            "is reached through a symbolic link that is not root's, or that leads out of what the \
             jailer's policy allows; name the real path"
        }
        Errno::EACCES => {
            "lies in a directory that is closed to other users; ask the operator to list this \
             very path in the jailer's policy"
        }
        _ => &format!("cannot be opened ({cause}); tell the operator"),
    };
    field.refuse(format!("{} {why}", show(path)))
}

/// Names a file without opening what it stands for, and fails on any link. With `O_NOFOLLOW`, a
/// link in last place is itself the result.
pub fn open(from: impl AsFd, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    openat2(from, path, how(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// The flags of every lookup.
fn how(flags: OFlag) -> OpenHow {
    OpenHow::new().flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC)
}

/// A file's type, such as `S_IFDIR`.
pub fn kind(file: &OwnedFd) -> nix::Result<u32> {
    Ok(fstat(file)?.st_mode & libc::S_IFMT)
}
