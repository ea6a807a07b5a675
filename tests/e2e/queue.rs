//! Runs that have to wait: for a slot, or for the node to come back.

use ocx_tests::{End, Lab, Order, Run};

fn one_at_a_time() -> Lab {
    Lab::setup().node("max_processes = 1").start()
}

/// Releases each run in turn, checking that none of the later ones has started before that.
#[track_caller]
fn assert_served_in_order(runs: &[Run]) {
    for (place, run) in runs.iter().enumerate() {
        run.wait_for_mark("holding");
        assert!(!runs[place + 1..].iter().any(|later| later.has("started")));
        run.release();
        assert_eq!(run.wait_for_end(), End::Exited(0));
    }
}

#[test]
fn runs_wait_in_order_of_arrival_and_only_those_that_wait_are_queued() {
    let lab = one_at_a_time();
    let runs =
        ["ada", "alice", "owner", "ada"].map(|it| lab.user(it).posts_run(Order::shell("hold")));
    runs[3].wait_for_message("queued");

    assert_served_in_order(&runs);
    assert_eq!(runs[0].story(), ["started", "ended"]);
    assert!(runs[1..].iter().all(|run| run.story() == ["queued", "started", "ended"]));
}

#[test]
fn runs_go_side_by_side_up_to_max_processes() {
    let lab = Lab::setup().node("max_processes = 2").start();
    let [first, second] = [(); 2].map(|()| lab.admin().posts_run(Order::shell("hold")).holding());
    let third = lab.admin().posts_run(Order::shell("true"));
    third.wait_for_message("queued");
    second.release();

    assert_eq!(third.wait_for_end(), End::Exited(0));
    assert!(!first.has("ended"));
}

#[test]
fn a_queued_run_can_be_stopped_and_a_refusal_does_not_queue() {
    let lab = one_at_a_time();
    let first = lab.admin().posts_run(Order::shell("hold")).holding();
    let waiting = lab.user("alice").posts_run(Order::shell("true"));
    waiting.wait_for_message("queued");
    lab.user("alice").posts_stop(&waiting);

    assert_eq!(waiting.wait_for_end(), End::Stopped("alice".into()));
    lab.user("bob").posts_run(Order::shell("true")).assert_refused(&["bob"]);
    first.release();
    lab.settle();
    assert_eq!(waiting.story(), ["queued", "ended"]);
}

#[test]
fn a_run_waits_while_the_jailer_is_full() {
    let lab = Lab::setup().policy("max_jails = 1").start();
    let first = lab.admin().posts_run(Order::shell("hold")).holding();
    let second = lab.admin().posts_run(Order::shell("echo second"));
    second.wait_for("any answer", || second.answers().pop());
    first.release();

    assert_eq!(second.output(), "second\n");
}

#[test]
fn the_queue_and_what_arrives_meanwhile_outlast_a_crash() {
    let lab = one_at_a_time();
    let posts_run = || lab.admin().posts_run(Order::shell("hold"));
    let _lost = posts_run().holding();
    let queued = posts_run();
    queued.wait_for_message("queued");
    lab.node().crash();
    let runs = [queued, posts_run(), posts_run()];
    lab.node().start();

    assert_served_in_order(&runs);
}

#[test]
fn a_run_and_its_stop_that_both_arrive_while_the_node_is_down_never_start() {
    let lab = Lab::start();
    lab.node().crash();
    let stopped = lab.user("alice").posts_run(Order::shell("true"));
    let other = lab.user("alice").posts_run(Order::shell("echo served"));
    lab.admin().posts_stop(&stopped);
    lab.node().start();

    assert_eq!(stopped.wait_for_end(), End::Stopped("ada".into()));
    assert!(!stopped.has("started"));
    assert_eq!(other.output(), "served\n");
}

#[test]
fn a_restart_answers_nothing_a_second_time() {
    let lab = Lab::start();
    let done = lab.admin().posts_run(Order::shell("echo once"));
    let refused = lab.user("bob").posts_run(Order::shell("true"));
    done.wait_for_end();
    refused.wait_for_end();
    lab.node().crash();
    lab.node().start();
    lab.settle();

    assert_eq!(done.story(), ["started", "stdout", "ended"]);
    assert_eq!(refused.story(), ["ended"]);
}

#[test]
fn one_logins_many_runs_delay_anothers_by_one_run() {
    let lab = one_at_a_time();
    let [first, second, third] = [(); 3].map(|()| lab.admin().posts_run(Order::shell("hold")));
    third.wait_for_message("queued");
    let other = lab.user("alice").posts_run(Order::shell("hold"));
    other.wait_for_message("queued");

    assert_served_in_order(&[first, other, second, third]);
}

#[test]
fn a_run_that_cannot_be_checked_holds_up_no_other() {
    let lab = Lab::start();
    let fossil = format!("{:?}", ocx_tests::fossil());
    lab.node().edit_config(&fossil, "'/no/such/fossil'");
    lab.node().operator(&["reload"]);
    let checkout = Order::shell("echo ran").in_checkout_of("trunk");
    let clone = Order::shell("echo ran")
        .adding("workspace", ocx_tests::json!({"step": "clone", "into": "$$workspace$$/clone"}));
    let stuck = [checkout, clone].map(|order| lab.admin().posts_run(order));
    for run in &stuck {
        run.wait_for_message("queued");
        assert!(run.answers()[0].text.contains("cannot find Fossil"), "{:?}", run.answers());
    }
    lab.settle();

    lab.node().edit_config("'/no/such/fossil'", &fossil);
    lab.node().operator(&["reload"]);
    assert_eq!(stuck.map(|run| run.output()), ["ran\n"; 2]);
}
