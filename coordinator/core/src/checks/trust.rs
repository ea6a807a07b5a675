//! Whose check-ins and tags may have secrets. Anyone who may push can commit to any branch, add any tag
//! and write any name on either, so only the server's receipt counts.

use std::collections::BTreeSet;

use ocx_fossil::Signed;
use ocx_fossil::pages::Receipt;
use ocx_protocol::pipeline::Job;

use crate::forum::authority::Authority;

/// Whether `job` runs only on the word of a trusted login. `public` are the projects that anyone may read.
pub fn is_needed(job: &Job, public: &BTreeSet<String>) -> bool {
    !job.secrets.is_empty()
        || !job.publish.is_empty()
        || job.also.values().any(|also| !public.contains(&also.project))
}

/// Whether the server received an artifact from a trusted login, under that login's own name.
pub fn vouches(authority: Authority<'_>, signed: &Signed, receipt: Option<&Receipt>) -> bool {
    // A committed file that parses as an artifact becomes one, and is no word of its committer's.
    !signed.is_also_a_file
        && receipt.is_some_and(|it| it.sender == signed.user && authority.is_trusted(&it.sender))
}

/// The tables of the jobs whose kept files reach a job that needs trust, directly or through others.
pub fn suppliers<'a>(jobs: &'a [Job], public: &BTreeSet<String>) -> BTreeSet<&'a str> {
    let mut receivers: Vec<&Job> = jobs.iter().filter(|job| is_needed(job, public)).collect();
    let mut tables = BTreeSet::new();
    while let Some(receiver) = receivers.pop() {
        let supplies = |it: &&Job| receiver.needs.contains(&it.table) && !it.keep.is_empty();
        receivers.extend(jobs.iter().filter(supplies).filter(|it| tables.insert(&*it.table)));
    }
    tables
}
