//! `ocx2 pattern`, consent to a pattern, and the shipped agent.

use ocx_tests::{End, Value, example, json};

use super::*;

fn put(shell: &Shell, objective: &str) -> String {
    let pattern = Order::shell("").with("objective", objective).without("ocx").without("kind");
    shell.feed(&["pattern", "put", "job", "-"], pattern.json().as_bytes()).line()
}

#[test]
fn a_pattern_is_stored_by_form_or_by_push_and_read_back() {
    let lab = quiet_lab();
    let admin = Shell::of(&lab, "ada");
    let pusher = Shell::of(&lab, PUSHER);
    let web = Shell::of(&lab, WEB);
    web.run(&["pattern", "show", "job"]).assert_ends(1, &["no pattern job"]);

    for (writer, objective) in [(&pusher, "One `<b>` é"), (&admin, "Two"), (&pusher, "Three")] {
        let pinned = put(writer, objective);
        assert_eq!(put(writer, objective), pinned);
        assert_eq!(web.run(&["pattern", "show", &pinned]).json()["objective"], objective);
        let listed =
            json!({"name": "job", "hash": pinned[4..], "status": "new", "objective": objective});
        assert_eq!(web.run(&["pattern", "list", "--json"]).json(), json!([listed]));
    }
    assert_eq!(pusher.run(&["pattern", "show", "job", "--json"]).json()["status"], "accepted");
    assert!(admin.run(&["pattern", "list"]).output().contains("  changed  Three"));

    web.feed(&["pattern", "put", "job", "-"], b"{}").assert_ends(1, &["may not write the wiki"]);
    admin
        .feed(&["pattern", "put", "job", "-"], b"{\n\"nod\": 1}")
        .assert_ends(1, &["input:2: nod"]);
    Shell::of(&lab, "carol").run(&["pattern", "list"]).assert_ends(1, &["capability j"]);
}

#[test]
fn without_a_terminal_a_new_or_changed_pattern_must_be_named_by_its_hash() {
    let lab = quiet_lab();
    let writer = Shell::of(&lab, PUSHER);
    let user = Shell::of(&lab, WEB);
    let first = put(&writer, "As agreed");
    assert!(user.run(&["create", "job", "--dry-run"]).output().contains("As agreed"));
    user.feed(&["create", "job"], b"y\n").assert_ends(1, &["is new", "As agreed", &first]);
    user.run(&["create", &first[..4 + 15]]).assert_ends(2, &["16 digits"]);
    assert!(lab.server.posts().is_empty());

    user.run(&["create", &first]).output();
    user.run(&["create", "job"]).output();

    let second = put(&writer, "Something else");
    user.run(&["create", "job"]).assert_ends(1, &["has changed", "Something else", &second]);
    user.run(&["create", &first]).assert_ends(1, &[&second]);
    let posts = lab.server.posts();
    assert!(posts.len() == 2 && posts.iter().all(|post| post.text.contains("As agreed")));
}

#[test]
fn at_a_terminal_a_new_pattern_is_shown_and_needs_a_yes() {
    let lab = quiet_lab();
    let user = Shell::of(&lab, WEB);
    put(&Shell::of(&lab, PUSHER), "As agreed");
    for (answer, code, posts) in [("", 1, 0), ("y", 0, 1)] {
        let mut terminal = user.at_terminal(&["create", "job"]);
        terminal.answers("[y/N]", answer);
        let (exit, screen) = terminal.finish();
        assert!(screen.contains("As agreed"), "{screen}");
        assert_eq!((exit, lab.server.posts().len()), (code, posts));
    }
    user.run(&["create", "job"]).output();
}

/// Posts its arguments and its input as JSON, and fails the first time.
const CLAUDE: &str = r#"#!/bin/sh -e
[ "$1 $3" = "-p --allowedTools" ]
curl -sSf -H "x-api-key: $ANTHROPIC_API_KEY" "$ANTHROPIC_BASE_URL/v1/messages"
printf '{"how": "%s", "id": "%s", "read": %s}' "$5" "$6" "$(tail -n 1)" | ocx2 post
[ -e ~/failed ] || { touch ~/failed; exit 1; }
"#;

#[test]
fn the_agent_pattern_resumes_the_first_conversation_that_succeeded() {
    let model = ocx_tests::Upstream::saying("");
    let service =
        format!("url = \"http://{}\"\nheader = \"x-api-key\"\nkey_file = \"key\"", model.host());
    let setup = setup()
        .user("claude-1", &format!("started_by = [{WEB:?}]"))
        .table("project.demo.user.claude-1.service.model", &service);
    let lab = with_users(setup.start());
    lab.stand_in("/usr/local/bin/claude", CLAUDE, 0o755);
    lab.node().private_file("key", "the-real-key\n");
    let admin = Shell::of(&lab, "ada");
    let web = Shell::of(&lab, WEB);
    admin.run(&["pattern", "put", "agent", &admin.file(&example("patterns/agent.json"))]).output();
    let run = lab.run(lab.post(&admin.run(&["create", "agent"]).line()));

    let mut watch = web.start(&["watch", run.id()]);
    for question in ["One?", "Two?"] {
        web.run(&["post", "--in", run.id(), question]).output();
    }
    run.wait_until_it_says("Two?");
    let turns: Vec<Value> = run.relayed().iter().map(|post| post.text.parse().unwrap()).collect();
    let hows: Vec<_> = turns.iter().map(|turn| &turn["how"]).collect();
    assert_eq!(hows, ["--session-id", "--session-id", "--resume"]);
    assert!(turns[0]["id"] != turns[1]["id"] && turns[1]["id"] == turns[2]["id"], "{turns:?}");
    assert_eq!(turns[2]["read"]["from"], WEB);
    assert_eq!(
        model.requests().iter().filter(|it| it.contains("x-api-key: the-real-key")).count(),
        3
    );

    watch.wait_until_it_prints("--resume");
    admin.run(&["stop", run.id()]).output();
    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    let conversation = watch.finish().stdout;
    assert!(conversation.contains("wendy:\n  One?\n") && conversation.contains("claude-1:\n"));
}
