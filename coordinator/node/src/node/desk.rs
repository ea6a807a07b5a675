//! The store's own thread, and how tasks reach it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::clock::Clock;
use crate::store::{Job, Store, Tx};
use ocx_core::config::Config;
use ocx_core::time::between;

type Errand = Box<dyn FnOnce(&mut Clerk) + Send>;

/// Errands are done one at a time, in the order in which they were handed in.
#[derive(Clone, Debug)]
pub struct Desk(mpsc::Sender<Errand>);

struct Clerk {
    store: Store,
    clock: Clock,
    jobs: UnboundedSender<Job>,
    /// Whether the last transaction failed, and so may have left a place or a timer unserved.
    failed: bool,
}

impl Desk {
    /// Starts the thread. What each commit asks of the shell goes to `jobs`.
    pub fn open(store: Store, clock: Clock, jobs: UnboundedSender<Job>) -> Self {
        let (desk, errands) = mpsc::channel::<Errand>();
        let mut clerk = Clerk { store, clock, jobs, failed: false };
        std::thread::spawn(move || {
            loop {
                match errands.recv_timeout(clerk.rest()) {
                    Ok(errand) => errand(&mut clerk),
                    Err(mpsc::RecvTimeoutError::Timeout) => drop(clerk.transact(|_| Ok(()))),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self(desk)
    }

    /// Does `change` in one transaction.
    pub async fn transact<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.send(Box::new(move |clerk| drop(reply.send(clerk.transact(change)))));
        replied.await?.context("the node's store fails")
    }

    /// Makes later transactions follow `config`.
    pub fn reconfigure(&self, config: Arc<Config>) {
        let _ = self.0.send(Box::new(move |clerk| clerk.store.config = config));
    }
}

impl Clerk {
    fn transact<T>(&mut self, change: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        let done = self.store.transact(self.clock.now(), change);
        self.failed = done.is_err();
        let (value, jobs) = done?;
        jobs.into_iter().for_each(|job| drop(self.jobs.send(job)));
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
