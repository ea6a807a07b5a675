//! How a `run` step ended, as a report says it.

use serde::{Deserialize, Serialize};

use super::{Exit, Limit};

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
