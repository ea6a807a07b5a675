//! Triggers: a run for each new check-in or on a schedule, and its result as a tag.

use std::fs;

use ocx_tests::{CheckIn, End, Lab, Order, Run, Setup, examples_dir};

/// A lab whose trigger `checks` runs `pattern`.
pub fn lab_checking(setup: Setup, keys: &str, pattern: &str) -> Lab {
    let keys = format!("pattern = \"pattern.json\"\n{keys}");
    let lab = setup.table("project.demo.trigger.checks", &keys).start_all_but_nodes();
    lab.node().private_file("pattern.json", pattern);
    lab.node().start();
    lab
}

pub const TRUNK: &str = r#"branches = ["trunk", "release-*"]"#;

pub fn shell(script: &str) -> String {
    Order::shell(script).in_checkout_of("").without("workspace.3.of").as_pattern()
}

/// The runs that the node has posted, each with the check-in that it is pinned to.
pub fn triggered(lab: &Lab) -> Vec<(String, Run<'_>)> {
    let pinned = |post: ocx_tests::Post| {
        let message = post.message().filter(|it| post.sender == "lab-1" && it["kind"] == "run")?;
        let of = message["workspace"].as_array()?.iter().find_map(|step| step["of"].as_str())?;
        Some((of.to_owned(), lab.run(post)))
    };
    lab.server.posts().into_iter().filter_map(pinned).collect()
}

/// Waits for the trigger's run of a check-in.
pub fn run_of<'a>(lab: &'a Lab, checkin: &str) -> Run<'a> {
    let find = || triggered(lab).into_iter().find(|(of, _)| of == checkin).map(|(_, run)| run);
    lab.wait_for(&format!("a run of {checkin}"), find)
}

/// The result that a check-in is tagged with.
pub fn tag_of(lab: &Lab, checkin: &str) -> Option<String> {
    let sql = format!(
        "SELECT value FROM tagxref JOIN tag USING(tagid) JOIN blob USING(rid)
         WHERE tagname = 'ocx-checks' AND tagtype = 1 AND uuid = '{checkin}'"
    );
    lab.server.query(&sql).pop()
}

fn demo_after(parent: &str, leap: Option<&str>) -> CheckIn {
    ["Makefile", "leap.c", "leap.h", "leap_test.c"].iter().fold(
        CheckIn::after(parent),
        |it, name| {
            let text = fs::read_to_string(examples_dir().join("demo").join(name)).unwrap();
            it.file(name, leap.filter(|_| *name == "leap.c").unwrap_or(&text))
        },
    )
}

#[test]
fn a_commit_is_checked_and_tagged_and_a_broken_one_shows_the_compilers_error() {
    let pattern = fs::read_to_string(examples_dir().join("patterns/make.json")).unwrap();
    let lab = lab_checking(Lab::setup(), TRUNK, &pattern);

    let good = lab.user("bob").commits(demo_after(&lab.trunk, None).file("NEWS", "news\n"));
    let first = run_of(&lab, &good);
    assert_eq!(first.wait_for_end(), End::Exited(0));
    assert_eq!(first.value("checkin"), good);
    assert_eq!(lab.wait_for("a tag", || tag_of(&lab, &good)), format!("passed {}", first.id()));
    for page in [format!("ci_tags/{good}"), "timeline?y=all".into()] {
        let page = lab.user("carol").reads(&page);
        assert!(
            page.contains("ocx-checks") && page.contains(&format!("passed {}", first.id())),
            "{page}"
        );
    }

    let bad = lab.user("bob").commits(demo_after(&good, Some("int broken = ;\n")));
    let second = run_of(&lab, &bad);
    assert_eq!(second.wait_for_end(), End::Exited(2));
    assert!(second.stderr().contains("leap.c:1:14: error"), "{}", second.stderr());
    assert_eq!(lab.wait_for("a tag", || tag_of(&lab, &bad)), format!("failed {}", second.id()));
    assert_eq!(second.post.thread, first.post.thread);
    assert_eq!(triggered(&lab).len(), 2, "what was there at the start is history");
}

