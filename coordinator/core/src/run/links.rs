//! Where a symbolic link leads, worked out without having the kernel follow it.

use std::path::{Component, Path, PathBuf};

/// As many as Linux follows for one path.
const MAX_LINKS: u32 = 40;

/// What a tree has at one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File,
    Directory,
    Link(PathBuf),
    /// A pipe, a socket or a device.
    Special,
}

/// Why a link leads nowhere in its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Astray {
    Outside,
    Missing,
    Circle,
}

/// Follows each link on `path`, and gives the path and the entry that it comes to. `look` is only
/// asked about paths whose parents it has called directories. An absolute link leads outside, unless
/// the tree was `seen_at` a path that the link starts with.
pub fn follow(
    path: &Path,
    seen_at: Option<&Path>,
    mut look: impl FnMut(&Path) -> Option<Entry>,
) -> Result<(PathBuf, Entry), Astray> {
    let mut here = PathBuf::new();
    let mut entry = Entry::Directory;
    let mut rest = path.to_owned();
    let mut links = 0;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok((here, entry)) };
        if entry != Entry::Directory {
            return Err(Astray::Missing);
        }
        let mut next = parts.as_path().to_owned();
        match part {
            Component::CurDir => {}
            Component::ParentDir => {
                if !here.pop() {
                    return Err(Astray::Outside);
                }
            }
            Component::RootDir | Component::Prefix(_) => {
                let inside = seen_at.and_then(|top| rest.strip_prefix(top).ok());
                next = inside.ok_or(Astray::Outside)?.to_owned();
                here.clear();
            }
            Component::Normal(name) => match look(&here.join(name)).ok_or(Astray::Missing)? {
                Entry::Link(_) if links == MAX_LINKS => return Err(Astray::Circle),
                Entry::Link(target) => {
                    links += 1;
                    next = target.join(next);
                }
                found => {
                    here.push(name);
                    entry = found;
                }
            },
        }
        rest = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leads(target: &str, seen_at: Option<&str>) -> Result<String, Astray> {
        let look = |path: &Path| match path.to_str().unwrap() {
            "lib" | "lib/deep" => Some(Entry::Directory),
            "lib/a.so.1" | "top" => Some(Entry::File),
            "lib/a.so" => Some(Entry::Link("a.so.1".into())),
            "lib/deep/root" => Some(Entry::Link("../..".into())),
            "lib/link" => Some(Entry::Link(target.into())),
            _ => None,
        };
        let (path, _) = follow("lib/link".as_ref(), seen_at.map(Path::new), look)?;
        Ok(path.display().to_string())
    }

    #[test]
    fn a_link_is_followed_as_the_kernel_would_but_never_out_of_its_tree() {
        for (target, expected) in [
            ("a.so.1", Ok("lib/a.so.1")),
            ("./a.so", Ok("lib/a.so.1")),
            ("../top", Ok("top")),
            ("deep/", Ok("lib/deep")),
            ("deep/root/top", Ok("top")),
            ("../..", Err(Astray::Outside)),
            ("../../demo/top", Err(Astray::Outside)),
            // By its letters this stays in `lib`.
            ("deep/root/..", Err(Astray::Outside)),
            ("/src/demo/top", Err(Astray::Outside)),
            ("none", Err(Astray::Missing)),
            ("a.so/../a.so.1", Err(Astray::Missing)),
            ("link", Err(Astray::Circle)),
        ] {
            assert_eq!(leads(target, None), expected.map(str::to_owned), "{target}");
        }
    }

    #[test]
    fn an_absolute_link_may_name_the_tree_as_its_job_saw_it() {
        let seen_at = Some("/src/demo");
        assert_eq!(leads("/src/demo/lib/a.so", seen_at), Ok("lib/a.so.1".into()));
        for target in ["/etc/passwd", "/src/demo2/top", "/src/demo/../other"] {
            assert_eq!(leads(target, seen_at), Err(Astray::Outside), "{target}");
        }
    }
}
