//! The coordinator's side of the control socket.

use std::rc::Rc;

use anyhow::{Result, bail};
use ocx_protocol::report::Reason;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::{Node, free_space};
use crate::control::{Request, RunStatus, Status};
use crate::store::{Hold, Record, Tx};
use ocx_core::machine::Event;

/// How many ended runs a status shows.
const RECENT: u32 = 10;

/// Answers the operator's commands.
pub async fn serve(node: &Rc<Node>, listener: UnixListener) {
    loop {
        let (mut stream, node) = (super::accept(&listener).await, node.clone());
        tokio::task::spawn_local(async move {
            let answer = answer(&node, &mut stream).await.map_err(|error| format!("{error:#}"));
            // A command that has hung up needs no answer.
            let _ = stream.write_all(serde_json::json!(answer).to_string().as_bytes()).await;
        });
    }
}

async fn answer(node: &Rc<Node>, stream: &mut UnixStream) -> Result<Status> {
    let mut line = String::new();
    BufReader::new(stream.take(4096)).read_line(&mut line).await?;
    let request: Request = serde_json::from_str(&line)?;
    let mut about = None;
    match request {
        Request::Status => {}
        Request::Run(prefix) => about = Some(find(node, &prefix).await?.id),
        Request::Stop(prefix) => {
            let id = about.insert(find(node, &prefix).await?.id).clone();
            let stop = Event::End(Reason::Stopped { by: "operator".into() });
            node.desk.transact(move |tx| tx.apply(&id, stop)).await?;
        }
        Request::Drain(on) => node.hold(Hold::Draining, on).await?,
        Request::Reload => node.reload().await?,
    }
    status(node, about).await
}

async fn find(node: &Node, prefix: &str) -> Result<Record> {
    let lower = prefix.to_ascii_lowercase();
    let mut found = node.desk.transact(move |tx| tx.with_prefix(&lower)).await?;
    match (found.pop(), found.is_empty()) {
        (Some(run), true) if !prefix.is_empty() => Ok(run),
        (Some(_), _) => bail!("{prefix:?} starts the ids of several runs; give more of it"),
        (None, _) => bail!("no run's id starts with {prefix:?}; `ocx-node status` lists them"),
    }
}

/// The node's status, with one run or with all that are live or recent.
pub(super) async fn status(node: &Node, about: Option<String>) -> Result<Status> {
    let config = node.config();
    let mut status = Status {
        name: config.name.clone(),
        ready: node.ready.get(),
        places: config.max_processes.get(),
        free_disk: free_space(&config.state)?,
        troubles: node.troubles.list(),
        ..Status::default()
    };
    let fill = move |tx: &mut Tx<'_>| {
        let runs = match about {
            Some(id) => vec![tx.known(&id)?],
            None => {
                let ended = tx.latest(RECENT)?.into_iter().rev().filter(|run| !run.is_live());
                ended.chain(tx.live()?).collect()
            }
        };
        status.runs = runs.iter().map(|run| RunStatus::of(run, &config, tx.now().tick)).collect();
        status.holds = tx.holds().to_vec();
        status.places_taken = tx.slots_taken()?;
        status.unsent = config.project.keys().map(|it| tx.unsent_count(it)).sum::<Result<_>>()?;
        Ok(status)
    };
    node.desk.transact(fill).await
}
