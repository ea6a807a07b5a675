//! Which new leaves and tags get a check when the node looks at a project's branches.

use std::collections::{HashMap, HashSet};

use ocx_fossil::{Checkin, Leaf};
use ocx_protocol::pipeline::NameGlobs;

/// How many branches are checked at once, so that a push of many does not fill the queue.
const MAX_BRANCHES: usize = 8;
/// With this many live checks, a branch's newest leaf still gets one, but its other leaves wait.
const MAX_PER_BRANCH: usize = 4;

/// What is remembered from one look to the next.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// When the node first looked, in Unix milliseconds.
    pub looked: Option<i64>,
    /// The open leaves that have a check, or need none.
    pub handled: HashSet<Leaf>,
}

/// A check that has not ended.
#[derive(Clone, Debug)]
pub struct Live {
    pub leaf: Leaf,
    /// Whether nothing of it has begun.
    pub is_queued: bool,
}

/// A check to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub leaf: Leaf,
    /// The check-ins of the live checks that it supersedes.
    pub replaces: Vec<Checkin>,
}

/// What follows from one look.
#[derive(Clone, Debug, Default)]
pub struct Look {
    /// What to remember from now on.
    pub memory: Memory,
    /// The checks to start, in order.
    pub checks: Vec<Wanted>,
    /// Whether something is left for a later look.
    pub is_behind: bool,
}

/// Looks at all the project's open `leaves`, newest first, at `date`. Each new one gets a check, also
/// if its branch is forked. What the first look finds is history.
pub fn look(
    watched: &NameGlobs,
    before: &Memory,
    leaves: &[Leaf],
    live: &[Live],
    date: i64,
) -> Look {
    let mut look = Look::default();
    look.memory.looked = before.looked.or(Some(date));
    // A leaf that has been moved to another branch still needs its check.
    let open: HashSet<&Checkin> = leaves.iter().map(|leaf| &leaf.checkin).collect();
    let mut busy: HashMap<&str, usize> = HashMap::new();
    for check in live {
        *busy.entry(&check.leaf.branch).or_default() += 1;
    }
    let mut branches = HashSet::new();
    for leaf in leaves {
        let is_head = branches.insert(&leaf.branch);
        let is_new = before.looked.is_some() && !before.handled.contains(leaf);
        if is_new && watched.hold(&leaf.branch) {
            let has_room = match busy.get(leaf.branch.as_str()) {
                Some(count) => is_head || *count < MAX_PER_BRANCH,
                None => busy.len() < MAX_BRANCHES,
            };
            if !has_room {
                look.is_behind = true;
                continue;
            }
            *busy.entry(&leaf.branch).or_default() += 1;
            let gives_way = |check: &&Live| {
                check.is_queued
                    && check.leaf.branch == leaf.branch
                    && !open.contains(&check.leaf.checkin)
            };
            let replaces = live.iter().filter(gives_way).map(|check| check.leaf.checkin.clone());
            look.checks.push(Wanted { leaf: leaf.clone(), replaces: replaces.collect() });
        }
        look.memory.handled.insert(leaf.clone());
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
        if before.looked.is_some() && !before.handled.contains(tag) {
            if live + look.checks.len() >= 2 * MAX_BRANCHES {
                look.is_behind = true;
                continue;
            }
            look.checks.push(Wanted { leaf: tag.clone(), replaces: Vec::new() });
        }
        look.memory.handled.insert(tag.clone());
    }
    look
}
