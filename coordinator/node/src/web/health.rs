//! Whether the node can do its work, for a monitor that has not signed in.

use anyhow::Result;
use ocx_core::run::queue::Hold;
use serde::Serialize;

use crate::control::Status;
use crate::trouble;

/// The body of `/health`.
#[derive(Debug, Serialize)]
pub struct Health {
    /// Whether there is no trouble.
    pub healthy: bool,
    /// Whether the operator holds new runs back, which is no trouble.
    pub draining: bool,
    /// What is wrong, without the details, which may quote a server or a program.
    pub troubles: Vec<String>,
}

impl Health {
    pub fn of(status: &Result<Status>) -> Self {
        let Ok(status) = status else {
            let troubles = vec!["the node cannot read its own state".to_owned()];
            return Self { healthy: false, draining: false, troubles };
        };
        let held = |hold| status.holds.contains(&hold);
        let own = [
            (!status.ready, "the node is still starting"),
            (held(Hold::LowDisk), "the node is short of disk space"),
            (held(Hold::ShuttingDown), "the node is shutting down"),
        ];
        let own = own.into_iter().filter_map(|(is_so, words)| is_so.then_some(words));
        let met = status.troubles.iter().map(|text| trouble::kind(text));
        let troubles: Vec<String> = own.chain(met).map(str::to_owned).collect();
        Self { healthy: troubles.is_empty(), draining: held(Hold::Draining), troubles }
    }
}
