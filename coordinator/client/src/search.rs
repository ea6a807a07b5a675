//! Finding runs in the forum without reading all of it. Fossil has no index of runs, and shows a
//! thread only whole. But it lists threads by their last posts, so a search can tell where to stop.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use ocx_fossil::Fault;
use ocx_fossil::artifact::Thread;
use ocx_protocol::report::{is_trigger_title, trigger_of};
use ocx_protocol::run::Run;
use ocx_protocol::short_hash;
use ocx_protocol::state::State;

use crate::history::History;
use crate::site::tags::Tagged;
use crate::site::{Conversation, Denied, RECENT_THREADS, REQUESTS_AT_ONCE, Site};
use crate::terminal::{one_line, tell};
use crate::trust::Trust;

/// The largest count that Fossil's list of threads takes, with room for the one that it adds.
const ALL_THREADS: usize = i32::MAX as usize - 1;
/// How many a node lists for a run. It reads only those with a trigger's title.
const NODES_THREADS: usize = 200;
/// How many of a trigger's threads are read whatever the check-in's date, which its author chose.
const AT_LEAST: usize = 2;

/// A run that a node started by itself.
pub struct Triggered {
    /// Its trigger, unless the thread's first post is hidden.
    pub name: Option<String>,
    /// The first post of its thread, which is the same in all of one trigger's for one branch.
    pub series: String,
    pub history: History,
}

impl Triggered {
    /// A run for which the node had no room says as little as one that was stopped.
    pub fn counts_as(&self) -> State {
        match self.history.end() {
            Some(reason) if reason.is_out_of_disk() => State::Stopped,
            _ => self.history.state(),
        }
    }
}

/// What the forum shows of one check-in.
#[derive(Default)]
pub struct Found {
    pub runs: Vec<Triggered>,
    /// What was passed over, and why.
    pub remarks: Vec<String>,
    /// Whether a thread that may hold a run of it is too long to read.
    pub is_partial: bool,
}

fn is_too_long(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Fault::TooLong { .. }))
}

fn too_long(site: &Site, thread: &Thread) -> String {
    format!("Some runs may be missing: {}/{thread} is too long to read.", site.account.url)
}

/// The date of a thread's last post, unless an edit may have moved it up the list. No thread that
/// is listed after it has a later post.
fn last_active(thread: &Conversation) -> Option<&str> {
    let is_edited = thread.posts.iter().any(|post| !post.edits.is_empty());
    thread.posts.iter().map(|post| post.date.as_str()).max().filter(|_| !is_edited)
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
                Err(error) if is_too_long(&error) => {
                    tell(too_long(trust.site, thread));
                    None
                }
                page => page?,
            };
            let Some(page) = page else { continue };
            add_newest(trust, &page, &mut found, limit, wanted).await?;
            let oldest = found.last().filter(|_| found.len() == limit);
            let is_over = |last: &str| oldest.is_some_and(|it| *it.post.date >= *last);
            if matches!(thread, Thread::Forum(_)) && last_active(&page).is_some_and(is_over) {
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

/// The triggers' runs of a check-in: in the threads that its tags lead to, in those that were active
/// last, and in those of any age whose titles name its branch.
pub async fn triggered(trust: &Trust<'_>, tagged: &Tagged) -> Result<Found> {
    let site = trust.site;
    let mut found = Found::default();
    let listed =
        match site.titled_threads(if site.is_nodes { NODES_THREADS } else { ALL_THREADS }).await {
            Err(error) if error.is::<Denied>() => {
                found.remarks.push(format!("No trigger's run can be read: {error}"));
                return Ok(found);
            }
            listed => listed?,
        };
    let mut led_to: Vec<Conversation> = Vec::new();
    for tag in &tagged.results {
        if led_to.iter().any(|thread| thread.post(&tag.run).is_some()) {
            continue;
        }
        match site.find(&tag.run).await {
            Ok(thread) if led_to.iter().all(|it| it.thread != thread.thread) => {
                add_runs_of(&tagged.checkin, &thread, trust, &mut found).await?;
                led_to.push(thread);
            }
            Err(error) if error.is::<Fault>() && !is_too_long(&error) => return Err(error),
            _ => {}
        }
    }
    let mut titles: Vec<(String, bool, Vec<Thread>)> = Vec::new();
    for (index, (thread, title)) in listed.into_iter().enumerate() {
        let names_it = tagged.names.iter().any(|name| is_trigger_title(&title, name));
        if names_it || index < RECENT_THREADS && !site.is_nodes {
            match titles.iter_mut().find(|it| it.0 == title) {
                Some((.., threads)) => threads.push(thread),
                None => titles.push((title, names_it, vec![thread])),
            }
        }
    }
    let walk = Walk { trust, tagged, led_to: &led_to, known: &found.runs };
    let walks =
        stream::iter(&titles).map(|(_, names_it, threads)| walk.through(threads, *names_it));
    for more in walks.buffered(REQUESTS_AT_ONCE).try_collect::<Vec<_>>().await? {
        found.runs.extend(more.runs);
        found.remarks.extend(more.remarks);
        found.is_partial |= more.is_partial;
    }
    Ok(found)
}

struct Walk<'a> {
    trust: &'a Trust<'a>,
    tagged: &'a Tagged,
    /// The threads that tags lead to, and the runs in those.
    led_to: &'a [Conversation],
    known: &'a [Triggered],
}

