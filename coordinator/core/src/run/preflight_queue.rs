//! The order in which runs that wait for the same part of their preflight are tried.

use std::collections::VecDeque;

use crate::ids::RunId;
use crate::run::record::Record;

/// Parties take turns, and a run whose preflight fails goes behind all that have not been tried.
#[derive(Debug, Default)]
pub struct Order {
    untried: VecDeque<(String, VecDeque<RunId>)>,
    failed: VecDeque<RunId>,
}

impl Order {
    /// Puts a run behind the others of its party.
    pub fn join(&mut self, run: &Record) {
        let party = run.party();
        match self.untried.iter_mut().find(|(name, _)| *name == party) {
            Some((_, runs)) => runs.push_back(run.id.clone()),
            None => self.untried.push_back((party, [run.id.clone()].into())),
        }
    }

    /// The runs that have not been tried.
    pub fn untried(&self) -> impl Iterator<Item = &RunId> {
        self.untried.iter().flat_map(|(_, runs)| runs)
    }

    /// Takes the run to try at once.
    pub fn next_untried(&mut self) -> Option<RunId> {
        let (party, mut runs) = self.untried.pop_front()?;
        let next = runs.pop_front();
        self.untried.extend((!runs.is_empty()).then_some((party, runs)));
        next
    }

    /// Puts back a run whose preflight has failed.
    pub fn fail(&mut self, id: RunId) {
        self.failed.push_back(id);
    }

    /// Whether any run waits to be tried again.
    pub fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    /// Takes the run to try again after a pause.
    pub fn next_failed(&mut self) -> Option<RunId> {
        self.failed.pop_front()
    }
}
