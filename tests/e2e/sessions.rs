//! Sessions, and `ocx2 post`.

use std::{fs, thread};

use ocx_tests::{Artifact, End, Lab, Order, Run, Value, json};

/// Prints its input. It fails if another process of the session is alive.
const ECHO: &str = "mkdir busy && cat && sleep 0.02 && rmdir busy";

/// Starts a session, and waits until its first process has been reported.
fn echoing(lab: &Lab, order: Order) -> Run<'_> {
    let run = lab.admin().posts_run(order);
    run.wait_for_stdout("A test.");
    run
}

/// Each line that its processes have read.
fn input_of(run: &Run) -> Vec<Value> {
    run.stdout().lines().map(|line| line.parse().unwrap()).collect()
}

/// Each post that it has heard, as `from: text`.
fn heard_by(run: &Run) -> Vec<String> {
    let said =
        |line: &Value| Some(format!("{}: {}", line["from"].as_str()?, line["text"].as_str()?));
    input_of(run).iter().filter_map(said).collect()
}

#[test]
fn each_post_starts_a_process_that_reads_exactly_two_lines() {
    let lab = Lab::start();
    let order = Order::session(ECHO);
    for run in [lab.admin().posts_run(&order), lab.run(lab.admin().opens_ticket(&order))] {
        let post = lab.user("carol").replies(&run.post, "Two \"lines\"\r\nof text.");
        run.wait_for_stdout("of text.");
        lab.admin().posts_stop(&run);

        assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
        let opening = json!({"run": run.id(), "objective": "A test."});
        let heard = json!({"post": post.hash, "from": "carol", "text": "Two \"lines\"\nof text."});
        assert_eq!(input_of(&run), [opening.clone(), opening, heard]);
        assert_eq!(run.story(), ["started", "stdout", "stdout", "ended"]);
    }
}

#[test]
fn a_burst_of_twenty_posts_is_delivered_once_each_in_order_without_overlap() {
    let lab = Lab::start();
    let run = echoing(&lab, Order::session(ECHO));
    thread::scope(|scope| {
        for (login, count) in [("alice", 7), ("bob", 7), ("carol", 6)] {
            let user = lab.user(login);
            let root = &run.post;
            scope.spawn(move || (0..count).for_each(|number| drop(user.replies(root, number))));
        }
    });
    lab.admin().replies(&run.post, "The last.");
    run.wait_for_stdout("The last.");

    let mut posted = lab.thread_of(&run.post).split_off(1);
    posted.retain(|post| post.sender != "lab-1");
    let posted: Vec<_> =
        posted.iter().map(|post| format!("{}: {}", post.user, post.text)).collect();
    assert_eq!(posted.len(), 21);
    assert_eq!(heard_by(&run), posted);
    assert_eq!(run.stderr(), "");
}

#[test]
fn its_own_posts_a_nodes_edits_forgeries_and_other_threads_are_not_heard() {
    let lab = Lab::setup().second_node().start();
    let earlier = lab.user("carol").posts("Before the run.");
    let order = Order::session("cat; ocx2 post 'Its own.' > /dev/null");
    let run = lab.run(lab.admin().replies(&earlier, order));
    let first = lab.user("carol").replies(&earlier, "First.");

    lab.user("carol").edits(&first, "An edit.");
    lab.user("carol").posts("Another thread.");
    lab.user("builder").replies(&run.post, "By its user.");
    lab.user("newcomer").replies(&run.post, "Held.");
    lab.user("bob").pushes(&Artifact::reply(&run.post, "alice", "Forged."));
    let elsewhere = Order::shell("echo By a node.").with("node", "lab-2");
    lab.run(lab.user("builder").replies(&run.post, elsewhere)).on("lab-2").wait_for_end();
    lab.user("bob").replies(&first, "Last.");
    run.wait_for_stdout("Last.");

    assert_eq!(heard_by(&run), ["carol: First.", "bob: Last."]);
    assert_eq!(run.relayed().len(), 3);
}

