//! An admin's stop, just after a push of many files.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ocx_tests::{Artifact, CheckIn, Lab, Order};

use crate::options::scaled;
use crate::probe::moment;
use crate::table::{at_most, millis};

/// The stop is posted at once, and while the node is fetching the files.
pub fn after_a_large_push() {
    for (when, delay) in [("at once", 0), ("0.5 s later", 500), ("2 s later", 2000)] {
        let lab = Lab::setup().direct().table("project.demo", r#"poll = "1s""#).start();
        let run =
            lab.admin().posts_run(Order::shell("trap 'mark asked; exit' TERM; hold")).holding();
        let asked = run.workspace().join("asked.mark");
        let check_in = (0..scaled(20_000)).fold(CheckIn::after(&lab.trunk), |check_in, number| {
            let text = format!("static int v{number:08x} = 0x00000;\n").repeat(20);
            check_in.file(&format!("{}/{number}.c", number % 100), &text)
        });
        lab.user("alice").commits(check_in);
        sleep(Duration::from_millis(delay));
        let began = Instant::now();
        lab.admin().push(&[Artifact::reply(&run.post, "ada", &Order::stop(run.id()).to_string())]);
        let took = moment("SIGTERM", || asked.exists()) - began;
        at_most(&format!("a stop {when}, to SIGTERM"), millis(took), "ms", 2000.0);
    }
}
