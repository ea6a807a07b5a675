//! From a post to its `ended`, beside a script that does the same by hand.

use std::fs;

use ocx_tests::{Lab, Server, fossil, succeed};

use crate::jail::bwrap_arguments;
use crate::options::{in_own_session, scaled};
use crate::project::{Arrivals, add_history, add_tree, checkout_run, time_to};
use crate::table::{compare, interleave, timed};

pub fn small_repository() {
    measure(0, scaled(40), 0.8);
}

pub fn big_repository() {
    measure(scaled(20_000), scaled(10), 0.25);
}

fn measure(history: u32, rounds: u32, target: f64) {
    let mut lab = Lab::setup().direct().start_all_but_nodes();
    add_history(&mut lab, history);
    add_tree(&mut lab);
    lab.node().start();
    let mut round = 0..;
    let by_hand = || by_hand(&lab, round.next().unwrap());
    let samples = interleave(rounds, || time_to("ended", &lab, &checkout_run()), by_hand);
    compare("post to ended", "ms", &samples, Some(target));
}

fn by_hand(lab: &Lab, round: u32) -> f64 {
    let directory = lab.dir().join(format!("by-hand-{round}"));
    fs::create_dir(&directory).unwrap();
    let login = format!("://alice:{}@", Server::password("alice"));
    let mut script = in_own_session("sh");
    script.args(["-c", include_str!("by-hand.sh"), "by-hand.sh"]);
    script.arg(lab.server.direct_url().replace("://", &login)).args(bwrap_arguments(&directory));
    script.current_dir(&directory).env_clear().env("PATH", "/usr/bin:/bin").env("USER", "alice");
    script.env("FOSSIL", fossil()).env("FOSSIL_HOME", &directory);
    let mut arrivals = Arrivals::at(lab);
    let time = timed(|| drop(succeed(&mut script)));
    // `fossil push` exits with 0 whatever happens.
    arrivals.wait_for_text("sym-ended");
    time
}