#[test]
fn a_post_is_heard_only_if_both_hears_and_steered_by_name_its_author() {
    let lab = Lab::setup().user("builder", r#"steered_by = ["alice", "bob"]"#).start();
    let run = echoing(&lab, Order::session(ECHO).with("process.hears", json!(["bob", "carol"])));
    for login in ["alice", "carol", "ada", "bob"] {
        lab.user(login).replies(&run.post, format!("I am {login}."));
    }
    run.wait_for_stdout("I am bob.");

    assert_eq!(heard_by(&run), ["bob: I am bob."]);
}

#[test]
fn a_session_that_names_no_hears_obeys_only_those_who_may_start_it() {
    let lab = Lab::setup().user("builder", r#"started_by = ["bob"]"#).start();
    let run = echoing(&lab, Order::shell(ECHO).with("process.session", true));
    for login in ["carol", "bob"] {
        lab.user(login).replies(&run.post, format!("I am {login}."));
    }
    run.wait_for_stdout("I am bob.");

    assert_eq!(heard_by(&run), ["bob: I am bob."]);
}

#[test]
fn a_post_of_a_megabyte_hangs_neither_a_process_that_reads_it_nor_one_that_does_not() {
    let lab = Lab::start();
    let ignores = lab.admin().posts_run(Order::session("echo unread"));
    let reads = Order::session("[ $(wc -c) -lt 1000000 ] || echo read it all");
    let reads = lab.run(lab.user("alice").replies(&ignores.post, reads));
    lab.user("bob").replies(&reads.post, "x".repeat(1_000_000));

    reads.wait_for_stdout("read it all");
    // Once for the run, once for the other session's post, and once for the large one.
    ignores.wait_for_stdout(&"unread\n".repeat(3));
}

#[test]
fn a_process_that_posts_nothing_has_its_stdout_kept_and_one_that_posts_does_not() {
    let lab = Lab::start();
    let script = "if grep -q speak; then ocx2 post spoken; echo noise; else echo printed; fi";
    let run = lab.admin().posts_run(Order::session(script).without("process.keep"));
    lab.user("carol").replies(&run.post, "Please speak.");
    lab.user("carol").replies(&run.post, "Well?");
    run.wait_for_stdout("printed\nprinted\n");

    assert_eq!(run.stdout(), "printed\nprinted\n");
    assert_eq!(run.relayed().len(), 1);
}

#[test]
fn a_process_that_neither_posts_nor_prints_still_leaves_an_answer() {
    let lab = Lab::start();
    let run = echoing(&lab, Order::session("grep -q Well || echo A test.").without("process.keep"));
    let before = run.posts_from_node().len();
    lab.user("carol").replies(&run.post, "Well?");

    run.wait_for("an answer", || run.posts_from_node().into_iter().nth(before));
    assert!(!run.has("ended"));
}

#[test]
fn a_process_that_fails_does_not_end_the_session_and_the_next_shares_its_workspace() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::session("echo >> turns; wc -l < turns; exit 1"));
    lab.user("carol").replies(&run.post, "Again.");
    run.wait_for_stdout("1\n2\n");

    assert!(!run.has("ended"));
}

#[test]
fn with_deliveries_input_one_process_reads_every_post_and_its_exit_ends_the_run() {
    let lab = Lab::start();
    let order = Order::session("head -n 3; exit 7").with("process.deliveries", "input");
    let run = lab.admin().posts_run(order);
    lab.user("carol").replies(&run.post, "One.");
    run.wait_for_message("started");
    lab.user("bob").replies(&run.post, "Two.");

    assert_eq!(run.wait_for_end(), End::Exited(7));
    assert_eq!(heard_by(&run), ["carol: One.", "bob: Two."]);
    assert_eq!(run.story(), ["started", "stdout", "ended"]);
}

#[test]
fn a_session_ends_at_each_of_its_limits() {
    let lab = Lab::start();
    let limited = |script, limit: &str, value: Value| {
        lab.admin().posts_run(Order::session(script).with(&format!("limits.{limit}"), value))
    };
    let runs = [
        ("wall", limited("true", "wall", json!("1s"))),
        ("idle", limited("true", "idle", json!("1s"))),
        ("turn_wall", limited("exec sleep 600", "turn_wall", json!("1s"))),
        ("max_turns", limited("echo turn", "max_turns", json!(2))),
    ];
    let counted = &runs[3].1;
    for text in ["One.", "Two.", "Three."] {
        lab.user("carol").replies(&counted.post, text);
    }

    for (limit, run) in &runs {
        assert_eq!(run.wait_for_end(), End::Budget(limit.to_string()));
    }
    assert_eq!(counted.stdout(), "turn\nturn\n");
}

#[test]
fn a_session_between_processes_takes_no_place_in_the_queue() {
    let lab = Lab::setup().node("max_processes = 1").start();
    let run = echoing(&lab, Order::session(ECHO));
    lab.settle();

    assert!(!run.has("ended"));
}

#[test]
fn a_session_between_processes_outlives_the_node_and_hears_what_it_missed() {
    let lab = Lab::start();
    let run = echoing(&lab, Order::session(ECHO));
    lab.user("carol").replies(&run.post, "Before.");
    run.wait_for_stdout("Before.");
    lab.node().crash();
    lab.user("carol").replies(&run.post, "Meanwhile.");
    lab.node().start();
    run.wait_for_stdout("Meanwhile.");

    assert_eq!(heard_by(&run), ["carol: Before.", "carol: Meanwhile."]);
}

