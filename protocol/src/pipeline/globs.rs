//! Globs of names, in which `*` matches a slash too, and of paths, in which only `**` does.

use std::{ops::Deref, path::Path, sync::Arc};

use globset::{Error, GlobBuilder, GlobSet};

/// A list of globs. It is compiled once, however many jobs have it and however often they are asked.
#[derive(Clone, Debug, Default)]
pub struct Globs {
    texts: Vec<String>,
    set: Arc<GlobSet>,
}

impl Globs {
    /// Globs of branches or tags.
    pub(super) fn of_names(texts: Vec<String>) -> Result<Self, Error> {
        Self::new(texts, false)
    }

    /// Globs of paths in a tree.
    pub(super) fn of_paths(texts: Vec<String>) -> Result<Self, Error> {
        Self::new(texts, true)
    }

    fn new(texts: Vec<String>, stops_at_slash: bool) -> Result<Self, Error> {
        let globs =
            texts.iter().map(|it| GlobBuilder::new(it).literal_separator(stops_at_slash).build());
        let set = GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Self { texts, set: set.into() })
    }

    /// Whether one matches `name`.
    pub(super) fn hold(&self, name: &str) -> bool {
        self.set.is_match(name)
    }

    /// Whether one matches `path`, or a directory that it is in.
    pub(super) fn cover(&self, path: &str) -> bool {
        Path::new(path).ancestors().any(|it| !it.as_os_str().is_empty() && self.set.is_match(it))
    }
}

impl Deref for Globs {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.texts
    }
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.texts == other.texts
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
