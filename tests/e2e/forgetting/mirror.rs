//! Runs and jobs get what the server has now.

use ocx_tests::{Artifact, CheckIn, End, Lab, Order, Value};

use crate::client::shell::Shell;
use crate::pipelines::board::on_board;
use crate::pipelines::{self, after, ask, commit, verdict, with_job};

fn in_trunk(lab: &Lab, script: &str) -> String {
    lab.admin().posts_run(Order::shell(script).in_checkout_of("trunk")).output()
}

fn hash_of_file(lab: &Lab, name: &str) -> String {
    let sql = format!(
        "SELECT uuid FROM blob JOIN mlink ON fid = rid JOIN filename USING(fnid) WHERE name = '{name}'"
    );
    lab.server.query(&sql).remove(0)
}

fn comparisons(lab: &Lab) -> usize {
    lab.node().log().matches("the mirror has dropped").count()
}

#[test]
fn a_shunned_file_leaves_runs_clones_at_once_and_comes_back_if_it_is_unshunned() {
    let lab = Lab::start();
    let leak = lab.user("bob").commits(CheckIn::after(&lab.trunk).file("key", "hunter2\n"));
    lab.user("bob").commits(CheckIn::after(&leak).file("a", "1"));
    let key = hash_of_file(&lab, "key");
    // A cluster takes it out of what each pull offers.
    let filler = (0..120).map(|n| Artifact::tag(&lab.dev, "bob", &format!("t{n}"), "x"));
    lab.user("bob").push(&filler.collect::<Vec<_>>());
    let read = format!("fossil artifact {key} 2>/dev/null; true");
    assert_eq!(in_trunk(&lab, &read), "hunter2\n");
    assert_eq!(comparisons(&lab), 0);

    lab.server.shun(&key);
    assert_eq!(in_trunk(&lab, &read), "");
    let free = "fossil sql '.mode list' 'PRAGMA repository.freelist_count'";
    assert_eq!(in_trunk(&lab, free), "0\n");
    let old = lab.admin().posts_run(Order::shell("cat key").in_checkout_of(&leak));
    assert!(old.wait_for_end() != End::Exited(0) && old.stdout().is_empty());

    lab.server.execute("DELETE FROM shun");
    assert_eq!(in_trunk(&lab, &read), "hunter2\n");
}

#[test]
fn a_file_that_was_shunned_while_the_node_was_down_reaches_no_job() {
    let lab = pipelines::lab();
    let file = "[job.show]\nmatrix.N = ['1', '2']\nrun = 'cat key; false'\n";
    commit(&lab, after(&lab.trunk, file).file("key", "hunter2\n"), "failed");
    assert!(ask(&lab, "bob", None, "@lab-1 retry trunk").contains("hunter2"));

    lab.node().crash();
    lab.server.shun(&hash_of_file(&lab, "key"));
    lab.server.rebuild();
    lab.node().start();
    let answer = ask(&lab, "bob", None, "@lab-1 retry trunk");
    assert!(answer.contains("0 of 2 jobs passed") && !answer.contains("hunter2"), "{answer}");
}

/// Has the server lose a check-in that has passed, and pushes that again. Gives its hash.
fn lose_and_push_again(lab: &Lab) -> String {
    let kept = commit(lab, CheckIn::after(&lab.trunk).file("n", "kept\n"), "passed");
    lab.server.back_up();
    let artifacts = CheckIn::after(&kept).file("n", "lost\n").into_artifacts("bob");
    let lost = artifacts.last().unwrap().hash();
    lab.user("bob").push(&artifacts);
    assert_eq!(verdict(lab, &lost), "passed");
    assert_eq!(in_trunk(lab, "cat n"), "lost\n");

    lab.server.go_back();
    assert_eq!(in_trunk(lab, "cat n"), "kept\n");
    wait_until_trunk_is_judged_by(lab, &kept);
    lab.user("bob").push(&artifacts);
    wait_until_trunk_is_judged_by(lab, &lost);
    lost
}

#[track_caller]
fn wait_until_trunk_is_judged_by(lab: &Lab, checkin: &str) {
    lab.wait_patiently_for(&format!("the board to judge trunk by {checkin}"), || {
        let index: Value = on_board(lab, "index.json").parse().ok()?;
        (index["branches"][0]["judged"] == checkin).then_some(())
    });
}

#[test]
fn trunk_follows_a_restored_server_and_what_is_pushed_again_has_its_verdict() {
    let lab = pipelines::start(with_job(Lab::setup(), "true"));
    lose_and_push_again(&lab);
    assert_eq!(Shell::of(&lab, "carol").run(&["runs", "--of", "trunk", "--wait"]).code, 0);
    assert_eq!(comparisons(&lab), 1);
}

#[test]
fn what_is_pushed_again_to_a_restored_server_is_marked_again() {
    let lab = pipelines::start(with_job(Lab::setup(), "true"));
    let lost = lose_and_push_again(&lab);
    assert_eq!(verdict(&lab, &lost), "passed");
}
