//! Each thing that grows, at its usual size and at ten times that.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use ocx_tests::{Artifact, Lab, Node, Order, Post, Setup};

use crate::options::scaled;
use crate::probe::{memory, processor_time, resident, shares};
use crate::project::{Arrivals, add_history, add_tree, bare_run, checkout_run, post, time_to};
use crate::table::{Samples, grow, millis, timed};

/// Nodes that poll every second, as they do by default.
fn usual() -> Setup {
    Lab::setup().direct().table("project.demo", r#"poll = "1s""#)
}

fn median_time_to(kind: &str, lab: &Lab, order: &Order) -> f64 {
    Samples::of(scaled(11), || time_to(kind, lab, order)).median()
}

pub fn artifacts() {
    grow(scaled(10_000), |count| {
        let mut lab = usual().start_all_but_nodes();
        add_history(&mut lab, count);
        add_tree(&mut lab);
        let node = lab.node();
        let start = timed(|| node.start());
        sleep(Duration::from_secs(2));
        let [server, own] = shares([lab.server.pid(), node.pid()], scaled(60));
        vec![
            ("first start, ms", start),
            ("idle: the server, % of a core", server),
            ("idle: the coordinator, % of a core", own),
            ("idle: the coordinator, MiB", resident(node.pid())),
            ("first run, with the mirror's clone, ms", time_to("started", &lab, &checkout_run())),
            ("post to started, no clone, ms", median_time_to("started", &lab, &bare_run())),
            ("post to started, 500 files, ms", median_time_to("started", &lab, &checkout_run())),
            ("the coordinator after those runs, MiB", resident(node.pid())),
        ]
    });
}

pub fn queue() {
    grow(scaled(100), |count| {
        let lab = Lab::setup().direct().start();
        let node = lab.node();
        let each = f64::from(count);
        let mut arrivals = Arrivals::at(&lab);
        let used = processor_time(node.pid());
        node.operator(&["drain"]);
        post(&lab, &bare_run(), count);
        let began = Instant::now();
        let queueing = millis(arrivals.wait_for_messages("queued", count) - began);
        let waiting = resident(node.pid());
        let status = timed(|| drop(node.operator(&["status"])));
        let began = Instant::now();
        node.operator(&["drain", "--resume"]);
        let running = millis(arrivals.wait_for_messages("ended", count) - began);
        vec![
            ("to queue them, ms each", queueing / each),
            ("to run them, ms each", running / each),
            (
                "coordinator and keepers, processor ms each",
                (processor_time(node.pid()) - used) / each,
            ),
            ("`ocx-node status` while they wait, ms", status),
            ("the coordinator while they wait, MiB", waiting),
            ("the coordinator afterwards, MiB", memory(node.pid(), "VmRSS")),
        ]
    });
}

pub fn sessions() {
    grow(scaled(50), |count| {
        let lab = usual().start();
        let node = lab.node();
        let mut arrivals = Arrivals::at(&lab);
        let session = Order::session("cat").with("process.hears", ["*"]);
        let began = Instant::now();
        let last = post(&lab, &session, count).pop().unwrap();
        let start = millis(arrivals.wait_for_messages("started", count) - began);
        let last = lab.post(&last.hash());
        let answer = Samples::of(scaled(11), || time_to_answer(&lab, &last)).median();
        let [server, own] = shares([lab.server.pid(), node.pid()], scaled(10));
        vec![
            ("to start them, ms each", start / f64::from(count)),
            ("post to one's answer, ms", answer),
            ("idle: the server, % of a core", server),
            ("idle: the coordinator, % of a core", own),
            ("idle: the coordinator and all below it, MiB", resident(node.pid())),
        ]
    });
}

fn time_to_answer(lab: &Lab, session: &Post) -> f64 {
    sleep(Duration::from_millis(fastrand::u64(100..300)));
    let mut arrivals = Arrivals::at(lab);
    let word = format!("{:x}", fastrand::u64(..));
    lab.admin().push(&[Artifact::reply(session, "ada", &word)]);
    let began = Instant::now();
    millis(arrivals.wait_for_text(&format!("\"text\": \"{word}\"")) - began)
}

pub fn history() {
    grow(scaled(10_000), |count| {
        let lab = usual().start();
        let node = lab.node();
        time_to("ended", &lab, &bare_run());
        node.signal(Signal::SIGTERM);
        node.wait_for_exit();
        copy_the_run(node, count);
        let start = timed(|| node.start());
        let [own] = shares([node.pid()], scaled(10));
        vec![
            ("start, ms", start),
            ("idle: the coordinator, % of a core", own),
            ("post to ended, ms", median_time_to("ended", &lab, &bare_run())),
            ("`ocx-node status`, ms", timed(|| drop(node.operator(&["status"])))),
            ("the coordinator, MiB", resident(node.pid())),
        ]
    });
}

/// Gives the store `count` copies of its one run, none of them swept, and three seen posts for each.
fn copy_the_run(node: &Node, count: u32) {
    node.execute_in_store(&format!(
        "CREATE TEMP TABLE copy AS
           WITH RECURSIVE n(n) AS (VALUES(1) UNION ALL SELECT n + 1 FROM n WHERE n < {count})
           SELECT lower(hex(randomblob(32))) AS new FROM n;
         INSERT INTO run(id, project, thread, ended, workspace, record)
           SELECT new, project, replace(thread, id, new), ended, replace(workspace, id, new),
                  replace(record, id, new) FROM copy, run WHERE seq = 1;
         INSERT INTO seen SELECT 'demo', randomblob(32) FROM copy, (VALUES(1), (2), (3));"
    ));
}

pub fn nodes() {
    grow(2, |count| {
        let lab = usual().nodes(count as usize).start_all_but_nodes();
        lab.nodes.iter().for_each(Node::spawn);
        lab.nodes.iter().for_each(Node::wait_until_ready);
        sleep(Duration::from_secs(2));
        let [idle] = shares([lab.server.pid()], scaled(20));
        let time = median_time_to("ended", &lab, &bare_run());
        let [alert] = shares([lab.server.pid()], scaled(10));
        vec![
            ("idle: the server, % of a core", idle),
            ("just after a post: the server, % of a core", alert),
            ("post to ended, ms", time),
        ]
    });
}
