//! The file that holds the run of a named command.

use std::path::Path;

use anyhow::{Result, anyhow};
use ocx_protocol::pattern::Pattern;
use ocx_protocol::run::Run;

/// A run that the operator has written down.
#[derive(Clone, Copy, Debug)]
pub struct PatternFile<'a> {
    /// The command's name.
    pub name: &'a str,
    pub path: &'a Path,
    /// What that held when the configuration was read.
    pub run: &'a Run,
}

/// Reads a pattern for `node`. It gets `objective` unless it has its own.
pub(super) fn read(text: &str, node: &str, objective: &str) -> Result<Pattern> {
    let mut pattern = Pattern::read(text).map_err(|refusal| match refusal.line {
        Some(line) => anyhow!("line {line}: {refusal}"),
        None => refusal.into(),
    })?;
    pattern.set("node", node.into())?;
    if pattern.fields().get("objective").is_none() {
        pattern.set("objective", objective.into())?;
    }
    Ok(pattern)
}
