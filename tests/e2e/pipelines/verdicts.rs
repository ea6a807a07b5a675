//! What a commit's verdict is, where it shows, and that no green is false.

use std::fs;

use ocx_tests::{Artifact, CheckIn, Lab, examples_dir};

use super::*;

#[test]
fn green_commits_post_nothing_and_breaking_and_mending_post_once_each() {
    let lab = lab();
    let demo = |parent: &str, leap: Option<&str>| {
        let files = ["Makefile", "leap.c", "leap.h", "leap_test.c"];
        files.iter().fold(after(parent, "[job.test]\nrun = 'make test'\n"), |it, name| {
            let text = fs::read_to_string(examples_dir().join("demo").join(name)).unwrap();
            it.file(name, leap.filter(|_| *name == "leap.c").unwrap_or(&text))
        })
    };
    let good = commit(&lab, demo(&lab.trunk, None), "passed");
    assert_eq!((marks(&lab, &good), posts(&lab).len()), ("lab-1-passed".into(), 0));

    let bad = commit(&lab, demo(&good, Some("int broken = ;\n")), "failed");
    assert_eq!(marks(&lab, &bad), "bgcolor lab-1-failed");
    let red = post_saying(&lab, "leap.c:1:14: error");
    for words in [&bad[..12], "by bob", "@lab-1 retry"] {
        assert!(red.text.contains(words), "{}", red.text);
    }
    assert!(red.text.lines().count() < 25 && !red.text.contains("```"), "{}", red.text);
    let page = lab.user("carol").reads(&format!("info/{bad}"));
    assert!(page.contains("trunk is red: test failed on lab-1"), "{page}");

    let worse = commit(&lab, demo(&bad, Some("int worse = ;\n")), "failed");
    commit(&lab, demo(&worse, None), "passed");
    assert_eq!(post_saying(&lab, "green again").thread, red.thread);
    assert_eq!(posts(&lab).len(), 2);
}

#[test]
fn green_commits_of_six_jobs_add_no_post_and_under_a_kilobyte_each() {
    let lab = lab();
    let file = "[job.test]\nmatrix.A = [1, 2]\nmatrix.B = [1, 2, 3]\nrun = 'true'\n";
    (0..3).fold(lab.trunk.clone(), |tip, n| {
        commit(&lab, after(&tip, file).file("n", &n.to_string()), "passed")
    });

    let sql =
        "SELECT count(*), max(size) < 1000 FROM blob JOIN rcvfrom USING(rcvid) JOIN user USING(uid)
               JOIN event ON objid = rid WHERE login = 'lab-1'";
    assert_eq!((lab.server.query(sql), posts(&lab).len()), (vec!["3|1".into()], 0));
}

#[test]
fn a_change_that_does_not_matter_skips_a_job_but_never_turns_a_branch_green() {
    let lab = lab();
    let file = format!("{TWO_LINES}skip_paths = ['**.md']\n");
    let green = commit(&lab, after(&lab.trunk, &file), "passed");
    let skipped = commit(&lab, after(&green, &file).file("README.md", "1"), "passed");
    assert_eq!(runs_of(&lab, "test").len(), 1);

    let red = commit(&lab, after(&skipped, &file).file("broken", ""), "failed");
    commit(&lab, after(&red, &file).file("broken", "").file("README.md", "2"), "failed");
    assert_eq!(runs_of(&lab, "test").len(), 3);
}

#[test]
fn a_check_in_with_no_file_no_job_or_skip_ci_gets_no_verdict() {
    let lab = start(with_ci(Lab::setup(), "branches = ['trunk', 'b-*']"));
    let unchecked = [
        CheckIn::after(&lab.trunk).branch("b-1"),
        after(&lab.trunk, TWO_LINES).branch("b-2").comment("Docs [skip ci]"),
        after(&lab.trunk, TWO_LINES).branch("b-3").comment("[CI Skip] docs"),
        after(&lab.trunk, &format!("{TWO_LINES}branches = ['other']")).branch("b-4"),
        after(&lab.trunk, TWO_LINES).branch("unwatched"),
    ];
    let unchecked = unchecked.map(|it| lab.user("bob").commits(it));
    commit(&lab, after(&lab.trunk, TWO_LINES), "passed");
    settle(&lab);

    assert_eq!(unchecked.each_ref().map(|it| marks(&lab, it)), [""; 5]);
    assert!(ask(&lab, "bob", None, "@lab-1 check b-2").starts_with("**Passed**"));
    assert!(ask(&lab, "bob", None, "@lab-1 check unwatched").contains("does not check the branch"));
}

