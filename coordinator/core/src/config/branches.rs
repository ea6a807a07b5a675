//! Globs of branch names.

use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};

/// Globs of branch names, in which `*` matches a slash too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Branches(Vec<String>, GlobSet);

impl Branches {
    /// Every branch.
    pub fn all() -> Self {
        vec!["*".to_owned()].try_into().expect("`*` is a glob")
    }

    /// Whether any glob matches `branch`.
    pub fn hold(&self, branch: &str) -> bool {
        self.1.is_match(branch)
    }
}

impl TryFrom<Vec<String>> for Branches {
    type Error = globset::Error;

    fn try_from(globs: Vec<String>) -> Result<Self, globset::Error> {
        let set =
            GlobSet::new(globs.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?)?;
        Ok(Self(globs, set))
    }
}

impl From<Branches> for Vec<String> {
    fn from(branches: Branches) -> Self {
        branches.0
    }
}

impl PartialEq for Branches {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
