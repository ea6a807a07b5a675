//! The workers' port. Until a connection has shown a token, it can cost the node only a handshake.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use ocx_core::pool::wire::{Hello, MAX_SHORT, Reply};
use ocx_core::secret::Secret;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::newest::Newest;
use super::remote_job::{RemoteJob, RemoteJobs};
use super::session::Session;
use crate::link::Link;
use crate::run::Runner;

/// How many may be on their way to a hello. A further one ends the oldest, so that connections which
/// say nothing keep no worker out.
const MAX_STRANGERS: usize = 256;
/// How long that way may take, and later each message or piece.
const PATIENCE: Duration = Duration::from_secs(15);
/// How many workspaces are laid out at once.
const PACKING: usize = 2;

/// Serves workers for ever. `runner` is the node's own.
pub async fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    runner: Rc<Runner>,
    remote_jobs: RemoteJobs,
) {
    let mut connections = JoinSet::new();
    let packers = Rc::new(Semaphore::new(PACKING));
    let strangers = Newest::<MAX_STRANGERS>::default();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((stream, _)) = listener.accept().await else {
            // A lack of descriptors, which passes.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let ousted = strangers.add();
        let tls = tls.clone();
        let runner = runner.clone();
        let remote_jobs = remote_jobs.clone();
        let packers = packers.clone();
        // A peer that hangs up, stalls or talks nonsense is no fault of the node's.
        connections.spawn_local(async move {
            let (mut link, hello) = tokio::select! {
                greeted = timeout(PATIENCE, greet(stream, &tls)) => greeted??,
                _ = ousted => return Ok(()),
            };
            let remote_job = remote_jobs.borrow().get(&hello.run).cloned();
            let reply = answer(&runner, remote_job.as_deref(), hello).await;
            link.send(&reply).await?;
            match (reply, remote_job) {
                (Reply::Welcome { .. }, Some(remote_job)) => {
                    Session { remote_job, link, packers }.serve().await
                }
                _ => Ok(()),
            }
        });
    }
}

async fn greet(stream: TcpStream, tls: &TlsAcceptor) -> Result<(Link, Hello)> {
    stream.set_nodelay(true)?;
    let mut link = Link::new(tls.accept(stream).await?, PATIENCE);
    let hello = link.receive(MAX_SHORT).await?;
    Ok((link, hello))
}

async fn answer(runner: &Runner, remote_job: Option<&RemoteJob>, hello: Hello) -> Reply {
    // A trial has a store, and so a secret, of its own.
    if !has_token(&remote_job.map_or(runner, |it| &it.runner).secret, &hello) {
        return Reply::Refused("that is not the token of a job of this node's".into());
    }
    let answered = match remote_job {
        Some(remote_job) => {
            let was_claimed = remote_job.is_claimed();
            let claim = remote_job.change(move |tx, _| tx.claim_for(&hello));
            claim.await.inspect(|reply| match reply {
                Reply::Refused(why) => {
                    if !remote_job.has_refused.replace(true) {
                        tracing::warn!(run = %remote_job.id, "a worker is refused: {why}");
                    }
                }
                _ => {
                    remote_job.hear();
                    if let Some(worker) = remote_job.run.borrow().worker()
                        && !was_claimed
                    {
                        tracing::info!(run = %remote_job.id, host = worker.host, "claimed");
                    }
                }
            })
        }
        None => runner.store.transact(move |tx| tx.record(&hello.run)).await.map(|run| {
            if run.is_some_and(|run| run.state.holds_slot()) {
                Reply::Later("the node is starting".into())
            } else {
                Reply::Refused("the job is over".into())
            }
        }),
    };
    answered.unwrap_or_else(|error| Reply::Later(error.to_string()))
}

fn has_token(secret: &Secret, hello: &Hello) -> bool {
    secret.worker_token(&hello.run).as_bytes().ct_eq(hello.token.as_bytes()).into()
}
