//! Today's binaries keep a frozen release's checks, and finish those that were under way.

use std::fs;

use ocx_tests::CheckIn;

use super::freeze_checks::four_steps;
use super::thaw::{Thawed, with_each_release_that_has_checks};
use super::*;
use crate::client::shell::Shell;
use crate::pipelines::{after, post_saying, posts};

#[test]
fn its_live_job_does_its_remaining_steps_once_and_gets_its_verdict() {
    with_each_release_that_has_checks(|old| {
        let lab = old.lab();
        let checkin = old.tip("live");
        let before = shown(lab, &checkin, "after queued, build running");
        assert_eq!(mark_of(lab, &checkin), None);
        lab.node().start();

        let check = assert_each_step_ran_once(lab, &checkin, 2);
        assert_eq!(job_of(&check, "build")["run"], job_of(&before, "build")["run"]);
        Shell::of(lab, "bob").run(&["runs", "--of", "live"]).output();

        // The job has saved its cache.
        let next = lab.user("bob").commits(after(&checkin, &four_steps()).file("quick", ""));
        assert_each_step_ran_once(lab, &next, 3);
    });
}

/// Waits for a check of [`four_steps`] to pass, as the cache's `count`th. Gives the board's record.
#[track_caller]
pub fn assert_each_step_ran_once(lab: &Lab, checkin: &str, count: usize) -> Value {
    let check = shown(lab, checkin, "after passed, build passed");
    wait_for_mark(lab, checkin, "passed");
    let steps = job_of(&check, "build")["steps"].as_array().unwrap().iter();
    assert_eq!(Vec::from_iter(steps.map(|step| &step["verdict"])), ["passed"; 4]);
    assert_eq!(printed(lab, &check, "build"), format!("first\nsecond\nthird\nrun {count}\n"));
    assert_eq!(printed(lab, &check, "after"), "first\nsecond\nthird\n");
    check
}

/// A job's log, without the node's own lines.
#[track_caller]
fn printed(lab: &Lab, check: &Value, job: &str) -> String {
    let log = log_of(lab, check, job);
    log.split_inclusive('\n').filter(|line| !line.starts_with("[ocx]")).collect()
}

#[test]
fn its_queued_job_runs_and_is_answered_for_and_its_pooled_job_is_tried_again() {
    with_each_release_that_has_checks(|old| {
        let lab = old.lab();
        let queued = old.tip("queued");
        let pooled = old.tip("pooled");
        shown(lab, &queued, "patient queued");
        let before = shown(lab, &pooled, "remote running");
        lab.node().start();

        assert_eq!(printed(lab, &shown(lab, &queued, "patient passed"), "patient"), "at last\n");
        wait_for_mark(lab, &queued, "passed");

        // Its worker is gone, and Nomad no longer has it.
        fs::write(holding_in_pool(&old.pooled, "remote").join("released"), "").unwrap();
        let check = shown(lab, &pooled, "remote passed");
        wait_for_mark(lab, &pooled, "passed");
        assert_ne!(job_of(&check, "remote")["run"], job_of(&before, "remote")["run"]);
        assert_eq!(old.pooled.arm.workers().len(), 1);
        // The first run's log is kept.
        assert_eq!(printed(lab, &before, "remote"), "far away\n");

        let answers = old.answers_to(COMMAND);
        assert!(answers.len() == 1 && answers[0].text.starts_with("**Passed**"), "{answers:?}");
    });
}

/// A branch whose newest check has nothing left to run.
struct Settled {
    branch: &'static str,
    mark: Option<&'static str>,
    /// The exit code of `ocx2 runs --of`.
    exit: i32,
}

const SETTLED: [Settled; 10] = [
    Settled { branch: "passed", mark: Some("passed"), exit: 0 },
    Settled { branch: "trusted", mark: Some("passed"), exit: 0 },
    Settled { branch: "image", mark: Some("passed"), exit: 0 },
    Settled { branch: "retried", mark: Some("passed"), exit: 0 },
    Settled { branch: "failed", mark: Some("failed"), exit: 3 },
    Settled { branch: "mistake", mark: Some("failed"), exit: 3 },
    Settled { branch: "ungranted", mark: Some("failed"), exit: 3 },
    Settled { branch: "error", mark: None, exit: 3 },
    Settled { branch: "stopped", mark: None, exit: 4 },
    Settled { branch: "waiting", mark: None, exit: 4 },
];

