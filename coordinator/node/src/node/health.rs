//! Whether the node can do its work, for a monitor that has not signed in.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Node, operator, trouble};
use crate::control::Status;
use crate::store::Hold;

/// A store that takes longer than this is a trouble itself.
const TIMEOUT: Duration = Duration::from_secs(8);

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
    /// Judges what [`status`] gave.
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

/// The node's status. However many ask, and whenever they hang up, the store's thread has one
/// such errand at most, so that a stop never queues behind a crowd.
pub async fn status(node: &Rc<Node>) -> Result<Status> {
    let ask = async {
        let (turn, node) = (node.asking.clone().lock_owned().await, node.clone());
        let errand = async move {
            let _turn = turn;
            operator::status(&node, None).await
        };
        tokio::task::spawn_local(errand).await?
    };
    tokio::time::timeout(TIMEOUT, ask).await.context("the node's store does not answer")?
}
