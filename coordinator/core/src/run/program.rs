//! One step of a plan.

use std::collections::BTreeMap;

use ocx_protocol::run::Network;
use serde::{Deserialize, Serialize};

use crate::jail::egress::Host;

/// Runs the script in `$0`, with both its streams in the order of their writing. Many images have no
/// bash, but busybox's `sh` has `pipefail` too.
const SHELL: &str = "exec 2>&1; if command -v bash >/dev/null; \
                     then exec bash -eo pipefail -c \"$0\"; elif (set -o pipefail) 2>/dev/null; \
                     then exec sh -eo pipefail -c \"$0\"; else exec sh -e -c \"$0\"; fi";

/// The arguments that run a script.
pub fn shell(script: &str) -> Vec<String> {
    ["sh", "-c", SHELL, script].map(str::to_owned).to_vec()
}

/// What differs between the jails of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    /// Where its author wrote it, such as `process` or `workspace[3]`, and where its network.
    pub field: String,
    pub network_field: String,
    /// The program and its arguments.
    pub arguments: Vec<String>,
    pub cwd: String,
    pub env: BTreeMap<String, String>,
    /// An unconfined run has the host's.
    pub network: Network,
    /// The names of its secrets.
    pub secrets: Vec<String>,
    /// Its services, each with the variable that gets its address.
    pub services: BTreeMap<String, String>,
    /// Whether it may use `ocx2 post`.
    pub posts: bool,
    /// Whether it may ask the node about its thread and about checks.
    pub reads: bool,
}

impl Program {
    /// Whether it has a proxy or services, and so starts through the bridge.
    pub fn is_bridged(&self) -> bool {
        matches!(self.network, Network::Allow(_)) || !self.services.is_empty()
    }

    /// The hosts that it asks the proxy for; `None` if it has no proxy.
    pub fn asked_hosts(&self) -> Option<Vec<Host>> {
        let Network::Allow(hosts) = &self.network else { return None };
        Some(hosts.iter().filter_map(|host| host.clone().try_into().ok()).collect())
    }

    /// Its field and its program, such as `workspace[3] (make)`.
    pub fn label(&self) -> String {
        format!("{} ({})", self.field, self.arguments.first().map_or("", String::as_str))
    }
}
