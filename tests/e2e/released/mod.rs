//! What a release left on disk works with today's binaries. `tests/released/README.md` says more.

mod freeze;
mod open;
mod upgrade;

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use ocx_tests::Lab;

/// A store holds its workspaces' paths, so a release is frozen and opened at one and the same place.
const PLACE: &str = "/srv";

// In the frozen files, these stand for addresses that differ in each lab.
const SERVER: &str = "https://code.example.org/demo";
const WEB: &str = "listen = \"127.0.0.1:8470\"";
const METRICS: &str = "listen = \"127.0.0.1:9464\"";

// The objectives of the frozen runs, by which they are found again.
const CHECK: &str = "A trigger's check";
const ENDED: &str = "An ended run.";
const SESSION: &str = "An idle session.";
const UNSENT: &str = "A run whose end is not sent.";
const OUTLIVING: &str = "A run that ended while the node was down.";
const QUEUED: &str = "A queued run.";

/// What the file `token` holds: a secret, a key and the token of the web page.
const TOKEN: &str = "a-stand-in-token-0123456789";

fn frozen(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("released").join(release)
}

/// Shows the lab's directory at [`PLACE`] too. The thread must have mounts of its own.
fn show_in_place(lab: &Lab) {
    mount(Some(lab.dir()), PLACE, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
}

/// A variable that only `tests/run MODE` sets. Without it, the test says that it is skipped.
fn set_by(mode: &str, variable: &str) -> Option<String> {
    let value = env::var(variable).ok();
    if value.is_none() {
        // Not eprintln, which the test runner would hide.
        let why = format!("SKIPPED: a test that needs {variable}: tests/run {mode}\n");
        io::stderr().write_all(why.as_bytes()).unwrap();
    }
    value
}
