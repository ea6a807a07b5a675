//! Watching a project's branches for its triggers.

use std::time::Duration;

use anyhow::Result;
use ocx_fossil::repository;

use super::mirror::Mirror;
use crate::clock;

/// How long a push that is still arriving, or a trigger that is busy, gets before the next look.
const SETTLE: Duration = Duration::from_secs(1);
/// The date may be set while the node sleeps, so it never sleeps longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Looks at the branches at the start, whenever the feed has brought something, and on schedule.
pub async fn watch(mirror: &Mirror) {
    let project = &mirror.project;
    let due = async || project.transact(move |tx, name| tx.triggers_due(name)).await;
    let retry = || project.troubles.retry(format!("triggers of {}", project.name));
    // A check-in made once the node says that it is ready must not be taken for history.
    let mut next = retry().until_done(due).await;
    loop {
        if next != Some(0) {
            project.watching.set(true);
            project.progress.notify_one();
        }
        let wait = next.map_or(LONGEST_SLEEP, |at| {
            ocx_core::time::between(clock::date(), at).min(LONGEST_SLEEP)
        });
        let news = tokio::select! {
            () = project.to_trigger.notified() => true,
            () = tokio::time::sleep(wait), if next.is_some() && project.marked.get() => false,
        };
        let attempt = async || {
            let config = project.config()?;
            let at_check_ins = config.trigger.values().any(|trigger| trigger.schedule.is_none());
            if news && at_check_ins || due().await?.is_some_and(|at| at <= clock::date()) {
                while look(mirror).await? {
                    tokio::time::sleep(SETTLE).await;
                }
            }
            due().await
        };
        next = retry().until_done(attempt).await;
    }
}

/// Returns whether a branch has to wait for its turn.
async fn look(mirror: &Mirror) -> Result<bool> {
    let project = &mirror.project;
    // A large push comes in pieces, and between them old check-ins look like leaves.
    let mut missing = mirror.phantoms().await?;
    loop {
        let feed = project.with_link(async |link| Ok(link.web.feed().await?)).await?;
        let newest = feed.into_iter().flatten().map(|item| item.hash);
        let witnesses: Vec<String> = newest.chain(project.arrival.borrow().clone()).collect();
        mirror.catch_up(&witnesses).await?;
        let before = std::mem::replace(&mut missing, mirror.phantoms().await?);
        if missing.iter().all(|hash| before.contains(hash)) {
            break;
        }
        tokio::time::sleep(SETTLE).await;
    }
    let leaves = mirror.read(|db, _| Ok(repository::open_leaves(db)?)).await?;
    let users = project.with_link(async |link| Ok(link.web.users().await?)).await?;
    project.transact(move |tx, name| tx.pull_triggers(name, &leaves, &users)).await
}
