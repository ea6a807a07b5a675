//! How many web posts Fossil fails with "database is locked", beside a node and with none.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ocx_tests::Lab;

use crate::options::scaled;

/// Each case has a server of its own, and all run at once.
pub fn count() {
    thread::scope(|scope| {
        for (what, with_node, gaps) in [
            ("no node", false, 500..=500),
            ("a node that polls every 100 ms", true, 500..=500),
            ("that node, and posts at random gaps of up to a second", true, 0..=1000),
        ] {
            scope.spawn(move || {
                let lab = Lab::setup().direct().start_all_but_nodes();
                if with_node {
                    lab.node().start();
                }
                let (carol, count) = (lab.user("carol"), scaled(1000));
                let (mut due, mut locked) = (Instant::now(), 0);
                for number in 0..count {
                    due += Duration::from_millis(fastrand::u64(gaps.clone()));
                    sleep(due.saturating_duration_since(Instant::now()));
                    if let Err(page) = carol.tries_to_post(&format!("Post {number}.")) {
                        assert!(page.contains("database is locked"), "{page}");
                        locked += 1;
                    }
                }
                println!("  {what}: {locked} of {count} posts failed");
            });
        }
    });
}
