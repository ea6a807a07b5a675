//! Proxies that fail, logins that expire, and servers that keep another time.

use std::thread::sleep;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use ocx_tests::{End, Lab, Mishap, Order, Post, Server, Witness};

use crate::crashes::{live_logins, trusting, with_login_and_home};

#[test]
fn a_proxy_that_fails_any_kind_of_request_loses_and_repeats_nothing() {
    let lab = trusting().start();
    let front = &lab.server.front;
    let mut witness = Witness::of(&lab);
    let cases = [
        (Mishap::DroppedReply, "\npush "),
        (Mishap::HalfAReply, "\npush "),
        (Mishap::BadGateway, "\npush "),
        (Mishap::HalfAReply, "\ngimme "),
        (Mishap::HalfAReply, "/whatis/"),
        (Mishap::BadGateway, "/whatis/"),
        (Mishap::HalfAReply, "/setup_ulist"),
        (Mishap::DroppedReply, "config /user"),
        (Mishap::BadGateway, "User-Agent: Fossil"),
    ];
    for (done, (mishap, text)) in cases.into_iter().enumerate() {
        front.misbehave(mishap, text, 2);
        let order = Order::shell(&format!("echo ran > {}; echo served", Witness::PATH));
        let syncs = text.contains("user") || text.contains("Fossil");
        let order = if syncs { with_login_and_home(&lab, order) } else { order };
        let run = lab.admin().posts_run(order);

        assert_eq!(run.output(), "served\n", "{mishap:?} at {text:?}");
        lab.wait_for("an empty outbox", || (lab.node().status()["unsent"] == 0).then_some(()));
        assert_eq!((front.mishaps(), witness.lines().len()), (2, done + 1), "{mishap:?} {text:?}");
    }
    assert_eq!(live_logins(&lab), [""; 0]);
    assert!(!lab.node().log().contains("<html>"));
}

/// It waits out the node's 15 seconds, doing nothing.
#[test]
fn a_push_that_stalls_is_given_up_and_holds_up_no_stop() {
    let lab = Lab::start();
    lab.server.front.misbehave(Mishap::Stall, "\npush ", 1);
    let run = lab.admin().posts_run(Order::shell("exec sleep 600"));
    lab.node().wait_for_phase(run.id(), "running");
    lab.admin().posts_stop(&run);

    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    assert_eq!(run.story(), ["started", "ended"]);
    lab.node().wait_for_complaint_about("no answer");
}

#[test]
fn an_expired_web_login_is_renewed() {
    let lab = Lab::start();
    let logins = || {
        let requests = lab.server.front.requests();
        requests.iter().filter(|line| line.starts_with("POST /login")).count()
    };
    // Where strangers may read, an expired session sees the feed, and posts without their receipts.
    for strangers_hold in ["", "ho2"] {
        let before = logins();
        lab.server.execute(&format!(
            "UPDATE user SET cap = '{strangers_hold}' WHERE login = 'nobody';
             UPDATE user SET cexpire = julianday('now') - 1 WHERE login = 'lab-1';"
        ));
        lab.settle();
        assert!(logins() > before);
    }
    assert_eq!(lab.node().complaints_about(""), [""; 0]);
}

#[test]
fn a_sick_project_takes_no_place_from_a_healthy_one() {
    let sick = Lab::setup().start_server();
    let table = format!("url = {:?}\nlogin = 'lab-1'", sick.server.url());
    let lab = Lab::setup()
        .node("max_processes = 1")
        .table("project.sick", &format!("{table}\npassword_file = 'password'\npoll = '100ms'"))
        .table("project.sick.user.builder", "")
        .start();
    sick.server.front.misbehave(Mishap::Stall, "User-Agent: Fossil", usize::MAX);
    let waits = sick.admin().posts_run(Order::shell("cat BRANCH").in_checkout_of("dev"));
    lab.wait_for("its mirror to stall", || (sick.server.front.mishaps() > 0).then_some(()));
    sick.server.front.misbehave(Mishap::Stall, "HTTP/", usize::MAX);

    let healthy = || lab.admin().posts_run(Order::shell("cat BRANCH").in_checkout_of("dev"));
    assert_eq!(healthy().output(), "dev\n");
    lab.node().crash();
    lab.node().start();
    let run = healthy();
    assert_eq!(run.output(), "dev\n");
    assert!(!waits.has("started"));

    sick.server.front.behave();
    assert_eq!(waits.output(), "dev\n");
}

/// History stays history, and a session with a login is served, heard and stopped. Gives its posts.
fn assert_served_by(restart: impl Fn(&Server)) -> Vec<Post> {
    let lab = trusting().user("builder", r#"started_by = ["newcomer"]"#).start_all_but_nodes();
    lab.server.stop();
    restart(&lab.server);
    let old_and_held = lab.user("newcomer").posts_run(Order::shell("true"));
    // Receipts tell the time in whole seconds.
    sleep(Duration::from_millis(1100));
    lab.node().start();
    lab.admin().approves(&old_and_held.post);

    let run = lab.admin().posts_run(with_login_and_home(&lab, Order::session("tail -n 1")));
    run.wait_for_stdout("A test.");
    assert_eq!(live_logins(&lab).len(), 1);
    lab.user("carol").replies(&run.post, "What time is it?");
    run.wait_for_stdout("What time is it?");
    lab.admin().posts_stop(&run);

    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    assert_eq!(live_logins(&lab), [""; 0]);
    assert!(old_and_held.posts_from_node().is_empty());
    lab.thread_of(&run.post)
}

#[track_caller]
fn assert_dated(posts: &[Post], hours_from_now: i64) {
    let then = Timestamp::now() + SignedDuration::from_hours(hours_from_now);
    for post in posts {
        let date: Timestamp = format!("{}Z", post.date).parse().unwrap();
        assert!(date.duration_since(then).abs() < SignedDuration::from_hours(1), "{post:?}");
    }
}

#[test]
fn a_server_whose_clock_is_a_day_ahead_is_answered_in_its_own_time() {
    assert_dated(&assert_served_by(|server| server.start_with_clock("+1d")), 24);
}

#[test]
fn a_server_whose_clock_is_a_day_behind_is_answered_in_its_own_time() {
    assert_dated(&assert_served_by(|server| server.start_with_clock("-1d")), -24);
}

#[test]
fn a_server_whose_clock_is_set_back_is_still_served() {
    let lab = Lab::start();
    lab.server.stop();
    lab.server.start_with_clock("-1d");
    assert_eq!(lab.admin().posts_run(Order::shell("echo not history")).output(), "not history\n");
}

fn in_zone(zone: &str) -> impl Fn(&Server) {
    move |server| {
        server.execute("REPLACE INTO config(name, value, mtime) VALUES('timeline-utc', 0, now())");
        server.start_in_zone(zone);
    }
}

#[test]
fn a_server_that_shows_local_time_behind_utc_is_served() {
    assert_dated(&assert_served_by(in_zone("NST3:30")), 0);
}

#[test]
fn a_server_that_shows_local_time_ahead_of_utc_is_served() {
    assert_dated(&assert_served_by(in_zone("NPT-5:45")), 0);
}
