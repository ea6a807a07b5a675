//! What a verdict puts on a check-in, and what it leaves alone.

use std::process::Command;

use ocx_tests::{Artifact, fossil};

use super::*;

/// What `fossil describe`, a tarball's checksum and a Git mirror's tags say of `checkin`.
fn as_others_see(lab: &Lab, checkin: &str) -> String {
    let dir = tempfile::tempdir_in(lab.dir()).unwrap();
    let script = r#"
        "$1" sql --readonly -R "$2" ".timeout 10000" "VACUUM INTO 'copy.fossil'"
        "$1" open copy.fossil "$3" --nosync --workdir tree >/dev/null
        cd tree
        "$1" describe
        "$1" tarball "$3" ../tarball --name demo
        sha256sum <../tarball
        if command -v git >/dev/null; then
            "$1" git export ../mirror >/dev/null
            git -C ../mirror tag
        fi"#;
    let mut command = Command::new("sh");
    command.args(["-ec", script, "sh"]).arg(fossil()).arg(lab.server.repository()).arg(checkin);
    command.current_dir(&dir).env("HOME", dir.path()).env("FOSSIL_HOME", dir.path());
    let output = command.env("USER", "alice").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_verdict_changes_no_description_tarball_or_git_mirror_and_neither_does_a_replaced_one() {
    let lab = lab();
    let bob = lab.user("bob");
    lab.server.set("manifest", "urt");
    lab.node().crash();
    let released = bob.commits(after(&lab.trunk, TWO_LINES).tag("v1"));
    let checkin = bob.commits(after(&released, TWO_LINES).file("new", ""));
    let before = as_others_see(&lab, &checkin);
    assert!(before.starts_with("v1-1-"), "{before}");
    bob.push(&[Artifact::tag(&checkin, "lab-1", "sym-lab-1-passed", "x")]);
    assert!(as_others_see(&lab, &checkin).starts_with("lab-1-passed"));

    lab.node().start();
    super::board::shown(&lab, &checkin, "passed");
    assert_eq!(verdict(&lab, &checkin), "passed");
    assert_eq!(as_others_see(&lab, &checkin), before);
}

#[test]
fn an_upgrade_replaces_old_marks_once_and_only_peoples_new_tags_start_jobs() {
    let lab = lab();
    let bob = lab.user("bob");
    lab.server.add_users(&[("ci-of-arm", "a")]);
    lab.server.execute("UPDATE user SET info = 'ocx-node' WHERE login = 'ci-of-arm'");
    let file = format!("{TWO_LINES}[job.ship]\ntags = '*'\nrun = '{HOLD}'");
    let known = commit(&lab, after(&lab.trunk, &file), "passed");
    let forgotten = bob.commits(CheckIn::after(&lab.trunk).branch("old"));
    settle(&lab);

    lab.node().crash();
    lab.node().execute_in_store("DELETE FROM watch_look WHERE name = '/old marks'");
    let tag = |checkin, user, name| Artifact::tag(checkin, user, &format!("sym-{name}"), "x");
    bob.push(&[
        tag(&known, "lab-1", "lab-1-failed"),
        tag(&forgotten, "lab-1", "lab-1-failed"),
        tag(&known, "ci-of-arm", "arm-failed"),
        tag(&known, "bob", "review-passed"),
    ]);
    lab.node().start();
    assert_eq!(verdict(&lab, &forgotten), "failed");
    assert_eq!(verdict(&lab, &known), "passed");
    lab.node().crash();
    lab.node().start();

    bob.push(&[tag(&known, "ci-of-arm", "arm-passed")]);
    settle(&lab);
    assert_eq!(runs_of(&lab, "ship").len(), 0);
    let sql = "SELECT count(*) FROM event WHERE comment LIKE '%Cancel tag%'";
    assert_eq!(lab.server.query(sql), ["1"]);
    let sql = "SELECT substr(tagname, 5) FROM tagxref JOIN tag USING(tagid)
               WHERE tagtype = 1 AND tagname GLOB 'sym-*-*' ORDER BY 1";
    assert_eq!(lab.server.query(sql), ["arm-failed", "arm-passed", "review-passed"]);

    bob.push(&[tag(&known, "bob", "qa-passed")]);
    settle(&lab);
    holding(&lab, "ship");
}
