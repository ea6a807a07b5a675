//! Whether a check-in is green: every check of it on every node, and what they add up to.
//!
//! Results come from what the nodes posted. Tags only lead to threads: nodes share a tag's name, so
//! a later one hides an earlier one, a live run has none, and anyone who may push can cancel one.

use anyhow::Result;
use ocx_fossil::Fault;
use ocx_protocol::report::{is_trigger_title, trigger_of};
use ocx_protocol::run::Run;
use ocx_protocol::short_hash;
use ocx_protocol::state::State;

use crate::history::History;
use crate::site::tags::{ResultTag, Tagged};
use crate::site::{Conversation, Denied, RECENT_THREADS, Site};
use crate::terminal::{one_line, tell};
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

impl Verdict {
    /// It takes states alone, so it does not matter what kind of check each is of.
    fn of(states: &[State]) -> Self {
        if states.iter().any(|it| *it != State::Passed && State::RESULTS.contains(it)) {
            Self::Red
        } else if !states.is_empty() && states.iter().all(|it| *it == State::Passed) {
            Self::Green
        } else {
            Self::Pending
        }
    }
}

/// A run that a node started by itself.
pub struct Check {
    /// Its trigger, unless the thread's first post is hidden.
    pub name: Option<String>,
    pub history: History,
}

/// Which checks are asked about. `None` is all.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub name: Option<&'a str>,
    pub node: Option<&'a str>,
}

impl Filter<'_> {
    fn wants_name(self, name: &str) -> bool {
        self.name.is_none_or(|wanted| wanted == name)
    }

    /// A check with no name could be any, so it can withhold green but not give it.
    fn wants(self, Check { name, history }: &Check) -> bool {
        self.node.is_none_or(|node| node == history.node)
            && name.as_ref().map_or(history.state() != State::Passed, |it| self.wants_name(it))
    }
}

/// The checks that count for the newest check-in of `of`, newest first, and their verdict.
pub async fn judge(site: &Site, of: &str, filter: Filter<'_>) -> Result<(Vec<Check>, Verdict)> {
    let (mut tagged, trust) = (site.tagged(of).await?, Trust::new(site));
    tagged.results.retain(|tag| filter.wants_name(&tag.trigger));
    let mut checks = Vec::new();
    for thread in trigger_threads(site, &tagged).await? {
        let mut in_thread = checks_in(&thread, &tagged.checkin, &trust).await?;
        tagged.results.retain(|tag| !in_thread.iter().any(|check| bears_out(check, tag)));
        drop_superseded(&mut in_thread);
        checks.extend(in_thread.into_iter().filter(|check| filter.wants(check)));
    }
    for tag in &tagged.results {
        tell(format_args!(
            "The tag ocx-{} leads to no run of {} by that trigger that you can read.",
            one_line(&tag.trigger, 64),
            tagged.checkin
        ));
    }
    checks.sort_by(|a, b| b.history.post.date.cmp(&a.history.post.date));
    let states: Vec<_> = checks.iter().map(|check| check.history.state()).collect();
    Ok((checks, if tagged.results.is_empty() { Verdict::of(&states) } else { Verdict::Red }))
}

fn bears_out(Check { name, history }: &Check, tag: &ResultTag) -> bool {
    name.as_ref() == Some(&tag.trigger)
        && history.post.is(&tag.run)
        && history.state().in_tag().is_some()
}

/// Of one thread's runs, oldest first, leaves each node's last result and its live runs.
/// A run that was stopped has no result.
fn drop_superseded(checks: &mut Vec<Check>) {
    let mut nodes = std::collections::HashSet::new();
    checks.reverse();
    checks.retain(|Check { history, .. }| {
        history.end().is_none()
            || history.state() != State::Stopped && nodes.insert(history.node.clone())
    });
}

/// The threads that were active last, those of any age whose titles name the check-in's branch, and
/// those that its tags lead to.
async fn trigger_threads(site: &Site, tagged: &Tagged) -> Result<Vec<Conversation>> {
    let listed = match site.titled_threads(ALL_THREADS).await {
        Err(error) if error.is::<Denied>() => {
            tell(format_args!("No run can be read: {error}"));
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
async fn checks_in(thread: &Conversation, checkin: &str, trust: &Trust<'_>) -> Result<Vec<Check>> {
    let Some(first) = thread.posts.first() else { return Ok(Vec::new()) };
    let (trigger, mut checks) = (trigger_of(&first.text), Vec::new());
    for history in History::all_in(thread, trust).await? {
        let of = history.run.as_ref().and_then(Run::checkout_of).or(history.checkin());
        if !of.is_some_and(|of| of.starts_with(checkin)) {
            continue;
        }
        if trust.is_from(&history.node, &history.post).await? {
            let is_nodes_thread = trust.is_from(&history.node, first).await?;
            checks.push(Check { name: trigger.clone().filter(|_| is_nodes_thread), history });
        } else if trigger.is_some() && history.post.author == first.author {
            tell(format_args!(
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
