//! Opening and closing the node's two ports as its configuration changes.

use std::io::ErrorKind;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::http::{Request, Response, Server};
use super::web::Site;
use super::{Node, metrics, web};
use ocx_core::config::{Config, Listen};

/// What one configuration serves over HTTP.
#[derive(Debug, Default)]
pub struct Ports {
    /// The page's settings.
    pub site: Option<Rc<Site>>,
    /// Each with the name of its table.
    servers: Vec<(&'static str, Rc<Server>)>,
}

impl Ports {
    /// Opens what `config` asks for, sharing each port that is open already. Nothing closes until
    /// the result replaces the node's own, so a reload that fails has changed nothing.
    pub fn open(node: &Rc<Node>, config: &Config) -> Result<Self> {
        let (old, mut new) = (node.ports.borrow(), Self::default());
        if let Some(table) = &config.web {
            new.site = Some(Site::open(node, config, table)?.into());
            let node = node.clone();
            let answer = async move |request| web::answer(&node, request).await;
            new.servers.push(("web", old.share_or_start("web", table.listen, answer)?));
        }
        if let Some(table) = &config.metrics {
            let node = node.clone();
            let answer = async move |request| metrics::answer(&node, request).await;
            new.servers.push(("metrics", old.share_or_start("metrics", table.listen, answer)?));
        }
        Ok(new)
    }

    fn share_or_start(
        &self,
        table: &str,
        Listen(address): Listen,
        answer: impl AsyncFn(Request) -> Response + Clone + 'static,
    ) -> Result<Rc<Server>> {
        let same = self.servers.iter().find(|(name, it)| *name == table && it.address == address);
        if let Some((_, server)) = same {
            return Ok(server.clone());
        }
        let is_own = self.servers.iter().any(|(_, it)| it.address.port() == address.port());
        match Server::start(address, answer) {
            Ok(server) => {
                tracing::info!("serving {table} on {address}");
                Ok(server.into())
            }
            Err(error) if is_own && error.kind() == ErrorKind::AddrInUse => {
                bail!("{table}.listen: this node holds the port of {address}; a restart is needed")
            }
            Err(error) => bail!(
                "{table}.listen: cannot listen on {address}: {error}; choose another address or port"
            ),
        }
    }
}
