//! What is derived from the node's secret, and so is never stored and outlasts every restart.

use sha3::{Digest, Sha3_256};

/// 160 bits that only the holder of `secret` can know.
pub fn derive_token(secret: &str, purpose: &str) -> String {
    hex::encode(&Sha3_256::digest(format!("{secret} {purpose}"))[..20])
}

/// What opens one run's page.
pub fn run_key(secret: &str, run: &str) -> String {
    derive_token(secret, &format!("page {run}"))
}

/// The link to a run's page, which is served below `base`.
pub fn run_link(base: &str, secret: &str, run: &str) -> String {
    format!("{base}/run/{run}/{}", run_key(secret, run))
}
