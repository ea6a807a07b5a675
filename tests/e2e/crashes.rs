//! SIGKILL in each phase of a run. `queue` has a run that waits for a slot, and `sessions` one
//! between processes.

use std::path::PathBuf;

use ocx_tests::{End, Lab, Mishap, Order, Run, Setup, Witness, json};

const HOME: &str = "/root/.token";

/// A node whose runs may have a login and a home.
pub fn trusting() -> Setup {
    let homes = format!("homes = [{HOME:?}]");
    Lab::setup().network().policy(&homes).user("builder", &homes)
}

/// Gives a run both.
pub fn with_login_and_home(lab: &Lab, order: Order) -> Order {
    lab.stand_in(HOME, "a-token", 0o600);
    order.in_checkout_of("trunk").with("sandbox.network", true).with("sandbox.homes", json!([HOME]))
}

/// The logins of runs that have a password or a capability.
pub fn live_logins(lab: &Lab) -> Vec<String> {
    lab.server.query("SELECT login FROM user WHERE login LIKE 'builder+%' AND pw || cap != ''")
}

/// Where a run's copy of the home is.
pub fn copied_home(lab: &Lab, run: &Run) -> PathBuf {
    lab.node().root().join("builder").join(run.id()).join(".token")
}

fn witnessed(script: &str) -> Order {
    Order::shell(&format!("echo ran > {}; {script}", Witness::PATH))
}

fn restart(lab: &Lab) {
    lab.node().crash();
    lab.server.front.behave();
    lab.node().start();
}

fn wait_for_a_mishap(lab: &Lab) {
    lab.wait_for("the front to be asked", || (lab.server.front.mishaps() > 0).then_some(()));
}

#[test]
fn a_run_whose_receipt_or_mirror_is_being_fetched_runs_once_afterwards() {
    let lab = Lab::start();
    let mut witness = Witness::of(&lab);
    lab.server.front.misbehave(Mishap::Stall, "/whatis/", usize::MAX);
    let run = lab.admin().posts_run(witnessed("cat BRANCH").in_checkout_of("dev"));
    wait_for_a_mishap(&lab);
    lab.node().crash();
    lab.server.front.misbehave(Mishap::Stall, "User-Agent: Fossil", usize::MAX);
    lab.node().start();
    wait_for_a_mishap(&lab);
    lab.node().crash();
    lab.node().wait_until_nothing_runs();
    restart(&lab);

    assert_eq!(run.output(), "dev\n");
    assert_eq!(witness.lines(), ["ran"]);
}

#[test]
fn a_login_that_the_node_never_learnt_it_had_made_is_disabled() {
    let lab = trusting().start();
    lab.server.front.misbehave(Mishap::DroppedReply, "ocx-run builder", usize::MAX);
    let run = lab.admin().posts_run(with_login_and_home(&lab, Order::shell("true")));
    lab.wait_for("the login", || live_logins(&lab).pop());
    lab.node().crash();
    lab.admin().posts_stop(&run);
    restart(&lab);

    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    assert!(!run.has("started"));
    assert_eq!(live_logins(&lab), [""; 0]);
}

#[test]
fn a_workspace_that_is_half_made_is_made_again() {
    let lab = Lab::setup().policy("max_jails = 1").start();
    let mut witness = Witness::of(&lab);
    let _in_the_only_jail = lab.admin().posts_run(Order::shell("hold")).holding();
    let run = lab.admin().posts_run(witnessed("cat BRANCH").in_checkout_of("dev"));
    let tree = lab.node().root().join("builder").join(run.id()).join("tree");
    run.wait_for("the checkout step", || tree.exists().then_some(()));
    restart(&lab);

    assert_eq!(run.output(), "dev\n");
    assert_eq!(witness.lines(), ["ran"]);
}

#[test]
fn a_run_step_is_never_done_twice() {
    let lab = Lab::start();
    let mut witness = Witness::of(&lab);
    let script = format!("echo stepped > {}; sleep 600", Witness::PATH);
    let step = json!({"step": "run", "command": ["sh", "-c", script]});
    let run = lab.admin().posts_run(witnessed("true").adding("workspace", step));
    run.wait_for("the step", || witness.lines().first().map(drop));
    restart(&lab);

    assert!(matches!(run.wait_for_end(), End::Lost(_)), "{:?}", run.wait_for_end());
    assert_eq!(run.story(), ["preparing", "ended"]);
    lab.node().wait_until_nothing_runs();
    assert_eq!(witness.lines(), ["stepped"]);
}

