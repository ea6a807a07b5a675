//! The queue: which run is checked next, and which gets the next free place.

use anyhow::Result;

use super::{Record, Tx};
use ocx_core::machine::Event;
use ocx_core::time::Tick;

/// A reason for starting nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// The operator asked.
    Draining,
    /// The disk is nearly full.
    LowDisk,
    /// The coordinator is about to exit.
    ShuttingDown,
}

impl Tx<'_> {
    /// Lets a project's runs start, now that its backlog is read; or holds them back again.
    pub fn set_open(&mut self, project: &str, open: bool) {
        self.gates.open.retain(|it| it != project);
        self.gates.open.extend(open.then(|| project.to_owned()));
    }

    /// Whether the project's backlog is read.
    pub fn is_open(&self, project: &str) -> bool {
        self.gates.open.iter().any(|it| it == project)
    }

    /// Starts or ends a hold.
    pub fn set_hold(&mut self, hold: Hold, held: bool) {
        self.gates.holds.retain(|it| *it != hold);
        self.gates.holds.extend(held.then_some(hold));
    }

    /// The holds in force.
    pub fn holds(&self) -> &[Hold] {
        &self.gates.holds
    }

    /// The oldest run of the project that awaits its checks.
    pub fn next_to_check(&self, project: &str) -> Result<Option<Record>> {
        let sql = "SELECT record FROM run WHERE project = ? AND checking ORDER BY seq LIMIT 1";
        Ok(if self.is_open(project) { self.records(sql, [project])?.pop() } else { None })
    }

    /// Says `queued` for every run that waits behind a check which cannot be done just now.
    pub fn delay_checks(&mut self, project: &str, why: &str) -> Result<()> {
        let sql = "SELECT id FROM run WHERE project = ? AND checking ORDER BY seq";
        let ids = self.column::<String>(sql, [project])?;
        ids.iter().try_for_each(|id| self.apply(id, Event::Delayed(why.to_owned())))
    }

    /// How many runs are preparing or have a process.
    pub fn slots_taken(&self) -> Result<u32> {
        let sql = "SELECT count(*) FROM run WHERE project = ? AND holds_place";
        self.config.project.keys().map(|project| self.count(sql, [project])).sum()
    }

    pub(super) fn wake_due(&mut self) -> Result<()> {
        for project in self.gates.open.clone() {
            let sql = "SELECT id FROM run WHERE project = ? AND wake <= ?";
            for id in self.column::<String>(sql, (project, self.now.tick))? {
                self.apply(&id, Event::Woke)?;
            }
        }
        Ok(())
    }

    pub(super) fn hand_out_slots(&mut self) -> Result<()> {
        let places = self.config.max_processes.get();
        while self.gates.holds.is_empty()
            && let Some(id) = self.longest_waiting()?
            && self.slots_taken()? < places
        {
            self.apply(&id, Event::GotSlot)?;
        }
        let why = match self.gates.holds.first() {
            Some(Hold::Draining) => "the node's operator is holding new runs back".into(),
            Some(Hold::LowDisk) => "the node is short of disk space".into(),
            Some(Hold::ShuttingDown) => "the node is shutting down".into(),
            None if places == 1 => "the node does one run at a time, and is busy".into(),
            None => format!("all {places} of the node's places are taken"),
        };
        let checked = std::mem::take(&mut self.checked);
        checked.iter().try_for_each(|id| self.apply(id, Event::Delayed(why.clone())))
    }

    fn longest_waiting(&self) -> Result<Option<String>> {
        let sql =
            "SELECT wants_place, seq, id FROM run WHERE project = ? AND wants_place IS NOT NULL
                   ORDER BY wants_place, seq LIMIT 1";
        let mut firsts: Vec<(Tick, i64, String)> = Vec::new();
        for project in &self.gates.open {
            firsts.extend(self.rows(sql, [project])?);
        }
        Ok(firsts.into_iter().min().map(|(.., id)| id))
    }
}