impl Walk<'_> {
    /// Reads the threads of one title, latest first, back to a result or to before the check-in.
    async fn through(&self, threads: &[Thread], names_branch: bool) -> Result<Found> {
        let Self { trust, tagged, .. } = self;
        let mut found = Found::default();
        for (count, thread) in (1..).zip(threads) {
            let is_it = |it: &&Conversation| matches!(thread, Thread::Forum(last) if it.post(last).is_some());
            let page = match self.led_to.iter().find(is_it) {
                Some(page) => page.clone(),
                None => match trust.site.read(thread).await {
                    Ok(Some(page)) => {
                        add_runs_of(&tagged.checkin, &page, trust, &mut found).await?;
                        page
                    }
                    Ok(None) => continue,
                    Err(error) if is_too_long(&error) => {
                        found.remarks.push(too_long(trust.site, thread));
                        found.is_partial |= names_branch && found.runs.is_empty();
                        continue;
                    }
                    Err(error) => return Err(error),
                },
            };
            let Some(first) = page.posts.first() else { continue };
            // A later post may have moved this thread above one that has a newer run.
            let has_a_result = |it: &Triggered| {
                it.series == first.text
                    && it.history.state().in_tag().is_some()
                    && last_active(&page).is_some_and(|last| *last <= *it.history.last_date)
            };
            // Anyone can open a thread with the same title and words, but not in the node's name.
            let mut results = found.runs.iter().chain(self.known).filter(|it| has_a_result(it));
            let is_settled = match results.next() {
                Some(run) => trust.is_from(&run.history.node, first).await?,
                None => false,
            };
            let is_too_old = last_active(&page).is_some_and(|last| last < tagged.date.as_str());
            if is_settled || is_too_old && (count >= AT_LEAST || !names_branch) {
                break;
            }
        }
        Ok(found)
    }
}

/// Adds the runs of `checkin` that a node posted in `thread`, oldest first.
async fn add_runs_of(
    checkin: &str,
    thread: &Conversation,
    trust: &Trust<'_>,
    found: &mut Found,
) -> Result<()> {
    let Some(first) = thread.posts.first() else { return Ok(()) };
    let trigger = trigger_of(&first.text);
    for mut history in History::posted_in(thread) {
        let asked_for = history.run.as_ref().and_then(Run::checkout_of).map(|of| of == checkin);
        if asked_for == Some(false) {
            continue;
        }
        history.read_reports(thread, trust).await?;
        if asked_for.is_none() && history.checkin() != Some(checkin) {
            continue;
        }
        if trust.is_from(&history.node, &history.post).await? {
            let is_nodes_thread = trust.is_from(&history.node, first).await?;
            let name = trigger.clone().filter(|_| is_nodes_thread);
            found.runs.push(Triggered { name, series: first.text.clone(), history });
        } else if trigger.is_some() && history.post.author == first.author {
            let advice = format!(
                " If you know that to be the login of the node {}, say so with ocx2 login --node-login.",
                one_line(&history.node, 64)
            );
            found.remarks.push(format!(
                "Ignored run {}, which {} posted.{}",
                short_hash(&history.post.hash),
                one_line(&history.post.author, 64),
                trust.site.advice(&advice)
            ));
        }
    }
    Ok(())
}
