//! Named caches. A run gets a private copy, and a trusted run's copy becomes the cache.
//!
//! What a cache holds is a process's work, so only a jail ever reads it. The node renames its top
//! directory, whose parent no jail can see.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ocx_fossil::Checkin;
use ocx_protocol::quoted;
use ocx_protocol::units::Size;

use super::runner::Runner;
use super::{cache_origins, faults, workspace};
use crate::locks::{Lock, Mode};
use crate::tasks::blocking;
use crate::tree;
use ocx_core::config::Config;
use ocx_core::run::job::CACHE_PREFIX;
use ocx_core::run::plan::{Cache, Placing, Plan};
use ocx_core::run::record::Record;
use ocx_core::run::verdict::Fault;

/// The lock on the caches of the run's user. It is shared while one is copied, and held alone while
/// one is replaced.
pub async fn lock(config: &Config, plan: &Plan, mode: Mode) -> Result<Lock> {
    let name = format!("caches {} {}", plan.project, plan.user);
    Ok(Lock::take(config, &name, mode).await?)
}

/// Where the run's copy of `cache` is, unless that has been moved into the workspace.
pub fn copy_of(config: &Config, plan: &Plan, cache: &Cache) -> PathBuf {
    config.paths().copies(&plan.id).join(&cache.name)
}

/// Moves the copies that are not mounted into the workspace.
pub fn move_in(config: &Config, plan: &Plan) -> Result<()> {
    for cache in plan.caches.iter().filter(|cache| cache.placing == Placing::Moved) {
        let (top, place) = workspace::locate(plan, &cache.at)?;
        match tree::move_in(&copy_of(config, plan, cache), &top, &place) {
            Ok(()) => {}
            Err(error) if faults::found_no_room(&error) => return Err(error.into()),
            Err(error) => bail!(Fault::asked(format!(
                "cache: cannot put a directory at {}: {}; name one that the check-in does not have",
                quoted(&cache.at),
                error.kind()
            ))),
        }
    }
    Ok(())
}

/// The cache of which the run has a copy.
pub fn saved(config: &Config, plan: &Plan, cache: &Cache) -> PathBuf {
    config.paths().caches(&plan.project, &plan.user).join(&cache.name)
}

/// Makes the run's copy of each cache the cache. Returns a sentence for each that is not saved.
/// After a crash it can be done again: a copy that has been taken is gone.
pub async fn save(runner: &Runner, run: &Record, plan: &Plan) -> Vec<String> {
    let _alone = match lock(&runner.config.get(), plan, Mode::Alone).await {
        Ok(lock) => lock,
        Err(error) => return vec![format!("its caches are not saved: {error:#}.")],
    };
    let mut remarks = Vec::new();
    for cache in &plan.caches {
        if let Err(error) = save_if_allowed(runner, run, plan, cache).await {
            remarks.push(format!("the cache {} is not saved: {error:#}.", cache.label));
        }
    }
    remarks
}

async fn save_if_allowed(runner: &Runner, run: &Record, plan: &Plan, cache: &Cache) -> Result<()> {
    let config = runner.config.get();
    let saved = saved(&config, plan, cache);
    if let Some(why) = cache_origins::ruling(runner, run, &saved).await.not_saved {
        bail!(why);
    }
    let origin = run.checkin.clone().context("the run has no check-in")?;
    let plan = plan.clone();
    let cache = cache.clone();
    blocking(move || {
        if cache.placing == Placing::Moved && move_out(&config, &plan, &cache).is_err() {
            bail!("the job left no directory there");
        }
        let copy = copy_of(&config, &plan, &cache);
        if copy.exists() {
            replace(&saved, &copy, &origin, plan.terms.max_cache)?;
        }
        Ok(())
    })
    .await
}

fn move_out(config: &Config, plan: &Plan, cache: &Cache) -> Result<()> {
    let copy = copy_of(config, plan, cache);
    if !copy.exists() {
        let (top, place) = workspace::locate(plan, &cache.at)?;
        tree::move_out(&top, &place, &copy)?;
    }
    Ok(())
}

fn replace(cache: &Path, copy: &Path, origin: &Checkin, max: Size) -> Result<()> {
    let store = cache.parent().context("a cache has no directory")?;
    let old = store.join(".old");
    tree::make_private(store)?;
    tree::remove(&old)?;
    let usage = tree::unlock_and_measure(copy)?;
    let size = usage.bytes;
    let mut total = size + tree::usage(store).less(tree::usage(cache)).bytes;
    // Jobs come and go with the file, and nothing else would ever delete their caches.
    let mut of_jobs =
        if total > max.0 && size <= max.0 { oldest_last(store, cache)? } else { Vec::new() };
    while total > max.0
        && let Some(other) = of_jobs.pop()
    {
        total = total.saturating_sub(tree::usage(&other).bytes);
        fs::rename(&other, &old)?;
        tree::remove(&cache_origins::file_of(&other))?;
        tree::remove(&old)?;
    }
    ensure!(
        total <= max.0,
        "this user's caches would take {total} bytes, and the node's max_cache is {max}"
    );
    // After a power cut, a cache of empty files would break every later build.
    tree::flush(copy, usage)?;
    if cache.exists() {
        fs::rename(cache, &old)?;
    }
    cache_origins::write(cache, origin)?;
    fs::rename(copy, cache)?;
    Ok(tree::remove(&old)?)
}

/// The jobs' caches in `store` other than `but`, by when they were saved.
fn oldest_last(store: &Path, but: &Path) -> Result<Vec<PathBuf>> {
    let mut caches = Vec::new();
    for entry in fs::read_dir(store)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(CACHE_PREFIX) && entry.path() != but {
            caches.push((std::cmp::Reverse(entry.metadata()?.ctime()), entry.path()));
        }
    }
    caches.sort();
    Ok(caches.into_iter().map(|(_, path)| path).collect())
}
