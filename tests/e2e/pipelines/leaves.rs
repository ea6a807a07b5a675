//! Which check-ins get a check: leaves, forks, branches of any name, and dates that mislead.

use ocx_tests::{CheckIn, Lab, Order};

use super::board::shown;
use super::*;
use crate::client::shell::Shell;

/// The run of the operator's job on a check-in.
fn run_on(lab: &Lab, checkin: &str) -> Option<Value> {
    let is_on_it = |run: &Value| run["objective"].as_str().unwrap().contains(&checkin[..12]);
    runs_of(lab, "checks").into_iter().find(is_on_it)
}

#[track_caller]
fn wait_for_phase(lab: &Lab, checkin: &str, phase: &str) {
    lab.wait_patiently_for(&format!("the job on {checkin} to be {phase}"), || {
        run_on(lab, checkin).filter(|run| run["phase"] == phase)
    });
}

fn on_one_slot(script: &str) -> Lab {
    start(with_job(Lab::setup().node("max_processes = 1"), script))
}

#[test]
fn each_open_leaf_of_a_watched_branch_is_checked_whatever_its_name() {
    let setup = with_job(Lab::setup(), r#"test "$OCX_BRANCH" = "$(cat name)""#);
    let lab = start(with_ci(setup, "branches = ['trunk', 'release-*']"));
    let bob = lab.user("bob");
    let shell = Shell::of(&lab, "carol");
    bob.commits(CheckIn::after(&lab.dev).file("a", "1"));
    bob.commits(CheckIn::after(&lab.trunk).branch("release-0").closed());
    for name in ["release-1<b>", "release-2/a b", "release-'$(x)&%41"] {
        commit(&lab, CheckIn::after(&lab.trunk).branch(name).file("name", name), "passed");
        shell.run(&["runs", "--of", name, "--wait"]).assert_ends(0, &[]);
    }
    // Fossil 2.27 finds nothing for a `?name=` that is not ASCII, so this is asked for by its hash.
    let accented = CheckIn::after(&lab.trunk).branch("release-é").file("name", "release-é");
    let accented = commit(&lab, accented, "passed");
    shell.run(&["runs", "--of", &accented, "--wait"]).assert_ends(0, &[]);
    assert_eq!(runs_of(&lab, "checks").len(), 4, "what was there at the start is history");
}

#[test]
fn a_newer_check_in_replaces_a_queued_one_but_not_a_running_one() {
    let lab = on_one_slot(HOLD);
    let bob = lab.user("bob");
    let first = bob.commits(CheckIn::after(&lab.trunk).file("a", "1"));
    holding(&lab, "checks");
    let second = bob.commits(CheckIn::after(&first).file("a", "2"));
    wait_for_phase(&lab, &second, "queued");
    let third = bob.commits(CheckIn::after(&second).file("a", "3"));
    wait_for_phase(&lab, &second, "stopped");
    wait_for_phase(&lab, &third, "queued");

    release(&lab, "checks");
    assert_eq!(verdict(&lab, &first), "passed");
    release(&lab, "checks");
    assert_eq!(verdict(&lab, &third), "passed");
    assert_eq!(marks(&lab, &second), "");
}

#[test]
fn a_push_of_500_check_ins_starts_one_check() {
    let lab = start(with_job(Lab::setup(), "cat n"));
    let tip = lab.user("bob").commits_in_one_push(&lab.trunk, 500);
    assert_eq!(verdict(&lab, &tip), "passed");
    assert_eq!(log_of(&lab, "checks"), "499\n");
    assert_eq!(runs_of(&lab, "checks").len(), 1);
}

#[test]
fn many_new_branches_are_checked_eight_at_a_time() {
    let lab = start(with_job(Lab::setup().node("max_processes = 9"), HOLD));
    lab.node().crash();
    let branch = |number| {
        let date = format!("2020-01-01T00:00:0{number}.000");
        let check_in = CheckIn::after(&lab.trunk).branch(&format!("b{number}")).dated(&date);
        lab.user("bob").commits(check_in)
    };
    let leaves: Vec<_> = (0..9).map(branch).collect();
    lab.node().start();
    holding(&lab, "checks");
    settle(&lab);
    assert_eq!(runs_of(&lab, "checks").len(), 8);
    assert_eq!(run_on(&lab, &leaves[0]), None);

    release(&lab, "checks");
    wait_for_phase(&lab, &leaves[0], "running");
}

#[test]
fn a_restart_neither_repeats_nor_misses_a_check_in() {
    let lab = start(with_job(Lab::setup(), "true"));
    let before = commit(&lab, CheckIn::after(&lab.trunk).file("a", "1"), "passed");
    lab.node().crash();
    lab.node().start();
    settle(&lab);
    lab.node().crash();
    let meanwhile = lab.user("bob").commits(CheckIn::after(&before).file("a", "2"));
    lab.node().start();

    assert_eq!(verdict(&lab, &meanwhile), "passed");
    assert_eq!(runs_of(&lab, "checks").len(), 2);
}

#[test]
fn each_leaf_of_a_forked_branch_gets_a_verdict() {
    let lab = on_one_slot("true");
    let bob = lab.user("bob");
    let busy = lab.admin().posts_run(Order::shell("hold")).holding();
    let [newest, older, oldest] = ["2023", "2022", "2021"].map(|year| {
        let date = format!("{year}-01-01T00:00:00.000");
        let checkin = bob.commits(CheckIn::after(&lab.trunk).file("a", year).dated(&date));
        wait_for_phase(&lab, &checkin, "queued");
        checkin
    });
    busy.release();
    assert_eq!([newest, older, oldest].map(|leaf| verdict(&lab, &leaf)), ["passed"; 3]);
}

#[test]
fn a_commit_from_the_past_or_the_future_is_checked_and_does_not_hide_the_next() {
    let lab = start(with_job(Lab::setup(), "test ! -e broken"));
    let shell = Shell::of(&lab, "carol");
    let past = CheckIn::after(&lab.trunk).file("broken", "").dated("2001-01-01T00:00:00.000");
    let past = commit(&lab, past, "failed");
    let future = commit(&lab, CheckIn::after(&past).dated("2099-01-01T00:00:00.000"), "passed");
    assert_eq!(shell.run(&["runs", "--of", "trunk", "--wait"]).code, 0);

    let present = commit(&lab, CheckIn::after(&future).file("broken", ""), "failed");
    let index = shown(&lab, &present, "failed");
    assert_eq!(index["branches"][0]["judged"], present);
    assert_eq!(shell.run(&["runs", "--of", &present]).code, 3);
}

#[test]
fn a_branch_is_not_green_by_a_parent_with_a_later_date_than_its_red_leaf() {
    let lab = start(with_job(Lab::setup(), "test ! -e broken"));
    let parent = commit(&lab, CheckIn::after(&lab.trunk), "passed");
    let leaf = CheckIn::after(&parent).file("broken", "").dated("2001-01-01T00:00:00.000");
    commit(&lab, leaf, "failed");
    assert_eq!(Shell::of(&lab, "carol").run(&["runs", "--of", "trunk", "--wait"]).code, 3);
}

#[test]
fn a_commit_is_checked_though_the_servers_clock_is_a_day_ahead_or_behind() {
    for offset in ["+1d", "-1d"] {
        let lab = with_job(Lab::setup(), "test ! -e broken").start_all_but_nodes();
        lab.server.execute("UPDATE user SET cap = 'ay' WHERE login = 'lab-1'");
        lab.server.stop();
        lab.server.start_with_clock(offset);
        lab.node().start();
        let shell = Shell::of(&lab, "carol");
        let gate = || shell.run(&["runs", "--of", "trunk", "--wait"]).code;

        let red = commit(&lab, CheckIn::after(&lab.trunk).file("broken", ""), "failed");
        assert_eq!(gate(), 3, "{offset}");
        commit(&lab, CheckIn::after(&red), "passed");
        assert_eq!(gate(), 0, "{offset}");
        post_saying(&lab, "green again");
    }
}
