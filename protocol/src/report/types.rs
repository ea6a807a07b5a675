//! What a report holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One report, and whose it is. Anyone can type one, so check who posted it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Posted {
    /// The node's name.
    pub node: String,
    /// The run's id.
    pub run: String,
    /// What happened.
    #[serde(flatten)]
    pub report: Report,
}

/// What has happened to a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Report {
    /// It has to wait.
    Queued,
    /// Its workspace is ready and its process is starting.
    Started {
        /// Every `$$value$$` that it has.
        #[serde(default)]
        values: BTreeMap<String, String>,
    },
    /// It is over.
    Ended(Reason),
}

/// Why a run ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "reason", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Reason {
    /// The process ended by itself.
    Exited(Exit),
    /// Someone ended it.
    Stopped {
        /// Their login.
        by: String,
    },
    /// It reached a limit.
    Budget {
        /// The one that it reached.
        limit: Limit,
    },
    /// The message is invalid or not allowed, and nothing ran.
    Refused {
        /// The field, what was found and what to do.
        why: String,
    },
    /// A workspace step failed, or the command could not be started.
    Failed {
        /// What went wrong.
        why: String,
        /// How a `run` step ended, if that is what went wrong.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        step: Option<StepEnd>,
    },
    /// The node went down and took the process with it.
    Lost {
        /// What the node knows of it.
        why: String,
    },
}

impl Reason {
    /// The `reason` field, which `ocx-node status` also gives as an ended run's phase.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// The end of a run that the node could not carry out.
    pub fn failed(why: impl Into<String>) -> Self {
        Self::Failed { why: why.into(), step: None }
    }
}

/// A limit that a run can reach.
#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Limit {
    /// `limits.wall`.
    Wall,
    /// `limits.turn_wall`.
    TurnWall,
    /// `limits.idle`.
    Idle,
    /// `limits.max_turns`.
    MaxTurns,
    /// `limits.memory`.
    Memory,
    /// `limits.pids`.
    Pids,
    /// The node's time for one `run` step.
    StepWall,
    /// The node's floor of free space. Reaching it says nothing about a commit.
    Disk,
    /// A service's cap, or a limit of a later release.
    #[serde(untagged)]
    #[strum(default)]
    Other(String),
}

/// How a process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "ExitField", into = "ExitField")]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// A signal, such as `SIGSEGV`, killed it.
    Signal(String),
}

impl Exit {
    /// A sentence for people about an end that a jail causes. A shell gives SIGSYS as 128 + 31.
    pub fn explanation(&self) -> Option<&'static str> {
        const KILLED: &str = "A jail sends SIGSYS to a program that makes 32-bit system calls; \
            build it for 64 bits, or run it under qemu-user.";
        const REPORTED: &str = "A shell exits with 159 when its command gets SIGSYS, which a jail \
            sends to a program that makes 32-bit system calls; build it for 64 bits, or run it \
            under qemu-user.";
        match self {
            Self::Signal(signal) if signal == "SIGSYS" => Some(KILLED),
            Self::Code(159) => Some(REPORTED),
            _ => None,
        }
    }
}

/// [`Exit`] as one field among others, some of which a later version may add.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum ExitField {
    Code { exit: i32 },
    Signal { signal: String },
}

impl From<ExitField> for Exit {
    fn from(field: ExitField) -> Self {
        match field {
            ExitField::Code { exit } => Self::Code(exit),
            ExitField::Signal { signal } => Self::Signal(signal),
        }
    }
}

impl From<Exit> for ExitField {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Code(exit) => Self::Code { exit },
            Exit::Signal(signal) => Self::Signal { signal },
        }
    }
}

/// How a `run` step ended by its own doing, and not the node's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StepEnd {
    /// With a code other than 0, or by a signal.
    Exited(Exit),
    /// At a limit.
    Budget {
        /// The one that it reached.
        limit: Limit,
    },
}
