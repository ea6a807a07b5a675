//! What people post. `boss` is an admin, `alice` may start runs, and `mallory` may only push.

use ocx_fossil::artifact::{self, Post, Thread};
use ocx_protocol::order::Stop;
use serde_json::json;

use crate::server;
use crate::shell::Bug;
use crate::world::{NODE, World};

/// What must become of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Allowed,
    /// It is invalid, forged, or from someone without the right.
    Refused,
    /// The jailer refuses it, unless a stop is quicker.
    Forbidden,
    /// It was there before the node, and gets no answer.
    History,
}

/// A run as the model knows it, apart from anything that the node makes of it.
#[derive(Clone, Debug)]
pub struct Asked {
    pub id: String,
    pub thread: Thread,
    pub sender: &'static str,
    pub user: &'static str,
    pub fate: Fate,
    /// `deliveries`, for a session.
    pub session: Option<&'static str>,
    /// The short limit that it names, if any.
    pub limit: Option<&'static str>,
    pub has_login: bool,
    /// Whether its preparation has a `run` step.
    pub has_step: bool,
    /// Whether a stop that counts has arrived.
    pub stopped: bool,
    /// Whether that came before the run or while the node was down, so that nothing more may start.
    pub barred: bool,
}

impl Asked {
    /// Whether its command of this number is its `run` step.
    pub fn is_step(&self, number: u64) -> bool {
        self.has_step && number == 1
    }
}

fn threads() -> [Thread; 2] {
    [Thread::Forum("f".repeat(64)), Thread::Ticket("e".repeat(40))]
}

fn write(world: &World, thread: &Thread, user: &str, text: &str) -> Post {
    server::read(&artifact::reply(thread, &"f".repeat(64), user, world.server_date(), text))
}

pub fn write_history(world: &World) {
    let (asked, post) = new_run(world, &threads()[0]);
    server::receive(world, asked.sender, post, false);
    world.asked.borrow_mut().push(Asked { fate: Fate::History, ..asked });
}

/// Posts a few runs, stops and words, mostly in one thread.
pub async fn post(world: &World) {
    let main = world.pick(&threads());
    // What arrives within the first second is history.
    world.tasks.sleep(1000).await;
    for turn in 0..world.roll(1..if world.has_pipeline() { 4 } else { 8 }) {
        world.tasks.sleep(world.roll(1..world.pick(&[20, 20, 1500, 5000]))).await;
        let thread = if world.one_in(6) { world.pick(&threads()) } else { main.clone() };
        match if turn == 0 { 0 } else { world.roll(0..10) } {
            0..2 => {
                let (asked, post) = new_run(world, &thread);
                let index = world.asked.borrow().len();
                let sender = asked.sender;
                world.asked.borrow_mut().push(asked);
                if world.one_in(10) {
                    stop(world, index);
                    world.tasks.sleep(world.roll(1..2000)).await;
                }
                let honest = post.user == sender;
                server::receive(world, sender, post, honest);
            }
            2..4 => {
                let index = world.pick(&Vec::from_iter(1..world.asked.borrow().len()));
                stop(world, index);
            }
            _ => {
                // Now and then, more than the node verifies at once.
                let (count, gap) = match world.roll(0..500) {
                    0 => (36, 1),
                    // That bug shows only if posts come faster than they are handed on.
                    _ if world.has(Bug::SwapInput) => (8, 250),
                    _ => (world.pick(&[1, 1, 1, 4]), 1),
                };
                for _ in 0..count {
                    let (sender, user) = world.pick(&PEOPLE);
                    let post = write(world, &thread, user, "Some words.");
                    server::receive(world, sender, post, sender == user);
                    world.tasks.sleep(gap).await;
                }
            }
        }
    }
}

/// Senders, and the names that they write.
pub const PEOPLE: [(&str, &str); 4] =
    [("boss", "boss"), ("alice", "alice"), ("mallory", "mallory"), ("mallory", "boss")];

