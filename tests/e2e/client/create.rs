//! `ocx2 create` and `ocx2 check`.

use ocx_tests::{Thread, example, examples_dir, json};

use super::*;

#[test]
fn either_kind_of_user_runs_the_make_pattern_in_the_forum_and_on_a_ticket() {
    let lab = lab();
    let make = examples_dir().join("patterns/make.json");
    let pinned =
        Shell::of(&lab, "ada").run(&["pattern", "put", "make", make.to_str().unwrap()]).line();
    for login in [WEB, PUSHER] {
        let shell = Shell::of(&lab, login);
        let Thread::Ticket(ticket) = lab.admin().opens_ticket("Broken?").thread else { panic!() };
        for place in [&[][..], &["--in", &ticket[..10]]] {
            let done = shell.run(&[&["create", &pinned, "--of", "dev", "--wait"], place].concat());

            assert!(done.output().ends_with("4 of 4 years are right\n"), "{done:?}");
            done.assert_ends(
                0,
                &[&format!("Started on lab-1 at check-in {:.12}", lab.dev), "Passed"],
            );
            let post = lab.server.posts().into_iter().rfind(|it| it.sender == login).unwrap();
            assert_eq!(post.thread == Thread::Ticket(ticket.clone()), !place.is_empty());
            assert_eq!(lab.run(post).stdout(), done.stdout);
        }
    }
}

#[test]
fn waiting_gives_each_stream_its_log_and_each_end_its_code() {
    let lab = lab();
    let shell = Shell::of(&lab, WEB);
    let wait =
        |order: Order| shell.run(&["create", "--wait", "--file", &shell.file(&order.json())]);

    let failing = wait(Order::shell("echo '<out> & \"'; echo err >&2; exit 7"));
    failing.assert_ends(7, &["\nerr\n", "Failed: exit 7"]);
    assert_eq!(failing.stdout, "<out> & \"\n");
    wait(Order::shell("kill -SEGV $$")).assert_ends(139, &["SIGSEGV"]);
    wait(Order::shell("").with("process.user", "stranger")).assert_ends(121, &["process.user"]);
    wait(Order::shell("").with("process.command", json!(["nonesuch"])))
        .assert_ends(122, &["nonesuch"]);
    wait(Order::shell("hold").with("limits.wall", "1s")).assert_ends(124, &["wall"]);
    wait(Order::shell("").with("limits.wal", "1s")).assert_ends(125, &["did you mean"]);
}

#[test]
fn arguments_go_on_top_of_the_pattern_and_a_dry_run_needs_no_server() {
    let lab = quiet_lab();
    let shell = Shell::new(&lab);
    let arguments = "create --file - --dry-run --json --node lab-2 --of 1.10 --objective Lint. \
                     --set process.env.JOBS=4 --set limits.pids=64 --unset limits.wall -- make -k lint";
    let arguments: Vec<_> = arguments.split_whitespace().collect();
    let run = shell.feed(&arguments, example("patterns/make.json").as_bytes()).json();

    assert_eq!((&run["node"], &run["objective"]), (&json!("lab-2"), &json!("Lint.")));
    assert_eq!(
        (&run["workspace"][2]["of"], &run["limits"]),
        (&json!("1.10"), &json!({"pids": 64}))
    );
    assert_eq!(run["process"]["command"], json!(["make", "-k", "lint"]));
    assert_eq!(run["process"]["env"]["JOBS"], "4");
    assert!(lab.server.front.requests().is_empty());
}

#[test]
fn a_run_that_a_node_would_refuse_is_not_posted() {
    let lab = quiet_lab();
    let shell = Shell::of(&lab, WEB);
    let file = shell.file(&Order::shell("").json());
    let empty = shell.file("{}");
    for (arguments, words) in [
        (&[&file, "--set", "sandbox.read_write[]=/etc"][..], "outside this run's workspace"),
        (&[&file, "--of", "dev"], "no checkout step"),
        (&[&file, "--in", "abcdef"], "no single post or ticket"),
        (&[&empty], "--node"),
    ] {
        shell.run(&[&["create", "--file"], arguments].concat()).assert_ends(1, &[words]);
    }
    assert!(lab.server.posts().is_empty());
}

#[test]
fn a_held_run_is_said_to_be_held_and_is_followed_once_approved() {
    let lab = lab();
    let shell = Shell::of(&lab, "newcomer");
    let mut job =
        shell.start(&["create", "-w", "-f", &shell.file(&Order::shell("echo in").json())]);
    job.wait_until_it_prints("awaits a moderator");
    assert_eq!(
        shell.run(&["runs", &lab.server.posts()[0].hash, "--json"]).json()[0]["state"],
        "held"
    );

    lab.admin().approves(&lab.server.posts()[0]);
    assert_eq!(job.finish().output(), "in\n");
}

#[test]
fn check_gives_the_nodes_own_refusal_with_file_and_line() {
    let lab = lab();
    let shell = Shell::new(&lab);
    let post = example("check.md").replace(r#"["$$workspace$$"]"#, r#"["/etc"]"#);
    let good = shell.file(&example("check.md"));
    let bad = shell.file(&post);
    let ocx_tests::End::Refused(why) = lab.admin().posts_run(&post).wait_for_end() else {
        panic!()
    };

    let checked = shell.run(&["check", &bad, &good]);
    checked.assert_ends(1, &[&format!("{bad}:13: {why}")]);
    assert_eq!(checked.stdout, format!("{good}: a valid run for \"lab-1\"\n"));
    assert_eq!(shell.run(&["check", "--json", &bad]).json_lines()[0]["line"], 13);
    assert_eq!(shell.run(&["check", "--schema"]).json()["oneOf"][0]["title"], "run");
}