#[test]
fn each_matching_branch_has_a_thread_and_other_branches_have_none() {
    let lab = lab_checking(Lab::setup(), TRUNK, &shell("true"));
    let bob = lab.user("bob");
    bob.commits(CheckIn::after(&lab.dev).file("a", "1"));
    bob.commits(CheckIn::after(&lab.trunk).branch("release-0").closed());
    let release = bob.commits(CheckIn::after(&lab.trunk).branch("release-1<b>"));
    let trunk = bob.commits(CheckIn::after(&lab.trunk).file("a", "2"));
    let [release, trunk] = [release, trunk].map(|checkin| run_of(&lab, &checkin));
    assert_eq!([release.wait_for_end(), trunk.wait_for_end()], [End::Exited(0), End::Exited(0)]);
    assert_ne!(release.post.thread, trunk.post.thread);
    assert_eq!(triggered(&lab).len(), 2);
}

#[test]
fn a_newer_check_in_replaces_a_queued_one_but_not_a_running_one() {
    let lab =
        lab_checking(Lab::setup().node("max_processes = 1"), TRUNK, &shell("test -e free || hold"));
    let bob = lab.user("bob");
    let first = bob.commits(CheckIn::after(&lab.trunk).file("a", "1"));
    run_of(&lab, &first).holding();
    let second = bob.commits(CheckIn::after(&first).file("a", "2"));
    run_of(&lab, &second).wait_for_message("queued");
    let third = bob.commits(CheckIn::after(&second).file("free", ""));

    assert_eq!(run_of(&lab, &second).wait_for_end(), End::Stopped("lab-1".into()));
    assert_eq!(run_of(&lab, &second).story(), ["queued", "ended"]);
    run_of(&lab, &first).release();
    for checkin in [&first, &third] {
        assert!(lab.wait_for("a tag", || tag_of(&lab, checkin)).starts_with("passed"));
    }
    assert_eq!(tag_of(&lab, &second), None);
}

#[test]
fn a_push_of_500_check_ins_starts_one_run() {
    let lab = lab_checking(Lab::setup(), TRUNK, &shell("cat n"));
    let tip = lab.user("bob").commits_in_one_push(&lab.trunk, 500);
    assert_eq!(run_of(&lab, &tip).output(), "499\n");
    assert_eq!(triggered(&lab).len(), 1);
}

#[test]
fn many_new_branches_are_checked_eight_at_a_time() {
    let lab = lab_checking(Lab::setup().node("max_processes = 9"), TRUNK, &shell("hold"));
    lab.node().crash();
    let branch =
        |n| lab.user("bob").commits(CheckIn::after(&lab.trunk).branch(&format!("release-{n}")));
    let leaves: Vec<_> = (0..9).map(branch).collect();
    lab.node().start();
    let newest = run_of(&lab, &leaves[8]).holding();
    lab.settle();
    assert_eq!(triggered(&lab).len(), 8);
    newest.release();
    run_of(&lab, &leaves[0]).holding();
}

#[test]
fn a_restart_neither_repeats_nor_misses_a_check_in() {
    let lab = lab_checking(Lab::setup(), TRUNK, &shell("true"));
    let before = lab.user("bob").commits(CheckIn::after(&lab.trunk).file("a", "1"));
    run_of(&lab, &before).wait_for_end();
    lab.node().crash();
    lab.node().start();
    lab.settle();
    lab.node().crash();
    let meanwhile = lab.user("bob").commits(CheckIn::after(&before).file("a", "2"));
    lab.node().start();
    assert_eq!(run_of(&lab, &meanwhile).wait_for_end(), End::Exited(0));
    assert_eq!(
        triggered(&lab).into_iter().map(|(of, _)| of).collect::<Vec<_>>(),
        [before, meanwhile]
    );
}

#[test]
fn a_schedule_checks_the_tip_again_and_again() {
    let lab = lab_checking(
        Lab::setup(),
        "branches = [\"dev\"]\nschedule = \"*/2 * * * * *\"",
        &shell("cat BRANCH"),
    );
    let passed = || {
        triggered(&lab).iter().filter(|(of, run)| *of == lab.dev && run.stdout() == "dev\n").count()
    };
    lab.wait_for("two runs", || (passed() >= 2).then_some(()));
    lab.node().crash();
    assert!(triggered(&lab).iter().all(|(of, _)| *of == lab.dev));
}