fn new_run(world: &World, thread: &Thread) -> (Asked, Post) {
    let (sender, name) = world.pick(&PEOPLE[..if world.one_in(5) { 4 } else { 2 }]);
    let user = world.pick(&["builder", "helper"]);
    let session = world.pick(&[None, None, Some("start"), Some("start"), Some("input")]);
    let session = if world.has(Bug::SwapInput) || world.has(Bug::RenumberInput) {
        Some("input")
    } else {
        session
    };
    let limits = ["wall", "turn_wall", "idle", "max_turns"];
    let limit = world.one_in(3).then(|| world.pick(&limits[..session.map_or(1, |_| 4)]));
    let has_login = world.one_in(3);
    let mut run = json!({
        "ocx": 1, "kind": "run", "node": NODE, "objective": "Work.",
        "sandbox": {"network": true, "ends_with_node": world.one_in(2)},
        "process": {"user": user, "command": ["work"]},
    });
    let has_step = world.one_in(5);
    let mut steps = Vec::new();
    if has_login || has_step {
        steps.push(json!({"step": "directory", "at": "$$root$$/$$user$$/$$run$$"}));
    }
    if has_login {
        steps.push(json!({"step": "password"}));
        steps.push(json!({"step": "clone", "into": "$$workspace$$/clone"}));
    }
    if has_step {
        steps.push(json!({"step": "run", "command": ["fetch"]}));
    }
    run["workspace"] = json!(steps);
    if let Some(deliveries) = session {
        run["process"]["session"] = json!(true);
        run["process"]["hears"] = json!(["*"]);
        run["process"]["deliveries"] = json!(deliveries);
    }
    match limit {
        Some("max_turns") => run["limits"] = json!({"max_turns": world.roll(1..4)}),
        Some(limit) => run["limits"] = json!({limit: format!("{}s", world.roll(1..10))}),
        None => {}
    }
    let mut fate = if sender == "mallory" { Fate::Refused } else { Fate::Allowed };
    match world.roll(0..30) {
        0 => {
            fate = Fate::Refused;
            run["surprise"] = json!(1);
        }
        1 => {
            fate = Fate::Refused;
            run["process"]["user"] = json!("boss");
        }
        2 if fate == Fate::Allowed => fate = Fate::Forbidden,
        _ => {}
    }
    let post = write(world, thread, name, &format!("```json\n{run}\n```"));
    let id = post.hash.clone();
    let thread = thread.clone();
    let stopped = false;
    let barred = false;
    (
        Asked {
            id,
            thread,
            sender,
            user,
            fate,
            session,
            limit,
            has_login,
            has_step,
            stopped,
            barred,
        },
        post,
    )
}

/// Posts a stop, which may be forged, from a stranger or in the wrong thread.
fn stop(world: &World, index: usize) {
    let run = world.asked.borrow()[index].clone();
    match world.pick(&PEOPLE) {
        ("alice", _) if run.sender == "alice" => stop_as(world, index, "alice"),
        ("mallory", name) => {
            let post = write(world, &run.thread, name, &Stop { run: run.id }.to_post(NODE));
            server::receive(world, "mallory", post, name == "mallory");
        }
        _ if world.one_in(6) => {
            let other = threads().into_iter().find(|it| *it != run.thread).unwrap();
            let post = write(world, &other, "boss", &Stop { run: run.id }.to_post(NODE));
            server::receive(world, "boss", post, false);
        }
        _ => stop_as(world, index, "boss"),
    }
}

fn stop_as(world: &World, index: usize, sender: &str) {
    let post = {
        let run = &mut world.asked.borrow_mut()[index];
        run.stopped = true;
        run.barred |=
            world.node.borrow().is_none() || world.server.borrow().find(&run.id).is_none();
        write(world, &run.thread, sender, &Stop { run: run.id.clone() }.to_post(NODE))
    };
    server::receive(world, sender, post, false);
}

/// Stops each session that is still going. Returns whether there was any.
pub fn stop_sessions(world: &World) -> bool {
    let goes_on = |run: &Asked| run.session.is_some() && !world.server.borrow().has_ended(&run.id);
    let count = world.asked.borrow().len();
    let live = Vec::from_iter((1..count).filter(|&index| goes_on(&world.asked.borrow()[index])));
    live.iter().for_each(|&index| stop_as(world, index, "boss"));
    !live.is_empty()
}

impl World {
    /// The run with this id.
    pub fn run(&self, id: &str) -> Asked {
        self.posted(id).expect("somebody posted it")
    }

    /// The same, or nothing for a job's run.
    pub fn posted(&self, id: &str) -> Option<Asked> {
        self.asked.borrow().iter().find(|run| run.id == id).cloned()
    }
}
