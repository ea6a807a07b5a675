//! Which worker gets a job. An engine may start two, so only the claim in the node's record counts.

use ocx_fossil::artifact::hash_of;
use ocx_protocol::units::Span;

use super::wire::{Hello, RELEASE, REPORTS_SINCE, Reply, VERSION};
use crate::run::job::Worker;
use crate::run::machine::Phase;
use crate::run::queue::{Hold, why_waiting};
use crate::run::record::Record;

/// The answer to a worker that has the token of `run`. The first to be welcome is noted there.
pub fn claim(run: &mut Record, hello: &Hello, holds: &[Hold], lost_after: Span) -> Reply {
    let key = hash_of(hello.key.as_bytes());
    let is_open = run.state.phase == Phase::Preparing && run.state.ending.is_none();
    let is_held = run.state.holds_slot();
    let can_report = |version: &u32| (REPORTS_SINCE..=VERSION).contains(version);
    let reports_in = hello.speaks.iter().copied().filter(can_report).max();
    let welcome = Reply::Welcome { speaks: reports_in.unwrap_or(VERSION), release: RELEASE.into() };
    let Some(job) = run.job.as_mut().filter(|job| job.pool.is_some() && is_held) else {
        return Reply::Refused("the job is over".into());
    };
    match (&job.worker, mismatch(hello)) {
        (Some(worker), _) if worker.key != key => {
            Reply::Refused("another worker has claimed the job, and its token works once".into())
        }
        (Some(_), Some(_)) if reports_in.is_some() => welcome,
        (_, Some(why)) => Reply::Refused(why),
        (Some(_), None) => welcome,
        (None, None) if !is_open => Reply::Refused("the job is over".into()),
        (None, None) if !holds.is_empty() => Reply::Later(why_waiting(holds, None, 0)),
        (None, None) => {
            job.worker = Some(Worker { host: name(&hello.host), key, lost_after });
            job.notes = Vec::from_iter(job.whereabouts());
            job.delay = None;
            welcome
        }
    }
}

/// Why this release cannot work with that worker's, if it cannot.
pub fn mismatch(hello: &Hello) -> Option<String> {
    (!hello.speaks.contains(&VERSION)).then(|| {
        format!(
            "the worker on {} has OCX {}, which cannot work with the node's OCX {RELEASE}; install \
             the same release on both",
            name(&hello.host),
            name(&hello.release)
        )
    })
}

/// A worker's word, made fit to show anywhere.
fn name(word: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
    if word.is_empty() { "_".into() } else { word.chars().take(64).map(plain).collect() }
}
