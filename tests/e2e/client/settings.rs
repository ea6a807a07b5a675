//! Settings of a server that change what a login sees or may do.

use ocx_tests::Artifact;

use super::*;

#[test]
fn a_login_that_is_shown_no_links_can_post_and_is_told_what_reading_takes() {
    let lab = lab();
    lab.server.set("auto-hyperlink", "0");
    let shell = Shell::of(&lab, WEB);
    let id = shell.creates(&Order::shell("echo unseen"), &[]);
    assert_eq!(lab.run(lab.post(&id)).output(), "unseen\n");

    let ticket = lab.admin().opens_ticket("A fault.");
    let before = lab.server.posts().len();
    shell.run(&["runs"]).assert_ends(1, &["capability h", "auto-hyperlink"]);
    shell.run(&["watch", &id]).assert_ends(125, &["capability h", "auto-hyperlink"]);
    shell.run(&["post", "--in", &ticket.hash, "text"]).assert_ends(1, &["auto-hyperlink"]);
    assert_eq!(lab.server.posts().len(), before);

    lab.server.execute("UPDATE user SET cap = cap || 'h' WHERE login = 'wendy'");
    assert_eq!(shell.run(&["watch", &id]).output(), "unseen\n");
}

#[test]
fn its_sender_can_stop_a_run_whose_thread_is_closed_and_nobody_else_can() {
    let lab = lab();
    let shell = Shell::of(&lab, WEB);
    let run = lab.run(lab.post(&shell.creates(&Order::shell("hold"), &[]))).holding();
    lab.admin().push(&[Artifact::closing(&run.post, "ada")]);
    let strangers = lab.user("carol").posts(Order::stop(run.id()));
    lab.wait_for("a refusal", || {
        lab.thread_of(&strangers).into_iter().find(|it| it.text.contains("neither an admin"))
    });

    let stopped = shell.run(&["stop", "--wait", "--json", run.id()]).json();
    assert_eq!(stopped["state"], "stopped");
    // Fossil 2.21 cannot close a thread.
    let is_closed = lab.admin().reads(&format!("forumpost/{}", run.id())).contains(" forumClosed");
    let stop = lab.post(stopped["post"].as_str().unwrap());
    assert_eq!(stop.thread != run.post.thread, is_closed);
}

#[test]
fn a_ticket_comment_that_a_moderator_holds_is_said_to_be_held() {
    let lab = quiet_lab();
    let ticket = lab.admin().opens_ticket("A fault.");
    let shell = Shell::of(&lab, WEB);
    let free = shell.run(&["post", "--in", &ticket.hash, "text"]);
    assert!(free.code == 0 && !free.stderr.contains("moderator"), "{free:?}");

    lab.server.set("modreq-tkt", "1");
    let file = shell.file(&Order::shell("true").json());
    let mut job = shell.start(&["create", "--wait", "--in", &ticket.hash, "--file", &file]);
    job.wait_until_it_prints("The post awaits a moderator");
}
