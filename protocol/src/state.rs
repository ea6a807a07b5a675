//! Where a run is, or how it came out: one name for each, wherever people or programs read it.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::report::{Exit, Reason, StepEnd};

/// The state of a run, a job or a check. [`State::name`] is what `ocx2` prints and the metrics count.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Default, IntoStaticStr, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Its post waits for a moderator.
    Held,
    /// No node has answered its post yet.
    Posted,
    /// It waits for its checks, or for a slot.
    #[default]
    Queued,
    /// Its workspace is being made.
    Preparing,
    /// Its process runs.
    Running,
    /// It is a session between processes.
    Idle,
    /// Its login is being disabled, and its files and caches kept.
    Ending,
    /// Its process exited with code 0.
    Passed,
    /// Its process, or one of its `run` steps, exited with another code or was killed.
    Failed,
    /// Someone ended it.
    Stopped,
    /// It reached a limit.
    Budget,
    /// It is invalid or not allowed, and nothing ran.
    Refused,
    /// The node could not carry it out.
    Error,
    /// The node went down and took the process with it.
    Lost,
    /// It is a job that has no need to run, or cannot since a job that it needs did not pass.
    Skipped,
    /// It is a job that waits for a trusted login's approval.
    Waiting,
    /// A later release has written a state that this one does not know.
    #[serde(other)]
    Unknown,
}

impl State {
    /// The states of a run that a node has admitted and not yet ended.
    pub const LIVE: &[Self] =
        &[Self::Queued, Self::Preparing, Self::Running, Self::Idle, Self::Ending];
    /// The states of a run that has ended.
    pub const RESULTS: &[Self] = &[
        Self::Passed,
        Self::Failed,
        Self::Stopped,
        Self::Budget,
        Self::Refused,
        Self::Error,
        Self::Lost,
    ];

    /// The result of a run that ended for `reason`.
    pub fn of(reason: &Reason) -> Self {
        match reason {
            Reason::Exited(Exit::Code(0)) => Self::Passed,
            Reason::Exited(_) => Self::Failed,
            Reason::Stopped { .. } => Self::Stopped,
            Reason::Budget { .. } => Self::Budget,
            Reason::Refused { .. } => Self::Refused,
            Reason::Failed { step: Some(StepEnd::Exited(_)), .. } => Self::Failed,
            Reason::Failed { step: Some(StepEnd::Budget { .. }), .. } => Self::Budget,
            Reason::Failed { step: None, .. } => Self::Error,
            Reason::Lost { .. } => Self::Lost,
        }
    }

    /// Its one word.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// As a thread and the web page say it, which is the name but for two.
    pub fn words(self) -> &'static str {
        match self {
            Self::Budget => "over budget",
            Self::Error => "could not run",
            _ => self.name(),
        }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}
