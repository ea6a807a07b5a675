//! What people say to a node in plain words, such as `@lab-1 retry trunk`.

use serde::{Deserialize, Serialize};

/// A command. Its words are as they were typed, so they are other people's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Command {
    /// `check BRANCH [JOB...]`.
    Check {
        /// A branch, tag or check-in.
        of: String,
        /// The jobs or tables that it names.
        jobs: Vec<String>,
    },
    /// `retry [BRANCH] [JOB...]`. Only the node can tell whether the first word is a branch.
    Retry(Vec<String>),
    /// `approve CHECKIN`, with that check-in's hash or the start of it, in lower case.
    Approve(String),
    /// `stop [RUN]`, with the start of the run's id in lower case.
    Stop(Option<String>),
    /// `help`, or no word at all.
    Help,
    /// A known word with the wrong arguments, and a sentence that says what to write.
    Malformed(String),
    /// Any other word.
    Unknown(String),
}
