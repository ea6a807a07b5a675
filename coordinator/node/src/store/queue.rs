//! The queue in the store: holds, timers, and handing out free slots.

use std::collections::HashMap;

use anyhow::Result;
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::machine::Event;
use ocx_core::queue::{Candidate, Hold, Party, why_waiting};
use ocx_core::time::Tick;

use super::transaction::Tx;

impl Tx<'_> {
    /// Lets a project's runs start, now that its backlog is read; or holds them back again.
    pub fn set_open(&mut self, project: &ProjectName, open: bool) {
        self.transient.open.retain(|it| it != project);
        self.transient.open.extend(open.then(|| project.clone()));
    }

    /// Whether the project's backlog is read.
    pub fn is_open(&self, project: &ProjectName) -> bool {
        self.transient.open.contains(project)
    }

    /// Starts or ends a hold. That cannot fail, but is shaped as a transaction's change.
    pub fn set_hold(&mut self, hold: Hold, held: bool) -> Result<()> {
        self.transient.holds.retain(|it| *it != hold);
        self.transient.holds.extend(held.then_some(hold));
        Ok(())
    }

    /// The holds in force.
    pub fn holds(&self) -> &[Hold] {
        &self.transient.holds
    }

    /// How many runs are preparing or have a process. Two that share a slot count as one.
    pub fn slots_taken(&self) -> Result<u32> {
        let holders =
            self.count("SELECT count(*) FROM run INDEXED BY run_holding WHERE holds_slot", [])?;
        Ok(holders - u32::try_from(self.lenders()?.len())?)
    }

    pub(super) fn wake_due(&mut self) -> Result<()> {
        for project in self.transient.open.clone() {
            let sql = "SELECT id FROM run WHERE project = ? AND wake <= ?";
            for id in self.names::<RunId>(sql, (project.as_str(), self.now.tick))? {
                self.apply(&id, Event::Woke)?;
            }
        }
        Ok(())
    }

    pub(super) fn hand_out_slots(&mut self) -> Result<()> {
        let slots = self.config.max_processes.get();
        while self.transient.holds.is_empty() && self.slots_taken()? < slots {
            let candidates = self.candidates()?;
            let Some(id) = self.transient.turns.pick(candidates) else { break };
            self.apply(&id, Event::GotSlot)?;
        }
        for id in std::mem::take(&mut self.checked) {
            self.apply(&id, Event::Delayed(why_waiting(self.holds(), slots)))?;
        }
        Ok(())
    }

    /// Each party's first run. The index is entered once for each party, however many runs wait.
    fn candidates(&self) -> Result<Vec<Candidate>> {
        let next = "SELECT party, wants_slot, seq, id FROM run
                    WHERE project = ? AND party > ? AND wants_slot IS NOT NULL
                    ORDER BY party, wants_slot, seq LIMIT 1";
        let holding = "SELECT party, count(*) FROM run WHERE project = ? AND holds_slot GROUP BY 1";
        let mut candidates = Vec::new();
        for project in &self.transient.open {
            let held: HashMap<String, u32> =
                self.rows(holding, [project.as_str()])?.into_iter().collect();
            let mut after = String::new();
            while let Some((name, since, seq, id)) =
                self.rows::<(String, Tick, i64, String)>(next, [project.as_str(), &after])?.pop()
            {
                after.clone_from(&name);
                let slots = held.get(&name).copied().unwrap_or(0);
                let party = Party { project: project.clone(), name };
                candidates.push(Candidate { run: id.into(), party, slots, since: (since, seq) });
            }
        }
        Ok(candidates)
    }
}
