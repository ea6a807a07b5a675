//! All that the node asks of whatever places jobs on hosts. Nothing here keeps a job from starting
//! twice: the claim in the node's store does that.

use std::time::Duration;

use anyhow::Result;

/// A program to start on some host, once.
pub struct Submission {
    /// Names it, in letters, digits and `-`.
    pub id: String,
    /// What follows the pool's `command`.
    pub arguments: Vec<String>,
    /// Its only secret.
    pub token: String,
    /// The bytes of memory that it needs.
    pub memory: u64,
    /// The thousandths of a core.
    pub millicpus: u64,
    /// How long its host may be out of touch.
    pub lost_after: Duration,
}

/// How a submission stands.
#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    /// The engine does not know it.
    Absent,
    /// It has no host yet. If none can be found, this says why.
    Waiting(Option<String>),
    /// It has a host, where it may be running.
    Placed {
        /// Whether that host has said that it has started it.
        has_begun: bool,
    },
    /// It is sure to run no more.
    Ended {
        /// How it ended, in words for anyone.
        why: String,
        code: Option<i64>,
    },
}

/// The outermost words of an error go on the board, so they name no address or file.
pub trait Engine {
    /// Has it started, unless the engine has that id already.
    async fn submit(&self, submission: &Submission) -> Result<()>;

    /// How it stands now.
    async fn watch(&self, id: &str) -> Result<Standing>;

    /// Ends it, and has the engine forget it. It need not exist.
    async fn stop(&self, id: &str) -> Result<()>;
}
