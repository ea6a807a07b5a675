//! Whether the jobs of a file can all start, given what each needs.

use std::collections::{BTreeMap, BTreeSet};

use super::{job::Job, mistake::Mistake};
use crate::refusal::{quoted, shortened, suggestion};

/// Refuses a `needs` that names no table, or that leads in a circle. `jobs` has one job for each table.
pub fn validate(jobs: &[&Job]) -> Result<(), Mistake> {
    let tables = jobs.iter().map(|job| (job.table.as_str(), *job)).collect();
    let mut walk = Walk { tables, path: Vec::new(), done: BTreeSet::new() };
    jobs.iter().try_for_each(|job| walk.visit(job))
}

struct Walk<'a> {
    tables: BTreeMap<&'a str, &'a Job>,
    /// The tables that led here, each needing the next.
    path: Vec<&'a str>,
    done: BTreeSet<&'a str>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, job: &'a Job) -> Result<(), Mistake> {
        if self.done.contains(job.table.as_str()) {
            return Ok(());
        }
        if let Some(start) = self.path.iter().position(|table| *table == job.table) {
            let circle = shortened(&self.path[start..].join(" needs "), 300);
            let problem = format!("{circle} needs {}, which is a circle; take one out", job.table);
            return Err(job.mistake("needs", problem));
        }
        self.path.push(&job.table);
        for name in &job.needs {
            let Some(needed) = self.tables.get(name.as_str()) else {
                let known = Vec::from_iter(self.tables.keys().copied());
                let remedy = shortened(&suggestion(name, &known), 300);
                return Err(
                    job.mistake("needs", format!("there is no job {}; {remedy}", quoted(name)))
                );
            };
            self.visit(needed)?;
        }
        self.path.pop();
        self.done.insert(&job.table);
        Ok(())
    }
}
