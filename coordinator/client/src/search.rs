//! Finding runs in the forum without reading all of it. Fossil has no index of runs, and shows a
//! thread only whole. But it lists threads by their last posts, so a search can tell where to stop.

use anyhow::Result;
use futures_util::{StreamExt, stream};
use ocx_fossil::Fault;
use ocx_fossil::artifact::Thread;
use ocx_fossil::site::Conversation;
use ocx_fossil::site::trust::Trust;
use ocx_inside::terminal::tell;

use crate::history::History;

const REQUESTS_AT_ONCE: usize = 4;

fn is_too_long(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Fault::TooLong { .. }))
}

/// The date of a thread's last post, unless an edit may have moved it up the list. No thread that
/// is listed after it has a later post.
fn last_active(thread: &Conversation) -> Option<&str> {
    if thread.posts.iter().any(|post| !post.edits.is_empty()) {
        return None;
    }
    thread.posts.iter().map(|post| post.date.as_str()).max()
}

/// The newest `limit` runs that are `wanted` in `threads`, which come latest first. `wanted` is asked
/// before a run's reports are read too, and must not want more afterwards.
pub async fn newest(
    trust: &Trust<'_>,
    threads: &[Thread],
    limit: usize,
    wanted: &impl Fn(&History) -> bool,
) -> Result<Vec<History>> {
    let mut found = Vec::<History>::new();
    let mut done = 0;
    while done < threads.len() {
        // One or two threads are often enough.
        let batch = &threads[done..threads.len().min(done + (done / 2).clamp(1, REQUESTS_AT_ONCE))];
        done += batch.len();
        let pages = stream::iter(batch).map(|it| trust.site.read(it)).buffered(REQUESTS_AT_ONCE);
        for (thread, page) in batch.iter().zip(pages.collect::<Vec<_>>().await) {
            let page = match page {
                Ok(Some(page)) => page,
                Ok(None) => continue,
                Err(error) if is_too_long(&error) => {
                    let url = trust.site.url();
                    tell(format_args!(
                        "Some runs may be missing: {url}/{thread} is too long to read."
                    ));
                    continue;
                }
                Err(error) => return Err(error),
            };
            add_newest(trust, &page, &mut found, limit, wanted).await?;
            if found.len() == limit
                && matches!(thread, Thread::Forum(_))
                && let Some(oldest) = found.last()
                && last_active(&page).is_some_and(|last| *last <= *oldest.post.date)
            {
                return Ok(found);
            }
        }
    }
    Ok(found)
}

/// Keeps `found` the newest `limit` runs that are `wanted`. Reports are read only for runs that are
/// new enough, since each costs an admin a receipt.
pub async fn add_newest(
    trust: &Trust<'_>,
    thread: &Conversation,
    found: &mut Vec<History>,
    limit: usize,
    wanted: &impl Fn(&History) -> bool,
) -> Result<()> {
    for mut history in History::posted_in(thread).into_iter().rev().filter(wanted) {
        let place = found.partition_point(|it| it.post.date >= history.post.date);
        if place < limit {
            history.read_reports(thread, trust).await?;
            if history.is_a_run() && wanted(&history) {
                found.insert(place, history);
                found.truncate(limit);
            }
        }
    }
    Ok(())
}
