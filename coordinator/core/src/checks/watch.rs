//! What a trigger, or a project's pipeline, does when it looks at the branches and tags.

use std::collections::{BTreeMap, HashMap, HashSet};

use ocx_fossil::artifact;
use ocx_fossil::{Leaf, Login};
use ocx_protocol::report;
use ocx_protocol::state::State;

use crate::checks::Cause;
use crate::config::{Branches, Schedule, TriggerConfig};
use crate::run::record::Record;

/// How many branches a trigger checks at once, so that a push of many does not fill the queue.
const MAX_BRANCHES: usize = 8;
/// How many runs a thread gets. Fossil shows a thread only whole, at some 20 kB a run.
pub const RUNS_PER_THREAD: u32 = 20;

/// How a trigger has dealt with an open leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handled {
    /// It has a run, or needs none.
    Done,
    /// It gave way to another leaf of its branch. It is checked if it comes to be the branch's newest.
    PassedOver,
}

/// What a trigger remembers.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// When it first looked, or last ran on its schedule, in Unix milliseconds.
    pub looked: Option<i64>,
    /// The open leaves that it has dealt with.
    pub leaves: HashMap<Leaf, Handled>,
}

/// Which branches are checked, and when.
#[derive(Clone, Copy, Debug)]
pub struct Watch<'a> {
    pub branches: &'a Branches,
    /// The times; without this, each new leaf is checked.
    pub schedule: Option<&'a Schedule>,
}

impl<'a> From<&'a TriggerConfig> for Watch<'a> {
    fn from(config: &'a TriggerConfig) -> Self {
        Self { branches: &config.branches, schedule: config.schedule.as_ref() }
    }
}

/// A check that has not ended.
#[derive(Clone, Debug)]
pub struct Live {
    /// What it checks.
    pub leaf: Leaf,
    /// Whether nothing of it has begun.
    pub is_queued: bool,
}

impl From<&Record> for Live {
    fn from(run: &Record) -> Self {
        let branch = run.branch.clone();
        let checkin = run.checkin.clone();
        let leaf =
            Leaf { branch: branch.unwrap_or_default(), checkin: checkin.unwrap_or_default() };
        Self { leaf, is_queued: run.is_queued() }
    }
}

/// A check to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// What it checks.
    pub leaf: Leaf,
    /// The indexes of the live checks whose place in the queue it takes.
    pub replaces: Vec<usize>,
}

/// What follows from one look.
#[derive(Clone, Debug, Default)]
pub struct Look {
    /// What to remember from now on.
    pub memory: Memory,
    /// The runs to start, in order.
    pub checks: Vec<Check>,
    /// Whether a branch has to wait for its turn.
    pub is_behind: bool,
}

/// When, in Unix milliseconds, a trigger needs a look even if nothing is committed. It is zero if the
/// trigger has never had one.
pub fn due(config: Watch<'_>, looked: Option<i64>) -> Option<i64> {
    let Some(looked) = looked else { return Some(0) };
    config.schedule?.next_after(looked)
}

