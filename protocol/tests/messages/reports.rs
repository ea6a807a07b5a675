//! What a node writes.

use std::time::Duration;

use ocx_protocol::{fence::json_blocks, report::*};

use super::*;

#[test]
fn each_ending_has_its_words_and_its_fields() {
    let why = || "no room".to_owned();
    for (reason, words, fields) in [
        (
            Reason::Exited(Exit::Code(0)),
            "**Passed**: exit 0 after 3.2 s on lab-1.",
            json!({"reason": "exited", "exit": 0}),
        ),
        (
            Reason::Exited(Exit::Code(2)),
            "**Failed**: exit 2",
            json!({"reason": "exited", "exit": 2}),
        ),
        (
            Reason::Exited(Exit::Signal("SIGSEGV".into())),
            "**Failed**: killed by SIGSEGV",
            json!({"reason": "exited", "signal": "SIGSEGV"}),
        ),
        (
            Reason::Stopped { by: "al".into() },
            "**Stopped** by al",
            json!({"reason": "stopped", "by": "al"}),
        ),
        (
            Reason::Budget { limit: "wall".into() },
            "**Over budget**",
            json!({"reason": "budget", "limit": "wall"}),
        ),
        (
            Reason::Refused { why: why() },
            "**Refused** by lab-1: no room. Editing the post does nothing; post it anew.",
            json!({"reason": "refused", "why": why()}),
        ),
        (Reason::failed(why()), "**Could not run**", json!({"reason": "failed", "why": why()})),
        (Reason::Lost { why: why() }, "**Lost**", json!({"reason": "lost", "why": why()})),
    ] {
        let post = ended("lab-1", HASH, &reason, Some(Duration::from_millis(3210)));
        let mut message = json!({"ocx": 1, "kind": "ended", "node": "lab-1", "run": HASH});
        message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        assert!(post.starts_with(words), "{post}");
        assert_eq!(serde_json::from_str::<Value>(json_blocks(&post)[0].text).unwrap(), message);

        message["added_later"] = json!([1]);
        assert_eq!(reports_in(&fenced(message))[0].report, Report::Ended(reason));
    }
}

#[test]
fn queued_says_why_above_a_compact_block() {
    let post = queued("lab-1", HASH, "4 processes are running");
    let block = format!(
        "{{\n  \"ocx\": 1, \"kind\": \"queued\", \"node\": \"lab-1\",\n  \"run\": \"{HASH}\"\n}}"
    );
    assert_eq!(post, format!("**Queued** on lab-1: 4 processes are running.\n\n{}", fenced(block)));
    assert_eq!(
        reports_in(&post),
        [Posted { node: "lab-1".into(), run: HASH.into(), report: Report::Queued }]
    );
}

#[test]
fn started_links_to_the_check_in() {
    let values = [("checkin".to_owned(), HASH.to_owned())].into();
    let post = started("lab-1", HASH, &values, &["<b> is forked.".into()]);
    let words = format!(
        "**Started** on lab-1 at check-in [3f9a1c07be5d](/info/{HASH}).\n\n\\<b\\> is forked.\n"
    );
    assert!(post.starts_with(&words), "{post}");
    assert_eq!(reports_in(&post)[0].report, Report::Started { values });
}

#[test]
fn a_note_is_never_markup() {
    assert_eq!(note(None, "# a\r    1. *b*\n[c]: d"), "\\# a\n\n1\\. \\*b\\*\n\n\\[c\\]: d\n");
    assert_eq!(note(Some(HASH), "it has ended."), "Run 3f9a1c07be5d: it has ended.\n");
}

#[test]
fn logs_are_indented_around_the_count_of_what_was_left_out() {
    let kept = Kept { head: "a\r[x]: y".into(), left_out: 70, tail: "\0".into() };
    assert_eq!(
        logs(HASH, Some(2), Stream::Stderr, &kept),
        "**stderr** of run 3f9a1c07be5d, turn 2:\n\n    a\n    [x]: y\n\n*70 bytes left out*\n\n    \u{fffd}\n"
    );
    assert_eq!(logs_in(CHECK), None);
}

#[test]
fn relaying_changes_only_the_tag_of_what_could_be_a_message() {
    let ordinary = "# Plan\n\n```json\n{\"a\": 1}\n```\n\n```sh\nocx2 post\n```\n";
    assert_eq!(relayed(ordinary), ordinary);
    assert_eq!(relayed(CHECK), CHECK.replace("```json", "```text"));
    let spelled = CHECK.replace("ocx", "\\u006fcx");
    assert!(run_in(&spelled).is_ok() && json_blocks(&relayed(&spelled)).is_empty());
    let indented = format!("    {}", fenced(stop("lab-1")));
    assert!(json_blocks(relayed(&indented).trim()).is_empty());
}

#[test]
fn preparing_is_known_by_its_last_line_whatever_its_words() {
    let mark = format!("[ocx-preparing]: #lab-1/{HASH}");
    let posts = [preparing("lab-1", HASH, 2), format!("Other words.\r\n\r\n{mark}")];
    for post in posts {
        assert!(post.trim_end().ends_with(&mark), "{post}");
        assert_eq!(preparing_in(&post), Some(Preparing { node: "lab-1".into(), run: HASH.into() }));
    }
    assert_eq!(preparing_in("**Preparing** on lab-1: 2 steps come before its command."), None);
}

#[test]
fn an_ending_with_tokens_reads_as_one_without_them_does() {
    let reason = Reason::Exited(Exit::Code(0));
    let tokens = Tokens::reported(1_002_003, 40) + Tokens::estimate(5);
    let with = ended_using("lab-1", HASH, &reason, None, Some(tokens));
    let without = ended("lab-1", HASH, &reason, None);
    let words = "on lab-1. It used 1,002,048 tokens (1,002,003 input, 40 output, 5 estimated).\n";
    assert!(with.contains(words), "{with}");
    assert_eq!(reports_in(&with), reports_in(&without));
    assert_eq!([tokens_in(&with), tokens_in(&without)], [Some(tokens), None]);
}
