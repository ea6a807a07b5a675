//! What a login that may push can leave on a server must not run, or hold a node up.

use ocx_tests::{Artifact, CheckIn, Lab, Mishap, Order, Thread};
use sha1::{Digest, Sha1};

const EARLIER: &str = "2026-01-01T00:00:00.000";

#[test]
fn a_file_is_no_order_while_its_check_in_is_still_on_its_way() {
    let lab = Lab::start();
    let post = |word| Artifact::thread_dated(EARLIER, "ada", &Order::shell(word).to_string());
    assert_eq!(
        lab.run(lab.admin().pushes(&post("echo written offline"))).output(),
        "written offline\n"
    );

    // The first round of a large push: a file, and only the name of the check-in.
    let file = post("echo from a contributor's patch");
    let hash = file.hash();
    let text = &file.text;
    let checkin = "c".repeat(64);
    lab.admin().pushes_cards(&format!("file {hash} {}\n{text}igot {checkin}\n", text.len()));
    lab.run(lab.post(&hash)).assert_refused(&["file", "post it anew"]);
    lab.settle();
}

#[test]
fn an_old_phantom_holds_up_no_order_written_offline_and_shields_no_file() {
    let lab = Lab::start();
    let order = |word: &str| Order::shell(&format!("echo {word}")).to_string();
    let post = |word| Artifact::thread_dated(EARLIER, "ada", &order(word));
    let file = post("patch");
    // What an interrupted push leaves: the names of a file and of its check-in.
    lab.admin().pushes_cards(&format!("igot {}\nigot {}\n", file.hash(), "c".repeat(64)));
    // More than a server asks for at once.
    lab.user("bob").pushes_cards(&(0..600).map(|n| format!("igot {n:064}\n")).collect::<String>());

    assert_eq!(lab.run(lab.admin().pushes(&post("offline"))).output(), "offline\n");
    let Thread::Ticket(id) = lab.admin().opens_ticket("Soon.").thread else { unreachable!() };
    let comment = Artifact::ticket_change(&id, "ada", "icomment", &order("ticket")).dated(EARLIER);
    assert_eq!(lab.run(lab.admin().pushes(&comment)).output(), "ticket\n");

    // A fault of the server's delays an order, and does not refuse it.
    for page in ["/phantoms", "/raw?name=rid"] {
        lab.server.front.misbehave(Mishap::BadGateway, page, 1);
        let order = Artifact::thread_dated(EARLIER, "ada", &order(&page[1..4]));
        assert_eq!(lab.run(lab.admin().pushes(&order)).output().trim(), &page[1..4]);
        assert_eq!(lab.server.front.mishaps(), 1);
    }

    // That push is taken up again, and breaks off again.
    lab.run(lab.admin().pushes(&file)).assert_refused(&["file", "post it anew"]);
}

#[test]
fn a_delta_without_a_source_and_an_ambiguous_name_hold_nothing_up() {
    let lab = Lab::start();
    let bob = lab.user("bob");
    bob.pushes_cards(&format!("file {} {} 9\n1\n1:x1u0;\n", "a".repeat(64), "b".repeat(64)));
    let post = Artifact::thread("ada", &Order::shell("true").to_string()).text;
    let name = hex::encode(Sha1::digest(&post));
    bob.pushes_cards(&format!("file {name} {}\n{post}igot {name}{:024}\n", post.len(), 0));
    lab.node().wait_for_complaint_about(&name);
    lab.settle();
}

#[test]
fn a_cluster_of_names_that_never_come_does_not_keep_the_mirror_behind() {
    let lab = Lab::start();
    let check =
        || lab.admin().posts_run(Order::shell("cat n 2>&1; true").in_checkout_of("trunk")).output();
    check();
    lab.user("bob").push(&[Artifact::cluster((0..1500).map(|n| format!("{n:064}")))]);
    check();
    lab.user("bob").commits(CheckIn::after(&lab.trunk).file("n", "newest\n"));
    assert_eq!(check(), "newest\n");
}
