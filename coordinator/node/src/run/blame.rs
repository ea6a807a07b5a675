//! Telling a command that has failed from one that the node's disk has failed.

use ocx_core::run::machine::{End, Outcome};
use ocx_core::run::record::Record;
use ocx_protocol::report::{Exit, Kept};

use super::janitor::Janitor;

/// What the C library, and SQLite, say when a write finds no room.
const COMPLAINTS: [&str; 3] =
    ["no space left on device", "disk quota exceeded", "database or disk is full"];
/// How many of a stream's last lines may hold the cause of a failure.
const LAST_LINES: usize = 20;

/// The disk from the start of one command on.
#[derive(Debug)]
pub struct Witness<'a> {
    janitor: &'a Janitor,
    times_full: u64,
}

impl<'a> Witness<'a> {
    pub fn new(janitor: &'a Janitor) -> Self {
        Self { janitor, times_full: janitor.times_full.get() }
    }

    /// Whether the command may have failed for lack of room. A program can fill the disk and clear
    /// up between two of the node's looks, so its own words count too.
    pub fn blames_the_disk(&self, outcome: &Outcome) -> bool {
        let complains = |kept: &Kept| {
            let lines = kept.head.lines().chain(kept.tail.lines());
            lines.rev().take(LAST_LINES).any(is_complaint)
        };
        match &outcome.end {
            End::Exited(Exit::Code(0)) | End::Lost(_) | End::Limit(_) => false,
            End::Failed(why) if is_complaint(why) => true,
            End::TimedOut => self.saw_it_full(),
            End::Exited(_) | End::Failed(_) => {
                self.saw_it_full() || complains(&outcome.stderr) || complains(&outcome.stdout)
            }
        }
    }

    fn saw_it_full(&self) -> bool {
        self.janitor.space().is_ok() && self.janitor.times_full.get() != self.times_full
    }
}

fn is_complaint(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    COMPLAINTS.iter().any(|words| line.contains(words))
}

/// Whether the run's end is a verdict on a commit. Any other run's thread is told how it really ended.
pub fn judges_a_commit(run: &Record) -> bool {
    run.job.is_some()
}
