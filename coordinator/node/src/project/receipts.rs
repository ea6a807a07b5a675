//! Learning who really sent the posts in the inbox.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};

use super::link::Link;
use super::served::Project;
use crate::store::BATCH;
use ocx_fossil::artifact::Thread;
use ocx_fossil::pace::Pace;
use ocx_fossil::pages::Receipt;
use ocx_fossil::users::Users;
use ocx_fossil::{Fault, Login};

/// How many receipts are asked for at once.
const PARALLEL: usize = 4;
/// How many seconds may lie between the date of a post and its receipt, if it was sent as it was written.
const AT_ONCE: u64 = 10;
/// How long other posts wait while phantoms are looked into. Whoever may push can make that slow.
const PHANTOMS_TIME: Duration = Duration::from_secs(10);
/// While requests are slowed down, that time grows by this many gaps: enough to judge one post.
const PHANTOMS_GAPS: u32 = 8;

type Receipts = Vec<(String, Option<Receipt>)>;
/// Each post's `D` card, in Unix milliseconds, and its thread.
type Claims = HashMap<String, (i64, Thread)>;

/// Reads the most pressing receipts, and has the store decide. Returns whether more may wait.
pub async fn verify(project: &Project, link: &Link) -> Result<bool> {
    let crowded = project.transact(move |tx, name| tx.unranked_orders(name)).await? > BATCH;
    let users = if crowded { Some(link.web.users().await?) } else { None };
    let Some(hashes) = project.transact(move |tx, name| tx.rank(name, users.as_ref())).await?
    else {
        return Ok(false);
    };
    let more = hashes.len() >= BATCH as usize;
    decide(project, link, hashes).await.map(|()| more)
}

/// Reads the receipts of these ranked posts, and has the store decide.
pub async fn decide(project: &Project, link: &Link, hashes: Vec<String>) -> Result<()> {
    let claims = project.transact({
        let hashes = hashes.clone();
        move |tx, name| tx.claims(name, hashes)
    });
    let (receipts, users, fault) = proven(project, link, hashes, &claims.await?).await?;
    for (hash, _) in receipts.iter().filter(|(_, receipt)| receipt.is_none()) {
        tracing::warn!(project = %project.name, "post {hash} has no readable receipt, and is ignored");
    }
    let zone = project.zone.get();
    let decide = project.transact(move |tx, name| {
        tx.follow_clock(name, zone)?;
        tx.note_readers(name, &users)?;
        tx.verify(name, &receipts, &users)
    });
    decide.await?;
    fault.map_or(Ok(()), |fault| Err(fault.into()))
}

/// The receipts of these posts that can be had now, everyone's rights, and any fault that kept one back.
pub async fn proven(
    project: &Project,
    link: &Link,
    hashes: Vec<String>,
    claims: &Claims,
) -> Result<(Receipts, Users, Option<Fault>)> {
    let (receipts, fault) = read(link, hashes).await;
    let receipts = without_files_in_transit(project, link, receipts, claims).await?;
    // This also proves that the session was an admin's, and so that the receipts are real.
    Ok((receipts, link.web.users().await?, fault))
}

/// One receipt that cannot be read does not hold up the others.
pub async fn read(link: &Link, hashes: Vec<String>) -> (Receipts, Option<Fault>) {
    let read = async |hash: String| link.web.receipt(&hash).await.map(|receipt| (hash, receipt));
    let mut results = stream::iter(hashes).map(read).buffered(PARALLEL);
    let mut receipts = Vec::new();
    let mut fault = None;
    while let Some(result) = results.next().await {
        match result {
            Ok(receipt) => receipts.push(receipt),
            Err(error) => fault = Some(error),
        }
    }
    (receipts, fault)
}

/// A large push sends files before the check-in that names them, and until then the server takes a
/// file that parses as a post for a post of the pusher's. So someone who gets an admin to commit a
/// file could give an order.
///
/// They cannot know the second of that push. A post dated at its receipt is therefore what it seems,
/// unless it came with others that are not. Any other is believed only if the server awaits no
/// artifact that could be that check-in, and still knows it as a post alone after that.
async fn without_files_in_transit(
    project: &Project,
    link: &Link,
    receipts: Receipts,
    claims: &Claims,
) -> Result<Receipts> {
    let written_earlier = |zone: i64| -> Vec<(Login, i64)> {
        let dated = receipts
            .iter()
            .filter_map(|(hash, receipt)| Some((receipt.as_ref()?, claims.get(hash)?.0)));
        let odd = dated.filter(|(it, date)| {
            it.only_a_post && (it.time - zone).abs_diff(date / 1000) > AT_ONCE
        });
        odd.map(|(it, _)| (it.sender.clone(), it.time)).collect()
    };
    if !written_earlier(project.zone.get()).is_empty() {
        project.zone.set(link.web.zone().await?);
    }
    let arrivals = written_earlier(project.zone.get());
    let (suspect, mut receipts): (Receipts, Receipts) =
        receipts.into_iter().partition(|(_, receipt)| {
            receipt.as_ref().is_some_and(|it| {
                arrivals.iter().any(|(by, at)| (by, *at) == (&it.sender, it.time))
            })
        });
    if suspect.is_empty() {
        return Ok(receipts);
    }
    let mut suspect: Vec<String> = suspect.into_iter().map(|(hash, _)| hash).collect();
    let mut settled = suspect.clone();
    if link.sync.awaits_anything().await? {
        let mut judged = Vec::new();
        let look = compare_with_phantoms(link, &suspect, claims, &mut judged);
        let gap = Pace::of(&project.config()?.url).slowed().map_or(Duration::ZERO, |it| it.0);
        let looked = tokio::time::timeout(PHANTOMS_TIME + gap * PHANTOMS_GAPS, look).await;
        // A post that is not judged stays in the inbox. But one that its sender has made slow is
        // refused, or it would delay every later look.
        let decided = match looked {
            Ok(Ok(())) => suspect.len(),
            Ok(Err(
                fault @ (Fault::Unreachable { .. } | Fault::Busy { .. } | Fault::NotAdmin { .. }),
            )) => return Err(fault.into()),
            Ok(Err(fault)) => {
                tracing::warn!(project = %project.name, "cannot tell old phantoms from new: {fault}");
                judged.len() + 1
            }
            Err(_) => judged.len().max(1),
        };
        suspect.truncate(decided);
        settled = suspect.iter().zip(judged).filter(|it| it.1).map(|it| it.0.clone()).collect();
    }
    let (mut suspect, fault) = read(link, suspect).await;
    fault.map_or(Ok(()), Err)?;
    let unsettled = suspect.iter_mut().filter(|(hash, _)| !settled.contains(hash));
    unsettled.flat_map(|it| &mut it.1).for_each(|receipt| receipt.only_a_post = false);
    receipts.extend(suspect);
    Ok(receipts)
}

/// A phantom is an artifact that the server knows only by name, and an interrupted push leaves some
/// for good. The server asks for phantoms oldest first, and Fossil's client sends unasked only in
/// the order of its making, a file before its check-in. So a phantom whose name came before a post's
/// is not a check-in that holds the post: it would have arrived first.
///
/// `judged` gets, for each post in order, whether it came after every phantom.
async fn compare_with_phantoms(
    link: &Link,
    posts: &[String],
    claims: &Claims,
    judged: &mut Vec<bool>,
) -> Result<(), Fault> {
    let last = link.web.last_phantom().await?;
    for hash in posts {
        judged.push(match claims.get(hash) {
            Some((_, thread)) => link.web.row_of(hash, thread).await? > Some(last),
            None => false,
        });
    }
    Ok(())
}
