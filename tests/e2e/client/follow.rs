//! `ocx2 watch`, `stop` and `runs`.

use ocx_tests::{Artifact, End, Value, json};

use super::*;

fn ended(run: &str, node: &str) -> String {
    let report =
        json!({"ocx": 1, "kind": "ended", "node": node, "run": run, "reason": "exited", "exit": 0});
    format!("**Passed**\n\n```json\n{report}\n```\n")
}

#[test]
fn either_kind_of_user_lists_watches_and_stops_a_run_in_the_forum_and_on_a_ticket() {
    let lab = lab();
    for (login, on_ticket) in [(WEB, false), (WEB, true), (PUSHER, false), (PUSHER, true)] {
        let shell = Shell::of(&lab, login);
        let admin = lab.admin();
        let first = if on_ticket { admin.opens_ticket("Here") } else { admin.posts("Here") };
        let id = shell.creates(&Order::shell("echo begun; hold"), &["--in", &first.hash]);
        let run = lab.run(lab.post(&id)).holding();
        assert_eq!(run.post.thread, first.thread);

        let live = shell.run(&["runs", "--live", "--json"]).json();
        let [listed] = &live.as_array().unwrap()[..] else { panic!("{live}") };
        assert_eq!([&listed["run"], &listed["state"], &listed["by"]], [&id, "running", login]);
        let watch = shell.start(&["watch", "--json", listed["url"].as_str().unwrap()]);
        let stopped = shell.run(&["stop", &id[..8], "--wait", "--json"]).json();
        assert_eq!(
            (&stopped["state"], run.wait_for_end()),
            (&json!("stopped"), End::Stopped(login.into()))
        );

        let watched = watch.finish();
        let events = watched.json_lines();
        let kinds: Value = events.iter().map(|event| event["kind"].clone()).collect();
        assert_eq!((watched.code, kinds), (120, json!(["posted", "started", "log", "ended"])));
        assert_eq!([&events[2]["head"], &events[3]["by"]], ["begun\n", login]);
        shell.run(&["stop", &first.hash]).assert_ends(0, &["already ended"]);
    }
    let table = Shell::of(&lab, WEB).run(&["runs", "--limit", "3"]).line();
    assert_eq!(
        table.lines().filter(|row| row.contains("  stopped  lab-1  ")).count(),
        3,
        "{table}"
    );
}

#[test]
fn only_its_sender_or_an_admin_gets_to_post_a_stop() {
    let lab = lab();
    let run = lab.user("alice").posts_run(Order::shell("hold")).holding();

    Shell::of(&lab, WEB).run(&["stop", run.id()]).assert_ends(1, &["alice's"]);
    assert!(lab.server.posts().iter().all(|post| post.sender != WEB));
    Shell::of(&lab, "ada").run(&["stop", run.id()]).output();
    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
}

#[test]
fn an_edited_run_is_still_found_and_stopped_by_a_user_who_cannot_read_artifacts() {
    let lab = lab();
    let shell = Shell::of(&lab, WEB);
    let run = lab.user(WEB).posts_run(Order::shell("hold")).holding();
    let edit = lab.user(WEB).edits(&run.post, "Never mind.");

    assert_eq!(shell.run(&["stop", &edit.hash, "--json"]).json()["run"], run.id());
    assert_eq!(run.wait_for_end(), End::Stopped(WEB.into()));
}

#[test]
fn a_thread_with_several_live_runs_names_none() {
    let lab = quiet_lab();
    let shell = Shell::of(&lab, WEB);
    let thread = lab.admin().posts("Here").hash;
    shell.run(&["watch", &thread]).assert_ends(125, &["no run"]);
    let ids = ["lab-1", "lab-2"]
        .map(|node| shell.creates(&Order::shell(""), &["--in", &thread, "--node", node]));

    shell.run(&["stop", &thread]).assert_ends(1, &[&ids[0][..12], &ids[1][..12]]);
    assert_eq!(shell.run(&["stop", &thread, "--node", "lab-2", "--json"]).json()["run"], ids[1]);
}

