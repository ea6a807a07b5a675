//! Messages as people type them, in forum posts and in tickets.

use ocx_tests::{Artifact, End, Lab, Order};

fn hello() -> Order {
    Order::shell("echo hello")
}

#[test]
fn ordinary_typing_works() {
    let lab = Lab::start();
    let json = hello().json();
    let texts = [
        format!("No blank line:\n```JSON\n{json}\n```"),
        format!("~~~json\n{json}\n~~~\nThanks."),
        format!("```json\n{{\"other\": true}}\n```\n\n`````json\n{json}\n`````\n"),
    ];
    for run in texts.map(|text| lab.admin().posts_run(text)) {
        assert_eq!(run.output(), "hello\n");
    }
}

#[test]
fn crlf_works_in_forms_and_in_pushes() {
    let lab = Lab::start();
    let text = hello().to_string().replace('\n', "\r\n");
    let ada = lab.admin();

    for post in
        [ada.posts(&text), ada.opens_ticket(&text), ada.pushes(&Artifact::thread("ada", &text))]
    {
        assert_eq!(lab.run(post).output(), "hello\n");
    }
}

#[test]
fn a_run_in_a_reply_is_answered_below_that_reply() {
    let lab = Lab::start();
    let question = lab.user("carol").posts("Does it still say hello?");
    let run = lab.run(lab.admin().replies(&question, hello()));

    assert_eq!(run.output(), "hello\n");
    assert!(run.answers().iter().all(|post| post.in_reply_to.as_deref() == Some(run.id())));
}

#[test]
fn fossils_page_shows_the_answers_in_order_even_below_a_run_from_the_future() {
    let lab = Lab::start();
    let text = Order::shell("echo hel''lo").to_string();
    let run = lab.run(lab.admin().pushes(&Artifact::thread_dated(
        "2999-01-01T00:00:00.000",
        "ada",
        &text,
    )));
    assert_eq!(run.output(), "hello\n");

    let page = lab.user("carol").reads(&format!("forumpost/{}", run.id()));
    let places = ["A test.", "started", "hello", "exited"].map(|word| page.find(word));
    assert!(places[0].is_some() && places.is_sorted(), "{places:?} in {page}");
}

#[test]
fn a_back_dated_run_is_served() {
    let lab = Lab::start();
    let post = Artifact::thread_dated("2001-01-01T00:00:00.000", "ada", &hello().to_string());

    assert_eq!(lab.run(lab.admin().pushes(&post)).output(), "hello\n");
}

#[test]
fn a_ticket_gets_its_answers_as_comments_and_takes_a_stop() {
    let lab = Lab::start();
    let ticket = lab.user("carol").opens_ticket("It hangs.");
    let run = lab.run(lab.user("alice").replies(&ticket, Order::shell("echo begun; hold")));
    let run = run.holding();
    lab.admin().posts_stop(&run);

    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    assert_eq!(run.story(), ["started", "stdout", "ended"]);
    assert_eq!(lab.server.query("SELECT count(*) FROM ticketchng WHERE login = 'lab-1'"), ["3"]);
}

#[test]
fn each_of_a_tickets_comment_fields_can_hold_a_run() {
    let lab = Lab::start();
    let ticket = "0123456789abcdef0123456789abcdef01234567";
    for field in ["comment", "+comment", "icomment"] {
        let change = Artifact::ticket_change(ticket, "ada", field, &hello().to_string());
        assert_eq!(lab.run(lab.admin().pushes(&change)).output(), "hello\n");
    }
}

#[test]
fn senders_are_verified_in_tickets_too() {
    let lab = Lab::start();
    let ticket = "0123456789abcdef0123456789abcdef01234567";
    let forged = Artifact::ticket_change(ticket, "ada", "icomment", &hello().to_string());

    lab.run(lab.user("bob").pushes(&forged)).assert_refused(&["bob"]);
    lab.run(lab.user("carol").opens_ticket(hello())).assert_refused(&["carol"]);
}

