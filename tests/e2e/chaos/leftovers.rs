//! What must be gone once every run has ended.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use ocx_tests::{Lab, Order, Process, Run};

use crate::crashes::{copied_home, live_logins, with_login_and_home};

/// What the coordinator and the jailer hold when they have served a run and are idle.
pub struct Baseline([(usize, Vec<String>); 2]);

fn daemons(lab: &Lab) -> [Process; 2] {
    [lab.node().process(), lab.node().jailer.process()]
}

impl Baseline {
    pub fn of(lab: &Lab) -> Self {
        lab.admin().posts_run(with_login_and_home(lab, Order::shell("true"))).output();
        lab.node().wait_until_nothing_runs();
        Self(daemons(lab).map(|daemon| {
            // The least of several looks, since a poll holds a socket for a moment.
            let look = |_| {
                sleep(Duration::from_millis(10));
                daemon.descriptors().len()
            };
            ((0..20).map(look).min().unwrap(), daemon.mounts_of(lab.dir()))
        }))
    }

    pub fn assert_nothing_is_left<'a>(&self, lab: &Lab, runs: impl Iterator<Item = &'a Run<'a>>) {
        let node = lab.node();
        assert_eq!(live_logins(lab), [""; 0]);
        for run in runs {
            assert!(!copied_home(lab, run).exists(), "{} still has its home", run.id());
        }
        node.wait_until_nothing_runs();
        for (daemon, (descriptors, mounts)) in daemons(lab).into_iter().zip(&self.0) {
            lab.wait_for(&format!("{daemon:?} to reap"), || (!daemon.has_children()).then_some(()));
            lab.wait_for(&format!("{descriptors} of {:?}", daemon.descriptors()), || {
                (daemon.descriptors().len() <= *descriptors).then_some(())
            });
            assert_eq!(&daemon.mounts_of(lab.dir()), mounts);
        }

        node.edit_config("name =", "keep_workspaces = '100ms'\nkeep_logs = '100ms'\nname =");
        node.operator(&["reload"]);
        for dir in ["work/builder", "work/builder/jobs", "work/.sockets", "runs"] {
            let entries = || fs::read_dir(node.state.join(dir)).into_iter().flatten().flatten();
            let left = || entries().filter(|entry| entry.file_name() != "jobs").count();
            while let before @ 1.. = left() {
                lab.wait_for(&format!("{dir} to be swept"), || (left() < before).then_some(()));
            }
        }
    }
}
