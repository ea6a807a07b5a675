//! One served project: its standing with the server, and the task that empties its outbox.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::sync::{Mutex, Notify};

use super::Node;
use super::mirror::Mirror;
use crate::config::read_secret;
use ocx_core::config::ProjectConfig;
use ocx_fossil::Fault;
use ocx_fossil::http::Http;
use ocx_fossil::sync::Sync;
use ocx_fossil::web::Web;

/// Both ways of talking to a server, under the node's login.
#[derive(Debug)]
pub struct Link {
    /// The sync protocol.
    pub sync: Sync,
    /// The web session.
    pub web: Web,
}

impl Link {
    /// Logs in, with the password as its file holds it now, and checks that the login holds admin.
    pub async fn open(config: &ProjectConfig) -> Result<Self> {
        let (login, file) = (&config.login, config.password_file.display());
        let password = read_secret(&config.password_file)?;
        let http = Http::new(config.url.clone(), config.ca_file.as_deref())?;
        let sync = Sync::connect(http.clone(), login, &password).await?;
        let web = match Web::log_in(http, login, &password).await {
            Err(fault @ Fault::Password { .. }) => bail!("{fault}: correct it in {file}"),
            web => web?,
        };
        web.users().await?;
        Ok(Self { sync, web })
    }
}

/// What a project's tasks share.
#[derive(Debug, Default)]
pub struct Project {
    /// Its name on this node.
    pub name: String,
    /// Whether its history is marked.
    pub marked: Cell<bool>,
    /// Whether each of its triggers knows which check-ins are history.
    pub watching: Cell<bool>,
    /// The latest artifact to arrive that may be a check-in.
    pub arrival: RefCell<Option<String>>,
    /// Its branches may have changed.
    pub to_trigger: Notify,
    /// How many seconds its receipts were ahead of UTC when that was last asked.
    pub zone: Cell<i64>,
    /// Its outbox may have grown.
    pub to_push: Notify,
    /// A run may await its checks.
    pub to_check: Notify,
    /// The last of its runs that the jailer allowed.
    pub allowed: RefCell<String>,
    /// Its mirror.
    pub mirror: Mirror,
    link: Mutex<Option<Rc<Link>>>,
    link_is_stale: Cell<bool>,
}

impl Project {
    /// A project that has not been reached yet.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Its part of the configuration in force.
    pub fn config(&self, node: &Node) -> Result<ProjectConfig> {
        let config = node.config().project.get(&self.name).cloned();
        config.ok_or_else(|| anyhow!("the project {} is no longer served", self.name))
    }

    /// Does something on the server. If the login that worked before is refused, as when a web
    /// session has expired, it logs in again and starts over, once.
    pub async fn with_link<T>(
        &self,
        node: &Node,
        action: impl AsyncFn(&Link) -> Result<T>,
    ) -> Result<T> {
        let done = action(&*self.link(node).await?).await;
        match done.as_ref().err().and_then(|error| error.downcast_ref()) {
            Some(Fault::Password { .. } | Fault::NotAdmin { .. } | Fault::Refused { .. }) => {
                self.log_in_again();
                action(&*self.link(node).await?).await
            }
            _ => done,
        }
    }

    /// Makes the next request start from the configuration and the password file.
    pub fn log_in_again(&self) {
        self.link_is_stale.set(true);
    }

    async fn link(&self, node: &Node) -> Result<Rc<Link>> {
        let mut kept = self.link.lock().await;
        if self.link_is_stale.take() {
            *kept = None;
        }
        if let Some(link) = &*kept {
            return Ok(link.clone());
        }
        let (config, name) = (self.config(node)?, self.name.clone());
        let link = Link::open(&config).await?;
        let mark = node.desk.transact(move |tx| tx.mark(&name)).await?;
        ensure!(
            mark.is_none_or(|mark| mark.code == link.sync.project_code()),
            "{} is not the repository that project.{} has served: correct its url, or give the new \
             repository a new name",
            config.url,
            self.name
        );
        Ok(kept.insert(link.into()).clone())
    }

    /// Pushes the outbox whenever it holds something.
    pub async fn push(&self, node: &Node) {
        loop {
            let retry = node.troubles.retry(format!("posting to {}", self.name));
            if !retry.until_done(async || self.push_some(node).await).await {
                self.to_push.notified().await;
            }
        }
    }

    async fn push_some(&self, node: &Node) -> Result<bool> {
        let name = self.name.clone();
        let (artifacts, last) = node.desk.transact(move |tx| tx.unsent(&name)).await?;
        if artifacts.is_empty() {
            return Ok(false);
        }
        self.with_link(node, async |link| Ok(link.sync.push(&artifacts).await?)).await?;
        let name = self.name.clone();
        node.desk.transact(move |tx| tx.sent(&name, last)).await.map(|()| true)
    }

    /// The server's time in Unix seconds, as well as it is known.
    pub async fn server_time(&self, node: &Node) -> Result<i64> {
        let name = self.name.clone();
        node.desk.transact(move |tx| Ok(tx.server_date(&name) / 1000)).await
    }

    /// The project's code.
    pub async fn code(&self, node: &Node) -> Result<String> {
        let name = self.name.clone();
        let mark = node.desk.transact(move |tx| tx.mark(&name)).await?;
        Ok(mark.context("the project's history is not marked")?.code)
    }
}
