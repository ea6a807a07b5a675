//! How many web posts Fossil fails with "database is locked", beside three busy nodes and with none.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ocx_tests::{Lab, Order};

use crate::options::scaled;
use crate::project::Arrivals;

const NODES: usize = 3;
/// One post in so many orders a short run, from each node in turn.
const ORDER_EVERY: usize = 5;

/// Each case has a server of its own, and all run at once.
pub fn count() {
    thread::scope(|scope| {
        scope.spawn(|| measure("no node", 0, ""));
        scope.spawn(|| measure("three busy nodes", NODES, ""));
        scope.spawn(|| measure("the same with fast_poll = \"1s\"", NODES, "fast_poll = '1s'"));
    });
}

/// One person posts, so that only a node can be what a post meets.
fn measure(what: &str, nodes: usize, keys: &str) {
    let setup = Lab::setup().direct().nodes(NODES);
    let lab = setup.table("project.demo", &format!("poll = '1s'\n{keys}")).start_all_but_nodes();
    let alice = lab.user("alice");
    let nodes = &lab.nodes[..nodes];
    let mut arrivals = Arrivals::at(&lab);
    let post = |text: &str| match alice.tries_to_post(text) {
        Ok(()) => true,
        Err(page) if page.contains("database is locked") => false,
        Err(page) => panic!("{page}"),
    };
    let order = |node: &str, script| Order::shell(script).with("node", node).to_string();
    // Logging in writes too.
    assert!(post("Before the nodes start."));
    // A live run keeps its node at the fast rate.
    for node in nodes {
        node.start();
        lab.wait_for("a post", || post(&order(&node.name, "exec sleep 3600")).then_some(()));
    }
    if !nodes.is_empty() {
        arrivals.wait_for_messages("started", nodes.len().try_into().unwrap());
    }

    let count = scaled(1000) as usize;
    let before = pushes(&lab);
    let mut due = Instant::now();
    let mut failed = 0;
    let mut runs = 0;
    for number in 0..count {
        due += Duration::from_millis(fastrand::u64(0..=1000));
        sleep(due.saturating_duration_since(Instant::now()));
        let node =
            if number % ORDER_EVERY == 0 { nodes.get(number / ORDER_EVERY % NODES) } else { None };
        let text = node.map_or(format!("Post {number}."), |it| order(&it.name, "echo done"));
        if post(&text) {
            runs += u32::from(node.is_some());
        } else {
            failed += 1;
        }
    }
    let mut line = format!("  {what}: {failed} of {count} posts failed");
    if runs > 0 {
        arrivals.wait_for_messages("ended", runs);
        let verdict = if failed * 1000 <= count { "met" } else { "MISSED" };
        let pushes = pushes(&lab) - before;
        line += &format!(" (target 1 in 1,000: {verdict}); {runs} runs took {pushes} pushes");
    }
    println!("{line}");
}

fn pushes(lab: &Lab) -> usize {
    let sql = "SELECT rcvid FROM rcvfrom JOIN user USING(uid) WHERE login GLOB 'lab-*'";
    lab.server.query(sql).len()
}
