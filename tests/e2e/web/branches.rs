//! Which branches the page charts, and what it says of each.

use ocx_tests::{Artifact, Lab};

use super::Served;
use crate::pipelines::{HOLD, TWO_LINES, after, ask, commit, holding, verdict};

/// Each chart's branch and verdict, in order.
fn cards(served: &Served, path: &str) -> Vec<String> {
    let text_after = |html: &str, mark: &str| {
        html.split_once(mark).unwrap().1.split(['>', '<']).nth(1).unwrap().to_owned()
    };
    let card = |html| text_after(html, "<bdi") + " " + &text_after(html, "class=\"state");
    let page = served.as_operator(path).text;
    page.split("<article class=\"card").skip(1).map(card).collect()
}

#[track_caller]
fn close_and_see_it_leave(served: &Served, leaf: &str) {
    served.lab.user("bob").push(&[Artifact::tag(leaf, "bob", "closed", "yes")]);
    served
        .lab
        .wait_patiently_for("the chart to leave", || cards(served, "/").is_empty().then_some(()));
}

#[test]
fn a_red_branch_comes_before_twelve_newer_ones_and_what_has_no_room_is_counted() {
    let served = Served::with_ci(Lab::setup());
    let lab = &served.lab;
    commit(lab, after(&lab.trunk, TWO_LINES).file("broken", ""), "failed");
    let branch = |n| lab.user("bob").commits(after(&lab.trunk, TWO_LINES).branch(&format!("b{n}")));
    for checkin in Vec::from_iter((0..12).map(branch)) {
        assert_eq!(verdict(lab, &checkin), "passed");
    }

    let first = cards(&served, "/");
    let page = served.as_operator("/");
    assert_eq!((first.len(), first[0].as_str()), (12, "trunk failed"));
    assert!(page.text.contains("And 1 more, none of them red"), "{}", page.text);
    let more = page.links().into_iter().find(|link| link.contains("skip=")).unwrap();
    assert_eq!([first, cards(&served, &more)].concat(), cards(&served, "/?show=branches"));
    assert_eq!(cards(&served, "/?only=failures"), ["trunk failed"]);
}

#[test]
fn a_stopped_check_does_not_hide_the_verdict_and_a_closed_branch_leaves() {
    let served = Served::with_ci(Lab::setup());
    let lab = &served.lab;
    let red = commit(lab, after(&lab.trunk, TWO_LINES).file("broken", "").branch("b"), "failed");
    let slow = lab.user("bob").commits(after(&red, &format!("[job.test]\nrun = '{HOLD}'\n")));
    holding(lab, "test");
    assert_eq!(cards(&served, "/"), ["b failed"]);

    let run = crate::pipelines::runs_of(lab, "test").pop().unwrap();
    ask(lab, "ada", None, &format!("@lab-1 stop {}", run["id"].as_str().unwrap()));
    let is_said = || served.as_operator("/").text.contains("latest: stopped");
    lab.wait_for("the stop", || is_said().then_some(()));
    assert_eq!(cards(&served, "/?only=failures"), ["b failed"]);
    close_and_see_it_leave(&served, &slow);
}