#[test]
fn a_copy_of_a_triggers_post_under_the_nodes_login_is_no_order() {
    let lab = lab_checking(Lab::setup(), TRUNK, &shell("true"));
    let checkin = lab.user("bob").commits(CheckIn::after(&lab.trunk).file("a", "1"));
    let real = run_of(&lab, &checkin);
    real.wait_for_end();
    let copy =
        lab.run(lab.user("lab-1").pushes(&ocx_tests::Artifact::thread("lab-1", &real.post.text)));
    lab.settle();
    assert_eq!(copy.story(), [""; 0]);
}

#[test]
fn a_pattern_that_could_never_run_keeps_the_node_from_starting() {
    let keys = format!("pattern = \"pattern.json\"\n{TRUNK}");
    let lab = Lab::setup().table("project.demo.trigger.checks", &keys).start_all_but_nodes();
    let networked = Order::shell("true").in_checkout_of("x").with("sandbox.network", true);
    for (pattern, words) in [
        (Order::shell("true").as_pattern(), "no checkout step"),
        (networked.as_pattern(), "sandbox.network"),
        ("{\"process\": {},}".to_owned(), "line 1"),
    ] {
        lab.node().private_file("pattern.json", &pattern);
        lab.node().spawn();
        assert!(!lab.node().wait_for_exit().success());
        let log = lab.node().log();
        let last = log.lines().last().unwrap();
        assert!(last.contains("pattern.json") && last.contains(words), "{last}");
    }
}

#[test]
fn a_check_that_replaces_another_takes_its_place_in_the_queue() {
    let lab = lab_checking(Lab::setup().node("max_processes = 1"), TRUNK, &shell("hold"));
    let bob = lab.user("bob");
    let busy = lab.admin().posts_run(Order::shell("hold")).holding();
    let first = bob.commits(CheckIn::after(&lab.trunk).file("a", "1"));
    run_of(&lab, &first).wait_for_message("queued");
    let release = bob.commits(CheckIn::after(&lab.trunk).branch("release-1"));
    run_of(&lab, &release).wait_for_message("queued");
    let second = bob.commits(CheckIn::after(&first).file("a", "2"));
    run_of(&lab, &second).wait_for_message("queued");
    busy.release();

    run_of(&lab, &second).holding();
    assert!(!run_of(&lab, &release).has("started"));
}

#[test]
fn the_leaf_that_a_branch_names_always_gets_a_result() {
    let lab = lab_checking(Lab::setup().node("max_processes = 1"), TRUNK, &shell("true"));
    let bob = lab.user("bob");
    let busy = lab.admin().posts_run(Order::shell("hold")).holding();
    let [oldest, older] = ["1", "2"].map(|text| {
        let artifacts = CheckIn::after(&lab.trunk).file("a", text).into_artifacts("bob");
        // Dates count milliseconds.
        std::thread::sleep(std::time::Duration::from_millis(2));
        artifacts
    });
    let [oldest_hash, older_hash] = [&oldest, &older].map(|it| it.last().unwrap().hash());
    let newest = bob.commits(CheckIn::after(&lab.trunk).file("a", "3"));
    run_of(&lab, &newest).wait_for_message("queued");
    for (artifacts, hash) in [(&older, &older_hash), (&oldest, &oldest_hash)] {
        bob.push(artifacts);
        run_of(&lab, hash).wait_for_message("queued");
    }
    busy.release();
    let passes = |checkin| lab.wait_for("a tag", || tag_of(&lab, checkin)).starts_with("passed");
    assert!(passes(&newest) && passes(&oldest_hash));
    assert_eq!(tag_of(&lab, &older_hash), None);

    // It gave way, but now it is what the name leads to.
    bob.push(&[ocx_tests::Artifact::tag(&newest, "bob", "closed", "yes")]);
    assert!(passes(&older_hash));
}
