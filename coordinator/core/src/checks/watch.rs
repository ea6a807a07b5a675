//! Which new leaves and tags get a check when the node looks at a project's branches.

use std::collections::{BTreeMap, HashMap, HashSet};

use ocx_fossil::Leaf;
use ocx_protocol::pipeline::NameGlobs;

/// How many branches are checked at once, so that a push of many does not fill the queue.
const MAX_BRANCHES: usize = 8;

/// What has been done about an open leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handled {
    /// It has a check, or needs none.
    Done,
    /// It gave way to another leaf of its branch. It is checked if it comes to be the branch's newest.
    PassedOver,
}

/// What is remembered from one look to the next.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// When the node first looked, in Unix milliseconds.
    pub looked: Option<i64>,
    /// The open leaves that have been handled.
    pub leaves: HashMap<Leaf, Handled>,
}

/// A check that has not ended.
#[derive(Clone, Debug)]
pub struct Live {
    /// What it checks.
    pub leaf: Leaf,
    /// Whether nothing of it has begun.
    pub is_queued: bool,
}

/// A check to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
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
    /// The checks to start, in order.
    pub checks: Vec<Wanted>,
    /// Whether a branch has to wait for its turn.
    pub is_behind: bool,
}

/// Looks at all the project's open `leaves`, newest first, at `date`. `live` are its live checks,
/// oldest first. What the first look finds is history.
pub fn look(
    watched: &NameGlobs,
    before: &Memory,
    leaves: &[Leaf],
    live: &[Live],
    date: i64,
) -> Look {
    let looked = before.looked.or(Some(date));
    let mut look = Look { memory: Memory { looked, leaves: HashMap::new() }, ..Look::default() };
    let mut branches: BTreeMap<&str, (usize, Vec<&Leaf>)> = BTreeMap::new();
    for (age, leaf) in leaves.iter().enumerate() {
        let is_watched = before.looked.is_some() && watched.hold(&leaf.branch);
        if is_watched {
            branches.entry(&leaf.branch).or_insert((age, Vec::new())).1.push(leaf);
        }
        if let Some(handled) = before.leaves.get(leaf) {
            look.memory.leaves.insert(leaf.clone(), *handled);
        } else if !is_watched {
            look.memory.leaves.insert(leaf.clone(), Handled::Done);
        }
    }
    let mut branches: Vec<_> = branches.into_values().collect();
    branches.sort_by_key(|(age, _)| *age);

    let mut busy: HashSet<&str> = live.iter().map(|it| it.leaf.branch.as_str()).collect();
    for (_, leaves) in branches {
        let head = leaves[0];
        let handled = &mut look.memory.leaves;
        let wanted = if handled.get(head) == Some(&Handled::Done) {
            leaves.iter().copied().find(|leaf| !handled.contains_key(leaf))
        } else {
            Some(head)
        };
        let Some(leaf) = wanted else { continue };
        if !busy.contains(&*leaf.branch) && busy.len() >= MAX_BRANCHES {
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
        look.checks.push(Wanted { leaf: leaf.clone(), replaces });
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
            look.checks.push(Wanted { leaf: tag.clone(), replaces: Vec::new() });
        }
        look.memory.leaves.insert(tag.clone(), Handled::Done);
    }
    look
}
