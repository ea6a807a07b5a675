//! Named caches. A run gets a private copy, and a trusted run's copy becomes the cache.
//!
//! What a cache holds is a process's work, so only a jail ever reads it. The node renames its top
//! directory, whose parent no jail can see.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ocx_protocol::units::Size;

use crate::locks::{Lock, Mode};
use crate::tree;
use ocx_core::config::Config;
use ocx_core::run::job::CACHE_PREFIX;
use ocx_core::run::plan::Plan;

/// The lock on the caches of the run's user. It is shared while one is copied, and held alone while
/// one is replaced.
pub async fn lock(config: &Config, plan: &Plan, mode: Mode) -> Result<Lock> {
    let name = format!("caches {} {}", plan.project, plan.run.process.user);
    Ok(Lock::take(config, &name, mode).await?)
}

/// Makes the run's copy of each cache the cache. Returns a sentence for each that is not saved.
/// After a crash it can be done again: a copy that has been taken is gone.
pub fn save(config: &Config, plan: &Plan) -> Vec<String> {
    let store = config.paths().caches(&plan.project, &plan.run.process.user);
    let unsaved = plan.caches().filter_map(|(name, at)| {
        let copy = config.paths().copies(&plan.id).join(name);
        let error =
            copy.exists().then(|| save_one(&copy, &store, name, plan.terms.max_cache).err())??;
        Some(format!("the cache {} is not saved: {error:#}.", plan.cache_label(name, at)))
    });
    unsaved.collect()
}

fn save_one(copy: &Path, store: &Path, name: &str, max: Size) -> Result<()> {
    let (cache, old): (PathBuf, PathBuf) = (store.join(name), store.join(".old"));
    tree::make_private(store)?;
    tree::remove(&old)?;
    let usage = tree::unlock_and_measure(copy)?;
    let size = usage.bytes;
    let mut total = size + tree::usage(store).less(tree::usage(&cache)).bytes;
    // Jobs come and go with the file, and nothing else would ever delete their caches.
    let mut of_jobs =
        if total > max.0 && size <= max.0 { oldest_last(store, name)? } else { Vec::new() };
    while total > max.0
        && let Some(other) = of_jobs.pop()
    {
        total = total.saturating_sub(tree::usage(&other).bytes);
        fs::rename(other, &old)?;
        tree::remove(&old)?;
    }
    ensure!(
        total <= max.0,
        "this user's caches would take {total} bytes, and the node's max_cache is {max}"
    );
    // After a power cut, a cache of empty files would break every later build.
    tree::flush(copy, usage)?;
    if cache.exists() {
        fs::rename(&cache, &old)?;
    }
    fs::rename(copy, &cache)?;
    Ok(tree::remove(&old)?)
}

/// The jobs' caches in `store` other than `but`, by when they were saved.
fn oldest_last(store: &Path, but: &str) -> Result<Vec<PathBuf>> {
    let mut caches = Vec::new();
    for entry in fs::read_dir(store)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|it| it.starts_with(CACHE_PREFIX) && it != but) {
            caches.push((std::cmp::Reverse(entry.metadata()?.ctime()), entry.path()));
        }
    }
    caches.sort();
    Ok(caches.into_iter().map(|(_, path)| path).collect())
}
