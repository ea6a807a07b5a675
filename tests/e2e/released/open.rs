//! Today's binaries start on each frozen release's files, and finish what it began.

use std::fs;
use std::process::Command;

use nix::time::{ClockId, clock_gettime};
use ocx_tests::{
    CheckIn, End, Run, Site, Value, binaries, fossil, fossil_prefix, install_binaries_from, json,
    succeed, with_mounts_of_its_own,
};

use super::*;
use crate::client::shell::Shell;
use crate::triggers::{run_of, tag_of};

/// A lab that holds a release's files. Its node is not started yet.
struct Thawed {
    lab: Lab,
    files: PathBuf,
    web: Site,
    metrics: Site,
}

fn with_each_release(test: impl Fn(&Thawed) + Sync) {
    let entries = fs::read_dir(frozen("")).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|it| it.is_dir()).collect();
    assert!(!releases.is_empty());
    for files in releases {
        eprintln!("──── {}", files.display());
        with_mounts_of_its_own(|| test(&Thawed::from(files)));
    }
}

impl Thawed {
    fn from(files: PathBuf) -> Self {
        let lab = Lab::setup().start_server();
        let mut thawed = Self { lab, files, web: Site::reserve(), metrics: Site::reserve() };
        thawed.lab.server.restore(&thawed.read("server.sql"));
        thawed.restore_configuration();
        thawed.restore_state();
        install_binaries_from(&binaries(), &thawed.lab.node().release);
        show_in_place(&thawed.lab);
        thawed.lab.node().jailer.start();
        thawed
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.files.join(name)).unwrap()
    }

    /// Changes only what belongs to the machine: addresses, the node's uid, and where Fossil is.
    fn restore_configuration(&self) {
        let node = self.lab.node();
        let config = self.read("node.toml").replace(SERVER, &self.lab.server.url());
        let config = config.replace(WEB, &self.web.listen());
        let config = config.replace(METRICS, &self.metrics.listen());
        fs::write(&node.config, config.replace("/usr/bin/fossil", fossil().to_str().unwrap()))
            .unwrap();
        let policy = self.read("jailer.toml").replace("= 60600", &format!("= {}", node.uid));
        let policy = policy.replace("\"/usr\"", &format!("\"/usr\",{:?}", fossil_prefix()));
        fs::write(&node.jailer.policy, policy).unwrap();
        node.private_file("pattern.json", &self.read("pattern.json"));
        node.private_file("token", TOKEN);
    }

    fn restore_state(&self) {
        let node = self.lab.node();
        node.execute_in_store(&self.read("store.sql"));
        // Sets the steady clock back to the moment of freezing, or every limit would long have passed.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).unwrap().tv_sec() * 1000;
        node.execute_in_store(&format!(
            "REPLACE INTO meta SELECT 'anchor', value - {uptime} FROM meta WHERE name = 'tick';
             REPLACE INTO meta VALUES('boot_id', '{boot}'); PRAGMA journal_mode = WAL;"
        ));
        succeed(Command::new("cp").arg("-R").arg(self.files.join("state/.")).arg(&node.state));
        succeed(Command::new("chmod").args(["-R", "go="]).arg(&node.state));
        succeed(Command::new("chown").arg("-R").arg(format!("{0}:{0}", node.uid)).arg(&node.state));
    }

    fn runs(&self, objective: &str) -> Vec<Run<'_>> {
        let mut posts = self.lab.server.posts();
        let is_it =
            |run: Value| run["objective"].as_str().is_some_and(|it| it.starts_with(objective));
        posts.retain(|post| post.message().is_some_and(is_it));
        posts.into_iter().map(|post| self.lab.run(post)).collect()
    }

    fn run(&self, objective: &str) -> Run<'_> {
        self.runs(objective).remove(0)
    }
}

