//! `ocx2 post`, outside a run and inside.

use ocx_tests::json;

use super::*;

#[test]
fn either_kind_of_user_posts_in_the_forum_and_on_a_ticket() {
    let lab = quiet_lab();
    for login in [WEB, PUSHER] {
        let shell = Shell::of(&lab, login);
        let thread = lab.post(&shell.run(&["post", "--title", "A <title>", "Hello"]).line());
        for first in [thread, lab.admin().opens_ticket("A ticket")] {
            let said = shell.run(&["post", "- a \\ <b>&amp;", "--in", &first.hash]).line();
            let piped = shell.feed(&["post", "--in", &first.hash, "--json"], b"a\xff\0\nb").json();
            for (hash, text) in [
                (&*said, "- a \\ <b>&amp;"),
                (piped["post"].as_str().unwrap(), "a\u{fffd}\u{fffd}\nb"),
            ] {
                let post = lab.post(hash);
                assert_eq!(
                    (&*post.sender, &*post.text, &post.thread),
                    (login, text, &first.thread)
                );
            }
        }
    }
}

#[test]
fn a_post_that_cannot_be_made_says_why() {
    let lab = quiet_lab();
    lab.server.add_users(&[("rita", "2or")]);
    let shell = Shell::of(&lab, "rita");
    let first = lab.admin().posts("Hello").hash;
    let ticket = lab.admin().opens_ticket("Hello").hash;

    shell.run(&["post", "text"]).assert_ends(1, &["--in", "--title"]);
    shell.run(&["post", "--in", &first, " "]).assert_ends(1, &["empty"]);
    shell
        .run(&["post", "--in", &first, "text"])
        .assert_ends(1, &["rita may not post in the forum"]);
    shell.run(&["post", "--in", &ticket, "text"]).assert_ends(1, &["capability c"]);
    assert_eq!(lab.server.posts().len(), 2);
}

#[test]
fn a_user_who_may_only_sync_can_start_and_stop_a_run_and_is_told_why_not_follow_it() {
    let lab = lab();
    lab.server.execute("UPDATE user SET cap = 'i' WHERE login = 'pete'");
    let shell = Shell::of(&lab, PUSHER);
    let run = lab.run(lab.post(&shell.creates(&Order::shell("hold"), &[]))).holding();

    shell.run(&["watch", run.id()]).assert_ends(125, &["capability 2"]);
    shell.run(&["stop", run.id()]).output();
    assert_eq!(run.wait_for_end(), ocx_tests::End::Stopped(PUSHER.into()));
}

#[test]
fn inside_a_run_post_and_check_need_no_proc_home_or_network() {
    let lab = lab();
    let script = r#"
        ocx2 post '--- any text' && printf 'a\377b' | ocx2 post >/dev/null
        ocx2 post --in abcdef elsewhere; echo "$?"
        echo '{}' | ocx2 check -
    "#;
    let order = Order::shell(script)
        .with("process.posts", true)
        .with("process.env", json!({"PATH": "$$release$$:/usr/bin:/bin"}))
        .without("sandbox.proc");
    let run = lab.admin().posts_run(order);

    let output = run.output();
    let said = run.relayed();
    assert!(
        output.starts_with(&format!("{}\n1\nstandard input: a valid", said[0].hash)),
        "{output}"
    );
    assert_eq!(said.iter().map(|it| &*it.text).collect::<Vec<_>>(), ["--- any text", "a\u{fffd}b"]);
    assert!(run.stderr().contains("only in its own thread"), "{}", run.stderr());
}
