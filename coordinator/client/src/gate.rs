//! Whether a check-in is green: every check of it on every node, and what they add up to.
//!
//! Results come from the nodes' boards and from what the nodes posted. Tags only lead to threads:
//! nodes share a trigger's tag, so a later one hides an earlier one, a live run has none, and anyone
//! who may push can cancel one. Only for a run that is not posted does the node's own tag count.

use std::collections::BTreeSet;

use anyhow::Result;
use ocx_protocol::board::Job;
use ocx_protocol::state::State;
use serde::{Deserialize, Serialize};

use crate::boards::{self, Boards, Own};
use crate::search::{self, Found, Triggered};
use crate::site::tags::{ResultTag, Tagged};
use crate::terminal::one_line;
use crate::trust::Trust;
use crate::unposted::Unposted;

/// What checks add up to. The worst decides, and each number is an exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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
    pub unposted: Vec<Unposted>,
    pub boards: Boards,
    /// What was passed over, and why.
    pub remarks: Vec<String>,
    /// Whether a trigger's tag is borne out by no run.
    has_false_tag: bool,
    /// Whether a run may be in a thread that could not be read.
    is_partial: bool,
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
            && !self.is_partial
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
        let runs = runs.chain(self.unposted.iter().map(|run| (&run.node, run.state)));
        runs.chain(self.boards.checks.iter().map(|check| (&check.node, check.verdict)))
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
    fn wants(self, Triggered { name, history, .. }: &Triggered) -> bool {
        self.node.is_none_or(|node| node == history.node)
            && name.as_ref().map_or(history.state() != State::Passed, |it| self.wants_name(it))
    }
}

/// Reads what counts for the newest check-in of `of`.
pub async fn judge(trust: &Trust<'_>, of: &str, filter: Filter<'_>) -> Result<Judgement> {
    judge_tagged(trust, trust.site.tagged(of).await?, filter, None).await
}

/// The same for a check-in that has been looked up, with what a node knows of it itself.
pub async fn judge_tagged(
    trust: &Trust<'_>,
    mut tagged: Tagged,
    filter: Filter<'_>,
    own: Option<&Own>,
) -> Result<Judgement> {
    tagged.results.retain(|tag| filter.wants_name(&tag.trigger));
    let mut unposted = Vec::new();
    for tag in &tagged.results {
        unposted.extend(Unposted::of(tag, &tagged.checkin, trust).await?);
    }
    let is_unposted = |tag: &ResultTag, it: &Unposted| {
        (&it.trigger, &it.run) == (&tag.trigger, &tag.run)
            && tag.node.as_ref().is_none_or(|node| *node == it.node)
    };
    tagged.results.retain(|tag| !unposted.iter().any(|it| is_unposted(tag, it)));
    let Found { runs: mut checks, mut remarks, is_partial } =
        search::triggered(trust, &tagged).await?;
    tagged.results.retain(|tag| !checks.iter().any(|check| bears_out(check, tag)));
    drop_superseded(&mut checks, &mut unposted);
    checks.retain(|check| filter.wants(check));
    unposted.retain(|it| filter.node.is_none_or(|node| node == it.node));
    for tag in &tagged.results {
        remarks.push(format!(
            "The tag ocx-{} leads to no run of {:.10} by that trigger that you can read.",
            one_line(&tag.trigger, 64),
            tagged.checkin
        ));
    }
    let boards = match filter.name {
        None => boards::read(trust, &tagged, filter.node, own).await?,
        Some(_) => Boards::default(),
    };
    let has_false_tag = !tagged.results.is_empty();
    Ok(Judgement {
        checkin: tagged.checkin,
        runs: checks,
        unposted,
        boards,
        remarks,
        has_false_tag,
        is_partial,
    })
}

fn bears_out(Triggered { name, history, .. }: &Triggered, tag: &ResultTag) -> bool {
    name.as_ref() == Some(&tag.trigger)
        && tag.node.is_none()
        && history.post.is(&tag.run)
        && history.state().in_tag().is_some()
}

/// Leaves each trigger's last result on each node, and its live runs, newest first. A run that was
/// stopped has no result. If a posted and an unposted run have the same second, both count.
fn drop_superseded(checks: &mut Vec<Triggered>, unposted: &mut Vec<Unposted>) {
    let mut series = std::collections::HashSet::new();
    checks.reverse();
    checks.sort_by(|a, b| b.history.post.date.cmp(&a.history.post.date));
    checks.retain(|it| {
        let history = &it.history;
        let state = it.history.state();
        history.end().is_none()
            || state != State::Stopped && series.insert((history.node.clone(), it.series.clone()))
    });
    let rivals = |check: &Triggered, it: &Unposted| {
        let history = &check.history;
        history.end().is_some()
            && history.node == it.node
            && check.name.as_ref() == Some(&it.trigger)
    };
    checks.retain(|check| {
        !unposted.iter().any(|it| rivals(check, it) && it.date > check.history.post.date)
    });
    unposted.retain(|it| {
        !checks.iter().any(|check| rivals(check, it) && check.history.post.date > it.date)
    });
}