#[test]
fn its_unsent_posts_arrive_its_keeper_is_heard_and_its_queued_run_runs() {
    with_each_release(|old| {
        let [unsent, outliving, queued] = [UNSENT, OUTLIVING, QUEUED].map(|it| old.run(it));
        assert_eq!(unsent.story(), ["started"]);
        assert_eq!([outliving.story(), queued.story()], [["queued"], ["queued"]]);
        old.lab.node().start();

        assert_eq!(unsent.output(), "not sent yet\n");
        assert_eq!(outliving.wait_for_end(), End::Exited(7));
        assert_eq!([outliving.stdout(), outliving.stderr()], ["before\n", "after [masked]\n"]);
        assert_eq!(queued.output(), "dev\n");
        old.lab.settle();
        assert_eq!(unsent.story(), ["started", "stdout", "ended"]);
        assert_eq!(outliving.story(), ["queued", "started", "stdout", "stderr", "ended"]);
        assert_eq!(queued.story(), ["queued", "started", "stdout", "ended"]);
        assert_eq!(old.lab.node().complaints_about(""), [""; 0]);
    });
}

#[test]
fn its_idle_session_answers_in_the_same_workspace_and_can_be_stopped() {
    with_each_release(|old| {
        let session = old.run(SESSION);
        old.lab.node().start();
        old.lab.user("carol").replies(&session.post, "Are you still there?");
        session.wait_for_stdout("Are you still there?");
        old.lab.user("alice").posts_stop(&session);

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
        old.lab.node().start();
        old.lab.settle();

        assert_eq!(ended.posts_from_node().len(), told.len());
        assert_eq!(old.lab.node().operator(&["logs", ended.id()]), "long ago\n");
        let links =
            told.iter().flat_map(|post| post.text.split("](https://ci.example.org").skip(1));
        let page = links.map(|rest| rest.split_once(')').unwrap().0).next().unwrap();
        let get = |path: &str| old.web.get(path).text;
        assert!(get(page).contains(ENDED) && get(page).contains("kept.txt"), "{}", get(page));
        assert_eq!(get(&format!("{}/files/kept.txt", page.trim_end_matches('/'))), "kept\n");
    });
}

#[test]
fn its_trigger_checks_only_what_is_new_and_in_the_same_thread() {
    with_each_release(|old| {
        let (lab, before) = (&old.lab, old.runs(CHECK));
        let last = before.last().unwrap();
        let checked = last.value("checkin");
        lab.node().start();
        // The queued run fills the mirror, after which the trigger has seen the old leaf.
        old.run(QUEUED).output();
        lab.settle();
        let new = lab.user("bob").commits(CheckIn::after(&checked).file("NEWS", "more\n"));

        let check = run_of(lab, &new);
        assert_eq!(lab.wait_for("a tag", || tag_of(lab, &new)), format!("passed {}", check.id()));
        assert_eq!(check.post.thread, last.post.thread);
        assert_eq!(old.runs(CHECK).len(), before.len() + 1);
        assert_eq!(tag_of(lab, &checked), Some(format!("passed {}", last.id())));
    });
}

#[test]
fn its_login_file_still_holds_the_session_and_the_accepted_pattern() {
    with_each_release(|old| {
        let (shell, url) = (Shell::new(&old.lab), old.lab.server.url());
        let servers = shell.home.path().join(".config/ocx/servers");
        let name: String = form_urlencoded::byte_serialize(url.as_bytes()).collect();
        fs::create_dir_all(&servers).unwrap();
        fs::write(servers.join(name + ".json"), old.read("login.json").replace(SERVER, &url))
            .unwrap();
        old.lab.node().start();

        assert_eq!(
            shell.run(&["pattern", "show", "job", "--json"]).json()["status"],
            json!("accepted")
        );
        let run = old.lab.run(old.lab.post(&shell.run(&["create", "job"]).line()));
        assert_eq!((&*run.post.sender, &*run.output()), ("ada", "from a pattern\n"));
        let listed = shell.run(&["runs", "--json"]);
        assert!(listed.output().contains(old.run(CHECK).id()), "{listed:?}");
    });
}

#[test]
fn a_store_from_a_later_release_is_refused_and_left_as_it_is() {
    with_each_release(|old| {
        let (node, store) = (old.lab.node(), old.lab.node().state.join("ocx.db"));
        node.execute_in_store("PRAGMA user_version = 200");
        let before = fs::read(&store).unwrap();
        node.spawn();

        assert!(!node.wait_for_exit().success());
        let log = node.log();
        assert!(log.contains("version 200") && log.contains("newer release"), "{log}");
        assert!(fs::read(&store).unwrap() == before, "the store has changed");
    });
}
