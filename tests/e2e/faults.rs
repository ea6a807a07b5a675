//! An operator's mistakes and outages: each gives one clear message, and no run is lost.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use ocx_tests::{Lab, Order, Server};

/// Gives the node time to fail again where its attempts cannot be seen. No outcome depends on it.
fn let_it_retry() {
    sleep(Duration::from_millis(1500));
}

#[test]
fn a_bad_configuration_key_is_named_with_its_file_and_line() {
    let lab = Lab::start();
    let node = lab.node();
    node.crash();
    let run = lab.admin().posts_run(Order::shell("echo served"));
    let good = fs::read_to_string(&node.config).unwrap();
    fs::write(&node.config, format!("{good}stated_by = []\n")).unwrap();
    let earlier = node.log().len();
    node.spawn();

    assert!(!node.wait_for_exit().success());
    let message = &node.log()[earlier..];
    let line = good.lines().count() + 1;
    assert!(message.contains(node.config.to_str().unwrap()) && message.contains("stated_by"));
    assert!(message.contains(&format!("line {line}")) || message.contains(&format!(":{line}:")));

    fs::write(&node.config, good).unwrap();
    node.start();
    assert_eq!(run.output(), "served\n");
}

#[test]
fn the_node_refuses_to_serve_as_root() {
    let lab = Lab::setup().start_all_but_nodes();
    lab.node().spawn_as(0);

    assert!(!lab.node().wait_for_exit().success());
    assert!(lab.node().log().contains("root"));
    assert_eq!(fs::read_dir(&lab.node().state).unwrap().count(), 0);
}

#[test]
fn a_wrong_password_is_reported_once_and_the_file_is_read_again() {
    let lab = Lab::start();
    let node = lab.node();
    let file = node.password_file.to_str().unwrap();
    node.crash();
    let run = lab.admin().posts_run(Order::shell("echo served"));
    node.set_password("not-the-password");
    node.spawn();

    node.wait_for_complaint_about(file);
    let_it_retry();
    node.set_password(&Server::password("lab-1"));

    assert_eq!(run.output(), "served\n");
    assert_eq!(node.complaints_about(file).len(), 1);
    assert!(!node.log().contains("not-the-password") && !node.log().contains("password-of-"));
}

#[test]
fn a_server_that_is_down_is_reported_once_and_gets_the_answers_later() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("hold; echo finished; mark finished")).holding();
    lab.server.stop();
    lab.node().wait_for_complaint_about(&lab.server.url());
    run.release();
    run.wait_for_mark("finished");
    let_it_retry();
    lab.server.start();

    assert_eq!(run.output(), "finished\n");
    lab.settle();
    assert_eq!(lab.node().complaints_about(&lab.server.url()).len(), 1);
}

#[test]
fn a_run_posted_while_the_node_cannot_reach_the_server_is_served() {
    let lab = Lab::start();
    lab.server.front.close();
    let run = lab.admin().posts_run(Order::shell("cat BRANCH").in_checkout_of("dev"));
    lab.node().wait_for_complaint_about(&lab.server.url());
    lab.server.front.open();

    assert_eq!(run.output(), "dev\n");
}

#[test]
fn a_node_that_starts_before_its_server_is_not_ready_until_that_is_up() {
    let lab = Lab::setup().start_all_but_nodes();
    lab.server.stop();
    lab.node().spawn();
    lab.node().wait_for_complaint_about(&lab.server.url());
    assert!(!lab.node().log().contains("ocx-node: ready"));

    lab.server.start();
    lab.node().wait_until_ready();
    lab.settle();
}

#[test]
fn a_missing_jailer_is_reported_once_and_the_run_waits_for_it() {
    let lab = Lab::start();
    let jailer = &lab.node().jailer;
    let socket = jailer.socket.to_str().unwrap();
    jailer.stop();
    let run = lab.admin().posts_run(Order::shell("echo served"));
    run.wait_for_message("queued");
    lab.node().wait_for_complaint_about(socket);
    let_it_retry();
    jailer.start();

    assert_eq!(run.output(), "served\n");
    assert_eq!(run.story(), ["queued", "started", "stdout", "ended"]);
    assert_eq!(lab.node().complaints_about(socket).len(), 1);
}
