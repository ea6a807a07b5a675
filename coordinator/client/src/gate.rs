//! Whether a check-in is green: every check of it on every node, and what they add up to.
//!
//! Results come from the nodes' boards and from what the nodes posted. Tags only lead to threads:
//! nodes share a trigger's tag, so a later one hides an earlier one, a live run has none, and anyone
//! who may push can cancel one.

use std::collections::BTreeSet;

use anyhow::Result;
use ocx_fossil::Fault;
use ocx_protocol::board::Job;
use ocx_protocol::report::{is_trigger_title, trigger_of};
use ocx_protocol::run::Run;
use ocx_protocol::short_hash;
use ocx_protocol::state::State;

use crate::boards::{self, Boards};
use crate::history::History;
use crate::site::tags::{ResultTag, Tagged};
use crate::site::{Conversation, Denied, RECENT_THREADS, Site};
use crate::terminal::one_line;
use crate::trust::Trust;

/// The largest count that Fossil's list of threads takes, with room for the one that it adds.
const ALL_THREADS: usize = i32::MAX as usize - 1;

/// What checks add up to. The worst decides, and each number is an exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Green = 0,
    Red = 3,
    Pending = 4,
}

/// Whether `state` is a result, and a bad one.
pub fn is_red(state: State) -> bool {
    !matches!(state, State::Passed | State::Stopped) && State::RESULTS.contains(&state)
}

/// Whether `job` keeps its check from passing, however the others end.
pub fn is_to_blame(job: &Job) -> bool {
    is_red(job.verdict) && !job.allow_failure
}

/// All that counts for one check-in.
pub struct Judgement {
    /// Its full hash.
    pub checkin: String,
    /// The triggers' runs, newest first.
    pub runs: Vec<Triggered>,
    pub boards: Boards,
    /// What was passed over, and why.
    pub remarks: Vec<String>,
    /// Whether a trigger's tag is borne out by no run.
    has_false_tag: bool,
}

impl Judgement {
    pub fn verdict(&self) -> Verdict {
        let mut jobs = self.boards.checks.iter().flat_map(|check| &check.jobs);
        // A job in error may yet be tried again unasked.
        let has_failed_job = jobs.any(|job| job.verdict == State::Failed && is_to_blame(job));
        let states: Vec<_> = self.states().map(|(_, state)| state).collect();
        if self.has_false_tag || has_failed_job || states.iter().any(|it| is_red(*it)) {
            Verdict::Red
        } else if !states.is_empty()
            && states.iter().all(|it| *it == State::Passed)
            && self.boards.missing.is_empty()
        {
            Verdict::Green
        } else {
            Verdict::Pending
        }
    }

    /// Whether a node has taken up something that has not ended.
    pub fn is_under_way(&self) -> bool {
        self.states().any(|(_, state)| !State::RESULTS.contains(&state) && state != State::Skipped)
    }

    /// Whether a check was stopped or had nothing to run, so that green cannot come by itself.
    pub fn is_given_up(&self) -> bool {
        self.states().any(|(_, state)| matches!(state, State::Stopped | State::Skipped))
    }

    /// The nodes on which something has ended and not passed.
    pub fn nodes_to_retry(&self) -> BTreeSet<String> {
        let checks = self.boards.checks.iter();
        let jobs = checks.flat_map(|it| it.jobs.iter().map(|job| (&it.node, job.verdict)));
        let bad = self.states().chain(jobs).filter(|(_, it)| is_red(*it) || *it == State::Stopped);
        bad.map(|(node, _)| node.clone()).collect()
    }

    /// The node and the state of each run and each check.
    fn states(&self) -> impl Iterator<Item = (&String, State)> {
        let runs = self.runs.iter().map(|run| (&run.history.node, run.counts_as()));
        runs.chain(self.boards.checks.iter().map(|check| (&check.node, check.verdict)))
    }
}

/// A run that a node started by itself.
pub struct Triggered {
    /// Its trigger, unless the thread's first post is hidden.
    pub name: Option<String>,
    pub history: History,
}

impl Triggered {
    /// A run for which the node had no room says as little as one that was stopped.
    fn counts_as(&self) -> State {
        match self.history.end() {
            Some(reason) if reason.is_out_of_disk() => State::Stopped,
            _ => self.history.state(),
        }
    }
}

/// Which checks are asked about. `None` is all.
#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    /// A trigger. It leaves out all jobs.
    pub name: Option<&'a str>,
    pub node: Option<&'a str>,
}

impl Filter<'_> {
    fn wants_name(self, name: &str) -> bool {
        self.name.is_none_or(|wanted| wanted == name)
    }

    /// A check with no name could be any, so it can withhold green but not give it.
    fn wants(self, Triggered { name, history }: &Triggered) -> bool {
        self.node.is_none_or(|node| node == history.node)
            && name.as_ref().map_or(history.state() != State::Passed, |it| self.wants_name(it))
    }
}

