//! A model of the project's check-ins and tags, and of the people who commit.

use std::cmp::Reverse;
use std::rc::Rc;

use ocx_fossil::{Leaf, artifact};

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
}

/// A tag that the node has put on a check-in.
#[derive(Clone, Debug)]
pub struct Tag {
    pub name: String,
    pub checkin: String,
    pub value: String,
}

impl Tag {
    pub fn read(bytes: &[u8]) -> Self {
        let text = std::str::from_utf8(bytes).unwrap();
        let card = text.lines().find_map(|line| line.strip_prefix("T +")).expect(text);
        let [name, checkin, value] = Vec::from_iter(card.split(' '))[..] else { panic!("{text}") };
        Self { name: name.into(), checkin: checkin.into(), value: value.replace("\\s", " ") }
    }
}

#[derive(Default)]
pub struct Branches {
    /// In order of arrival.
    pub checkins: Vec<Checkin>,
    pub tags: Vec<Tag>,
}

impl Branches {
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

/// Whether the trigger `checks` watches this branch.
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
    let (branch, history) = (branch.into(), !world.watching.get());
    server.branches.checkins.push(Checkin { hash, branch, date, parent, closed: false, history });
}

/// Pushes a few times, from when the node says that it is ready.
pub async fn commit(world: Rc<World>) {
    while !world.watching.get() {
        world.tasks.sleep(500).await;
    }
    for _ in 0..world.roll(2..8) {
        world.tasks.sleep(world.roll(1..world.pick(&[20, 1000, 1000, 2000]))).await;
        push(&world);
    }
    world.committing.set(false);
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