#[test]
fn a_file_that_is_wrong_or_asks_too_much_fails_with_its_line_and_the_remedy() {
    let lab = lab();
    for (branch, more, words) in [
        ("typo", "tiemout = '1m'", &["ocx.toml:3", "timeout"][..]),
        ("matrix", "matrix.CC = []", &["ocx.toml:3"]),
        (
            "secret",
            "secrets = ['KEY']\nallow_failure = true",
            &["ocx.toml:3", "[project.demo.user.builder]\n    secrets.KEY ="],
        ),
        ("fetch", "fetch = 'true'", &["allow_hosts = "]),
        ("publish", "publish = ['a']", &["[project.demo.ci]\n    publish ="]),
        ("also", "also.x = { project = 'private' }", &["also = [\"private\"]"]),
        ("long", "timeout = '25h'", &["[limits.max]\n    wall ="]),
    ] {
        let checkin =
            commit(&lab, after(&lab.trunk, &format!("{TWO_LINES}{more}")).branch(branch), "failed");
        let post = post_saying(&lab, &checkin[..12]).text;
        assert!(words.iter().all(|it| post.contains(it)), "{post}");
    }
    assert!(runs_of(&lab, "test").is_empty());
}

#[test]
fn a_job_may_fail_if_it_says_so_and_one_that_needs_it_still_runs() {
    let lab = lab();
    let file = "[job.try]\nrun = 'false'\nallow_failure = true\n[job.test]\nrun = 'true'\n";
    let green = commit(&lab, after(&lab.trunk, file), "passed");
    commit(&lab, after(&green, &format!("{file}needs = ['try']\n")), "passed");
    assert_eq!(runs_of(&lab, "test").len(), 2);
}

#[test]
fn a_check_in_keeps_a_colour_of_its_own() {
    let lab = lab();
    let own = after(&lab.trunk, TWO_LINES).file("broken", "").property("bgcolor", "#abcdef");
    let checkin = commit(&lab, own, "failed");
    let sql =
        format!("SELECT bgcolor FROM event JOIN blob ON rid = objid WHERE uuid = '{checkin}'");
    assert_eq!(lab.server.query(&sql), ["#abcdef"]);
}

#[test]
fn a_job_goes_on_through_a_crash_and_a_restart() {
    let lab = lab();
    let file = format!("[job.test]\nrun = ['echo one', 'echo two; {HOLD}', 'echo three']\n");
    let checkin = lab.user("bob").commits(after(&lab.trunk, &file));
    holding(&lab, "test");
    lab.node().crash();
    lab.node().start();
    lab.node().signal(nix::sys::signal::SIGTERM);
    lab.node().wait_for_exit();
    lab.node().start();
    release(&lab, "test");

    assert_eq!(verdict(&lab, &checkin), "passed");
    assert_eq!(
        (runs_of(&lab, "test").len(), log_of(&lab, "test")),
        (1, "one\ntwo\nthree\n".into())
    );
}

#[test]
fn a_job_fails_if_not_all_that_it_keeps_is_kept() {
    let lab = lab();
    let file = "[job.test]\nkeep = 'out'\nrun = 'mkdir out; cd out; touch $(seq 1001)'\n";
    commit(&lab, after(&lab.trunk, file), "failed");
    post_saying(&lab, "keep: the node keeps at most 1000 files");
}

#[test]
fn a_tag_that_comes_while_its_job_runs_starts_it_afterwards() {
    let lab = lab();
    let file = format!(
        "[job.test]\nbranches = '*'\ntags = 'v*'\nrun = 'test -z \"$OCX_TAG\" || exit 7; {HOLD}'\n"
    );
    let checkin = lab.user("bob").commits(after(&lab.trunk, &file));
    holding(&lab, "test");
    lab.user("bob").push(&[Artifact::tag(&checkin, "bob", "sym-v1", "x")]);
    settle(&lab);
    release(&lab, "test");
    post_saying(&lab, "exited with code 7");
}

#[test]
fn a_branch_is_as_green_as_the_check_in_that_its_name_leads_back_to() {
    let lab = lab();
    let mended_by = |checkin: &str, times: usize| {
        let says_so = |it: &&Post| it.text.contains("green again") && it.text.contains(checkin);
        lab.wait_for("green", || {
            (posts(&lab).iter().filter(says_so).count() == times).then_some(())
        });
    };
    let good = commit(&lab, after(&lab.trunk, TWO_LINES), "passed");
    let child = commit(&lab, after(&good, TWO_LINES).file("broken", "1"), "failed");
    lab.user("bob").push(&[Artifact::move_to_branch(&child, "bob", "mistake")]);
    settle(&lab);
    mended_by(&good, 1);

    let fork = commit(&lab, after(&lab.trunk, TWO_LINES).file("broken", "2"), "failed");
    lab.user("bob").push(&[Artifact::tag(&fork, "bob", "closed", "x")]);
    settle(&lab);
    mended_by(&good, 2);
    assert_eq!(runs_of(&lab, "test").len(), 3);
}
