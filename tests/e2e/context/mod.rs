//! What a process can learn from its node: its thread, and how checks stand.

mod socket;
mod thread;
mod verdicts;

use std::fs;

use ocx_tests::Run;

/// A file that the run's script has written in its workspace.
fn written(run: &Run, name: &str) -> String {
    fs::read_to_string(run.workspace().join(name)).unwrap()
}
