//! Paths in a run's workspace, as the node reaches them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use ocx_core::run::plan::Plan;

use crate::tree;

/// The workspace on the host, and where the host has what the run sees at `path`.
pub fn locate(plan: &Plan, path: &str) -> Result<(PathBuf, PathBuf)> {
    let found = plan.workspace().zip(plan.on_host(path));
    let (top, on_host) = found.with_context(|| format!("{path:?} is outside the workspace"))?;
    Ok((top.into(), on_host.into()))
}

/// Makes the directory that a run sees at `path`, and gives its path on the host.
pub fn make(plan: &Plan, path: &str) -> Result<PathBuf> {
    let (top, on_host) = locate(plan, path)?;
    tree::make_inside(&top, &on_host)
        .with_context(|| format!("cannot make the directory {path:?}"))?;
    Ok(on_host)
}
