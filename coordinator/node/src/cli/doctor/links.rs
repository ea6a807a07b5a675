//! Links from `/usr` into `/etc` that work on the host, but lead nowhere in a jail.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::report::{Finding, warning};
use ocx_core::config::Config;

/// These may hold secrets, so nobody should be advised to show them.
const HIDDEN: [&str; 4] = ["/etc/environment", "/etc/maven", "/etc/npmrc", "/etc/ssl/private"];
/// The most targets that are named.
const MAX_NAMED: usize = 20;

/// `shown` and `refused` are the paths of `read_only_if_allowed`; another check names the latter.
pub fn examine(config: &Config, shown: &[&str], refused: &[&str]) -> Finding {
    let always = config.always_read_only.iter().map(|path| path.as_str());
    let known: Vec<&str> = always.chain([shown, refused, &HIDDEN].concat()).collect();
    let mut targets = BTreeSet::new();
    search(Path::new("/usr"), &mut targets);
    targets.retain(|target| !known.iter().any(|path| target.starts_with(path)));
    if targets.is_empty() {
        return Ok("the configuration covers those in /usr, except where secrets may be".into());
    }
    let named = Vec::from_iter(targets.iter().take(MAX_NAMED));
    let more = match targets.len() - named.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Err(warning(
        format!("links in /usr lead to {named:?}{more}, which jails lack"),
        "none, unless a build needs one: if it holds no secret, add it to always_read_only and to \
         read_only in the jailer's policy",
    ))
}

/// What this user cannot list is passed over, since a jail cannot list it either.
fn search(directory: &Path, targets: &mut BTreeSet<PathBuf>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => search(&entry.path(), targets),
            Ok(kind) if kind.is_symlink() => {
                let target = fs::read_link(entry.path()).map(|to| plain(&directory.join(to)));
                targets.extend(target.ok().filter(|it| it.starts_with("/etc") && it.exists()));
            }
            _ => {}
        }
    }
}

/// `path` without `..`. Resolving it would go on through `/etc`, which is where a jail stops.
fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
        plain
    })
}
