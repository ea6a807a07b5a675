//! Triggers with long histories, and triggers that post less.

use std::collections::HashSet;

use ocx_tests::{Artifact, CheckIn, Lab};

use super::shell::Shell;
use crate::pipelines::ask;
use crate::triggers::{TRUNK, lab_checking, run_of, shell, tag_of, triggered};

fn checked(lab: &Lab, parent: &str, file: &str) -> String {
    let checkin = lab.user("bob").commits(CheckIn::after(parent).file(file, parent));
    lab.wait_for("a tag", || tag_of(lab, &checkin));
    checkin
}

/// How many threads and receipts a command of `shell`'s asks for.
fn cost(lab: &Lab, shell: &Shell, arguments: &[&str], code: i32) -> [usize; 2] {
    let before = lab.server.front.requests().len();
    shell.run(arguments).assert_ends(code, &[]);
    let requests = lab.server.front.requests().split_off(before);
    ["/forumthread/", "/whatis/"].map(|page| requests.iter().filter(|it| it.contains(page)).count())
}

#[test]
fn a_full_thread_is_followed_by_a_new_one_and_old_ones_are_not_read() {
    let lab = lab_checking(Lab::setup(), TRUNK, &shell("test ! -e fail"));
    let mut tip = checked(&lab, &lab.trunk, "a");
    let mut oldest = None;
    for file in ["fail", "a", "a"] {
        lab.node().crash();
        lab.node().execute_in_store("UPDATE trigger_thread SET runs = 19");
        lab.node().start();
        let last_in_its_thread = checked(&lab, &tip, file);
        tip = checked(&lab, &last_in_its_thread, "a");
        oldest.get_or_insert(last_in_its_thread);
    }
    let oldest = oldest.unwrap();
    let threads: HashSet<_> =
        triggered(&lab).iter().map(|it| format!("{:?}", it.1.post.thread)).collect();
    assert_eq!(threads.len(), 4);
    lab.node().crash();

    let admin = Shell::of(&lab, "ada");
    assert_eq!(cost(&lab, &admin, &["runs", "--of", "trunk"], 0), [1, 5]);
    assert_eq!(
        cost(&lab, &admin, &["runs", "--of", &oldest], 3)[0],
        4,
        "a later thread may hold a retry"
    );
    assert!(cost(&lab, &admin, &["runs", "--limit", "1"], 0).iter().all(|it| (1..=2).contains(it)));
    assert_eq!(admin.run(&["runs", "--json"]).json().as_array().unwrap().len(), 7);

    // No tag leads to the failure now.
    lab.user("bob").push(&[Artifact::tag(&oldest, "bob", "ocx-checks", "none")]);
    admin.run(&["runs", "--of", &oldest]).assert_ends(3, &[]);
    let date = "SELECT datetime('now') > datetime(mtime, '+2 seconds') FROM event ORDER BY mtime DESC LIMIT 1";
    lab.wait_for("a later second", || (lab.server.query(date) == ["1"]).then_some(()));
    lab.user("bob").commits(CheckIn::after(&tip).file("c", ""));
    assert_eq!(cost(&lab, &admin, &["runs", "--of", "trunk"], 4)[0], 2);

    // A command in a full thread is still about the last check-in there.
    lab.node().start();
    let failure = run_of(&lab, &oldest).post;
    assert!(ask(&lab, "bob", Some(&failure), "@lab-1 retry").ends_with("failed.\n"));
}

#[test]
fn a_reply_in_an_old_thread_does_not_hide_a_newer_result() {
    let lab = lab_checking(Lab::setup(), TRUNK, &shell("true"));
    let checkin = checked(&lab, &lab.trunk, "a");
    let passed = run_of(&lab, &checkin).post;
    lab.settle();
    lab.node().crash();
    lab.node().execute_in_store("UPDATE trigger_thread SET runs = 20");
    lab.node().private_file("pattern.json", &shell("false"));
    lab.node().start();
    assert!(ask(&lab, "bob", Some(&passed), "@lab-1 retry").contains("nothing to retry"));
    assert!(ask(&lab, "bob", None, "@lab-1 check trunk").contains("failed"));

    let value = format!("passed {}", passed.hash);
    let bob = lab.user("bob");
    let later = "SELECT datetime('now') > datetime(max(mtime), '+1 second') FROM event";
    lab.wait_for("a later second", || (lab.server.query(later) == ["1"]).then_some(()));
    bob.push(&[Artifact::tag(&checkin, "bob", "ocx-checks", &value)]);
    bob.pushes(&Artifact::reply(&passed, "bob", "Thanks."));
    Shell::of(&lab, "carol").run(&["runs", "--of", "trunk"]).assert_ends(3, &[]);
}

#[test]
fn report_chooses_the_runs_that_are_posted_and_every_result_can_be_read() {
    for (report, posted) in [("changes", &[1, 3][..]), ("failures", &[1, 2]), ("never", &[])] {
        let keys = format!("{TRUNK}\nreport = {report:?}");
        let lab = lab_checking(Lab::setup(), &keys, &shell("echo said; test ! -e fail"));
        let shells = [Shell::of(&lab, "ada"), Shell::of(&lab, "carol")];
        let mut tips = vec![lab.trunk.clone()];
        for (file, code) in [("a", 0), ("fail", 3), ("fail", 3), ("a", 0), ("a", 0)] {
            tips.push(checked(&lab, tips.last().unwrap(), file));
            for shell in &shells[usize::from(report != "changes")..] {
                let said = shell.run(&["runs", "--of", "trunk"]);
                assert!(said.code == code && said.stderr.is_empty(), "{report}: {said:?}");
            }
        }
        let runs = triggered(&lab);
        let wanted: Vec<_> = posted.iter().map(|index| &tips[index + 1]).collect();
        assert_eq!(runs.iter().map(|it| &it.0).collect::<Vec<_>>(), wanted, "{report}");
        assert!(runs.iter().all(|(_, run)| run.story() == ["started", "stdout", "ended"]));
        assert_eq!(lab.server.posts().len(), posted.len() * 4 + posted.len().min(1));

        // What someone asks for is posted.
        let asked = format!("@lab-1 retry {}", tips[3]);
        assert!(ask(&lab, "bob", None, &asked).contains("failed"));
        assert_eq!(triggered(&lab).len(), posted.len() + 1);

        let value = format!("passed {}", "a".repeat(64));
        for (name_on_it, readers) in [("bob", &shells[..]), ("lab-1", &shells[..1])] {
            lab.user("bob").push(&[Artifact::tag(
                &lab.dev,
                name_on_it,
                "ocx-checks@lab-1",
                &value,
            )]);
            readers.iter().for_each(|it| {
                it.run(&["runs", "--of", "dev"]).assert_ends(3, &["leads to no run"])
            });
        }
    }
}