/// Reads what counts for the newest check-in of `of`.
pub async fn judge(trust: &Trust<'_>, of: &str, filter: Filter<'_>) -> Result<Judgement> {
    let mut tagged = trust.site.tagged(of).await?;
    tagged.results.retain(|tag| filter.wants_name(&tag.trigger));
    let (mut checks, mut remarks) = (Vec::new(), Vec::new());
    for thread in trigger_threads(trust.site, &tagged, &mut remarks).await? {
        let mut in_thread = checks_in(&thread, &tagged.checkin, trust, &mut remarks).await?;
        tagged.results.retain(|tag| !in_thread.iter().any(|check| bears_out(check, tag)));
        drop_superseded(&mut in_thread);
        checks.extend(in_thread.into_iter().filter(|check| filter.wants(check)));
    }
    for tag in &tagged.results {
        remarks.push(format!(
            "The tag ocx-{} leads to no run of {:.10} by that trigger that you can read.",
            one_line(&tag.trigger, 64),
            tagged.checkin
        ));
    }
    checks.sort_by(|a, b| b.history.post.date.cmp(&a.history.post.date));
    let boards = match filter.name {
        None => boards::read(trust, &tagged, filter.node).await?,
        Some(_) => Boards::default(),
    };
    let has_false_tag = !tagged.results.is_empty();
    Ok(Judgement { checkin: tagged.checkin, runs: checks, boards, remarks, has_false_tag })
}

fn bears_out(Triggered { name, history }: &Triggered, tag: &ResultTag) -> bool {
    name.as_ref() == Some(&tag.trigger)
        && history.post.is(&tag.run)
        && history.state().in_tag().is_some()
}

/// Of one thread's runs, oldest first, leaves each node's last result and its live runs.
/// A run that was stopped has no result.
fn drop_superseded(checks: &mut Vec<Triggered>) {
    let mut nodes = std::collections::HashSet::new();
    checks.reverse();
    checks.retain(|Triggered { history, .. }| {
        history.end().is_none()
            || history.state() != State::Stopped && nodes.insert(history.node.clone())
    });
}

/// The threads that were active last, those of any age whose titles name the check-in's branch, and
/// those that its tags lead to.
async fn trigger_threads(
    site: &Site,
    tagged: &Tagged,
    remarks: &mut Vec<String>,
) -> Result<Vec<Conversation>> {
    let listed = match site.titled_threads(ALL_THREADS).await {
        Err(error) if error.is::<Denied>() => {
            remarks.push(format!("No trigger's run can be read: {error}"));
            return Ok(Vec::new());
        }
        listed => listed?,
    };
    let likely = listed.into_iter().enumerate().filter(|(index, (_, title))| {
        *index < RECENT_THREADS || tagged.names.iter().any(|name| is_trigger_title(title, name))
    });
    let mut threads = site.read_all(&likely.map(|(_, (it, _))| it).collect::<Vec<_>>()).await?;
    for tag in &tagged.results {
        if threads.iter().any(|thread| thread.post(&tag.run).is_some()) {
            continue;
        }
        match site.find(&tag.run).await {
            Ok(found) if threads.iter().all(|it| it.thread != found.thread) => threads.push(found),
            Err(error) if error.is::<Fault>() => return Err(error),
            _ => {}
        }
    }
    Ok(threads)
}

/// The runs of `checkin` that a node posted in `thread`, oldest first.
async fn checks_in(
    thread: &Conversation,
    checkin: &str,
    trust: &Trust<'_>,
    remarks: &mut Vec<String>,
) -> Result<Vec<Triggered>> {
    let Some(first) = thread.posts.first() else { return Ok(Vec::new()) };
    let (trigger, mut checks) = (trigger_of(&first.text), Vec::new());
    for history in History::all_in(thread, trust).await? {
        let of = history.run.as_ref().and_then(Run::checkout_of).or(history.checkin());
        if of != Some(checkin) {
            continue;
        }
        if trust.is_from(&history.node, &history.post).await? {
            let is_nodes_thread = trust.is_from(&history.node, first).await?;
            checks.push(Triggered { name: trigger.clone().filter(|_| is_nodes_thread), history });
        } else if trigger.is_some() && history.post.author == first.author {
            remarks.push(format!(
                "Ignored run {}, which {} posted. If you know that to be the login of the node {}, \
                 say so with ocx2 login --node-login.",
                short_hash(&history.post.hash),
                one_line(&history.post.author, 64),
                one_line(&history.node, 64)
            ));
        }
    }
    Ok(checks)
}