/// Looks at all the project's open `leaves`, newest first, at `date`. `live` are the trigger's own
/// live runs, oldest first. What a trigger finds at its first look is history.
pub fn look(config: Watch<'_>, before: &Memory, leaves: &[Leaf], live: &[Live], date: i64) -> Look {
    let on_time = due(config, before.looked).is_some_and(|due| due <= date);
    let looked = if on_time { Some(date) } else { before.looked };
    let mut look = Look { memory: Memory { looked, leaves: HashMap::new() }, ..Look::default() };
    let mut branches: BTreeMap<&str, (usize, Vec<&Leaf>)> = BTreeMap::new();
    for (age, leaf) in leaves.iter().enumerate() {
        let watched = before.looked.is_some() && config.branches.hold(&leaf.branch);
        if watched {
            branches.entry(&leaf.branch).or_insert((age, Vec::new())).1.push(leaf);
        }
        let handled = before.leaves.get(leaf).copied();
        let needs_none = !watched || config.schedule.is_some();
        look.memory.leaves.extend(
            handled.or(needs_none.then_some(Handled::Done)).map(|handled| (leaf.clone(), handled)),
        );
    }
    let mut branches: Vec<_> = branches.into_values().collect();
    branches.sort_by_key(|(age, _)| *age);

    let mut busy: HashSet<&str> = live.iter().map(|it| it.leaf.branch.as_str()).collect();
    for (_, leaves) in branches {
        let head = leaves[0];
        let handled = &mut look.memory.leaves;
        let wanted = match config.schedule {
            Some(_) => on_time.then_some(head),
            None if handled.get(head) != Some(&Handled::Done) => Some(head),
            None => leaves.iter().copied().find(|leaf| !handled.contains_key(leaf)),
        };
        let Some(leaf) = wanted else { continue };
        if config.schedule.is_none() && !busy.contains(&*leaf.branch) && busy.len() >= MAX_BRANCHES
        {
            look.is_behind = true;
            continue;
        }
        busy.insert(&leaf.branch);
        // The branch's name leads to its newest leaf, so that one's check gives way to no sibling's.
        let gives_way = |it: &Live| {
            it.is_queued && it.leaf.branch == leaf.branch && (leaf == head || it.leaf != *head)
        };
        let replaces: Vec<usize> =
            (0..live.len()).filter(|index| gives_way(&live[*index])).collect();
        for other in leaves {
            let loses_its_run = replaces.iter().any(|index| live[*index].leaf == *other);
            if other == leaf {
                handled.insert(other.clone(), Handled::Done);
            } else if loses_its_run || !handled.contains_key(other) {
                handled.insert(other.clone(), Handled::PassedOver);
            }
        }
        look.checks.push(Check { leaf: leaf.clone(), replaces });
    }
    look.checks.sort_by(|a, b| a.leaf.branch.cmp(&b.leaf.branch));
    look
}

/// Looks at all the project's `tags`, newest first, while `live` checks go on. Each is a [`Leaf`] with
/// the tag's name for a branch. Those of the first look are history.
pub fn look_at_tags(before: &Memory, tags: &[Leaf], live: usize, date: i64) -> Look {
    let mut look = Look::default();
    look.memory.looked = before.looked.or(Some(date));
    for tag in tags.iter().rev() {
        if before.looked.is_some() && !before.leaves.contains_key(tag) {
            if live + look.checks.len() >= 2 * MAX_BRANCHES {
                look.is_behind = true;
                continue;
            }
            look.checks.push(Check { leaf: tag.clone(), replaces: Vec::new() });
        }
        look.memory.leaves.insert(tag.clone(), Handled::Done);
    }
    look
}

/// The triggers that a command asks to run on `leaf`, given their `latest` runs of it, and what the
/// command asks of the pipeline unless it names only triggers.
pub fn asked_for<'a>(
    triggers: &'a BTreeMap<String, TriggerConfig>,
    cause: &Cause,
    leaf: &Leaf,
    latest: &[Record],
) -> (Vec<(&'a str, &'a TriggerConfig)>, Option<Cause>) {
    let (Cause::Check(words) | Cause::Retry(words)) = cause else {
        return (Vec::new(), Some(cause.clone()));
    };
    let is_asked = |(name, config): &(&String, &TriggerConfig)| {
        let did_not_pass =
            |run: &Record| run.trigger.as_ref() == Some(name) && run.result() != State::Passed;
        match cause {
            _ if !words.is_empty() && !words.contains(name) => false,
            Cause::Retry(_) => latest.iter().any(did_not_pass),
            _ => {
                config.branches.hold(&leaf.branch)
                    && (config.schedule.is_none() || !words.is_empty())
            }
        }
    };
    let asked: Vec<_> =
        triggers.iter().filter(is_asked).map(|(name, it)| (name.as_str(), it)).collect();
    let rest: Vec<String> =
        words.iter().filter(|word| !asked.iter().any(|it| it.0 == *word)).cloned().collect();
    let names_only_triggers = rest.is_empty() && !words.is_empty();
    let of_jobs =
        if matches!(cause, Cause::Retry(_)) { Cause::Retry(rest) } else { Cause::Check(rest) };
    (asked, (!names_only_triggers).then_some(of_jobs))
}

/// The first post of the thread in which the trigger `name` of `node` checks `branch`.
pub fn first_post(
    (name, config): (&str, &TriggerConfig),
    node: &str,
    branch: &str,
    login: &Login,
    date: i64,
) -> Vec<u8> {
    let text = report::trigger_thread(node, name, branch, config.schedule.is_some());
    artifact::new_thread(&report::trigger_title(node, name, branch), login, date, &text)
}
