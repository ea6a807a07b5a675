//! Removing what runs leave behind, and keeping the disk from filling up.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use ocx_core::config::Config;
use ocx_core::machine::Phase;
use ocx_core::queue::Hold;
use ocx_core::record::Record;

use super::interrupts::Interrupts;
use crate::config::Current;
use crate::keeper::GRACE;
use crate::store::{Handle, Leftover, out_of_disk};
use crate::tasks::blocking;
use crate::tree::{self, free_space};
use crate::trouble::Troubles;

/// What looking after the disk takes.
#[derive(Debug)]
pub struct Janitor {
    pub config: Current,
    pub store: Handle,
    pub troubles: Troubles,
    pub interrupts: Interrupts,
}

/// Deletes workspaces and logs when their time has come, and at once while the disk is low.
pub async fn sweep(janitor: &Janitor) {
    loop {
        let retry = janitor.troubles.retry("sweeping".into());
        if !retry.until_done(async || sweep_one(janitor).await).await {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Returns whether there was anything to delete.
async fn sweep_one(janitor: &Janitor) -> Result<bool> {
    let config = janitor.config.get();
    let low = is_low(&config)?;
    for (what, age) in
        [(Leftover::Workspace, config.keep_workspaces), (Leftover::Log, config.keep_logs)]
    {
        let age = if low { Duration::ZERO } else { age.0 };
        let Some(run) = janitor.store.transact(move |tx| tx.next_to_sweep(what, age)).await? else {
            continue;
        };
        let (config, id) = (config.clone(), run.id.clone());
        // One that cannot be deleted must not keep the others on disk.
        if let Err(error) = blocking(move || delete(&config, &run, what)).await {
            tracing::error!(run = %id, "cannot delete all of its {what:?}; do it by hand: {error:#}");
        }
        let noted = janitor.store.transact(move |tx| tx.swept(&id, what)).await;
        if noted.is_err() && low {
            sweep_without_notes(janitor).await?;
        }
        return noted.map(|()| true);
    }
    Ok(false)
}

/// A full store cannot note what is swept, so it would name the same run for ever.
async fn sweep_without_notes(janitor: &Janitor) -> Result<()> {
    let (config, ended) = (janitor.config.get(), janitor.store.transact(|tx| tx.unswept()).await?);
    blocking(move || {
        for what in [Leftover::Workspace, Leftover::Log] {
            for run in &ended {
                if is_low(&config)? {
                    // An error is reported when the run's own turn comes.
                    let _ = delete(&config, run, what);
                }
            }
        }
        Ok(())
    })
    .await
}

fn delete(config: &Config, run: &Record, what: Leftover) -> Result<()> {
    if what == Leftover::Log {
        return Ok(tree::remove(&config.paths().run(&run.id))?);
    }
    tree::remove(&config.paths().sockets(&run.id))?;
    tree::remove(&config.paths().copies(&run.id))?;
    let Some(top) = run.workspace.as_deref().map(Path::new) else { return Ok(()) };
    tree::remove(top)?;
    // Directories above it that bear the run's id were made for it alone.
    let own = top
        .ancestors()
        .skip(1)
        .take_while(|above| above.iter().any(|name| name == run.id.as_str()));
    own.for_each(|above| drop(std::fs::remove_dir(above)));
    Ok(())
}

fn is_low(config: &Config) -> Result<bool> {
    Ok(free_space(&config.state)?.min(free_space(&config.paths().work())?) < config.min_free_disk.0)
}

/// Holds new runs back while the disk is low, and ends the largest run if sweeping cannot help.
pub async fn guard_disk(janitor: &Janitor) {
    let was_low = Cell::new(false);
    loop {
        let retry = janitor.troubles.retry("watching the disk".into());
        retry.until_done(async || guard_once(janitor, &was_low).await).await;
        let busy = !janitor.interrupts.is_empty();
        tokio::time::sleep(Duration::from_millis(if busy { 200 } else { 1000 })).await;
    }
}

async fn guard_once(janitor: &Janitor, was_low: &Cell<bool>) -> Result<()> {
    let config = janitor.config.get();
    let low = is_low(&config)?;
    if low != was_low.replace(low) {
        // The hold changes even if the transaction then fails, and the store retries by itself.
        let _ = janitor.store.transact(move |tx| tx.set_hold(Hold::LowDisk, low)).await;
        let (state, floor) = (config.state.display(), config.min_free_disk);
        if low {
            tracing::warn!(
                "{state} has less than min_free_disk, {floor}: new runs wait, and the largest is ended"
            );
        } else {
            tracing::info!("the disk has room again");
        }
    }
    if !low {
        return Ok(());
    }
    let (live, ended) = janitor.store.transact(|tx| Ok((tx.live()?, tx.unswept()?))).await?;
    let largest = blocking(move || {
        let on_disk = |run: &Record| directories_of(&config, run).any(|path| path.exists());
        // Both are about to make room.
        let is_going = |run: &Record| run.state.ending == Some(out_of_disk());
        if ended.iter().any(on_disk) || live.iter().any(is_going) {
            return Ok(None);
        }
        let size =
            |run: &Record| directories_of(&config, run).map(|it| tree::size(&it)).sum::<u64>();
        let takes_room = |run: &Record| match &run.state.phase {
            Phase::Preparing | Phase::Running { .. } | Phase::Idle => true,
            Phase::Ending(reason) => {
                *reason == out_of_disk() && run.workspace.iter().any(|top| Path::new(top).exists())
            }
            Phase::Checking | Phase::Waiting | Phase::Ended(_) => false,
        };
        let largest = live.into_iter().filter(takes_room).max_by_key(size);
        Ok(largest.filter(|_| is_low(&config).unwrap_or(true)))
    });
    if let Some(run) = largest.await? {
        evict(janitor, run).await;
    }
    Ok(())
}

/// Where a run takes room.
fn directories_of(config: &Config, run: &Record) -> impl Iterator<Item = PathBuf> {
    let own = [config.paths().run(&run.id), config.paths().copies(&run.id)];
    run.workspace.iter().map(PathBuf::from).chain(own)
}

/// Ends a run for the room that it takes.
async fn evict(janitor: &Janitor, run: Record) {
    let (id, has_ended) = (run.id.clone(), matches!(run.state.phase, Phase::Ending(_)));
    if janitor.store.transact(move |tx| tx.evict(&id)).await.is_ok() && !has_ended {
        return;
    }
    // With no room even to note it, or a clean-up that waits for its server, room is made now. An
    // open file gives its own back only once the process is dead; no other run must pay for that.
    let (config, id) = (janitor.config.get(), run.id.clone());
    janitor.interrupts.stop(&id);
    let _ = blocking(move || {
        let _ = tree::remove(&config.paths().log(&run.id));
        delete(&config, &run, Leftover::Workspace)
    })
    .await;
    let _ = tokio::time::timeout(2 * GRACE, janitor.store.retry(&id, |tx, id| tx.evict(id))).await;
}