#[test]
fn an_end_that_someone_else_types_or_edits_in_does_not_count() {
    let lab = lab();
    let shell = Shell::of(&lab, WEB);
    let run = lab.user(WEB).posts_run(Order::shell("hold; exit 3")).holding();
    lab.server.execute("UPDATE user SET info = 'lab-1' WHERE login = 'carol'");
    lab.user("carol").replies(&run.post, ended(run.id(), "lab-1"));
    lab.admin().edits(&run.answers()[0], ended(run.id(), "lab-1"));

    let mut watch = shell.start(&["watch", run.id()]);
    watch.wait_until_it_prints("Ignored a report by carol");
    assert_eq!(shell.run(&["runs", "--json"]).json()[0]["state"], "running");
    run.release();
    watch.finish().assert_ends(3, &[]);
}

#[test]
fn an_admin_sees_through_an_end_pushed_in_the_nodes_name() {
    let lab = quiet_lab();
    let run = lab.admin().posts(Order::shell(""));
    lab.user("bob").pushes(&Artifact::reply(&run, "lab-1", &ended(&run.hash, "lab-1")));
    let state = |login| Shell::of(&lab, login).run(&["runs", "--json"]).json()[0]["state"].clone();

    assert_eq!(state("ada"), "posted");
    // The limit that the manual states: nobody else is shown the receipt.
    assert_eq!(state(WEB), "passed");
}

#[test]
fn a_node_that_posts_under_another_login_is_believed_once_that_is_named() {
    let lab = quiet_lab();
    let shell = Shell::of(&lab, WEB);
    let run = lab.admin().posts(Order::shell("").with("node", "big"));
    lab.user("lab-2").replies(&run, ended(&run.hash, "big"));
    assert_eq!(shell.run(&["runs", "--json"]).json()[0]["state"], "posted");

    shell.log_in(WEB, &["--node-login", "big=lab-2"]).output();
    shell.run(&["watch", &run.hash]).assert_ends(0, &["Passed"]);
}

#[test]
fn ctrl_c_leaves_the_run_going_and_says_how_to_stop_it() {
    let lab = lab();
    let shell = Shell::of(&lab, WEB);
    let mut job = shell.start(&["create", "-w", "-f", &shell.file(&Order::shell("hold").json())]);
    job.wait_until_it_prints("Started");
    job.interrupt();

    let run = lab.run(lab.server.posts().remove(0)).holding();
    job.finish().assert_ends(130, &[&format!("ocx2 stop {:.12}", run.id())]);
    run.release();
    assert_eq!(run.wait_for_end(), End::Exited(0));
}

#[test]
fn watching_only_reads_and_outlasts_the_servers_absence() {
    let lab = quiet_lab();
    let shell = Shell::of(&lab, PUSHER);
    let run = lab.post(&shell.creates(&Order::shell(""), &[]));
    let before = lab.server.front.requests().len();
    let mut watch = shell.start(&["watch", &run.hash]);
    watch.wait_until_it_prints("for lab-1");

    lab.server.stop();
    watch.wait_until_it_prints("trying again");
    lab.server.start();
    lab.user("lab-1").replies(&run, ended(&run.hash, "lab-1"));
    watch.finish().assert_ends(0, &["Passed"]);
    let requests = lab.server.front.requests().split_off(before);
    assert!(requests.iter().all(|request| request.starts_with("GET ")), "{requests:#?}");
}

#[test]
fn other_peoples_text_puts_no_escape_on_the_terminal() {
    let lab = quiet_lab();
    let shell = Shell::of(&lab, WEB);
    let loud = "red\u{1b}[31m\u{9b}2J\u{202e}";
    let run = lab.admin().posts(Order::shell("").with("objective", loud));
    lab.user("carol").replies(&run, loud);
    lab.user("lab-1").replies(&run, format!("{loud}{}", ended(&run.hash, "lab-1")));

    for arguments in
        [&["runs"][..], &["runs", "--json"], &["watch", &run.hash], &["watch", "--json", &run.hash]]
    {
        let outcome = shell.run(arguments);
        let shown = format!("{}{}", outcome.output(), outcome.stderr);
        assert!(shown.contains("red\\u001b[31m"), "{shown}");
        assert!(!shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
}
