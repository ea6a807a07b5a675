//! The shell around the store: every task that talks to a server, the jailer or the disk.
//!
//! All tasks share one thread. The store has another, and blocking work borrows a third.

mod caches;
mod check;
mod clone;
mod desk;
mod ending;
mod feed;
mod gateway;
mod given;
mod health;
mod http;
mod janitor;
mod kept;
mod logins;
mod metrics;
mod mirror;
mod operator;
mod ports;
mod process;
mod project;
mod receipts;
mod serve;
mod triggers;
mod trouble;
mod web;
mod workspace;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use ocx_protocol::Refusal;
use secrecy::{ExposeSecret, SecretString};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tracing::Instrument;

use self::desk::Desk;
pub use self::janitor::free_space;
pub use self::project::Link;
use self::project::Project;
pub use self::serve::serve;
use self::trouble::Troubles;
use crate::clock::Clock;
use crate::store::{Hold, Job, Record, Tx};
use ocx_core::config::Config;
use ocx_core::machine::{Event, Phase, Work};
use ocx_core::plan::Plan;

/// Turns true when a run's present work must stop, and is touched when its process has more input.
type Interrupt = watch::Receiver<bool>;

/// A project, and the task that serves it.
type Served = (Rc<Project>, JoinHandle<()>);

/// What every task shares.
#[derive(Debug)]
struct Node {
    config: RefCell<Arc<Config>>,
    config_path: PathBuf,
    desk: Desk,
    clock: Clock,
    secret: SecretString,
    projects: RefCell<BTreeMap<String, Served>>,
    /// For each run that holds a place.
    interrupts: RefCell<HashMap<String, watch::Sender<bool>>>,
    /// Held to read while a cache is copied, and to write while one is replaced.
    caches: tokio::sync::RwLock<()>,
    troubles: Troubles,
    ports: RefCell<ports::Ports>,
    metrics: metrics::Metrics,
    /// Held while the store is asked for a status on behalf of an HTTP client.
    asking: Arc<tokio::sync::Mutex<()>>,
    /// Warnings that are given once.
    warned: RefCell<HashSet<String>>,
    ready: Cell<bool>,
    closing: Cell<bool>,
}

impl Node {
    fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    fn project(&self, name: &str) -> Result<Rc<Project>> {
        let project = self.projects.borrow().get(name).map(|(project, _)| project.clone());
        project.with_context(|| format!("the project {name} is no longer served"))
    }

    fn token(&self, purpose: &str) -> String {
        ocx_core::tokens::derive_token(self.secret.expose_secret(), purpose)
    }

    /// A transaction about one run that is repeated until the store takes it.
    async fn insist<T: Send + 'static>(
        &self,
        id: &str,
        change: impl FnOnce(&mut Tx<'_>, &str) -> Result<T> + Clone + Send + 'static,
    ) -> T {
        let attempt = async || {
            let (id, change) = (id.to_owned(), change.clone());
            self.desk.transact(move |tx| change(tx, &id)).await
        };
        self.troubles.retry(format!("storing run {id}")).until_done(attempt).await
    }

    async fn tell(&self, id: &str, event: Event) {
        self.insist(id, move |tx, id| tx.apply(id, event)).await;
    }

    async fn hold(&self, hold: Hold, held: bool) -> Result<()> {
        let set = move |tx: &mut Tx<'_>| {
            tx.set_hold(hold, held);
            Ok(())
        };
        self.desk.transact(set).await
    }

    async fn record(&self, id: &str) -> Record {
        self.insist(id, |tx, id| tx.known(id)).await
    }

    /// Plans a run under the configuration in force, which may have changed since it was admitted.
    async fn plan(&self, run: &Record, checkin: Option<&str>) -> Result<Plan, Refusal> {
        self.resolve(run, checkin).await?.allowed(&self.config())
    }

    async fn resolve(&self, run: &Record, checkin: Option<&str>) -> Result<Plan, Refusal> {
        let message = self.insist(&run.id, |tx, id| tx.message(id)).await;
        let message = message.ok_or_else(|| Refusal::new("message", "the run has ended"))?;
        let config = self.config();
        let plan = Plan::resolve(&config, &run.project, &run.id, &message, checkin)?;
        if plan.workspace() != run.workspace.as_deref() {
            let problem = "the node's state has moved since this was posted; post it anew";
            return Err(Refusal::new("workspace", problem));
        }
        Ok(plan)
    }

    fn interrupt(&self, id: &str) {
        self.interrupts.borrow().get(id).map(|interrupt| interrupt.send_replace(true));
    }

    /// Does what a commit asks.
    fn perform(self: &Rc<Self>, job: Job) {
        match job {
            Job::Push(name) => {
                self.project(&name).into_iter().for_each(|it| it.to_push.notify_one())
            }
            Job::Run { project, run, work } => self.work(&project, run, work),
            Job::Changed(run) => {
                self.metrics.count(&run);
                if !run.state.holds_slot() {
                    self.interrupts.borrow_mut().remove(&run.id);
                }
                let _span = tracing::info_span!("", run = %run.id).entered();
                match &run.state.phase {
                    Phase::Checking => {
                        tracing::info!(project = %run.project, sender = ?run.sender, "admitted")
                    }
                    Phase::Running { turn, .. } => tracing::info!(turn, "running"),
                    Phase::Ended(reason) => tracing::info!("ended {}", serde_json::json!(reason)),
                    _ => tracing::debug!("{}", run.phase()),
                }
            }
        }
    }

    fn work(self: &Rc<Self>, project: &str, id: String, work: Work) {
        let (node, span) = (self.clone(), tracing::info_span!("", run = %id));
        let interrupt = |id: &str| {
            let (sender, receiver) = watch::channel(false);
            self.interrupts.borrow_mut().insert(id.to_owned(), sender);
            receiver
        };
        match work {
            Work::Check => {
                self.project(project).into_iter().for_each(|it| it.to_check.notify_one())
            }
            Work::Interrupt => self.interrupt(&id),
            Work::Feed => {
                self.interrupts.borrow().get(&id).into_iter().for_each(|it| it.send_modify(|_| {}))
            }
            Work::Prepare => {
                let interrupt = interrupt(&id);
                spawn_local(
                    async move { workspace::prepare(&node, &id, interrupt).await }.instrument(span),
                );
            }
            Work::Launch(turn) | Work::Attach(turn) => {
                let (interrupt, launch) = (interrupt(&id), work == Work::Launch(turn));
                spawn_local(
                    async move { process::keep(&node, &id, turn, launch, interrupt).await }
                        .instrument(span),
                );
            }
            Work::CleanUp => {
                spawn_local(async move { ending::clean_up(&node, &id).await }.instrument(span));
            }
        }
    }
}

/// Does work that blocks, off the tasks' thread.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// The next connection. An error here is a lack of descriptors, which passes.
async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}