#[test]
fn a_lost_run_keeps_its_logs_and_leaves_no_jail_login_or_home() {
    let lab = trusting().start();
    let order = Order::shell("trap '' TERM; setsid sleep 600 & echo begun; hold");
    let run = lab.admin().posts_run(with_login_and_home(&lab, order)).holding();
    assert!(copied_home(&lab, &run).exists() && live_logins(&lab).len() == 1);
    assert!(lab.node().workers().len() >= 5, "{:?}", lab.node().workers());
    lab.node().crash();
    lab.node().wait_until_nothing_runs();
    lab.node().start();

    assert!(matches!(run.wait_for_end(), End::Lost(_)), "{:?}", run.wait_for_end());
    assert_eq!(run.stdout(), "begun\n");
    assert!(!copied_home(&lab, &run).exists());
    assert_eq!(live_logins(&lab), [""; 0]);
}

#[test]
fn an_unconfined_process_dies_with_the_node_too() {
    let lab = Lab::setup().node("unconfined = true").start();
    let order = Order::shell("setsid sleep 600 & hold").without("sandbox");
    let run = lab.admin().posts_run(order).holding();
    lab.node().crash();
    lab.node().wait_until_nothing_runs();
    lab.node().start();

    assert!(matches!(run.wait_for_end(), End::Lost(_)), "{:?}", run.wait_for_end());
}

#[test]
fn a_run_that_is_being_stopped_still_ends_stopped() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("trap 'mark asked' TERM; hold")).holding();
    lab.admin().posts_stop(&run);
    lab.wait_for("SIGTERM", || run.workspace().join("asked.mark").exists().then_some(()));
    restart(&lab);

    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
}

#[test]
fn a_run_whose_login_is_being_disabled_keeps_its_exit_status() {
    let lab = trusting().start();
    let order = with_login_and_home(&lab, Order::shell("hold; exit 3"));
    let run = lab.admin().posts_run(order).holding();
    lab.server.front.misbehave(Mishap::Stall, "config /user", usize::MAX);
    run.release();
    wait_for_a_mishap(&lab);
    assert!(!copied_home(&lab, &run).exists() && !run.has("ended"));
    restart(&lab);

    assert_eq!(run.wait_for_end(), End::Exited(3));
    assert_eq!(live_logins(&lab), [""; 0]);
}

#[test]
fn answers_that_were_not_sent_or_not_acknowledged_arrive_once() {
    let lab = Lab::start();
    for mishap in [Mishap::BadGateway, Mishap::DroppedReply] {
        lab.server.front.misbehave(mishap, "\npush ", usize::MAX);
        let run = lab.admin().posts_run(Order::shell("echo once"));
        lab.node().wait_for_phase(run.id(), "exited");
        wait_for_a_mishap(&lab);
        restart(&lab);
        lab.settle();

        assert_eq!(run.story(), ["started", "stdout", "ended"]);
    }
}

#[test]
fn a_run_is_lost_with_its_keeper_or_its_jailer_and_outlives_the_listener() {
    let lab = Lab::start();
    let node = lab.node();
    let holding = || lab.admin().posts_run(Order::shell("hold")).holding();
    let run = holding();
    node.workers().into_iter().find(|process| process.is_keeper()).unwrap().kill();
    assert!(matches!(run.wait_for_end(), End::Lost(_)), "{:?}", run.wait_for_end());
    node.wait_until_nothing_runs();

    let run = holding();
    node.jailer.crash_with_its_jails();
    assert!(matches!(run.wait_for_end(), End::Lost(why) if why.contains("jailer")));
    node.jailer.start();

    let run = holding();
    node.jailer.crash();
    run.release();
    assert_eq!(run.wait_for_end(), End::Exited(0));
}

#[test]
fn a_session_outlives_a_jailer_that_dies_with_its_request_unanswered() {
    let lab = Lab::start();
    let jailer = &lab.node().jailer;
    let run = lab.admin().posts_run(Order::session("cat"));
    run.wait_for_stdout("A test.");
    lab.node().wait_until_nothing_runs();
    jailer.process().freeze();
    lab.user("carol").replies(&run.post, "First.");
    run.wait_for("the keeper to connect", || jailer.has_a_peer().then_some(()));
    jailer.crash();
    jailer.start();
    lab.user("carol").replies(&run.post, "Second.");

    run.wait_for_stdout("Second.");
}

#[test]
fn a_second_coordinator_on_the_same_state_is_refused_and_disturbs_nothing() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("hold; echo undisturbed")).holding();
    let second = lab.node().operator_command(&["serve"]).output().unwrap();

    let said = String::from_utf8_lossy(&second.stderr);
    assert!(!second.status.success() && said.contains("another coordinator"), "{said}");
    lab.node().wait_for_phase(run.id(), "running");
    run.release();
    assert_eq!(run.output(), "undisturbed\n");
}
