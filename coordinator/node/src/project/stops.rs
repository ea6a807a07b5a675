//! Obeying stops in the pauses of a long fetch, as after a large push.
//!
//! Other posts wait for the fetch's end, since one that came earlier may still be missing.

use anyhow::Result;
use ocx_fossil::artifact::{self, Artifact, MAX_ARTIFACT, Post};

use super::link::Link;
use super::receipts;
use super::served::Project;

/// Fetches and obeys the stops for live runs that the timeline's feed names. `peeked` holds the
/// entries that are known to be none.
pub async fn obey(project: &Project, link: &Link, peeked: &mut Vec<String>) -> Result<()> {
    if !project.transact(|tx, name| tx.has_live(name)).await? {
        return Ok(());
    }
    // The fetch goes on without a feed, and the next look reports what is wrong with that.
    let shown = link.web.feed().await.unwrap_or_default().into_iter().flatten().map(|it| it.hash);
    let fresh: Vec<String> = shown.filter(|hash| !peeked.contains(hash)).collect();
    peeked.extend(fresh.iter().cloned());
    let unseen = project.transact(move |tx, name| {
        let unseen = tx.unseen(name, fresh.iter().map(String::as_str))?;
        Ok(unseen.into_iter().map(str::to_owned).collect::<Vec<_>>())
    });
    let mut posts = Vec::new();
    for hash in unseen.await? {
        posts.extend(peek(link, &hash).await);
    }
    let wanted = project.transact(move |tx, name| tx.stops_with_context(name, &posts)).await?;
    if !wanted.is_empty() {
        let arrived = link.sync.pull(&wanted).await?.arrived;
        project.transact(move |tx, name| tx.receive(name, &[], &arrived)).await?;
    }
    if project.transact(|tx, name| tx.unranked_orders(name)).await? == 0 {
        return Ok(());
    }
    let users = link.web.users().await?;
    let stops = project.transact(move |tx, name| tx.rank_stops(name, &users)).await?;
    if stops.is_empty() { Ok(()) } else { receipts::decide(project, link, stops).await }
}

/// Reads a post without a pull. A moderator may still hold it.
async fn peek(link: &Link, hash: &str) -> Option<Post> {
    let page = link.web.get(&format!("/raw/{hash}")).await.ok()?;
    match artifact::read(hash, &page.bytes(MAX_ARTIFACT).await.ok()?) {
        Artifact::Post(post) => Some(post),
        _ => None,
    }
}
