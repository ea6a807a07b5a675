//! Which jobs of a check may go on, given those that they need.

use std::collections::BTreeSet;

use ocx_protocol::state::State;

use super::state::{Check, CheckJob, Status};

/// Moves on every job that can, and gives the indexes of those that need a run now.
pub(super) fn advance(check: &mut Check) -> Vec<usize> {
    let mut ready = Vec::new();
    let mut has_moved = true;
    while has_moved {
        has_moved = false;
        for index in 0..check.jobs.len() {
            let job = &check.jobs[index];
            if !matches!(job.status, Status::Pending | Status::Waiting) {
                continue;
            }
            let next = next_status(check, job);
            if next == Status::Live {
                ready.push(index);
            }
            has_moved |= next != job.status;
            check.jobs[index].status = next;
        }
    }
    ready
}

fn next_status(check: &Check, job: &CheckJob) -> Status {
    let mut has_all = true;
    let mut tables: Vec<&String> = job.needs.iter().collect();
    let mut seen = BTreeSet::new();
    while let Some(table) = tables.pop() {
        if !seen.insert(table) {
            continue;
        }
        let mut combinations = check.jobs.iter().filter(|other| other.table == *table).peekable();
        if combinations.peek().is_none() {
            return Status::NotHere(table.clone());
        }
        for needed in combinations {
            match needed.status {
                Status::Ended(State::Passed, _) => {}
                Status::Ended(State::Failed, _) if needed.allow_failure => {}
                Status::Skipped(_) => return Status::Blocked(needed.name.clone(), State::Skipped),
                Status::Withheld(_) => return Status::Blocked(needed.name.clone(), State::Stopped),
                // It has waited for nothing, so what it needs may still fail.
                Status::Unchanged(_) => tables.extend(&needed.needs),
                Status::NotHere(_) => return Status::NotHere(table.clone()),
                Status::NotGranted(_) => {
                    return Status::Blocked(needed.name.clone(), State::Failed);
                }
                Status::Ended(verdict, _) | Status::Blocked(_, verdict) => {
                    return Status::Blocked(needed.name.clone(), verdict);
                }
                Status::Pending | Status::Waiting | Status::Ready | Status::Live => has_all = false,
            }
        }
    }
    if !has_all {
        Status::Pending
    } else if job.is_deployment && (job.status == Status::Pending || !job.lacks_trust()) {
        // Its review comes first, so that nobody is asked to approve what would be skipped.
        Status::Ready
    } else if job.lacks_trust() {
        Status::Waiting
    } else {
        Status::Live
    }
}
