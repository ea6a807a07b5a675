//! `ocx2 runs --of`: whether a branch is green.

use ocx_tests::{Artifact, CheckIn, Lab};

use super::shell::Shell;
use crate::pipelines::{self, TWO_LINES, after, with_ci};

/// The exit code for `of`, and each job that is listed, as its node and state.
fn gate(shell: &Shell, of: &str, more: &[&str]) -> (i32, String) {
    let ran = shell.run(&[&["runs", "--of", of, "--json"], more].concat());
    let jobs: Vec<serde_json::Value> = serde_json::from_str(&ran.stdout).unwrap();
    let jobs: Vec<_> = jobs.iter().map(|job| format!("{} {}", job["node"], job["state"])).collect();
    (ran.code, jobs.join(", ").replace('"', ""))
}

#[test]
fn the_answer_comes_from_the_board_and_from_no_thread_or_pushers_tag() {
    let lab = pipelines::lab();
    let shell = Shell::of(&lab, "ada");
    let bob = lab.user("bob");
    let code = |of: &str| shell.run(&["runs", "--of", of]).code;
    assert_eq!([code("trunk"), code("nonesuch")], [4, 1]);

    let good = bob.commits(after(&lab.trunk, TWO_LINES));
    assert_eq!(gate(&shell, "trunk", &["--wait"]), (0, "lab-1 passed".into()));
    let bad = bob.commits(after(&good, TWO_LINES).file("broken", ""));
    assert_eq!(gate(&shell, "trunk", &["--wait"]), (3, "lab-1 failed".into()));
    pipelines::settle(&lab);
    lab.node().crash();

    let talk = bob.posts("Talk.");
    bob.push(&[
        Artifact::tag(&good, "bob", "ocx-x", &format!("failed {}", talk.hash)),
        Artifact::tag(&bad, "bob", "ocx-x", &format!("passed {}", talk.hash)),
    ]);
    let before = lab.server.front.requests().len();
    assert_eq!([code("trunk"), code(&good), code(&good[..10])], [3, 0, 0]);
    let requests = lab.server.front.requests().split_off(before);
    assert!(requests.iter().any(|request| request.contains("/uv/ocx/lab-1/")), "{requests:?}");
    assert!(requests.iter().all(|request| !request.contains("/forum")), "{requests:?}");
}

#[test]
fn without_a_file_only_a_node_with_jobs_of_its_own_must_answer() {
    let setup = with_ci(Lab::setup().second_node(), "");
    let lab = pipelines::start(setup.table("project.demo.ci.job.own", "run = 'true'"));
    let shell = Shell::of(&lab, "bob");
    let bob = lab.user("bob");
    let other = &lab.nodes[1];
    let index = || bob.reads("uv/ocx/lab-2/index.json");
    lab.wait_for("both boards", || index().contains("always").then_some(()));
    other.crash();

    let checkin = pipelines::commit(&lab, CheckIn::after(&lab.trunk).file("a", "1"), "passed");
    pipelines::board::shown(&lab, &checkin, "passed");
    let said = shell.run(&["runs", "--of", "trunk"]);
    said.assert_ends(4, &["lab-2 checks trunk, and its board has no check"]);
    assert_eq!(gate(&shell, "trunk", &["--node", "lab-1"]), (0, "lab-1 passed".into()));

    other.edit_config("run = 'true'", "run = 'true'\nbranches = 'dev'");
    other.start();
    assert_eq!(gate(&shell, "trunk", &["--wait"]), (0, "lab-1 passed".into()));
}