#[test]
fn its_other_checks_come_back_on_the_board_as_they_were_and_none_runs_again() {
    with_each_release_that_has_checks(|old| {
        let lab = old.lab();
        let before = SETTLED.map(|it| check_of(lab, &old.tip(it.branch)).unwrap());
        let checkins = SETTLED.map(|it| old.tip(it.branch));
        let posts_about_them = || {
            let names_one = |text: &str| checkins.iter().any(|hash| text.contains(&hash[..10]));
            posts(lab).iter().filter(|post| names_one(&post.text)).count()
        };
        let told = posts_about_them();
        assert!(told > 0);
        // So all that the board shows from here on comes from the store.
        lab.server.execute("DELETE FROM unversioned WHERE name GLOB 'ocx/*'");
        lab.node().start();
        wait_for_mark(lab, &old.tip("live"), "passed");
        lab.settle();

        let shell = Shell::of(lab, "bob");
        for (Settled { branch, mark, exit }, before) in SETTLED.into_iter().zip(before) {
            let checkin = old.tip(branch);
            assert_keeps(&before, &shown(lab, &checkin, &verdicts(&before)), branch);
            assert_eq!(mark_of(lab, &checkin).as_deref(), mark, "{branch}");
            shell.run(&["runs", "--of", branch]).assert_ends(exit, &[]);
        }
        assert_eq!(posts_about_them(), told);
        let old_marks = "SELECT tagname FROM tagxref JOIN tag USING(tagid)
                         WHERE tagtype > 0 AND tagname GLOB 'sym-lab-1-*'";
        assert_eq!(lab.server.query(old_marks), [""; 0]);

        let failed = check_of(lab, &old.tip("failed")).unwrap();
        assert_eq!(printed(lab, &failed, "test"), "fine\nit is broken\n");
        let passed = check_of(lab, &old.tip("passed")).unwrap();
        let link = job_of(&passed, "count")["link"].as_str().unwrap();
        let page = link.strip_prefix("https://ci.example.org").unwrap();
        assert_eq!(old.web.get(&format!("{page}/files/count.txt")).text, "2\n");
    });
}

/// Requires that `now` has all that `before` has. Later releases may add fields.
#[track_caller]
fn assert_keeps(before: &Value, now: &Value, at: &str) {
    match (before, now) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, value) in fields {
                assert_keeps(value, &now[name], &format!("{at}.{name}"));
            }
        }
        (Value::Array(before), Value::Array(now)) if before.len() == now.len() => {
            for (index, value) in before.iter().enumerate() {
                assert_keeps(value, &now[index], &format!("{at}[{index}]"));
            }
        }
        _ => assert_eq!(now, before, "{at}"),
    }
}

#[test]
fn its_threads_last_passes_caches_and_image_serve_the_next_checks() {
    with_each_release_that_has_checks(|old| {
        let lab = old.lab();
        let red = post_saying(lab, "it is broken");
        let waiting = post_saying(lab, "guarded");
        lab.node().start();

        let fixed = commit_again(old, "bob", "failed");
        shown(lab, &fixed, "blocked passed, lint failed, test passed");
        lab.wait_for("a reply in the red thread", || {
            lab.thread_of(&red).into_iter().find(|post| post.text.contains("**Passed**"))
        });

        let guarded = old.tip("waiting");
        lab.user("alice").replies(&waiting, format!("@lab-1 approve {guarded:.12}"));
        let check = shown(lab, &guarded, "guarded passed");
        assert_eq!(printed(lab, &check, "guarded"), "with [masked]\n");

        let jobs = "count passed, docs skipped, each (CC=a) passed, each (CC=b) passed";
        let check = shown(lab, &commit_again(old, "bob", "passed"), jobs);
        assert_eq!(printed(lab, &check, "count"), "3\n");
        let check = shown(lab, &commit_again(old, "alice", "trusted"), "deploy passed");
        assert_eq!(printed(lab, &check, "deploy"), "2\n");
        assert_eq!(lab.admin().posts_run(counting_in_a_cache()).output(), "2\n");

        // No registry can be reached, and a second setup would store a third image.
        let images = || {
            let listed: Value = lab.node().operator(&["images", "--json"]).parse().unwrap();
            let listed = listed.as_array().unwrap().iter();
            listed.filter(|image| image["state"] == "stored").count()
        };
        assert_eq!(images(), 2);
        let check = shown(lab, &commit_again(old, "bob", "image"), "inside passed");
        assert_eq!(log_of(lab, &check, "inside"), "prepared\n");
        assert_eq!(images(), 2);
    });
}

/// Commits a branch's `ocx.toml` once more, with a new `README` and no other file.
fn commit_again(old: &Thawed, login: &str, branch: &str) -> String {
    let user = old.lab().user(login);
    let tip = old.tip(branch);
    let file = user.reads(&format!("raw?ci={tip}&filename=ocx.toml"));
    user.commits(CheckIn::after(&tip).file("ocx.toml", &file).file("README", "new words\n"))
}
