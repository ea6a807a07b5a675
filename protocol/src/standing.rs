//! What the nodes say of one check-in. `ocx2 runs --of` reads that from their boards, or inside a run
//! has its node do so.

use serde::{Deserialize, Serialize};

use crate::board::Check;

/// What `ocx2 runs --of` was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asked {
    /// A branch, tag or check-in.
    pub of: String,
    /// The only node that counts.
    pub node: Option<String>,
    /// Whether it waits for the verdict.
    pub waits: bool,
    /// Whether it has had an answer, whose check-in `of` now is. Only then may a node repeat that.
    pub is_again: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    /// The project's address.
    pub url: String,
    /// The full hash that the name led to.
    pub checkin: String,
    pub branch: String,
    /// In the order of the nodes' names.
    pub checks: Vec<Check>,
    /// The nodes whose answers are due and not to be had.
    pub missing: Vec<(String, Missing)>,
    /// The run's node will check it once the checks of other branches have ended.
    pub is_behind: bool,
    /// The run waits, and its node starts nothing until that run has ended.
    pub is_drained: bool,
    /// The run's last push to the branch was refused.
    pub is_unpushed: bool,
}

/// Why a node's answer is missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    /// Its board changed each time that it was read.
    Changing,
    Unreadable,
    /// Its board was written by this login, which is not known to be the node's.
    WrittenBy(String),
    /// Its board says green, and its tag says failed.
    Contradicted,
    /// It has tagged the check-in, and its board has no check of it.
    NotOnBoard,
    /// It checks the branch, and has neither a check nor a tag.
    NotChecked,
    /// Its tag says failed, and it has no board.
    NoBoard,
}
