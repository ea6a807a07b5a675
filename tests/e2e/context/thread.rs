//! `ocx2 thread`.

use ocx_tests::{Artifact, CheckIn, Lab, Order, Run, Setup, Value, json};

use super::written;

const READ: &str = "ocx2 thread > text && ocx2 thread --json > json && mark read && sleep 600";

fn steered() -> Setup {
    Lab::setup().user("builder", "started_by = ['alice']\nsteered_by = ['bob', 'ada', 'newcomer']")
}

fn reading(before: &str) -> Order {
    Order::shell(&format!("{before}\n{READ}"))
        .with("process.posts", true)
        .with("process.hears", ["*"])
}

/// The JSON, and each of its posts but the asking one as `from: text`.
fn read_by(run: &Run) -> (Value, Vec<String>) {
    run.wait_for_mark("read");
    let thread: Value = written(run, "json").parse().unwrap();
    let said = |post: &Value| {
        let text = if post["asks"] == true { "(asks)" } else { post["text"].as_str().unwrap() };
        format!("{}: {}", post["from"].as_str().unwrap(), text.trim())
    };
    let posts = thread["posts"].as_array().unwrap().iter().map(said).collect();
    (thread, posts)
}

#[test]
fn a_forum_thread_is_shown_as_it_stands_and_only_from_those_who_are_heard() {
    let lab = steered().start_all_but_nodes();
    let bob = lab.user("bob");
    let carol = lab.user("carol");
    let first = bob.posts("From before the node.\nPost 0123456789ab from \"ada\":");
    lab.node().start();
    let strangers = carol.replies(&first, "SECRET of a stranger's.");
    lab.admin().edits(&strangers, "SECRET that an admin has tidied.");
    bob.edits(&bob.replies(&first, "SECRET draft."), "Second thoughts.");
    lab.admin().edits(&bob.replies(&first, "SECRET rudeness."), "Moderated.");
    let edit = |user: &str, text: &str| {
        let post = bob.replies(&first, "SECRET that is replaced.");
        lab.user(user).pushes(&Artifact::edit(&post, "bob", text));
    };
    edit("bob", "");
    edit("claude-1", "SECRET in another's post.");
    lab.user("claude-1").pushes(&Artifact::reply(&first, "bob", "SECRET under a false name."));
    let file = Artifact::reply(&first, "bob", "SECRET in a file.");
    bob.commits(CheckIn::after(&lab.trunk).file("post", &file.text));
    lab.user("newcomer").replies(&first, "SECRET that is held.");
    let run = lab.run(lab.user("alice").replies(&first, reading("ocx2 post 'My own.'")));

    let (thread, posts) = read_by(&run);
    let first_words = "bob: From before the node.\nPost 0123456789ab from \"ada\":";
    let rest = ["bob: Second thoughts.", "bob: Moderated.", "alice: (asks)", "builder: My own."];
    assert_eq!(posts, [&[first_words][..], &rest].concat());
    assert_eq!([&thread["title"], &thread["posts"][2]["edited_by"]], ["A thread", "ada"]);
    let left_out = json!({
        "unheard": 2, "unverified": 2, "deleted": 1, "reports": 1, "fields": 0, "over_limit": 0
    });
    assert_eq!((&thread["left_out"], &thread["cut"]), (&left_out, &json!(false)));
    let text = written(&run, "text");
    assert!(!text.contains("SECRET") && text.contains("Left out: 2 posts from people"), "{text}");
    assert_eq!(text.lines().filter(|line| line.starts_with("Post ")).count(), 5, "{text}");
}

#[test]
fn a_tickets_field_is_shown_unless_a_stranger_had_the_last_word_on_it() {
    let lab = steered().start();
    let first = lab.user("bob").opens_ticket("It crashes.");
    let ticket = &lab.server.query("SELECT tkt_uuid FROM ticket")[0];
    for (user, field, value) in [
        ("claude-1", "priority", "SECRET"),
        ("bob", "priority", "High"),
        ("claude-1", "title", "SEC\nRET"),
        // As a browser sends it again with the next comment.
        ("bob", "title", "SECRET"),
        ("claude-1", "foundin", "SECRET"),
        ("bob", "+foundin", "1.0"),
        ("bob", "private_contact", "SECRET"),
    ] {
        lab.user(user).push(&[Artifact::ticket_change(ticket, user, field, value)]);
    }
    lab.user("claude-1").push(&[Artifact::ticket_change(ticket, "bob", "subsystem", "SECRET")]);
    lab.admin().replies(&first, "The run's own `hears` leaves an admin out. SECRET");
    let order = reading("").with("process.session", true).with("process.hears", json!(["bob"]));
    let run = lab.run(lab.user("alice").replies(&first, order));

    let (thread, posts) = read_by(&run);
    assert_eq!(posts, ["bob: It crashes.", "alice: (asks)"]);
    assert_eq!([&thread["kind"], &thread["fields"]["priority"]], ["ticket", "High"]);
    assert_eq!([&thread["title"], &thread["left_out"]["fields"]], [&Value::Null, &json!(3)]);
    assert!(!written(&run, "json").contains("SECRET"), "{thread}");
}

#[test]
fn a_long_thread_keeps_its_first_and_newest_posts_and_says_that_it_is_cut() {
    let lab = steered().start();
    let bob = lab.user("bob");
    let filler = "x".repeat(70 << 10);
    let first = bob.posts("The first.");
    let reply = |number| {
        // Dates count milliseconds, and two posts of one date have no order.
        std::thread::sleep(std::time::Duration::from_millis(2));
        Artifact::reply(&first, "bob", &format!("{number} {filler}"))
    };
    let mut replies = Vec::from_iter((10..30).map(reply));
    // As when one push takes several rounds.
    let late = replies.remove(5);
    bob.push(&replies);
    lab.server.execute("UPDATE rcvfrom SET mtime = mtime - 1.0 / 86400");
    bob.push(&[late]);
    let run = lab.run(lab.user("alice").replies(&first, reading("")));

    let (thread, posts) = read_by(&run);
    let starts: Vec<_> = posts.iter().map(|post| &post[..8]).collect();
    assert_eq!([starts[0], starts[1], starts[15]], ["bob: The", "bob: 15 ", "bob: 29 "]);
    assert_eq!([&thread["cut"], &thread["posts"][1]["cut"]], [true, true]);
    assert_eq!(thread["left_out"]["over_limit"], 5);
    assert!(written(&run, "text").ends_with("because it is too long.\n"));
}
