//! What a job's workspace has that another run's does not, and what is taken from it at the end.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ocx_core::config::Config;
use ocx_core::ids::ProjectName;
use ocx_core::job::{JobRun, NEEDS, TMP, TREES};
use ocx_core::plan::Plan;
use ocx_core::record::Record;
use ocx_fossil::repository;
use ocx_protocol::pipeline::Also;
use ocx_protocol::quoted;

use super::runner::Runner;
use crate::images::BadImage;
use crate::project::{BadTree, Mirror, main_branch};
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
    let (config, name) = (runner.config.get(), ProjectName::from(also.project.as_str()));
    let ci = config.project.get(&run.project).and_then(|project| project.ci.as_ref());
    ensure!(
        ci.is_some_and(|ci| ci.also.contains(&name)),
        "jobs may no longer read the project {name}"
    );
    runner.projects.mirror(&name)
}

/// Adds what the job needs beside its own tree, and puts its caches in place. Returns remarks.
pub async fn furnish(
    runner: &Runner,
    run: &Record,
    job: &JobRun,
    plan: &Plan,
) -> Result<Vec<String>> {
    let (config, mut notes) = (runner.config.get(), Vec::new());
    for (name, also) in &job.also {
        let (mirror, of) = (other_mirror(runner, run, also)?, also.of.clone());
        let ci = mirror.project.config()?.ci;
        let resolved = mirror.read(move |db, _| {
            let of = of.map_or_else(|| main_branch(db, ci.as_ref()), Ok)?;
            Ok(repository::resolve(db, &of)?)
        });
        let checkin =
            resolved.await?.map_err(|why| OwnFault(format!("also.{name}: {why}")))?.checkin;
        mirror.export(&checkin, make(plan, &format!("{TREES}/{name}"))?).await?;
        notes.push(format!("../{name} is the check-in {checkin:.12} of {}.", also.project));
    }
    let (job, plan) = (job.clone(), plan.clone());
    blocking(move || {
        for path in [TMP, NEEDS] {
            make(&plan, path)?;
        }
        for (name, needed) in &job.needs {
            let into = make(&plan, &format!("{NEEDS}/{name}"))?;
            ensure!(config.paths().run(needed).exists(), "what {name} kept has been deleted; check it again");
            copy_kept(&config.paths().files(needed), &into).with_context(|| format!("cannot copy what {name} kept"))?;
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
        Ok(notes)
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

fn make(plan: &Plan, path: &str) -> Result<PathBuf> {
    let (top, on_host) = in_workspace(plan, path)?;
    tree::make_inside(&top, &on_host).with_context(|| format!("cannot make {path:?}"))?;
    Ok(on_host)
}

/// Both directories are the node's own still, and hold no links.
fn copy_kept(from: &Path, into: &Path) -> io::Result<()> {
    if !from.try_exists()? {
        return Ok(());
    }
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (about, copy) = (entry.metadata()?, into.join(entry.file_name()));
        if about.is_dir() {
            fs::create_dir(&copy)?;
            copy_kept(&entry.path(), &copy)?;
        } else {
            io::copy(&mut File::open(entry.path())?, &mut File::create_new(&copy)?)?;
        }
        let mode = if about.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        fs::set_permissions(copy, PermissionsExt::from_mode(mode))?;
    }
    Ok(())
}
