//! The top level of the message, and writing it.

use serde::{Deserialize, Serialize};

use super::{Process, Sandbox, Step, defaults::is_default};
use crate::{
    json, markdown,
    units::{Size, Span},
};

/// Asks a node to run a command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The name of the node that is to run it.
    pub node: String,
    /// What the run is for, in words.
    pub objective: String,
    /// Steps that prepare its files, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: Vec<Step>,
    /// Its confinement. Without one the run is unconfined, which most nodes refuse.
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox: Option<Sandbox>,
    /// What it may use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// What to run.
    pub process: Process,
}

/// What a run may use. A limit that is left out is the node's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Time from `started` to the end.
    #[serde(skip_serializing_if = "is_default")]
    pub wall: Option<Span>,
    /// Memory.
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Option<Size>,
    /// Processes and threads.
    #[serde(skip_serializing_if = "is_default")]
    pub pids: Option<u64>,
    /// Processor cores; a fraction is allowed.
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Option<f64>,
    /// In a session, time for one process.
    #[serde(skip_serializing_if = "is_default")]
    pub turn_wall: Option<Span>,
    /// In a session, time with no post heard.
    #[serde(skip_serializing_if = "is_default")]
    pub idle: Option<Span>,
    /// In a session, the number of turns.
    #[serde(skip_serializing_if = "is_default")]
    pub max_turns: Option<u64>,
}

impl Run {
    /// The branch, tag or hash that it checks out.
    pub fn checkout_of(&self) -> Option<&str> {
        self.workspace.iter().find_map(|step| match step {
            Step::Checkout { of, .. } => Some(of.as_str()),
            _ => None,
        })
    }

    /// Where its jails see the workspace, if that is not its path on the host.
    pub fn workspace_at(&self) -> Option<&str> {
        self.sandbox.as_ref()?.workspace_at.as_deref()
    }

    /// The image that is the root of its jails.
    pub fn image(&self) -> Option<&str> {
        self.sandbox.as_ref()?.image.as_deref()
    }

    /// The whole message, `ocx` and `kind` included.
    pub fn to_json(&self) -> String {
        json::layout(&json::envelope("run", self))
    }

    /// A whole post in Markdown: the objective, then the message.
    pub fn to_post(&self) -> String {
        let words = markdown::inline(&format!("Run on {}: {}", self.node, self.objective));
        markdown::post(&words, &self.to_json())
    }
}
