//! Puts a frozen release's files in a lab.

use std::fs;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use nix::time::{ClockId, clock_gettime};
use ocx_tests::{
    Post, Run, binaries, fossil, fossil_prefix, install_binaries_from, succeed,
    with_mounts_of_its_own,
};

use super::*;

/// A lab that holds a release's files. Its node is not started yet.
pub struct Thawed {
    pub pooled: Pooled,
    pub web: Site,
    metrics: Site,
    files: PathBuf,
}

pub fn with_each_release(test: impl Fn(&Thawed) + Sync) {
    with_each(releases(), test);
}

pub fn with_each_release_that_has_checks(test: impl Fn(&Thawed) + Sync) {
    let mut releases = releases();
    releases.retain(|files| has_checks(files));
    with_each(releases, test);
}

pub fn with_releases(names: &[&str], test: impl Fn(&Thawed) + Sync) {
    with_each(names.iter().map(|name| frozen(name)).collect(), test);
}

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(frozen("")).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).collect()
}

fn has_checks(files: &Path) -> bool {
    files != frozen("1")
}

fn with_each(releases: Vec<PathBuf>, test: impl Fn(&Thawed) + Sync) {
    assert!(!releases.is_empty());
    for files in releases {
        eprintln!("──── {}", files.display());
        with_mounts_of_its_own(|| {
            // An image's name holds the port that its registry had, which may now be anyone's.
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            succeed(Command::new("ip").args(["link", "set", "lo", "up"]));
            test(&Thawed::from(files));
        });
    }
}

impl Thawed {
    fn from(files: PathBuf) -> Self {
        let pooled = Pooled::start_engines(|setup| setup);
        let mut thawed = Self { pooled, files, web: Site::reserve(), metrics: Site::reserve() };
        let dump = thawed.read("server.sql");
        thawed.pooled.lab.server.restore(&dump);
        thawed.restore_configuration();
        thawed.restore_state();
        install_binaries_from(&binaries(), &thawed.lab().node().release);
        show_in_place(thawed.lab());
        thawed.pooled.start_jailers();
        thawed
    }

    pub fn lab(&self) -> &Lab {
        &self.pooled.lab
    }

    pub fn has_checks(&self) -> bool {
        has_checks(&self.files)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.files.join(name)).unwrap()
    }

    /// Changes only what belongs to the machine: addresses, the node's uid, and where Fossil is.
    fn restore_configuration(&self) {
        let node = self.lab().node();
        let mut config = self.read("node.toml");
        for address in addresses(&self.pooled, &self.web, &self.metrics) {
            config = config.replace(address.frozen, &address.in_lab);
        }
        fs::write(&node.config, config.replace("/usr/bin/fossil", fossil().to_str().unwrap()))
            .unwrap();
        let policy = self.read("jailer.toml").replace("= 60600", &format!("= {}", node.uid));
        let policy = policy.replace("\"/usr\"", &format!("\"/usr\",{:?}", fossil_prefix()));
        fs::write(&node.jailer.policy, policy).unwrap();
        for pattern in ["pattern.json", "quiet.json"] {
            if self.files.join(pattern).exists() {
                node.private_file(pattern, &self.read(pattern));
            }
        }
        node.private_file("token", TOKEN);
    }

    fn restore_state(&self) {
        let node = self.lab().node();
        node.execute_in_store(&self.read("store.sql"));
        // Sets the steady clock back to the moment of freezing, or every limit would long have passed.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).unwrap().tv_sec() * 1000;
        node.execute_in_store(&format!(
            "REPLACE INTO meta SELECT 'anchor', value - {uptime} FROM meta WHERE name = 'tick';
             REPLACE INTO meta VALUES('boot_id', '{boot}'); PRAGMA journal_mode = WAL;"
        ));
        state::restore(&self.files, node);
    }

    /// The node's warnings and errors, but for any about the release's triggers.
    pub fn complaints(&self) -> Vec<String> {
        let mut complaints = self.lab().node().complaints_about("");
        complaints.retain(|line| !line.contains("trigger"));
        complaints
    }

    /// The newest check-in of a branch.
    pub fn tip(&self, branch: &str) -> String {
        let sql = format!(
            "SELECT uuid FROM tagxref JOIN tag USING(tagid) JOIN leaf USING(rid) JOIN blob USING(rid)
             WHERE tagname = 'branch' AND value = '{branch}'"
        );
        self.lab().server.query(&sql).remove(0)
    }

    /// Waits until the node has answered the command that starts a thread. Gives all its posts there.
    #[track_caller]
    pub fn answers_to(&self, command: &str) -> Vec<Post> {
        let lab = self.lab();
        let asked =
            lab.server.posts().into_iter().find(|post| post.text.trim() == command).unwrap();
        lab.wait_for(&format!("an answer to {command}"), || {
            let mut posts = lab.thread_of(&asked);
            posts.retain(|post| post.sender == "lab-1");
            (!posts.is_empty()).then_some(posts)
        })
    }

    pub fn runs(&self, objective: &str) -> Vec<Run<'_>> {
        let mut posts = self.lab().server.posts();
        let is_it =
            |run: Value| run["objective"].as_str().is_some_and(|it| it.starts_with(objective));
        posts.retain(|post| post.message().is_some_and(is_it));
        posts.into_iter().map(|post| self.lab().run(post)).collect()
    }

    pub fn run(&self, objective: &str) -> Run<'_> {
        self.runs(objective).remove(0)
    }
}
