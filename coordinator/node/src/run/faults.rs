//! The facts about a failure, for `core` to judge: what kind of error it was, and how the disk stood.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use ocx_core::run::machine::End;
use ocx_core::run::verdict::{self, Cause, Fault};
use rusqlite::ErrorCode;

use super::janitor::{Janitor, NoRoom};
use crate::images::BadImage;
use crate::project::BadTree;

/// The bytes that a fast program writes in a millisecond.
const FAST_WRITE: u64 = 2 << 20;

/// A fault of the node's that may pass, as opposed to a step that fails.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Passing(pub &'static str);

/// A command has failed, and the node has seen its disk full meanwhile.
#[derive(Debug, thiserror::Error)]
#[error("the node's disk was full")]
pub struct DiskFull;

/// `error` with its cause, which is the node unless its type says otherwise.
pub fn of(error: &anyhow::Error) -> Fault {
    let was_asked = |link: &(dyn Error + 'static)| {
        link.downcast_ref().is_some_and(|fault: &Fault| fault.cause == Cause::Asked)
            || link.is::<BadTree>()
            || link.is::<BadImage>()
    };
    let cause = if error.chain().any(was_asked) { Cause::Asked } else { Cause::Node };
    Fault { cause, why: format!("{error:#}") }
}

/// Why a run has no room, if that is what `error` comes to.
pub fn lack_of_room(error: &anyhow::Error) -> Option<NoRoom> {
    let is_full = |link: &(dyn Error + 'static)| {
        let sqlite = link.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        sqlite == Some(ErrorCode::DiskFull) || link.downcast_ref().is_some_and(found_no_room)
    };
    let is_full = error.is::<DiskFull>() || error.chain().any(is_full);
    error.downcast_ref().copied().or(is_full.then_some(NoRoom::Lacking))
}

pub fn found_no_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// The disk from the start of one command on.
#[derive(Debug)]
pub struct DiskWitness<'a> {
    janitor: &'a Janitor,
    times_full: u64,
}

impl<'a> DiskWitness<'a> {
    pub fn new(janitor: &'a Janitor) -> Self {
        Self { janitor, times_full: janitor.times_full.get() }
    }

    /// Waits for `command`. A compiler that finds no room clears up at once, so the less room there is,
    /// the more often this looks.
    pub async fn during<T>(&self, command: impl Future<Output = T>) -> T {
        let look = async {
            while let Ok(space) = self.janitor.space()
                && !space.is_full()
            {
                let millis = (space.free.bytes / FAST_WRITE).max(1);
                tokio::time::sleep(Duration::from_millis(millis)).await;
            }
            std::future::pending().await
        };
        tokio::select! { ended = command => ended, never = look => never }
    }

    /// Whether a command that has just ended so may have failed for lack of room. It takes one more look.
    pub fn blames_it(&self, end: &End) -> bool {
        verdict::a_full_disk_could_explain(end)
            && self.janitor.space().is_ok()
            && self.janitor.times_full.get() != self.times_full
    }
}
