//! The web page's view of the store: a read-only connection of its own, so that no decision ever
//! waits for a page. Each query walks an index, and its cost does not grow with the history.

use std::path::Path;

use anyhow::{Context, Result};
use ocx_core::config::Config;
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::record::Record;
use ocx_core::tokens::Secret;
use ocx_fossil::Checkin;
use ocx_protocol::board;
use rusqlite::{Connection, OpenFlags, Params};

use super::sweep::Leftover;

const LIVE: &str = "SELECT seq, record FROM run INDEXED BY run_live WHERE ended IS NULL
                    ORDER BY project, seq LIMIT ?";
const ENDED: &str = "SELECT seq, record FROM run WHERE seq < ? AND ended IS NOT NULL
                     ORDER BY seq DESC LIMIT ?";
const OF_SERIES: &str = "SELECT seq, record FROM run
                         WHERE project = ? AND branch = ? AND trigger_name = ? AND seq < ?
                         ORDER BY seq DESC LIMIT ?";
const LATEST_SERIES: &str =
    "SELECT project, branch, trigger_name FROM series ORDER BY latest DESC LIMIT ?";

/// Runs whose results and times can be compared: those of one trigger on one branch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Series {
    /// The project.
    pub project: String,
    /// The branch.
    pub branch: String,
    /// The trigger; empty for the runs that people posted.
    pub trigger: String,
}

/// A run, with its number in the order of admission.
pub type Numbered = (i64, Record);

/// The connection.
#[derive(Debug)]
pub struct Reader(Connection);

impl Reader {
    /// Opens the store at `path`, which a [`super::Store`] has open.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            db.execute_batch("PRAGMA cache_size = -512").map(|()| Self(db))
        };
        open().with_context(|| format!("cannot read the store {}", path.display()))
    }

    /// The run with this id, and whether its log and kept files have been deleted.
    pub fn run(&self, id: &RunId) -> Result<Option<(Record, bool)>> {
        let found =
            self.records("SELECT swept, record FROM run WHERE id = ?", [id.as_str()])?.pop();
        Ok(found.map(|(swept, run)| (run, swept > Leftover::Log as i64)))
    }

    /// How the check of `checkin` stands, if there is one.
    pub fn check_report(
        &self,
        node: (&Config, &Secret),
        project: &ProjectName,
        checkin: &Checkin,
    ) -> Result<Option<board::Check>> {
        super::checks::report(&self.0, node, project, checkin)
    }

    /// The oldest live runs, and how many there are in all.
    pub fn live(&self, count: u32) -> Result<(Vec<Numbered>, u32)> {
        let sql = "SELECT count(*) FROM run INDEXED BY run_live WHERE ended IS NULL";
        Ok((self.records(LIVE, [count])?, self.0.query_row(sql, [], |row| row.get(0))?))
    }

    /// Ended runs with numbers below `before`, newest first.
    pub fn ended(&self, before: i64, count: u32) -> Result<Vec<Numbered>> {
        self.records(ENDED, (before, count))
    }

    /// The runs of a series with numbers below `before`, newest first.
    pub fn of_series(&self, series: &Series, before: i64, count: u32) -> Result<Vec<Numbered>> {
        self.records(OF_SERIES, (&series.project, &series.branch, &series.trigger, before, count))
    }

    /// The series with the latest runs.
    pub fn latest_series(&self, count: u32) -> Result<Vec<Series>> {
        let mut statement = self.0.prepare_cached(LATEST_SERIES)?;
        let rows = statement.query_map([count], |row| {
            Ok(Series { project: row.get(0)?, branch: row.get(1)?, trigger: row.get(2)? })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn records(&self, sql: &str, params: impl Params) -> Result<Vec<(i64, Record)>> {
        let mut statement = self.0.prepare_cached(sql)?;
        let rows = statement.query_and_then(params, |row| {
            Ok((row.get(0)?, serde_json::from_str(row.get_ref(1)?.as_str()?)?))
        })?;
        rows.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_list_sorts_or_reads_the_whole_history() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(&super::super::transaction::MIGRATIONS.concat()).unwrap();
        for (sql, way) in [
            (LIVE, "USING INDEX run_live"),
            (ENDED, "USING INTEGER PRIMARY KEY (rowid<?)"),
            (OF_SERIES, "INDEX run_series (project=? AND branch=? AND trigger_name=? AND seq<?)"),
            (LATEST_SERIES, "INDEX series_by_latest"),
        ] {
            let mut explain = db.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
            let steps = explain.raw_query().mapped(|row| row.get(3));
            let steps: Vec<String> = steps.map(Result::unwrap).collect();
            assert!(matches!(&steps[..], [only] if only.contains(way)), "{sql}: {steps:?}");
        }
    }
}