#[test]
fn a_session_whose_process_died_with_the_node_says_so_and_goes_on() {
    let lab = Lab::start();
    let script = "tee input >> all; if grep -q Hang input; then hold; fi; cat input";
    let run = echoing(&lab, Order::session(script));
    lab.user("carol").replies(&run.post, "Hang.");
    run.wait_for_mark("holding");
    lab.node().crash();
    lab.node().start();
    lab.user("carol").replies(&run.post, "Next.");
    run.wait_for_stdout("Next.");

    assert_eq!(run.remarks().len(), 1, "{:?}", run.remarks());
    let delivered = fs::read_to_string(run.workspace().join("all")).unwrap();
    assert_eq!(delivered.matches("Hang.").count(), 1);
}

#[test]
fn sessions_that_answer_each_other_pause_until_a_person_posts() {
    let lab = Lab::setup().node("pause_after = 2").user("claude-1", "").start();
    let thread = lab.admin().posts("Talk among yourselves.");
    let session = |user: &str, hears: Value| {
        let order = Order::session("grep post && ocx2 post 'Quite so.' > /dev/null")
            .with("process.user", user)
            .with("process.hears", hears);
        let run = lab.run(lab.admin().replies(&thread, order));
        run.wait_for_message("started");
        run
    };
    let first = session("builder", json!(["carol", "claude-1"]));
    let second = session("claude-1", json!(["builder", "bob"]));
    let pauses = || first.remarks().iter().filter(|post| post.text.contains("pause")).count();

    lab.user("carol").replies(&thread, "Begin.");
    first.wait_for("the pause", || (pauses() > 0).then_some(()));
    lab.settle();
    assert_eq!(heard_by(&first), ["carol: Begin.", "claude-1: Quite so.", "claude-1: Quite so."]);
    assert_eq!(heard_by(&second), ["builder: Quite so.", "builder: Quite so."]);
    assert_eq!(pauses(), 1);

    lab.user("bob").replies(&thread, "Go on.");
    second.wait_for("the held post", || (heard_by(&second).len() >= 4).then_some(()));
    assert_eq!(heard_by(&second)[2..4], ["builder: Quite so.", "bob: Go on."]);
}

#[test]
fn ocx2_post_speaks_as_the_runs_user_from_an_argument_or_its_input() {
    let lab = Lab::start();
    let order = Order::shell("ocx2 post 'An argument.' && printf 'Some\\ninput.' | ocx2 post");
    let order = order.with("process.posts", true);
    for run in [lab.admin().posts_run(&order), lab.run(lab.admin().opens_ticket(&order))] {
        run.output();
        let said: Vec<_> =
            run.relayed().iter().map(|it| format!("{}: {}", it.user, it.text)).collect();
        assert_eq!(said, ["builder: An argument.", "builder: Some\ninput."]);
    }
}

#[test]
fn outside_a_session_a_process_may_not_post_unless_the_run_says_so() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("ocx2 post Hello. || echo denied"));

    assert_eq!(run.output(), "denied\n");
    assert!(run.relayed().is_empty());
}

#[test]
fn ocx2_post_is_limited_to_a_burst() {
    let lab = Lab::setup().node("posts_burst = 3\nposts_per_hour = 3").start();
    let script = "for n in 1 2 3 4 5; do ocx2 post $n > /dev/null || echo denied; done";
    let run = lab.admin().posts_run(Order::shell(script).with("process.posts", true));

    assert_eq!(run.output(), "denied\ndenied\n");
    assert_eq!(run.relayed().len(), 3);
}

#[test]
fn what_ocx2_post_sends_is_no_order_and_stays_in_its_thread() {
    let lab = Lab::setup().second_node().user("builder", r#"started_by = ["builder"]"#).start();
    let bystander = lab.user("builder").posts_run(Order::shell("hold")).holding();
    let elsewhere = lab.admin().posts_run(Order::session("true"));
    let hello = Order::shell("echo hello");
    let orders = [hello.clone(), hello.with("node", "lab-2"), Order::stop(bystander.id())];
    let orders = orders.map(|order| format!("~~~json\n{}\n~~~\n", order.json())).concat();
    let script = r#"ocx2 post "$ORDERS" && { OCX_RUN=$ELSEWHERE ocx2 post Misdirected. || true; }"#;
    let speaker = Order::shell(script)
        .with("process.posts", true)
        .with("process.env.ORDERS", orders.replace("$$", "$$dollar$$$$dollar$$"))
        .with("process.env.ELSEWHERE", elsewhere.id());
    let speaker = lab.run(lab.admin().replies(&bystander.post, speaker));
    speaker.output();
    let relayed = lab.run(speaker.wait_until_it_says("lab-2"));
    lab.settle();
    bystander.release();

    assert_eq!(bystander.wait_for_end(), End::Exited(0));
    assert!(relayed.answers().is_empty() && relayed.remarks().is_empty());
    assert!(relayed.on("lab-2").posts_from_node().is_empty());
    assert!(elsewhere.relayed().is_empty());
}
