//! Today's binaries start on each frozen release's files, and finish its posted runs.

use std::fs;

use ocx_tests::End;

use super::thaw::{with_each_release, with_releases};
use super::*;
use crate::client::shell::Shell;

// Only the releases 1 and 9 had triggers.
const TRIGGERED: &str = "A trigger's check";
const WITHHELD: &str = "A trigger's withheld check";
const COMMAND_FOR_TRIGGER: &str = "@lab-1 check trunk";

#[test]
fn its_unsent_posts_arrive_its_keeper_is_heard_and_its_queued_run_runs() {
    with_each_release(|old| {
        let unsent = old.run(UNSENT);
        let outliving = old.run(OUTLIVING);
        let queued = old.run(QUEUED);
        assert_eq!(unsent.story(), ["started"]);
        assert_eq!([outliving.story(), queued.story()], [["queued"], ["queued"]]);
        old.lab().node().start();

        assert_eq!(unsent.output(), "not sent yet\n");
        assert_eq!(outliving.wait_for_end(), End::Exited(7));
        assert_eq!([outliving.stdout(), outliving.stderr()], ["before\n", "after [masked]\n"]);
        assert_eq!(queued.output(), "dev\n");
        old.lab().settle();
        assert_eq!(unsent.story(), ["started", "stdout", "ended"]);
        assert_eq!(outliving.story(), ["queued", "started", "stdout", "stderr", "ended"]);
        assert_eq!(queued.story(), ["queued", "started", "stdout", "ended"]);
        assert_eq!(old.complaints(), [""; 0]);
    });
}

#[test]
fn its_idle_session_answers_in_the_same_workspace_and_can_be_stopped() {
    with_each_release(|old| {
        let session = old.run(SESSION);
        old.lab().node().start();
        old.lab().user("carol").replies(&session.post, "Are you still there?");
        session.wait_for_stdout("Are you still there?");
        old.lab().user("alice").posts_stop(&session);

        assert_eq!(session.wait_for_end(), End::Stopped("alice".into()));
        assert_eq!(session.story(), ["started", "stdout", "stdout", "ended"]);
        assert!(session.stdout().contains("turn 2\n"), "{}", session.stdout());
    });
}

#[test]
fn its_ended_run_stays_ended_and_keeps_its_log_its_file_and_its_link() {
    with_each_release(|old| {
        let ended = old.run(ENDED);
        let told = ended.posts_from_node();
        old.lab().node().start();
        old.lab().settle();

        assert_eq!(ended.posts_from_node().len(), told.len());
        assert_eq!(old.lab().node().operator(&["logs", ended.id()]), "long ago\n");
        let links =
            told.iter().flat_map(|post| post.text.split("](https://ci.example.org").skip(1));
        let page = links.map(|rest| rest.split_once(')').unwrap().0).next().unwrap();
        let get = |path: &str| old.web.get(path).text;
        assert!(get(page).contains(ENDED) && get(page).contains("kept.txt"), "{}", get(page));
        assert_eq!(get(&format!("{}/files/kept.txt", page.trim_end_matches('/'))), "kept\n");
    });
}

#[test]
fn its_triggers_runs_end_once_and_none_is_repeated() {
    with_releases(&["1", "9"], |old| {
        let lab = old.lab();
        let posted = old.runs(TRIGGERED).len();
        lab.node().start();
        // The queued run fills the mirror, after which the node has seen the old leaves.
        old.run(QUEUED).output();
        lab.settle();

        let mut runs = old.runs(TRIGGERED);
        assert_eq!(runs.len(), posted);
        assert!(runs.iter().all(|run| run.wait_for_end() == End::Exited(0)));
        if old.has_checks() {
            assert_eq!(runs.last().unwrap().stdout(), "triggered\n");
            assert_eq!(old.answers_to(COMMAND_FOR_TRIGGER).len(), 1);
            let withheld = lab.wait_for("the withheld run", || old.runs(WITHHELD).pop());
            assert_eq!(withheld.wait_for_end(), End::Exited(1));
            assert_eq!(withheld.stdout(), "triggered\n");
            assert_eq!(old.runs(WITHHELD).len(), 1);
            runs.push(withheld);
        }
        for run in runs {
            assert_eq!(run.story().iter().filter(|kind| *kind == "ended").count(), 1);
        }
    });
}

#[test]
fn its_login_file_still_holds_the_session_and_the_accepted_pattern() {
    with_each_release(|old| {
        let shell = Shell::new(old.lab());
        let url = old.lab().server.url();
        let servers = shell.home.path().join(".config/ocx/servers");
        let name: String = form_urlencoded::byte_serialize(url.as_bytes()).collect();
        fs::create_dir_all(&servers).unwrap();
        fs::write(servers.join(name + ".json"), old.read("login.json").replace(SERVER, &url))
            .unwrap();
        old.lab().node().start();

        assert_eq!(
            shell.run(&["pattern", "show", "job", "--json"]).json()["status"],
            json!("accepted")
        );
        let run = old.lab().run(old.lab().post(&shell.run(&["create", "job"]).line()));
        assert_eq!(run.post.sender, "ada");
        assert_eq!(run.output(), "from a pattern\n");
        let listed = shell.run(&["runs", "--json"]);
        assert!(listed.output().contains(old.run(ENDED).id()), "{listed:?}");
    });
}

#[test]
fn a_store_from_a_later_release_is_refused_and_left_as_it_is() {
    with_each_release(|old| {
        let node = old.lab().node();
        let store = node.state.join("ocx.db");
        node.execute_in_store("PRAGMA user_version = 200");
        let before = fs::read(&store).unwrap();
        node.spawn();

        assert!(!node.wait_for_exit().success());
        let log = node.log();
        assert!(log.contains("version 200") && log.contains("newer release"), "{log}");
        assert!(fs::read(&store).unwrap() == before, "the store has changed");
    });
}
