//! Globs of names, in which `*` matches a slash too, and of paths, in which only `**` does.

use std::path::Path;

use globset::{Error, Glob, GlobBuilder, GlobSet};

/// Compiles globs of branches or tags.
pub fn names(globs: &[String]) -> Result<GlobSet, Error> {
    GlobSet::new(globs.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?)
}

/// Whether one of `globs` matches a branch or tag.
pub fn match_name(globs: &[String], name: &str) -> bool {
    names(globs).is_ok_and(|set| set.is_match(name))
}

/// Globs of paths in a tree.
pub struct Paths(GlobSet);

impl Paths {
    pub fn new(globs: &[String]) -> Result<Self, Error> {
        let globs = globs.iter().map(|glob| GlobBuilder::new(glob).literal_separator(true).build());
        GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?).map(Self)
    }

    /// Whether a glob matches `path`, or a directory that it is in.
    pub fn hold(&self, path: &str) -> bool {
        Path::new(path).ancestors().any(|it| !it.as_os_str().is_empty() && self.0.is_match(it))
    }
}

/// Writes `**.md` as `**/*.md`, since globset knows `**` only as a whole name. `None` if one stands
/// later in a name, where it would match less than it seems to.
pub fn spelled_out(glob: &str) -> Option<String> {
    let names = glob.split('/').map(|name| match name.strip_prefix("**") {
        Some("") => Some(name.to_owned()),
        Some(rest) => (!rest.contains("**")).then(|| format!("**/*{rest}")),
        None => (!name.contains("**")).then(|| name.to_owned()),
    });
    Some(names.collect::<Option<Vec<_>>>()?.join("/"))
}
