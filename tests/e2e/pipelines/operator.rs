//! The operator's jobs, which `node.toml` adds to every check.

use ocx_tests::{CheckIn, Lab, Said};

use super::*;
use crate::client::shell::Shell;

#[test]
fn it_checks_a_check_in_with_no_file_and_no_branch_can_drop_it() {
    let lab = start(with_job(Lab::setup(), &format!("test ! -e broken; {HOLD}")));
    let shell = Shell::of(&lab, "carol");
    lab.wait_for("the board", || board::on_board(&lab, "index.json").parse::<Value>().ok());
    lab.node().crash();
    let bare = lab.user("bob").commits(CheckIn::after(&lab.trunk));
    let mut waiting = shell.start(&["runs", "--of", "trunk", "--wait"]);
    waiting.wait_until_it_prints("Waiting for");
    lab.node().start();
    release(&lab, "checks");
    waiting.finish().assert_ends(0, &[]);

    let own = after(&bare, "[job.checks]\nrun = 'true'\n").file("broken", "");
    let own = commit(&lab, own, "failed");
    post_saying(&lab, "rename this one");
    let skipping = after(&own, "[job.test]\nrun = 'true'\n").comment("[skip ci]");
    commit(&lab, skipping.file("broken", ""), "failed");
    assert_eq!(["checks", "test"].map(|job| runs_of(&lab, job).len()), [3, 0]);
}

#[test]
fn its_secret_waits_for_approval_on_a_pushers_commit() {
    let setup = Lab::setup().user("builder", "secrets.KEY = 'key'");
    let setup = with_job(setup, "test $KEY = the-secret");
    let lab = setup.table("project.demo.ci.job.checks", "secrets = 'KEY'").start_all_but_nodes();
    lab.node().private_file("key", "the-secret");
    lab.node().start();
    let checkin = lab.user("bob").commits(CheckIn::after(&lab.trunk));
    let approve = format!("@lab-1 approve {checkin:.12}");
    let waiting = post_saying(&lab, &approve);
    assert!(runs_of(&lab, "checks").is_empty());

    assert!(ask(&lab, "alice", Some(&waiting), &approve).starts_with("**Passed**"));
}

#[test]
fn its_schedule_checks_the_main_branchs_tip_again_and_again() {
    let setup = with_job(Lab::setup(), "test -e leap.c -a ! -e BRANCH");
    let lab = start(setup.table("project.demo.ci.job.checks", "schedule = '0 3 * * *'"));
    for runs in [1, 2] {
        lab.node().crash();
        lab.node().execute_in_store("UPDATE watch_look SET looked = looked - 3 * 86400000");
        lab.node().start();
        let has_ended = |run: &&Value| run["phase"] == "exited";
        lab.wait_patiently_for("a scheduled run", || {
            (runs_of(&lab, "checks").iter().filter(has_ended).count() >= runs).then_some(())
        });
    }
    assert_eq!(verdict(&lab, &lab.trunk), "passed");
    assert_eq!(marks(&lab, &lab.dev), "");
}

#[test]
fn one_that_lacks_a_grant_refuses_the_configuration_with_its_line() {
    let lab = start(with_job(Lab::setup(), "true"));
    let node = lab.node();
    node.edit_config("run = \"true\"", "run = \"true\"\nsecrets = 'KEY'");
    let text = fs::read_to_string(&node.config).unwrap();
    let line = text.lines().position(|line| line.starts_with("secrets")).unwrap() + 1;
    let place = format!("node.toml:{line}: project.demo.ci.job.checks.secrets");

    Said::by(&mut node.operator_command(&["reload"])).assert_failed(&[&place]);
    Said::by(&mut node.operator_command(&["doctor"])).assert_failed(&[&place]);
    node.crash();
    node.spawn();
    assert!(!node.wait_for_exit().success());
    let log = node.log();
    assert!(log.rsplit_once("ocx-node: ").unwrap().1.contains(&place), "{log}");
}

#[test]
fn a_leftover_trigger_lets_the_node_start_and_is_warned_of() {
    let keys = "pattern = 'gone.json'\nbranches = ['trunk']";
    let lab = Lab::setup().table("project.demo.trigger.old", keys).start();
    let node = lab.node();
    let advice = "[project.demo.ci.job.old]";

    assert!(node.wait_for_complaint_about("project.demo.trigger.old").contains(advice));
    assert!(node.operator(&["status"]).contains(advice));
    Said::by(node.command(0).arg("doctor")).assert_succeeded(&["warn  configuration", advice]);
}

#[test]
fn the_main_branch_turns_red_if_its_file_becomes_wrong_with_no_commit() {
    let lab = start(with_job(Lab::setup(), "true"));
    commit(&lab, after(&lab.trunk, "[job.nightly]\nrun = 'true'\n"), "passed");
    lab.node().crash();
    lab.node().edit_config("ci.job.checks", "ci.job.nightly");
    lab.node().start();
    post_saying(&lab, "rename this one");
}
