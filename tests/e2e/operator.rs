//! The commands that the node's operator has on its host.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use nix::sys::signal::Signal;
use ocx_tests::{End, Lab, Order, Run};

use crate::crashes::{copied_home, live_logins, trusting, with_login_and_home};

/// What an operator's command says as it fails.
#[track_caller]
fn failure_of(lab: &Lab, arguments: &[&str]) -> String {
    let output = lab.node().operator_command(arguments).output().unwrap();
    assert!(!output.status.success(), "{arguments:?} succeeded");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn status_lists_a_live_run_and_stop_ends_it_by_a_prefix() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("hold")).holding();
    let status = lab.node().operator(&["status"]);
    assert!(status.contains(&run.id()[..10]), "{status}");

    lab.node().operator(&["stop", &run.id()[..10]]);
    assert!(matches!(run.wait_for_end(), End::Stopped(_)), "{:?}", run.wait_for_end());
}

#[test]
fn logs_prints_what_the_thread_leaves_out() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("seq 20000"));
    assert!(!run.output().contains("\n10000\n"));

    assert!(lab.node().operator(&["logs", run.id()]).contains("\n10000\n"));
}

#[test]
fn status_shows_each_phase_and_what_is_wrong() {
    let lab = Lab::setup().node("max_processes = 1").start();
    let ended = lab.admin().posts_run(Order::shell("exit 3"));
    let running = lab.user("alice").posts_run(Order::shell("hold")).holding();
    let queued = lab.admin().posts_run(Order::shell("true"));
    queued.wait_for_message("queued");
    lab.server.front.close();
    lab.node().wait_for_complaint_about(&lab.server.url());

    let status = lab.node().operator(&["status"]);
    let shows =
        |words: &[&str]| status.lines().any(|line| words.iter().all(|it| line.contains(it)));
    assert!(shows(&["lab-1", "1 of 1"]) && shows(&["trouble", &lab.server.url()]), "{status}");
    assert!(shows(&[&ended.id()[..12], "exited 3"]), "{status}");
    assert!(shows(&[&running.id()[..12], "running", "alice"]), "{status}");
    assert!(shows(&[&queued.id()[..12], "queued"]), "{status}");
}

#[test]
fn a_command_that_names_no_one_run_or_finds_no_node_says_so() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("hold")).holding();
    for prefix in ["", "nonesuch", "%"] {
        assert!(failure_of(&lab, &["stop", prefix]).contains(&format!("{prefix:?}")));
    }
    lab.node().wait_for_phase(run.id(), "running");

    lab.node().crash();
    assert!(failure_of(&lab, &["status"]).contains("not running"));
}

#[test]
fn logs_follows_a_run_to_its_end_even_across_a_restart() {
    let lab = Lab::start();
    let order = Order::shell("echo first; hold; echo last >&2");
    let run = lab.admin().posts_run(order.with("sandbox.ends_with_node", false)).holding();
    let mut command = lab.node().operator_command(&["logs", "-f", &run.id()[..8]]);
    let mut logs = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(logs.stdout.take().unwrap());
    let mut text = String::new();
    output.read_line(&mut text).unwrap();
    assert_eq!(text, "first\n");

    lab.node().crash();
    // Time for it to miss the node. No outcome depends on it.
    std::thread::sleep(std::time::Duration::from_millis(500));
    lab.node().start();
    run.release();
    output.read_to_string(&mut text).unwrap();
    assert!(logs.wait().unwrap().success());
    assert_eq!(text, "first\nlast\n");
}

#[test]
fn drain_lets_what_runs_finish_and_starts_nothing_until_resumed() {
    let lab = Lab::start();
    let running = lab.admin().posts_run(Order::shell("hold")).holding();
    let mut drain = lab.node().operator_command(&["drain"]).stdout(Stdio::null()).spawn().unwrap();
    lab.wait_for("the hold", || lab.node().operator(&["status"]).find("draining"));
    let waiting = lab.admin().posts_run(Order::shell("echo served"));
    waiting.wait_for_message("queued");
    assert_eq!(drain.try_wait().unwrap(), None);

    running.release();
    assert!(drain.wait().unwrap().success());
    assert_eq!(running.wait_for_end(), End::Exited(0));
    assert!(!waiting.has("started"));
    lab.node().operator(&["drain", "--resume"]);
    assert_eq!(waiting.output(), "served\n");
}

