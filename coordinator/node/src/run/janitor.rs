//! Removing what runs leave behind: when its time has come, and earlier when its room is needed.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use ocx_core::config::Config;
use ocx_core::machine::Phase;
use ocx_core::record::Record;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_local;

use super::interrupts::Interrupts;
use super::space::Space;
use super::unlinked::Watches;
use crate::config::Current;
use crate::store::{Handle, Leftover};
use crate::tasks::blocking;
use crate::tree::{self, Usage};
use crate::trouble::Troubles;

/// What looking after the disk takes.
#[derive(Debug)]
pub struct Janitor {
    pub config: Current,
    pub store: Handle,
    pub troubles: Troubles,
    pub interrupts: Interrupts,
    pub(super) watches: Watches,
    /// How many looks have found the disk full.
    pub(super) times_full: Cell<u64>,
    /// The room that preparing runs have been promised.
    claimed: watch::Sender<Usage>,
    /// Held while a leftover is deleted.
    broom: Mutex<()>,
}

/// Room that no other run is promised until this is dropped.
#[derive(Debug)]
pub struct Claim(watch::Sender<Usage>, Usage);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.send_modify(|claimed| *claimed = claimed.less(self.1));
    }
}

/// Why a run gets no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoom {
    #[error("the node is short of disk space until other runs end")]
    Taken,
    #[error("the node is short of disk space")]
    Lacking,
    #[error("the node's disk is too small for it")]
    TooSmall,
}

impl Janitor {
    pub fn new(config: Current, store: Handle, troubles: Troubles) -> Rc<Self> {
        let (interrupts, watches, times_full, claimed, broom) = Default::default();
        Rc::new(Self { config, store, troubles, interrupts, watches, times_full, claimed, broom })
    }

    /// The time between two looks at the disk.
    pub(super) async fn pause(&self) {
        self.interrupts.pause(Duration::from_millis(200), Duration::from_millis(800)).await;
    }

    /// Looks at the disk.
    pub(super) fn space(&self) -> Result<Space> {
        let space = Space::now(&self.config.get())?;
        self.times_full.update(|times| times + u64::from(space.is_full()));
        Ok(space)
    }

    /// Deletes what ended runs have left, oldest first, until `need` fits above the floor. It fails
    /// with [`NoRoom`] if that is not enough. Safe to cancel.
    pub(super) async fn make_room(self: &Rc<Self>, need: Usage) -> Result<Claim> {
        let (mut claims, mut logs) = (self.claimed.subscribe(), None);
        loop {
            let (space, claimed) = (self.space()?, *claims.borrow_and_update());
            if need == Usage::default() || space.holds(claimed + need) {
                self.claimed.send_modify(|claimed| *claimed = *claimed + need);
                return Ok(Claim(self.claimed.clone(), need));
            }
            if !space.total.covers(space.floor + need) {
                return Err(NoRoom::TooSmall.into());
            }
            if self.sweep_one(Leftover::Workspace, Duration::ZERO).await? {
                continue;
            }
            // What another run has written of its claim counts twice until it is done.
            if claimed != Usage::default() {
                claims.changed().await?;
                continue;
            }
            // The sweep may have had the last workspace in hand.
            if self.space()?.holds(need) {
                continue;
            }
            // Logs are worth more than a wait, and are not deleted in vain.
            let live = self.store.transact(|tx| tx.live()).await?;
            if live
                .iter()
                .any(|run| matches!(run.state.phase, Phase::Running { .. } | Phase::Ending(_)))
            {
                return Err(NoRoom::Taken.into());
            }
            let all = self.config.get().paths().runs();
            if logs.is_none() {
                logs = Some(blocking(move || Ok(tree::usage(&all))).await?);
            }
            if !logs.is_some_and(|logs| logs.covers(space.lack(need)))
                || !self.sweep_one(Leftover::Log, Duration::ZERO).await?
            {
                return Err(NoRoom::Lacking.into());
            }
        }
    }

    /// Deletes the oldest `what` that is `age` old, if there is one. It goes on if its caller does not.
    async fn sweep_one(self: &Rc<Self>, what: Leftover, age: Duration) -> Result<bool> {
        let janitor = self.clone();
        let sweep = async move {
            let (_alone, store) = (janitor.broom.lock().await, &janitor.store);
            let Some(run) = store.transact(move |tx| tx.next_to_sweep(what, age)).await? else {
                return Ok(false);
            };
            let (config, id) = (janitor.config.get(), run.id.clone());
            // One that cannot be deleted must not keep the others on disk.
            if let Err(error) = blocking(move || delete(&config, &run, what)).await {
                tracing::error!(run = %id, "cannot delete all of its {what:?}; do it by hand: {error:#}");
            }
            let noted = store.transact(move |tx| tx.swept(&id, what)).await;
            if noted.is_err() {
                janitor.sweep_without_notes().await?;
            }
            noted.map(|()| true)
        };
        spawn_local(sweep).await?
    }

    /// A full store cannot note what is swept, so it would name the same run for ever.
    async fn sweep_without_notes(&self) -> Result<()> {
        let (config, ended) = (self.config.get(), self.store.transact(|tx| tx.unswept()).await?);
        blocking(move || {
            for what in [Leftover::Workspace, Leftover::Log] {
                for run in &ended {
                    if Space::now(&config)?.is_low() {
                        // An error is reported when the run's own turn comes.
                        let _ = delete(&config, run, what);
                    }
                }
            }
            Ok(())
        })
        .await
    }
}

/// Deletes workspaces and logs when their time has come, and at once while the disk is low.
pub async fn sweep(janitor: &Rc<Janitor>) {
    let sweep_any = async || {
        let (config, is_low) = (janitor.config.get(), janitor.space()?.is_low());
        let age = |kept: Duration| if is_low { Duration::ZERO } else { kept };
        Ok(janitor.sweep_one(Leftover::Workspace, age(config.keep_workspaces.0)).await?
            // Another task may have made room while that waited for its turn.
            || janitor.space()?.is_low() != is_low
            || janitor.sweep_one(Leftover::Log, age(config.keep_logs.0)).await?)
    };
    loop {
        if !janitor.troubles.retry("sweeping".into()).until_done(sweep_any).await {
            janitor.pause().await;
        }
    }
}

pub(super) fn delete(config: &Config, run: &Record, what: Leftover) -> Result<()> {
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

/// Where a run takes room.
pub(super) fn directories_of(config: &Config, run: &Record) -> impl Iterator<Item = PathBuf> {
    let own = [config.paths().run(&run.id), config.paths().copies(&run.id)];
    run.workspace.iter().map(PathBuf::from).chain(own)
}
