//! What a node knows of a run that its message does not say.

use serde::{Deserialize, Serialize};

/// The values that come from the node and not from the message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    /// The node's workspace root.
    pub root: String,
    /// The project's name on this node.
    pub project: String,
    /// The run's id.
    pub run: String,
    /// The directory that holds `ocx2`.
    pub release: String,
    /// What `checkout` resolved to. Until that is known, 64 zeros stand in for it.
    pub checkin: Option<String>,
}
