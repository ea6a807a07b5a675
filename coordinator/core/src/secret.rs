//! What is derived from the node's secret, and so is never stored and outlasts every restart.

use std::sync::Arc;

use sha3::{Digest, Sha3_256};

use crate::ids::RunId;

/// The node's own secret.
#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    /// 160 bits that only the holder of the secret can know.
    pub fn token(&self, purpose: &str) -> String {
        hex::encode(&Sha3_256::digest(format!("{} {purpose}", self.0))[..20])
    }

    /// What guards a run's services if it shares the host's loopback.
    pub fn service_token(&self, run: &RunId) -> String {
        self.token(&format!("services {run}"))
    }

    /// What a worker claims a run with.
    pub fn worker_token(&self, run: &RunId) -> String {
        self.token(&format!("worker {run}"))
    }

    /// The seed of the key by which workers know the node.
    pub fn tls_seed(&self) -> [u8; 32] {
        Sha3_256::digest(format!("{} tls", self.0)).into()
    }

    /// What opens one run's page.
    pub fn run_key(&self, run: &RunId) -> String {
        self.token(&format!("page {run}"))
    }

    /// The link to a run's page, which is served below `base`.
    pub fn run_link(&self, base: &str, run: &RunId) -> String {
        format!("{base}/run/{run}/{}", self.run_key(run))
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}
