//! Reading a run's thread for it: the artifacts from the mirror, and their receipts from the server.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ocx_core::forum::authority::Authority;
use ocx_core::forum::transcript::{Reading, Receipts};
use ocx_core::run::record::Record;
use ocx_fossil::repository::threads;
use ocx_protocol::Refusal;
use ocx_protocol::thread::Transcript;

use super::link::Link;
use super::mirror::Mirror;
use super::{branches, receipts};

/// How long the run's own last posts get to reach the server.
const FOR_OUTBOX: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
/// How long a receipt is remembered that proves nothing. The push that made it suspect may end.
const UNPROVEN_FOR: Duration = Duration::from_secs(60);

/// The receipts behind one process's last transcript.
#[derive(Debug, Default)]
pub struct Known {
    receipts: Receipts,
    /// When the unproven ones among them were last forgotten.
    since: Option<Instant>,
}

/// What `run` may hear of its thread as that is now.
pub async fn read(mirror: &Rc<Mirror>, run: &Record, known: &mut Known) -> Result<Transcript> {
    let project = &*mirror.project;
    let thread = run.thread.as_ref().cloned();
    let thread =
        thread.ok_or_else(|| Refusal::new("thread", "this run has not been posted in one"))?;
    let began = Instant::now();
    while project.transact(|tx, name| tx.unsent_count(name)).await? > 0
        && began.elapsed() < FOR_OUTBOX
    {
        tokio::time::sleep(PAUSE).await;
    }
    if known.since.is_none_or(|since| since.elapsed() > UNPROVEN_FOR) {
        known.receipts.retain(|_, receipt| receipt.as_ref().is_some_and(|it| it.only_a_post));
        known.since = Some(began);
        // The timeline's feed does not show a post that is back-dated, or was approved late.
        mirror.mark_stale();
    }
    // A pull is not cut short by the end of the process that asked.
    let shared = mirror.clone();
    let id = run.id.to_string();
    tokio::task::spawn_local(async move { branches::refresh(&shared).await }).await??;
    let of = thread.clone();
    let (entries, unread) = mirror.read(move |db, _| threads::entries(db, &of, &id)).await?;

    let reading = Reading::new(run, &entries, unread);
    let config = project.config()?;
    let users = project.with_link(async |link| Ok(link.web.users().await?)).await?;
    let authority = Authority { project: &config, users: &users };
    let mut wanted = reading.to_verify(authority);
    let hashes: HashSet<&String> = wanted.iter().map(|entry| &entry.hash).collect();
    known.receipts.retain(|hash, _| hashes.contains(hash));
    wanted.retain(|entry| !known.receipts.contains_key(&entry.hash));
    if !wanted.is_empty() {
        let hashes: Vec<String> = wanted.iter().map(|entry| entry.hash.clone()).collect();
        let claims = wanted.iter().map(|it| (it.hash.clone(), (it.date, thread.clone()))).collect();
        let prove =
            async |link: &Link| receipts::proven(project, link, hashes.clone(), &claims).await;
        let (receipts, _, fault) = project.with_link(prove).await?;
        known.receipts.extend(receipts);
        fault.map_or(Ok(()), Err).context("not all of the thread's receipts can be read")?;
        for hash in hashes {
            known.receipts.entry(hash).or_default();
        }
    }
    Ok(reading.transcript(authority, &known.receipts, project.zone.get()))
}
