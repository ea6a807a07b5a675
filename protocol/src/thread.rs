//! A run's thread or ticket, as `ocx2 thread --json` prints it.
//!
//! A later release may add fields, so skip those that you do not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a run may hear of its thread so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    /// `forum` or `ticket`.
    pub kind: String,
    /// The hash of the thread's first post, or the ticket's id.
    pub id: String,
    /// Its title, unless that is left out.
    pub title: Option<String>,
    /// A ticket's other fields, but for those that are empty or private.
    pub fields: BTreeMap<String, String>,
    /// The posts, in the order in which the server received them.
    pub posts: Vec<Post>,
    /// What is not shown.
    pub left_out: LeftOut,
    /// Whether a limit of size has kept anything back.
    pub cut: bool,
}

/// A forum post as it now stands, or a comment on a ticket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Post {
    /// The hash of its first version.
    pub post: String,
    /// Its author, by the server's receipt. For a run's post, that run's user.
    pub from: String,
    /// When the server received it, as `YYYY-MM-DD HH:MM:SS` in UTC.
    pub date: String,
    /// What it says, with LF line ends.
    pub text: String,
    /// Who sent this version, if it is not the first.
    pub edited_by: Option<String>,
    /// Whether it is the post that asked for this run.
    pub asks: bool,
    /// Whether a run wrote it.
    pub from_run: bool,
    /// Whether the end of its text is missing.
    pub cut: bool,
}

/// How much of a thread is not shown, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeftOut {
    /// Posts written or last edited by someone whom the run may not hear.
    pub unheard: u32,
    /// Posts whose receipts do not bear out their authors.
    pub unverified: u32,
    /// Posts that were deleted.
    pub deleted: u32,
    /// Nodes' own reports.
    pub reports: u32,
    /// Fields, the title among them, that are not known to come from someone whom the run may hear.
    pub fields: u32,
    /// Posts, edits and changes that a limit has kept back.
    pub over_limit: u32,
}
