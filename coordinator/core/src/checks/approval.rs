//! Announcing the jobs that wait, and approving them. An approval covers exactly what was announced.
//!
//! Anyone who may push can move or tag a check-in between the moment at which someone reads a post and
//! the moment at which they approve. So `approve CHECKIN` covers only the branch and tags of the first
//! post about the check-in. To approve what a later post adds, one must name its branch or tag.

use super::state::{Check, CheckJob, Status};

/// Notes that the jobs which lack trust are announced, once one of them waits. Gives them.
pub(super) fn announce(check: &mut Check) -> Vec<CheckJob> {
    if !check.jobs.iter().any(|job| job.status == Status::Waiting && !job.is_announced) {
        return Vec::new();
    }
    let mut news = Vec::new();
    for job in &mut check.jobs {
        if job.is_ahead() && job.lacks_trust() && !job.is_announced {
            job.is_announced = true;
            news.push(job.clone());
        }
    }
    if check.announced.is_empty() {
        check.announced = news.iter().map(|job| job.lane_on(&check.branch)).collect();
        check.announced.dedup();
    }
    news
}

/// Approves the jobs that the command covers, and returns whether there are any. `name` is the branch
/// or tag that it names. A command in the thread about a branch's waiting jobs names that branch.
pub(super) fn approve(check: &mut Check, name: Option<&str>, is_in_thread: bool) -> bool {
    let mut has_any = false;
    for job in check.jobs.iter_mut().filter(|job| awaits_approval(job)) {
        let lane = job.lane_on(&check.branch);
        let is_covered = match name {
            Some(name) => lane.name() == name,
            None => check.announced.contains(&lane) || is_in_thread && job.tag.is_none(),
        };
        job.is_approved |= is_covered;
        has_any |= is_covered;
    }
    has_any
}

pub(super) fn awaits_approval(job: &CheckJob) -> bool {
    let may_still_run = job.is_ahead() || matches!(job.status, Status::Blocked(..));
    may_still_run && job.is_announced && job.lacks_trust()
}

/// The line that approves `job`.
pub(super) fn line(check: &Check, job: &CheckJob, node: &str) -> String {
    let line = format!("@{node} approve {:.12}", check.checkin);
    let lane = job.lane_on(&check.branch);
    if check.announced.contains(&lane) { line } else { format!("{line} \"{}\"", lane.name()) }
}
