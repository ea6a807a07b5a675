//! The queue: which run gets the next free slot, and what the others are told.
//!
//! Slots are shared among parties: each login that posts runs, and each branch. So a party with 200
//! runs in the queue delays another's by about one run's length.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::config::Config;
use crate::ids::{ProjectName, RunId};
use crate::time::Tick;

/// A reason for starting nothing.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Hold {
    /// The operator asked.
    Draining,
    /// The disk is nearly full.
    LowDisk,
    /// The coordinator is about to exit.
    ShuttingDown,
}

/// Whose share a run counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Party {
    pub project: ProjectName,
    /// As [`crate::run::record::Record::party`] gives it.
    pub name: String,
}

/// The run of one party that has waited longest.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub run: RunId,
    pub party: Party,
    /// How many slots that party holds.
    pub slots: u32,
    /// Since when it has waited, and its number in the order of admission.
    pub since: (Tick, i64),
}

/// When each party last started a run. A restart forgets that, and so begins with the oldest run.
#[derive(Clone, Debug, Default)]
pub struct Shares {
    taken: u64,
    last: HashMap<Party, u64>,
}

impl Shares {
    /// Picks the next run. Its party is the one that holds the fewest slots, and among those the one
    /// whose last start is longest ago.
    pub fn pick(&mut self, candidates: Vec<Candidate>) -> Option<RunId> {
        let order = |it: &Candidate| (it.slots, self.last.get(&it.party).copied(), it.since);
        let Candidate { run, party, .. } = candidates.into_iter().min_by_key(order)?;
        self.taken += 1;
        self.last.insert(party, self.taken);
        Some(run)
    }
}

/// How many slots a pool has, or else the node. The runs of a pool that is gone go on to be refused.
pub fn slots(config: &Config, pool: Option<&str>) -> u32 {
    let of_pool = |name| config.pool.get(name).map_or(u32::MAX, |pool| pool.max_jobs.get());
    pool.map_or(config.max_processes.get(), of_pool)
}

/// Why a run that is ready to start does not, in a pool or on a node with this many slots.
pub fn why_waiting(holds: &[Hold], pool: Option<&str>, slots: u32) -> String {
    match (holds.first(), pool) {
        (Some(Hold::Draining), _) => "the node's operator is holding new runs back".into(),
        (Some(Hold::LowDisk), _) => "the node is short of disk space".into(),
        (Some(Hold::ShuttingDown), _) => "the node is shutting down".into(),
        (None, Some(pool)) => format!("the pool {pool} is full: it takes {slots} at a time"),
        (None, None) if slots == 1 => "the node does one run at a time, and is busy".into(),
        (None, None) => format!("all {slots} of the node's slots are taken"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate(name: &str, slots: u32, since: Tick) -> Candidate {
        let party = Party { project: "demo".into(), name: name.into() };
        Candidate { run: name.into(), party, slots, since: (since, 0) }
    }

    #[test]
    fn parties_take_turns_however_long_one_has_waited() {
        let mut shares = Shares::default();
        let both = || vec![candidate("many", 0, 1), candidate("few", 0, 900)];
        let picked: Vec<_> = (0..4).map(|_| shares.pick(both()).unwrap().to_string()).collect();
        assert_eq!(picked, ["many", "few", "many", "few"]);
    }

    #[test]
    fn a_party_that_holds_more_slots_gives_way() {
        let picked =
            Shares::default().pick(vec![candidate("many", 3, 1), candidate("few", 1, 900)]);
        assert_eq!(picked, Some("few".into()));
    }
}
