//! Emptying a project's outbox.
//!
//! Each push holds the server's write lock, so news of a run's progress waits a moment for what may
//! follow. An artifact that the server refuses while it takes others is set aside, and offered again
//! from time to time.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use ocx_fossil::Fault;
use ocx_fossil::artifact::hash_of;
use tokio::sync::Notify;

use super::served::Project;

/// How long an artifact that is not urgent waits, so that others can go in the same push.
const LINGER: Duration = Duration::from_millis(300);
/// How often a push must fail before what it holds is suspected.
const TRIES: u32 = 3;
/// The bounds of the time between two offers of what is set aside.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// How long an artifact is offered before it is given up.
const GIVE_UP: Duration = Duration::from_secs(7 * 24 * 3600);

/// Pushes the outbox whenever it holds something.
pub async fn push(project: &Project) {
    let outbox = Outbox { project, aside: RefCell::default(), set_aside: Notify::new() };
    tokio::join!(outbox.push_new(), outbox.offer_again());
}

struct Outbox<'a> {
    project: &'a Project,
    /// The next to be offered is first. They stay in the store, so a restart finds them anew.
    aside: RefCell<VecDeque<Aside>>,
    set_aside: Notify,
}

#[derive(Clone, Copy)]
struct Aside {
    seq: i64,
    since: Instant,
}

impl Outbox<'_> {
    async fn push_new(&self) {
        let Project { to_push, to_push_soon, troubles, name, .. } = self.project;
        let mut retry = troubles.retry(format!("posting to {name}"));
        let mut failures = 0;
        loop {
            // What these have told of so far is about to be read.
            let _ = (to_push.notified().now_or_never(), to_push_soon.notified().now_or_never());
            match self.push_some(failures >= TRIES).await {
                Err(error) => {
                    failures += u32::from(failures < TRIES && !is_busy(&error));
                    retry.failed(&error).await;
                }
                Ok(has_more) => {
                    failures = 0;
                    retry.worked();
                    let linger = to_push_soon.notified().then(|()| tokio::time::sleep(LINGER));
                    if !has_more {
                        tokio::select! { () = to_push.notified() => {} () = linger => {} }
                    }
                }
            }
        }
    }

    /// Returns whether there was more than one push could hold.
    async fn push_some(&self, is_suspect: bool) -> Result<bool> {
        let aside: HashSet<i64> = self.aside.borrow().iter().map(|it| it.seq).collect();
        let unsent =
            self.project.transact(move |tx, name| tx.unsent(name, |it| !aside.contains(&it)));
        let unsent = unsent.await?;
        if unsent.seqs.is_empty() {
            return Ok(false);
        }
        match self.send(&unsent.seqs, &unsent.artifacts).await {
            Err(error) if is_suspect && !is_busy(&error) => {
                for (seq, bytes) in unsent.seqs.into_iter().zip(unsent.artifacts) {
                    self.send_or_set_aside(seq, bytes).await?;
                }
            }
            sent => sent?,
        }
        Ok(unsent.is_full)
    }

    /// A refusal can come as any status or as a broken connection. What tells it from an outage is
    /// that a push of nothing works.
    async fn send_or_set_aside(&self, seq: i64, bytes: Vec<u8>) -> Result<()> {
        let alone = [bytes];
        for _ in 0..TRIES {
            match self.send(&[seq], &alone).await {
                Err(error) if !is_busy(&error) => self.send(&[], &[]).await?,
                sent => return sent,
            }
        }
        self.aside.borrow_mut().push_back(Aside { seq, since: Instant::now() });
        self.set_aside.notify_one();
        Ok(())
    }

    async fn offer_again(&self) {
        let Project { troubles, name, .. } = self.project;
        let mut retry = troubles.retry(format!("posting what {name} has refused"));
        let mut rest = SHORTEST_REST;
        loop {
            let Some(next) = self.aside.borrow().front().copied() else {
                retry.worked();
                self.set_aside.notified().await;
                continue;
            };
            if let Err(error) = self.offer(next).await {
                self.aside.borrow_mut().rotate_left(1);
                tokio::time::sleep(rest.max(retry.note(&error))).await;
                rest = LONGEST_REST.min(rest * 2);
            } else {
                self.aside.borrow_mut().pop_front();
                rest = SHORTEST_REST;
            }
        }
    }

    async fn offer(&self, Aside { seq, since }: Aside) -> Result<()> {
        let project = self.project;
        let unsent = project.transact(move |tx, name| tx.unsent(name, |it| it == seq)).await?;
        let Some(bytes) = unsent.artifacts.first() else { return Ok(()) };
        let Err(error) = self.send(&[seq], &unsent.artifacts).await else { return Ok(()) };
        let error = error.context(format!(
            "{} refuses a post or tag, and later ones go ahead of it: {:.16}, of {} bytes",
            project.name,
            hash_of(bytes),
            bytes.len()
        ));
        if since.elapsed() < GIVE_UP {
            return Err(error);
        }
        self.send(&[], &[]).await?;
        tracing::error!("{error:#}; after a week it is given up");
        project.transact(move |tx, _| tx.sent(&[seq])).await
    }

    async fn send(&self, seqs: &[i64], artifacts: &[Vec<u8>]) -> Result<()> {
        self.project.with_link(async |link| Ok(link.sync.push(artifacts).await?)).await?;
        self.project.loss_watch.pushed(artifacts);
        let seqs = seqs.to_vec();
        self.project.transact(move |tx, _| tx.sent(&seqs)).await
    }
}

fn is_busy(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Fault::Busy { .. }))
}
