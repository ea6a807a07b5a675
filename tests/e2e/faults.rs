//! An operator's mistakes and outages: each gives one clear message, and no run is lost.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};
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

/// Listens at `path`, and answers every request as a jailer does that speaks version 1.
fn refuse_as_an_older_jailer(path: &Path) {
    const REFUSED: u32 = 1;
    let why = "it has version 2 and this jailer speaks version 1; ask the operator to install \
               ocx-node and ocx-jailer from one release";
    let refusal = (REFUSED, "request", None::<u32>, why);
    let refusal = bincode::serde::encode_to_vec(refusal, bincode::config::legacy()).unwrap();
    let flags = SockFlag::SOCK_CLOEXEC;
    let listener = socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None).unwrap();
    socket::bind(listener.as_raw_fd(), &UnixAddr::new(path).unwrap()).unwrap();
    socket::listen(&listener, Backlog::MAXCONN).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o666)).unwrap();
    std::thread::spawn(move || {
        while let Ok(peer) = socket::accept4(&listener, flags) {
            socket::recv(peer.as_raw_fd(), &mut [0], MsgFlags::empty()).unwrap();
            socket::send(peer.as_raw_fd(), &refusal, MsgFlags::MSG_NOSIGNAL).unwrap();
        }
    });
}

#[test]
fn a_jailer_of_another_release_is_named_and_the_run_waits_for_the_right_one() {
    let lab = Lab::start();
    let node = lab.node();
    node.jailer.stop();
    refuse_as_an_older_jailer(&node.jailer.socket);
    let run = lab.admin().posts_run(Order::shell("echo served"));
    run.wait_for_message("queued");
    let complaint = node.wait_for_complaint_about("does not match this node");
    assert!(complaint.contains("ocx-node and ocx-jailer from one release"), "{complaint}");
    let doctor = node.command(0).arg("doctor").output().unwrap();
    let said = String::from_utf8_lossy(&doctor.stdout);
    assert!(!doctor.status.success() && said.contains("this jailer speaks version"), "{said}");

    fs::remove_file(&node.jailer.socket).unwrap();
    node.jailer.start();
    assert_eq!(run.output(), "served\n");
    assert_eq!(run.story(), ["queued", "started", "stdout", "ended"]);
}
