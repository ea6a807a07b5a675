//! What a job's workspace has that another run's does not, and what is taken from it at the end.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ocx_core::config::Config;
use ocx_core::ids::ProjectName;
use ocx_core::run::job::{NEEDS, TMP};
use ocx_core::run::plan::Plan;
use ocx_core::run::record::Record;
use ocx_protocol::pipeline::Also;
use ocx_protocol::quoted;

use super::runner::Runner;
use crate::images::BadImage;
use crate::project::{BadTree, Mirror};
use crate::tasks::blocking;
use crate::tree;

/// What a job asks for cannot be had, and the commit is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OwnFault(pub String);

/// Whether `error` is the commit's fault and not the node's.
pub fn is_own_fault(error: &anyhow::Error) -> bool {
    error
        .chain()
        .any(|cause| cause.is::<OwnFault>() || cause.is::<BadTree>() || cause.is::<BadImage>())
}

/// The mirror of another project, if jobs of this one may still read it.
pub fn other_mirror(runner: &Runner, run: &Record, also: &Also) -> Result<std::rc::Rc<Mirror>> {
    let config = runner.config.get();
    let name = ProjectName::from(also.project.as_str());
    let ci = config.project.get(&run.project).and_then(|project| project.ci.as_ref());
    ensure!(
        ci.is_some_and(|ci| ci.also.contains(&name)),
        "jobs may no longer read the project {name}"
    );
    runner.projects.mirror(&name)
}

/// Makes the directories that every job has, and puts its caches in place.
pub async fn furnish(runner: &Runner, plan: &Plan) -> Result<()> {
    let config = runner.config.get();
    let plan = plan.clone();
    blocking(move || {
        for path in [TMP, NEEDS] {
            make(&plan, path)?;
        }
        for (name, at) in plan.caches() {
            let (top, at_on_host) = in_workspace(&plan, at)?;
            if let Err(error) = tree::move_in(&config.paths().copies(&plan.id).join(name), &top, &at_on_host) {
                if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                    return Err(error.into());
                }
                bail!(OwnFault(format!(
                    "cache: cannot put a directory at {}: {}; name one that the check-in does not have",
                    quoted(at),
                    error.kind()
                )));
            }
        }
        Ok(())
    })
    .await
}

/// Takes the job's caches out of its workspace, to where any run's copies are. Returns a sentence for
/// each that is gone. It can be done again.
pub fn take_caches(config: &Config, plan: &Plan) -> Vec<String> {
    let take = |(name, at): (&str, &str)| {
        let copy = config.paths().copies(&plan.id).join(name);
        let (top, at_on_host) = in_workspace(plan, at).ok()?;
        let is_there = copy.exists() || tree::move_out(&top, &at_on_host, &copy).is_ok();
        (!is_there)
            .then(|| format!("the cache {at} is not saved: the job left no directory there."))
    };
    plan.caches().filter_map(take).collect()
}

fn in_workspace(plan: &Plan, path: &str) -> Result<(PathBuf, PathBuf)> {
    let both = plan.workspace().zip(plan.on_host(path)).context("it is outside the workspace")?;
    Ok((both.0.into(), both.1.into()))
}

/// Makes the directory that a run sees at `path`, and gives its path on the host.
pub fn make(plan: &Plan, path: &str) -> Result<PathBuf> {
    let (top, on_host) = in_workspace(plan, path)?;
    tree::make_inside(&top, &on_host)
        .with_context(|| format!("cannot make the directory {path:?}"))?;
    Ok(on_host)
}
