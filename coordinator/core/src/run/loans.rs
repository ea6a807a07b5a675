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
        Phase::Running { turn, .. } if run.job.is_none() => Some((run.id.clone(), turn)),
        _ => None,
    }
}