#[test]
fn reload_and_sighup_take_a_good_file_and_keep_the_old_one_over_a_bad() {
    let lab = Lab::start();
    let node = lab.node();
    let live = lab.admin().posts_run(Order::shell("hold")).holding();
    let may_start = |login| lab.user(login).posts_run(Order::shell("true")).wait_for_end();

    node.edit_config(r#"["alice"]"#, r#"["bob"]"#);
    node.operator(&["reload"]);
    assert_eq!(may_start("bob"), End::Exited(0));
    assert!(matches!(may_start("alice"), End::Refused(_)));

    node.edit_config(r#"started_by = ["bob"]"#, r#"stated_by = ["carol"]"#);
    assert!(failure_of(&lab, &["reload"]).contains("stated_by"));
    node.signal(Signal::SIGHUP);
    node.wait_for_complaint_about("stated_by");
    assert_eq!(may_start("bob"), End::Exited(0));

    node.edit_config("stated_by", "started_by");
    node.signal(Signal::SIGHUP);
    lab.wait_for("the reload", || (node.log().matches("reloaded").count() == 2).then_some(()));
    assert_eq!(may_start("carol"), End::Exited(0));

    node.edit_config(r#"name = "lab-1""#, r#"name = "lab-9""#);
    assert!(failure_of(&lab, &["reload"]).contains("restart"));
    live.release();
    assert_eq!(live.wait_for_end(), End::Exited(0));
}

/// The operator's stop is the way out when the server cannot be trusted, or the file is half edited.
#[test]
fn stop_works_while_the_configuration_file_has_a_mistake() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("hold")).holding();
    lab.node().edit_config("started_by", "stated_by");
    lab.node().operator(&["stop", run.id()]);

    assert_eq!(run.wait_for_end(), End::Stopped("operator".into()));
}

#[test]
fn sigterm_ends_or_hands_over_each_run_and_says_so_in_its_thread() {
    let lab = trusting().node("max_processes = 2").start();
    let post = |order: Order| lab.admin().posts_run(order);
    let idle = post(Order::session("cat"));
    idle.wait_for_stdout("A test.");
    let order = Order::shell("trap 'echo terminated; exit 0' TERM; hold");
    let ends = post(with_login_and_home(&lab, order)).holding();
    let goes_on = post(Order::shell("hold").with("sandbox.ends_with_node", false)).holding();
    let queued = post(Order::shell("echo served"));
    queued.wait_for_message("queued");
    lab.node().signal(Signal::SIGTERM);
    assert!(lab.node().wait_for_exit().success());
    assert!(!queued.has("started"));
    // A shutdown waits only so long for a slow server, and leaves the rest to the next start.
    lab.node().start();

    let end = ends.wait_for_end();
    assert!(matches!(&end, End::Lost(why) if why.contains("operator")), "{end:?}");
    assert_eq!(ends.stdout(), "terminated\n");
    assert!(live_logins(&lab).is_empty() && !copied_home(&lab, &ends).exists());
    let was_told = |run: &Run| run.remarks().iter().any(|it| it.text.contains("shutting down"));
    assert!(was_told(&idle) && was_told(&goes_on));
    goes_on.release();
    assert_eq!(goes_on.wait_for_end(), End::Exited(0));
    assert_eq!(queued.output(), "served\n");
    lab.user("carol").replies(&idle.post, "Still there?");
    idle.wait_for_stdout("Still there?");
}

#[test]
fn no_jail_reaches_the_control_socket() {
    let lab = Lab::setup().network().node("unconfined = true").start();
    let node = lab.node();
    let socket = lab.node().state.join("control.sock");
    let config = std::fs::read_to_string(&node.config).unwrap();
    let script =
        format!("cat > node.toml <<'END'\n{config}END\nocx-node --config node.toml status");
    let order = Order::shell(&script).with("sandbox.network", true).with("process.posts", true);

    let control = lab.admin().posts_run(order.clone().without("sandbox"));
    assert!(control.output().contains("lab-1: ready"));
    let jailed = lab.admin().posts_run(order.clone());
    assert_eq!(jailed.wait_for_end(), End::Exited(1));
    assert!(jailed.stderr().contains("nothing answers"), "{}", jailed.stderr());
    for field in ["read_only", "read_write"] {
        for path in [&socket, &node.state] {
            let asking = order.clone().adding(&format!("sandbox.{field}"), path.to_str().unwrap());
            lab.admin().posts_run(asking).assert_refused(&[field]);
        }
    }
}
