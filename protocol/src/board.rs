//! How checks came out, as a node's board gives it to programs.
//!
//! A later release may add fields, so skip those that you do not know.

use serde::{Deserialize, Serialize};

use crate::{report::Kept, state::State};

/// All the jobs of one check-in on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Check {
    /// The node's name.
    pub node: String,
    /// The check-in's full hash.
    pub checkin: String,
    /// Its branch.
    pub branch: String,
    /// The name on it, which is only a claim.
    pub author: String,
    /// The start of its comment.
    pub comment: String,
    /// `running` while any job is queued or runs. Then `passed`, `failed`, `stopped`, `waiting` or `error`.
    pub verdict: State,
    /// What is wrong with its `ocx.toml`, with the line and the remedy. It may have several lines.
    pub fault: Option<String>,
    /// When it last began, in Unix milliseconds.
    pub began: i64,
    /// When it came to its verdict.
    pub ended: Option<i64>,
    /// Its jobs, in the file's order.
    pub jobs: Vec<Job>,
}

/// One job of a check, as its latest run left it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Job {
    /// Such as `test (CC=gcc)`.
    pub name: String,
    /// `queued` or `running`. Then `passed`, `failed`, `skipped`, `stopped`, `waiting` or `error`.
    pub verdict: State,
    /// The reason in words, unless it passed or has simply not ended.
    pub why: Option<String>,
    /// Whether the check passes even if it fails.
    pub allow_failure: bool,
    /// The id of its latest run.
    pub run: Option<String>,
    /// That run's page, if the node's page is on.
    pub link: Option<String>,
    /// How long that run took, once it has ended.
    pub millis: Option<u64>,
    /// Its steps.
    pub steps: Vec<Step>,
    /// The two ends of the output of the step that did not pass.
    pub output: Option<Kept>,
    /// Remarks of the node's, such as why a cache is not saved.
    pub notes: Vec<String>,
}

/// One step of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Step {
    /// Its name.
    pub name: String,
    /// As for a job. A step that was never reached is `skipped`.
    pub verdict: State,
    /// How long it took, once it has ended.
    pub millis: Option<u64>,
}
