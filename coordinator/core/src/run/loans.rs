//! Lending a slot. A run that waits for a verdict may hold the very slot that the verdict needs.
//!
//! So it shares that slot, with one job at a time. Jobs never lend, so no slot ever
//! has more than two runs. Whichever of the two leaves first leaves the slot to the other.

use ocx_protocol::Refusal;

use crate::ids::RunId;
use crate::run::machine::Phase;
use crate::run::record::Record;

/// Whether `run` may be told how checks stand, and wait for them.
pub fn may_ask(run: &Record) -> Result<(), Refusal> {
    if !run.capabilities.contains('o') {
        let problem = format!(
            "{} may not read check-ins on the server; ask an admin to give it the capability o",
            ocx_protocol::quoted(&run.user)
        );
        Err(Refusal::new("process.user", problem))
    } else {
        Ok(())
    }
}

/// What a borrower of the slot of `run` is to note, if `run` has one to lend. A loan is over once
/// this has changed.
pub fn offer(run: &Record) -> Option<(RunId, u64)> {
    match run.state.phase {
        Phase::Running { number, .. } if run.job.is_none() => Some((run.id.clone(), number)),
        _ => None,
    }
}

/// The job that gets the slot of a run which waits for a check-in. `live` are that check-in's jobs, and
/// `oldest` is the project's job that has waited longest for one of the node's slots.
pub fn borrower<'a>(
    live: &'a [Record],
    oldest: Option<&'a Record>,
    is_behind: bool,
) -> Option<&'a Record> {
    let own = live.iter().find(|run| run.state.wants_slot() && run.pool().is_none());
    // With no job here, the verdict may be due from another node, whose slots are held by runs that
    // wait for this one.
    if own.is_none() && (is_behind || live.is_empty()) { oldest } else { own }
}

/// Whether the check-in's work waits for a slot, and none of it has one.
pub fn is_stuck(live: &[Record], oldest: Option<&Record>, is_behind: bool) -> bool {
    let waits = live.iter().any(|run| run.state.wants_slot()) || is_behind && oldest.is_some();
    waits && !live.iter().any(|run| run.state.holds_slot())
}
