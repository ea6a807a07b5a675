//! What a thread is told of `run` steps, which come before `started`.

use serde::{Deserialize, Serialize};

use super::posts::messages_in;
use crate::{json, markdown, markdown::inline};

const PREPARING: &str = "preparing";

/// Word that a run's steps have begun. Anyone can type it, so check who posted it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preparing {
    /// The node's name.
    pub node: String,
    /// The run's id.
    pub run: String,
}

/// The post for a run whose first `run` step is beginning, out of `steps`.
pub fn preparing(node: &str, run: &str, steps: usize) -> String {
    let steps = if steps == 1 { "1 step comes".into() } else { format!("{steps} steps come") };
    let words = format!("**Preparing** on {}: {steps} before its command.", inline(node));
    markdown::post(
        &words,
        &json::layout(&json::envelope(
            PREPARING,
            &Preparing { node: node.into(), run: run.into() },
        )),
    )
}

/// Reads back a post of [`preparing`].
pub fn preparing_in(text: &str) -> Option<Preparing> {
    Preparing::deserialize(messages_in(text).find(|it| it["kind"] == PREPARING)?).ok()
}
