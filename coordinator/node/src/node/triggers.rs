//! Watching a project's branches for its triggers.

use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;

use super::Node;
use super::mirror::Mirroring;
use super::project::Project;
use crate::clock;
use crate::store::Leaf;

/// How long a push that is still arriving, or a trigger that is busy, gets before the next look.
const SETTLE: Duration = Duration::from_secs(1);
/// The date may be set while the node sleeps, so it never sleeps longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Looks at the branches at the start, whenever the feed has brought something, and on schedule.
pub async fn watch(node: &Node, project: &Project) {
    let due = async || {
        let name = project.name.clone();
        node.desk.transact(move |tx| tx.triggers_due(&name)).await
    };
    let retry = || node.troubles.retry(format!("triggers of {}", project.name));
    // A check-in made once the node says that it is ready must not be taken for history.
    let mut next = retry().until_done(due).await;
    loop {
        if next != Some(0) {
            project.watching.set(true);
            node.say_if_ready();
        }
        let wait = next.map_or(LONGEST_SLEEP, |at| {
            ocx_core::time::between(clock::date(), at).min(LONGEST_SLEEP)
        });
        let news = tokio::select! {
            () = project.to_trigger.notified() => true,
            () = tokio::time::sleep(wait), if next.is_some() && project.marked.get() => false,
        };
        let attempt = async || {
            let config = project.config(node)?;
            let at_check_ins = config.trigger.values().any(|trigger| trigger.schedule.is_none());
            if news && at_check_ins || due().await?.is_some_and(|at| at <= clock::date()) {
                while look(node, project).await? {
                    tokio::time::sleep(SETTLE).await;
                }
            }
            due().await
        };
        next = retry().until_done(attempt).await;
    }
}

/// Returns whether a branch has to wait for its turn.
async fn look(node: &Node, project: &Project) -> Result<bool> {
    let mirror = Mirroring(node, project);
    // A large push comes in pieces, and between them old check-ins look like leaves.
    let mut missing = mirror.phantoms().await?;
    loop {
        let feed = project.with_link(node, async |link| Ok(link.web.feed().await?)).await?;
        let newest = feed.into_iter().flatten().map(|item| item.hash);
        let witnesses: Vec<String> = newest.chain(project.arrival.borrow().clone()).collect();
        mirror.catch_up(&witnesses).await?;
        let before = std::mem::replace(&mut missing, mirror.phantoms().await?);
        if missing.iter().all(|hash| before.contains(hash)) {
            break;
        }
        tokio::time::sleep(SETTLE).await;
    }
    let leaves = mirror.read(|db, _| Ok(open_leaves(db)?)).await?;
    let users = project.with_link(node, async |link| Ok(link.web.users().await?)).await?;
    let name = project.name.clone();
    node.desk.transact(move |tx| tx.pull_triggers(&name, &leaves, &users)).await
}

/// Newest first, without those whose own files have not all come or whose branch has an endless name.
fn open_leaves(db: &Connection) -> rusqlite::Result<Vec<Leaf>> {
    let mut leaves = db.prepare(
        "SELECT CAST(value AS BLOB), uuid FROM leaf JOIN blob USING(rid) JOIN event ON objid = leaf.rid
         JOIN tagxref ON tagxref.rid = leaf.rid JOIN tag ON tag.tagid = tagxref.tagid
         WHERE tagname = 'branch' AND tagtype > 0 AND length(value) <= 255
           AND leaf.rid NOT IN
             (SELECT rid FROM tagxref JOIN tag USING(tagid) WHERE tagname = 'closed' AND tagtype > 0)
           AND NOT EXISTS (SELECT 1 FROM mlink JOIN phantom ON phantom.rid = fid WHERE mid = leaf.rid)
         ORDER BY event.mtime DESC, uuid",
    )?;
    let leaf = |row: &rusqlite::Row<'_>| {
        let branch =
            String::from_utf8_lossy(&row.get::<_, Vec<u8>>(0)?).replace(char::is_control, " ");
        Ok(Leaf { branch, checkin: row.get(1)? })
    };
    leaves.query_map([], leaf)?.collect()
}