#[test]
fn one_post_can_hold_a_run_for_each_node() {
    let lab = Lab::setup().second_node().start();
    let for_node = |name| Order::shell("echo $OCX_NODE").with("node", name);
    let run = lab
        .admin()
        .posts_run(["lab-1", "lab-2", "lab-3"].map(for_node).map(|it| it.to_string()).concat());

    assert_eq!(run.output(), "lab-1\n");
    assert_eq!(run.on("lab-2").output(), "lab-2\n");
    assert_eq!(lab.thread_of(&run.post).len(), 7);
}

#[test]
fn two_runs_for_one_node_are_refused_together() {
    let lab = Lab::start();
    lab.admin().posts_run(format!("{}\n{}", hello(), hello())).assert_refused(&["run"]);
}

#[test]
fn a_mistyped_message_is_refused_with_the_likely_cause() {
    let lab = Lab::start();
    let mistyped = |right: &str, wrong: &str| {
        lab.admin().posts_run(hello().to_string().replacen(right, wrong, 1))
    };

    mistyped(r#""A test.""#, "“A test.”").assert_refused(&["line", "column", "quote"]);
    mistyped(r#""always""#, r#""always","#).assert_refused(&["line", "column", "comma"]);
    mistyped(r#""cwd""#, r#""dir""#).assert_refused(&["process", "dir"]);
    mistyped(r#""cwd""#, r#""user""#).assert_refused(&["user"]);
    mistyped(r#""ocx": 1"#, r#""ocx": 2"#).assert_refused(&["ocx", "2"]);
}

#[test]
fn an_order_that_names_no_node_is_refused_once_by_each_and_rationed() {
    let lab = Lab::setup().second_node().node("refusals_per_hour = 1").start();
    let unnamed = hello().without("node");
    let run = lab.user("alice").posts_run(&unnamed);
    let capital = lab.admin().posts_run(unnamed.clone().with("Node", "lab-2"));
    let strangers = [(); 2].map(|()| lab.user("carol").posts_run(&unnamed));
    lab.server.execute("UPDATE user SET info = 'ocx-node' WHERE login = 'lab-1'");
    let a_nodes = lab.user("lab-1").posts(&unnamed);
    lab.settle();

    for node in ["lab-1", "lab-2"] {
        run.on(node).assert_refused(&["node", &format!("write \"node\": \"{node}\"")]);
        assert_eq!(strangers.each_ref().map(|it| it.on(node).answers().len()), [1, 0]);
    }
    capital.on("lab-2").assert_refused(&["Node", "did you mean"]);
    let threads = [&run.post, &capital.post, &a_nodes].map(|post| lab.thread_of(post).len());
    assert_eq!(threads, [3, 2, 1]);
    let answer = run.answers().remove(0);
    assert!(answer.text.contains("Editing the post does nothing"), "{}", answer.text);
    assert!(!answer.message().unwrap().to_string().contains("Editing"));
}

#[test]
fn a_stop_that_misses_names_the_threads_live_run() {
    let lab = Lab::start();
    let elsewhere = lab.admin().posts_run(Order::shell("hold")).holding();
    let run = lab.admin().posts_run(Order::shell("hold")).holding();
    let short = Order::stop(&run.id()[..12]);
    for stop in [Order::stop(&"0".repeat(64)), short, Order::stop(run.id()).without("node")] {
        lab.admin().replies(&run.post, stop);
    }
    let answers = run.wait_for("three answers", || Some(run.remarks()).filter(|it| it.len() == 3));

    for text in answers.into_iter().map(|post| post.text) {
        assert!(text.contains(&format!("live run is {}", run.id())), "{text}");
        assert!(text.contains("Editing the post") && !text.contains(elsewhere.id()), "{text}");
    }
    assert!(!run.has("ended"));
}
