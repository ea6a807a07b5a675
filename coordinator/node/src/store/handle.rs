//! The store's own thread, and how tasks reach it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use ocx_core::config::Config;
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::run::machine::Event;
use ocx_core::run::record::Record;
use ocx_core::time::between;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::transaction::{AfterCommit, Store, Tx};
use crate::clock::Clock;
use crate::trouble::Troubles;

type StoreTask = Box<dyn FnOnce(&mut Owner) + Send>;

/// Transactions are done one at a time, in the order in which they were asked for.
#[derive(Clone, Debug)]
pub struct Handle {
    requests: mpsc::Sender<StoreTask>,
    troubles: Troubles,
}

struct Owner {
    store: Store,
    clock: Clock,
    after: UnboundedSender<AfterCommit>,
    /// Whether the last transaction failed, and so may have left a slot or a timer unserved.
    failed: bool,
}

impl Handle {
    /// Starts the thread. What each commit asks for goes to `after`.
    pub fn start(
        store: Store,
        clock: Clock,
        troubles: Troubles,
        after: UnboundedSender<AfterCommit>,
    ) -> Self {
        let (requests, inbox) = mpsc::channel::<StoreTask>();
        let mut owner = Owner { store, clock, after, failed: false };
        std::thread::spawn(move || {
            loop {
                match inbox.recv_timeout(owner.rest()) {
                    Ok(request) => request(&mut owner),
                    Err(mpsc::RecvTimeoutError::Timeout) => drop(owner.transact(|_| Ok(()))),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self { requests, troubles }
    }

    /// Does `change` in one transaction.
    pub async fn transact<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let _ = self.requests.send(Box::new(move |owner| drop(reply.send(owner.transact(change)))));
        replied.await?.context("the node's store fails")
    }

    /// Does `change` before any transaction that is asked for later, and does not wait for it.
    pub fn submit(&self, change: impl FnOnce(&mut Tx<'_>) -> Result<()> + Send + 'static) {
        let _ = self.requests.send(Box::new(move |owner| drop(owner.transact(change))));
    }

    /// A transaction about one project.
    pub async fn on_project<T: Send + 'static>(
        &self,
        project: &ProjectName,
        change: impl FnOnce(&mut Tx<'_>, &ProjectName) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let project = project.clone();
        self.transact(move |tx| change(tx, &project)).await
    }

    /// A transaction about one run, which is retried until the store takes it.
    pub async fn retry<T: Send + 'static>(
        &self,
        id: &RunId,
        change: impl FnOnce(&mut Tx<'_>, &RunId) -> Result<T> + Clone + Send + 'static,
    ) -> T {
        let attempt = async || {
            let id = id.clone();
            let change = change.clone();
            self.transact(move |tx| change(tx, &id)).await
        };
        self.troubles.retry(format!("storing run {id}")).until_done(attempt).await
    }

    /// Tells a run what has happened.
    pub async fn tell(&self, id: &RunId, event: Event) {
        self.retry(id, move |tx, id| tx.apply(id, event)).await;
    }

    /// A run's record as it is now.
    pub async fn record(&self, id: &RunId) -> Record {
        self.retry(id, |tx, id| tx.known(id)).await
    }

    /// Makes later transactions follow `config`.
    pub fn reconfigure(&self, config: Arc<Config>) {
        let _ = self.requests.send(Box::new(move |owner| owner.store.config = config));
    }
}

impl Owner {
    fn transact<T>(&mut self, change: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        let done = self.store.transact(self.clock.now(), change);
        self.failed = done.is_err();
        let (value, after) = done?;
        after.into_iter().for_each(|it| drop(self.after.send(it)));
        Ok(value)
    }

    fn rest(&self) -> Duration {
        let longest = Duration::from_secs(60);
        match self.store.next_wake() {
            Ok(wake) if !self.failed => {
                wake.map_or(longest, |at| between(self.clock.now().tick, at).min(longest))
            }
            _ => Duration::from_secs(1),
        }
    }
}
