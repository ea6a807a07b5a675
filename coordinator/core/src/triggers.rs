//! What a trigger does when it looks at a project's branches.

use std::collections::{BTreeMap, HashMap, HashSet};

use ocx_fossil::artifact;
use ocx_fossil::{Leaf, Login};
use ocx_protocol::report;

use crate::config::TriggerConfig;
use crate::ids::RunId;
use crate::record::Record;

/// How many branches a trigger checks at once, so that a push of many does not fill the queue.
const MAX_BRANCHES: usize = 8;

/// How a trigger has dealt with an open leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dealt {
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
    pub leaves: HashMap<Leaf, Dealt>,
}

/// A run to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// What it checks.
    pub leaf: Leaf,
    /// The queued runs that it replaces. It takes the place in the queue of the first.
    pub replaces: Vec<RunId>,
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
pub fn due(config: &TriggerConfig, looked: Option<i64>) -> Option<i64> {
    let Some(looked) = looked else { return Some(0) };
    config.schedule.as_ref()?.next_after(looked)
}

/// Looks at all the project's open `leaves`, newest first, at `date`. `live` are the trigger's own
/// live runs, oldest first. What a trigger finds at its first look is history.
pub fn look(
    config: &TriggerConfig,
    before: &Memory,
    leaves: &[Leaf],
    live: &[Record],
    date: i64,
) -> Look {
    let on_time = due(config, before.looked).is_some_and(|due| due <= date);
    let looked = if on_time { Some(date) } else { before.looked };
    let mut look = Look { memory: Memory { looked, leaves: HashMap::new() }, ..Look::default() };
    let mut branches: BTreeMap<&str, (usize, Vec<&Leaf>)> = BTreeMap::new();
    for (age, leaf) in leaves.iter().enumerate() {
        let watched = before.looked.is_some() && config.branches.hold(&leaf.branch);
        if watched {
            branches.entry(&leaf.branch).or_insert((age, Vec::new())).1.push(leaf);
        }
        let dealt = before.leaves.get(leaf).copied();
        let needs_none = !watched || config.schedule.is_some();
        look.memory
            .leaves
            .extend(dealt.or(needs_none.then_some(Dealt::Done)).map(|dealt| (leaf.clone(), dealt)));
    }
    let mut branches: Vec<_> = branches.into_values().collect();
    branches.sort_by_key(|(age, _)| *age);

    let mut busy: HashSet<&str> = live.iter().filter_map(|run| run.branch.as_deref()).collect();
    for (_, leaves) in branches {
        let (head, dealt) = (leaves[0], &mut look.memory.leaves);
        let wanted = match config.schedule {
            Some(_) => on_time.then_some(head),
            None if dealt.get(head) != Some(&Dealt::Done) => Some(head),
            None => leaves.iter().copied().find(|leaf| !dealt.contains_key(leaf)),
        };
        let Some(leaf) = wanted else { continue };
        if config.schedule.is_none() && !busy.contains(&*leaf.branch) && busy.len() >= MAX_BRANCHES
        {
            look.is_behind = true;
            continue;
        }
        busy.insert(&leaf.branch);
        // The branch's name leads to its newest leaf, so that one's check gives way to no sibling's.
        let gives_way = |run: &&Record| {
            run.is_queued()
                && run.branch.as_ref() == Some(&leaf.branch)
                && (leaf == head || run.checkin.as_ref() != Some(&head.checkin))
        };
        let replaced: Vec<&Record> = live.iter().filter(gives_way).collect();
        for other in leaves {
            let loses_its_run =
                replaced.iter().any(|it| it.checkin.as_ref() == Some(&other.checkin));
            if other == leaf {
                dealt.insert(other.clone(), Dealt::Done);
            } else if loses_its_run || !dealt.contains_key(other) {
                dealt.insert(other.clone(), Dealt::PassedOver);
            }
        }
        let replaces = replaced.iter().map(|run| run.id.clone()).collect();
        look.checks.push(Check { leaf: leaf.clone(), replaces });
    }
    look.checks.sort_by(|a, b| a.leaf.branch.cmp(&b.leaf.branch));
    look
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
