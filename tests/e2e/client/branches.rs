//! `ocx2 runs --of`: whether a branch is green.

use ocx_tests::{Artifact, CheckIn, Lab, Order};

use super::shell::Shell;
use crate::triggers::{lab_checking, run_of, tag_of};

#[test]
fn a_script_learns_whether_a_branch_is_green_and_a_tag_alone_does_not_make_it_so() {
    let pattern = Order::shell("test ! -e fail").in_checkout_of("x").as_pattern();
    let lab = lab_checking(super::setup(), r#"branches = ["trunk"]"#, &pattern);
    let shell = Shell::of(&lab, "bob");
    let bob = lab.user("bob");
    let checked = |check_in| {
        let checkin = bob.commits(check_in);
        lab.wait_for("a tag", || tag_of(&lab, &checkin));
        checkin
    };
    let code = |of: &str| shell.run(&["runs", "--of", of]).code;
    assert_eq!([code("trunk"), code("nonesuch")], [4, 1]);

    let good = checked(CheckIn::after(&lab.trunk).file("a", "1"));
    let green = run_of(&lab, &good);
    assert_eq!(shell.run(&["runs", "--of", "trunk", "--json"]).json()[0]["run"], green.id());
    assert_eq!(shell.run(&["runs", "--of", "trunk", "--trigger", "other"]).code, 4);
    checked(CheckIn::after(&good).file("fail", ""));
    assert_eq!([code("trunk"), code(&good), code(&good[..10])], [3, 0, 0]);

    bob.commits(CheckIn::after(&lab.dev).property("ocx-checks", &format!("passed {}", green.id())));
    assert_eq!(code("dev"), 3);
}

#[test]
fn a_branch_is_not_green_while_a_slower_trigger_runs_or_by_another_triggers_run() {
    let keys = "branches = [\"trunk\"]\npattern = \"slow.json\"";
    let setup = super::setup().table("project.demo.trigger.slow_one", keys);
    let setup = setup.table("project.demo.trigger.checks", &keys.replace("slow", "quick"));
    let lab = setup.start_all_but_nodes();
    for (file, script) in [("quick.json", "true"), ("slow.json", "test ! -e slow || sleep 600")] {
        lab.node().private_file(file, &Order::shell(script).in_checkout_of("x").as_pattern());
    }
    lab.node().start();
    let shell = Shell::of(&lab, "bob");
    let bob = lab.user("bob");
    let code = |more: &[&str]| shell.run(&[&["runs", "--of", "trunk"], more].concat()).code;

    let quick = bob.commits(CheckIn::after(&lab.trunk).file("a", "1"));
    lab.wait_for("both results", || (code(&["--trigger", "slow_one"]) == 0).then_some(()));
    lab.wait_for("a tag", || tag_of(&lab, &quick));
    assert_eq!(code(&[]), 0);

    let slow = bob.commits(CheckIn::after(&quick).file("slow", ""));
    let passed = lab.wait_for("a tag", || tag_of(&lab, &slow));
    assert_eq!([code(&["--trigger", "checks"]), code(&[])], [0, 4]);
    bob.push(&[Artifact::tag(&slow, "bob", "ocx-slow_one", &passed)]);
    assert_eq!([code(&["--trigger", "slow_one"]), code(&[])], [3, 3]);
}

/// Each node's trigger `checks` runs its own script.
fn two_nodes(scripts: [&str; 2]) -> Lab {
    let keys = "branches = [\"trunk\"]\npattern = \"pattern.json\"";
    let setup = super::setup().second_node().table("project.demo.trigger.checks", keys);
    let lab = setup.start_all_but_nodes();
    for (node, script) in lab.nodes.iter().zip(scripts) {
        let order = Order::shell(script).in_checkout_of("x").with("node", node.name.as_str());
        node.private_file("pattern.json", &order.as_pattern());
        node.start();
    }
    lab
}

/// The exit code for trunk, and each run that is listed, as its node and state.
fn gate(shell: &Shell, more: &[&str]) -> (i32, String) {
    let ran = shell.run(&[&["runs", "--of", "trunk", "--json"], more].concat());
    let runs: Vec<serde_json::Value> = serde_json::from_str(&ran.stdout).unwrap();
    let mut runs: Vec<_> =
        runs.iter().map(|it| format!("{} {}", it["node"], it["state"])).collect();
    runs.sort();
    (ran.code, runs.join(", ").replace('"', ""))
}

#[test]
fn one_nodes_failure_is_not_hidden_by_anothers_tag_a_cancelled_tag_or_newer_threads() {
    let lab = two_nodes(["false", "true"]);
    let shell = Shell::of(&lab, "bob");
    let bob = lab.user("bob");
    let checkin = bob.commits(CheckIn::after(&lab.trunk).file("a", "1"));
    let red = (3, "lab-1 failed, lab-2 passed".to_owned());
    lab.wait_for("both results", || (gate(&shell, &[]) == red).then_some(()));
    let passed = shell.run(&["runs", "--of", "trunk", "--node", "lab-2", "--json"]).json();
    let passed = format!("passed {}", passed[0]["run"].as_str().unwrap());
    bob.push(&[Artifact::tag(&checkin, "bob", "ocx-checks", &passed)]);
    assert_eq!(gate(&shell, &["--trigger", "checks"]), red);
    assert_eq!(gate(&shell, &["--node", "lab-1"]), (3, "lab-1 failed".into()));
    assert_eq!(gate(&shell, &["--node", "lab-2"]), (0, "lab-2 passed".into()));

    (0..51).for_each(|number| drop(bob.posts(format!("Talk {number}"))));
    assert_eq!(gate(&shell, &[]), red);
    lab.server.execute(
        "UPDATE tagxref SET tagtype = 0 WHERE tagid IN
         (SELECT tagid FROM tag WHERE tagname = 'ocx-checks')",
    );
    assert_eq!(gate(&shell, &[]), red);
}

#[test]
fn a_live_check_withholds_green_and_is_listed_beside_a_failure() {
    let lab = two_nodes(["test ! -e fail", "sleep 600"]);
    let shell = Shell::of(&lab, "bob");
    let bob = lab.user("bob");
    let lists = |runs: &str| {
        lab.wait_for(runs, || {
            Some(gate(&shell, &["--trigger", "checks"])).filter(|it| it.1 == runs)
        })
    };
    let good = bob.commits(CheckIn::after(&lab.trunk).file("a", "1"));
    assert_eq!(lists("lab-1 passed, lab-2 running").0, 4);
    bob.commits(CheckIn::after(&good).file("fail", ""));
    assert_eq!(lists("lab-1 failed, lab-2 running").0, 3);

    let first = lab.server.posts().into_iter().find(|it| it.text.starts_with("[ocx-trigger]"));
    let page = bob.reads(&format!("forumpost/{}", first.unwrap().hash));
    assert!(page.contains("checks the branch trunk") && !page.contains("ocx-trigger"), "{page}");
}

#[test]
fn a_reruns_result_replaces_the_last_in_a_thread_that_the_first_release_opened() {
    let lab = super::quiet_lab();
    let shell = Shell::of(&lab, "bob");
    let node = lab.user("lab-1");
    let thread = node.posts(
        "lab-1 checks the branch trunk on a schedule. \
         Each result is a reply here, and the tag ocx-checks on its check-in.",
    );
    let rerun = || node.replies(&thread, Order::shell("true").in_checkout_of(&lab.trunk));
    let reports = |run: &ocx_tests::Post, fields: &str| {
        let json = format!(r#"{{"ocx": 1, "node": "lab-1", "run": "{}", {fields}}}"#, run.hash);
        node.replies(run, format!("Words.\n\n```json\n{json}\n```\n"));
    };
    let exits = |run: &ocx_tests::Post, code: u8| {
        reports(run, r#""kind": "started", "values": {}"#);
        reports(run, &format!(r#""kind": "ended", "reason": "exited", "exit": {code}"#));
    };
    let verdict = || gate(&shell, &["--trigger", "checks"]);

    let first = rerun();
    exits(&first, 0);
    node.push(&[Artifact::tag(
        &lab.trunk,
        "lab-1",
        "ocx-checks",
        &format!("passed {}", first.hash),
    )]);
    assert_eq!(verdict(), (0, "lab-1 passed".into()));
    let second = rerun();
    assert_eq!(verdict(), (4, "lab-1 passed, lab-1 posted".into()));
    exits(&second, 1);
    assert_eq!(verdict(), (3, "lab-1 failed".into()));
    reports(&rerun(), r#""kind": "ended", "reason": "stopped", "by": "ada""#);
    assert_eq!(verdict(), (3, "lab-1 failed".into()));
    exits(&rerun(), 0);
    assert_eq!(verdict(), (0, "lab-1 passed".into()));
}
