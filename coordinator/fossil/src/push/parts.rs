//! What a whole push holds, as plain data.

use std::collections::BTreeMap;

/// A push that cannot be taken, and why, in words for whoever sent it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(pub String);

/// All that a push would add to a repository, with what that has of its surroundings.
#[derive(Clone, Debug, Default)]
pub struct Push {
    /// Its check-ins, each after those that it builds on.
    pub checkins: Vec<CheckIn>,
    /// Their files that the repository lacks. None of them parses as an artifact.
    pub files: Vec<String>,
    /// Everything else.
    pub strays: Vec<Stray>,
    /// The size of the check-ins and files.
    pub bytes: u64,
    /// The repository's check-ins that they name as parents.
    pub bases: BTreeMap<String, Base>,
    /// For each branch that they may be on, the repository's check-ins that were given its name.
    pub starts: BTreeMap<String, Vec<String>>,
}

/// A new check-in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CheckIn {
    pub hash: String,
    /// The `U` card.
    pub user: String,
    /// The `D` card, in Unix milliseconds.
    pub date: i64,
    /// The primary one first.
    pub parents: Vec<String>,
    /// The check-in whose list of files it only amends.
    pub baseline: Option<String>,
    /// The `T` cards.
    pub tags: Vec<Tag>,
    /// Whether its `ocx.toml` differs from its primary parent's.
    pub changes_pipeline: bool,
}

/// A `T` card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag {
    /// `*` for one that descendants inherit, `+` for one that they do not, and `-` to cancel either.
    pub sign: char,
    /// Such as `branch` or `sym-trunk`.
    pub name: String,
    /// The artifact that gets it, if that is not the check-in itself.
    pub target: Option<String>,
    pub value: Option<String>,
}

/// A check-in that new ones build on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Base {
    /// In Unix milliseconds.
    pub date: i64,
    pub branch: Option<String>,
    /// The names that its children inherit, without their `sym-`.
    pub names: Vec<String>,
}

/// A blob that is neither a check-in nor a harmless file of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stray {
    pub hash: String,
    /// What Fossil might take it for, such as `a wiki page`.
    pub what: String,
    /// Its path, if a check-in has it as a file.
    pub path: Option<String>,
}
