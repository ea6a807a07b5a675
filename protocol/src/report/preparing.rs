//! What a thread is told of `run` steps, which come before `started`.

use crate::markdown::inline;

/// The last line, up to the node's name. It is a Markdown link definition, which is not shown.
const MARK: &str = "[ocx-preparing]: #";

/// Word that a run's steps have begun. Anyone can type it, so check who posted it.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    format!("{words}\n\n{MARK}{node}/{run}\n")
}

/// Reads back a post of [`preparing`].
pub fn preparing_in(text: &str) -> Option<Preparing> {
    let (node, run) = text.trim_end().lines().next_back()?.strip_prefix(MARK)?.split_once('/')?;
    Some(Preparing { node: node.into(), run: run.into() })
}
