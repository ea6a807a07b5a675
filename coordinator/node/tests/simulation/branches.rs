//! A model of the project's check-ins and tags, and of the people who commit.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use ocx_fossil::{Leaf, artifact};

use crate::pipelines;
use crate::world::World;

#[derive(Clone, Debug)]
pub struct Checkin {
    pub hash: String,
    pub branch: String,
    /// Its `D` card, which need not follow the order of arrival.
    pub date: i64,
    /// Its place among all check-ins.
    pub parent: Option<usize>,
    pub closed: bool,
    /// Whether it was there before the node first looked.
    pub history: bool,
    /// Whether the server received it from a trusted login.
    pub trusted: bool,
}

/// What the node has put on a check-in, or taken off it, for its pipeline.
#[derive(Clone, Debug)]
pub struct Mark {
    pub checkin: String,
    pub date: String,
    /// Each tag's sign and name, and for a verdict `=` and that.
    pub cards: Vec<String>,
}

impl Mark {
    pub fn read(bytes: &[u8]) -> Self {
        let lines = || std::str::from_utf8(bytes).unwrap().lines();
        let tags = || lines().filter_map(|line| line.strip_prefix("T ")).map(|it| it.split(' '));
        let card = |words: Vec<&str>| match words[..] {
            [name @ "+ocx-lab-1", _, verdict] => format!("{name}={verdict}"),
            _ => words[0].to_owned(),
        };
        let cards = Vec::from_iter(tags().map(Vec::from_iter).map(card));
        let checkin = tags().next().unwrap().nth(1).unwrap().into();
        let date = lines().next().unwrap().into();
        Self { checkin, date, cards }
    }
}

#[derive(Default)]
pub struct Branches {
    /// In order of arrival.
    pub checkins: Vec<Checkin>,
    pub marks: Vec<Mark>,
}

impl Branches {
    pub fn find(&self, hash: &str) -> &Checkin {
        self.checkins.iter().find(|it| it.hash == hash).expect("somebody committed it")
    }

    /// The marks in force on a check-in. Of two cards about one tag, Fossil goes by the later.
    pub fn shown_on(&self, checkin: &str) -> Vec<&str> {
        let mut marks = Vec::from_iter(self.marks.iter().filter(|it| it.checkin == checkin));
        marks.sort_by_key(|it| &it.date);
        let cards = marks.into_iter().flat_map(|it| &it.cards);
        let latest = BTreeMap::from_iter(cards.map(|it| (it[1..].split('=').next(), it)));
        latest.into_values().filter_map(|card| card.strip_prefix('+')).collect()
    }

    /// The places of the open leaves, newest first. A child on another branch leaves its parent a leaf.
    fn open(&self) -> Vec<usize> {
        let all = &self.checkins;
        let goes_on =
            |at| all.iter().any(|it| it.parent == Some(at) && it.branch == all[at].branch);
        let mut open = Vec::from_iter((0..all.len()).filter(|&at| !all[at].closed && !goes_on(at)));
        open.sort_by_key(|&at| (Reverse(all[at].date), &all[at].hash));
        open
    }

    /// As `repository::open_leaves` gives them.
    pub fn open_leaves(&self) -> Vec<Leaf> {
        let leaf =
            |it: &Checkin| Leaf { branch: it.branch.clone(), checkin: it.hash.clone().into() };
        self.open().into_iter().map(|at| leaf(&self.checkins[at])).collect()
    }

    /// The check-in to which each open branch's name leads.
    pub fn heads(&self) -> Vec<&Checkin> {
        let mut heads = Vec::from_iter(self.open().into_iter().map(|at| &self.checkins[at]));
        heads.sort_by_key(|it| &it.branch);
        heads.dedup_by_key(|it| &it.branch);
        heads
    }
}

/// Whether the node watches this branch.
pub fn is_watched(branch: &str) -> bool {
    branch == "trunk" || branch.starts_with("topic-")
}

pub fn write_history(world: &World) {
    check_in(world, "trunk", None, world.server_date() - 60_000);
}

fn check_in(world: &World, branch: &str, parent: Option<usize>, date: i64) {
    let mut server = world.server.borrow_mut();
    let hash = artifact::hash_of(format!("check-in {}", server.branches.checkins.len()).as_bytes());
    world.note("check-ins", format_args!("{hash:.12} on {branch} after {parent:?} at {date}"));
    server.store(&hash);
    let branch = branch.into();
    let history = !world.watching.get();
    let closed = false;
    let trusted = !world.one_in(3);
    server.branches.checkins.push(Checkin { hash, branch, date, parent, closed, history, trusted });
}

/// Pushes a few times, from when the node says that it is ready.
pub async fn commit(world: Rc<World>) {
    while !world.watching.get() {
        world.tasks.sleep(500).await;
    }
    if world.one_in(3) {
        for _ in 0..world.roll(2..8) {
            world.tasks.sleep(world.roll(1..world.pick(&[20, 1000, 1000, 2000]))).await;
            push(&world);
        }
    } else {
        push_and_command(&world).await;
    }
    world.committing.set(false);
}

async fn push_and_command(world: &World) {
    // A post that arrives within the first second is history.
    world.tasks.sleep(1000).await;
    for turn in 0..world.roll(2..9) {
        if turn == 0 || world.one_in(3) {
            push(world);
        } else {
            pipelines::command(world);
        }
        world.tasks.sleep(world.roll(1..world.pick(&[20, 1000, 4000, 8000]))).await;
    }
}

fn push(world: &World) {
    let (at, leaf, count) = {
        let branches = &world.server.borrow().branches;
        let at = world.pick(&branches.open());
        (at, branches.checkins[at].clone(), branches.checkins.len())
    };
    let now = world.server_date();
    match world.roll(0..40) {
        0 => {
            world.note("pushes of many branches", format_args!(""));
            (count..count + 10).for_each(|n| check_in(world, &format!("topic-{n}"), Some(at), now));
        }
        1..3 => check_in(world, "private", Some(at), now),
        3..9 => check_in(world, &format!("topic-{count}"), Some(at), now),
        9..17 => {
            world.note("late siblings", format_args!(""));
            check_in(world, &leaf.branch, leaf.parent, leaf.date - world.roll(1..5000));
        }
        17..20 => check_in(world, &leaf.branch, leaf.parent, now),
        20..27 if !is_all_of_trunk(world, &leaf) => {
            world.note("closed leaves", format_args!("{:.12}", leaf.hash));
            let mut server = world.server.borrow_mut();
            server.branches.checkins[at].closed = true;
            server.store(&artifact::hash_of(format!("close {at}").as_bytes()));
        }
        _ => check_in(world, &leaf.branch, Some(at), now),
    }
}

fn is_all_of_trunk(world: &World, leaf: &Checkin) -> bool {
    let leaves = world.server.borrow().branches.open_leaves();
    leaf.branch == "trunk" && leaves.iter().filter(|it| it.branch == "trunk").count() == 1
}
