//! The coordinator's side of the control socket.

use std::rc::Rc;

use anyhow::{Result, bail};
use ocx_core::run::machine::Event;
use ocx_core::run::queue::Hold;
use ocx_core::run::record::Record;
use ocx_protocol::report::Reason;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::node::Node;
use crate::control::{ControlRequest, Status};
use crate::store::Handle;
use crate::tasks::accept;

/// Answers the operator's commands.
pub async fn serve(node: &Rc<Node>, listener: UnixListener) {
    loop {
        let mut stream = accept(&listener).await;
        let node = node.clone();
        tokio::task::spawn_local(async move {
            let answer = answer(&node, &mut stream).await.map_err(|error| format!("{error:#}"));
            // A command that has hung up needs no answer.
            let _ = stream.write_all(serde_json::json!(answer).to_string().as_bytes()).await;
        });
    }
}

async fn answer(node: &Node, stream: &mut UnixStream) -> Result<Status> {
    let mut line = String::new();
    BufReader::new(stream.take(4096)).read_line(&mut line).await?;
    let request: ControlRequest = serde_json::from_str(&line)?;
    let store = &node.runner.store;
    let mut about = None;
    let mut images = Vec::new();
    let mut trial_host = None;
    match request {
        ControlRequest::Status => {}
        ControlRequest::Run(prefix) => about = Some(find(store, &prefix).await?.id),
        ControlRequest::Stop(prefix) => {
            let id = about.insert(find(store, &prefix).await?.id).clone();
            let stop = Event::End(Reason::Stopped { by: "operator".into() });
            store.transact(move |tx| tx.apply(&id, stop)).await?;
        }
        ControlRequest::Drain(on) => {
            store.transact(move |tx| tx.set_hold(Hold::Draining, on)).await?
        }
        ControlRequest::Reload => node.reload().await?,
        ControlRequest::Images => images = node.runner.janitor.images.list().await?,
        ControlRequest::Pull(name) => images = super::images::pull(&node.runner, &name).await?,
        ControlRequest::Prune => {
            images = node.runner.janitor.images.evict(None, usize::MAX).await?
        }
        ControlRequest::Trial(pool) => {
            trial_host = Some(crate::pools::trial(&node.pools, &pool).await?)
        }
    }
    Ok(Status { images, trial_host, ..node.monitor.status(about).await? })
}

async fn find(store: &Handle, prefix: &str) -> Result<Record> {
    let lower = prefix.to_ascii_lowercase();
    let mut found = store.transact(move |tx| tx.with_prefix(&lower)).await?;
    match (found.pop(), found.is_empty()) {
        (Some(run), true) if !prefix.is_empty() => Ok(run),
        (Some(_), _) => bail!("{prefix:?} starts the ids of several runs; give more of it"),
        (None, _) => bail!("no run's id starts with {prefix:?}; `ocx-node status` lists them"),
    }
}
