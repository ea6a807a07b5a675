//! What asks for a check, and what the node finds out before it decides.

use std::collections::{BTreeMap, BTreeSet};

use ocx_fossil::artifact::Thread;
use ocx_fossil::{About, Checkin};
use serde::{Deserialize, Serialize};

use crate::ids::RunId;

/// A check that is asked for. It waits in the store until its facts are gathered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckRequest {
    /// What to check.
    pub target: Target,
    pub cause: Cause,
    /// The command to answer, if one asked.
    pub asker: Option<Asker>,
}

/// A check-in, or the words that lead to one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Checkin(Checkin),
    /// The one that this branch, tag or hash names.
    Name(String),
}

/// Why a check is asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// It is a new leaf, and takes the place of the checks of these if they have not begun.
    Commit(Vec<Checkin>),
    /// It has got this tag.
    Tag(String),
    /// The time of this cron expression has come.
    Schedule(String),
    /// Someone has said `check`, for these jobs or for all.
    Check(Vec<String>),
    /// Someone has said `retry`, for these jobs or for all.
    Retry(Vec<String>),
}

/// A command that is owed an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Asker {
    pub post: String,
    pub thread: Thread,
    /// Its date, which the answer must follow.
    pub date: i64,
    /// Whether the node trusts its sender.
    pub is_trusted: bool,
}

/// A check-in's `ocx.toml`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum File {
    #[default]
    Missing,
    Text(String),
    /// It cannot be a pipeline, for this reason of its own.
    Unfit(String),
    /// The node cannot read it just now, for this reason.
    Unreadable(String),
}

/// What is known of a check-in when its check starts.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub checkin: Checkin,
    /// What the repository says of it.
    pub about: About,
    /// Its `ocx.toml`.
    pub file: File,
    /// Whether its branch's name leads to it.
    pub is_head: bool,
    /// Whether that is the main branch.
    pub is_on_main: bool,
    /// The tag that starts jobs, if one does.
    pub tag: Option<String>,
    /// Whether the server received the check-in from a trusted login.
    pub checkin_is_trusted: bool,
    /// The same for that tag.
    pub tag_is_trusted: bool,
    /// Whether a command asks for the check, from a login that is not trusted.
    pub asker_is_untrusted: bool,
    /// The projects among those that jobs may read which anyone may clone.
    pub public: BTreeSet<String>,
    /// Each job to which nothing matters that has changed since it passed, with where it passed.
    pub unchanged: BTreeMap<String, Checkin>,
    /// The runs of its check whose kept files are gone.
    pub expired: BTreeSet<RunId>,
}

impl Facts {
    /// Whether its comment asks for no check.
    pub fn skips_ci(&self) -> bool {
        let comment = self.about.comment.to_ascii_lowercase();
        comment.contains("[skip ci]") || comment.contains("[ci skip]")
    }
}
