//! Each run of a job stays on record.

use super::board::check_when;
use super::*;
use crate::client::shell::Shell;

#[test]
fn a_retry_keeps_the_failure_on_record_and_a_stopped_check_keeps_the_pass() {
    let lab = lab();
    let bob = lab.user("bob");
    let file = format!("[job.test]\nrun = '{HOLD}; test -s ~/released'\n");
    let checkin = bob.commits(after(&lab.trunk, &file));
    release(&lab, "test");
    let red = post_saying(&lab, "**Failed**");
    bob.replies(&red, "@lab-1 retry");
    release_with(&lab, "test", "yes");
    post_saying(&lab, "**Passed**");

    let asked = bob.posts("@lab-1 check trunk");
    holding(&lab, "test");
    ask(&lab, "bob", Some(&asked), "@lab-1 stop");
    let check = check_when(&lab, &checkin, "the stop", |check| {
        check["jobs"][0]["attempts"][2]["verdict"] == "stopped"
    });

    let job = &check["jobs"][0];
    let brief = |attempt: &Value| format!("{} {}", attempt["cause"], attempt["verdict"]);
    let attempts = Vec::from_iter(job["attempts"].as_array().unwrap().iter().map(brief));
    let attempts = attempts.join(", ").replace('"', "");
    assert_eq!(attempts, "commit failed, retry passed, check stopped");
    assert_eq!([&check["verdict"], &job["verdict"]], ["passed"; 2]);
    assert_eq!(job["run"], job["attempts"][1]["run"]);
    assert_eq!(marks(&lab, &checkin), "lab-1-passed");
    assert_eq!(Shell::of(&lab, "carol").run(&["runs", "--of", "trunk"]).code, 0);
}
