//! Everything that the node remembers, in SQLite, and every change to it.
//!
//! The store is synchronous and reads no clock. A change, the posts that it causes and the places
//! that it frees are one transaction; the work that follows is handed out only after the commit.

mod feed;
mod gateway;
mod inbox;
mod orders;
mod outbox;
mod queue;
mod reader;
mod runs;
mod sweep;
mod triggers;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params, Row, Transaction};

pub use self::feed::Mark;
pub use self::gateway::MAX_DENIED;
pub use self::inbox::BATCH;
pub use self::queue::Hold;
pub use self::reader::{Numbered, Reader, Series};
pub use self::runs::Record;
pub use self::sweep::{Leftover, out_of_disk};
pub use self::triggers::Leaf;
use crate::clock::Clock;
use ocx_core::config::Config;
use ocx_core::machine::Work;
use ocx_core::time::{Now, Tick};

/// Each brings the store from its index to the next version. Released ones never change.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];

/// What the shell must do after a commit.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// Work on a run.
    Run {
        /// Its project.
        project: String,
        /// Its id.
        run: String,
        /// What to do.
        work: Work,
    },
    /// This project's outbox has grown.
    Push(String),
    /// A run has a new phase, which the operator's log should show.
    Changed(Box<Record>),
}

/// What this coordinator knows only for as long as it runs.
#[derive(Debug, Default)]
struct Gates {
    /// The projects whose backlog has been read.
    open: Vec<String>,
    /// Milliseconds that each server's clock is ahead.
    skew: HashMap<String, i64>,
    holds: Vec<Hold>,
    /// The runs that were ended for lack of disk, whether or not that could be stored.
    evicted: HashSet<String>,
}

/// The store, with the configuration that decisions follow.
#[derive(Debug)]
pub struct Store {
    db: Connection,
    gates: Gates,
    /// The configuration in force.
    pub config: Arc<Config>,
}

impl Store {
    /// Opens or makes the store at `path`.
    pub fn open(path: &Path, config: Arc<Config>) -> Result<Self> {
        let open = || Self::over(Connection::open(path)?, config);
        open().with_context(|| format!("cannot open the store {}", path.display()))
    }

    /// Takes over a connection, and brings its schema up to date.
    pub fn over(mut db: Connection, config: Arc<Config>) -> Result<Self> {
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
             PRAGMA cache_size = -1024; PRAGMA journal_size_limit = 4194304;",
        )?;
        db.set_prepared_statement_cache_capacity(96);
        let version: u8 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            usize::from(version) <= MIGRATIONS.len(),
            "it has version {version}, and this release knows {}; install the newer release again",
            MIGRATIONS.len()
        );
        for (next, migration) in (1..).zip(MIGRATIONS).skip(version.into()) {
            let change = db.transaction()?;
            change.execute_batch(migration)?;
            change.pragma_update(None, "user_version", next)?;
            change.commit()?;
        }
        Ok(Self { db, gates: Gates::default(), config })
    }

    /// Gives up the connection, forgetting all that is not stored.
    pub fn into_connection(self) -> Connection {
        self.db
    }

    /// Does `change`, hands out free places and commits. On an error nothing is stored and no job
    /// follows, but what is never stored, such as a hold, stays changed.
    pub fn transact<T>(
        &mut self,
        now: Now,
        change: impl FnOnce(&mut Tx<'_>) -> Result<T>,
    ) -> Result<(T, Vec<Job>)> {
        let (db, config, gates) = (self.db.transaction()?, &*self.config, &mut self.gates);
        let mut tx = Tx { db, config, gates, now, jobs: Vec::new(), checked: Vec::new() };
        let changes = tx.db.total_changes();
        let value = change(&mut tx)?;
        tx.wake_due()?;
        tx.hand_out_slots()?;
        if tx.db.total_changes() != changes {
            tx.execute("REPLACE INTO meta VALUES('tick', ?)", [now.tick])?;
        }
        tx.db.commit()?;
        Ok((value, tx.jobs))
    }

    /// When a transaction is next needed, even if nothing happens.
    pub fn next_wake(&self) -> Result<Option<Tick>> {
        let sql = "SELECT min(wake) FROM run WHERE project = ? AND wake IS NOT NULL";
        let mut wakes: Vec<Option<Tick>> = Vec::new();
        for project in &self.gates.open {
            wakes.push(self.db.prepare_cached(sql)?.query_row([project], |row| row.get(0))?);
        }
        Ok(wakes.into_iter().flatten().min())
    }

    /// The steady clock for this boot. A new boot goes on from the date, or from the last tick
    /// that was stored if the date has been set back.
    pub fn clock(&self, boot_id: &str, booted_at: i64) -> Result<Clock> {
        let before: Option<Tick> = self.meta("anchor")?;
        if let Some(anchor) = before
            && self.meta::<String>("boot_id")?.as_deref() == Some(boot_id)
        {
            return Ok(Clock { anchor });
        }
        let anchor = booted_at.max(self.meta("tick")?.unwrap_or_default());
        self.db
            .execute("REPLACE INTO meta VALUES('anchor', ?), ('boot_id', ?)", (anchor, boot_id))?;
        Ok(Clock { anchor })
    }

    /// The node's own secret, which is `fresh` the first time.
    pub fn secret(&self, fresh: &str) -> Result<String> {
        self.db.execute("INSERT OR IGNORE INTO meta VALUES('secret', ?)", [fresh])?;
        self.meta("secret")?.context("the store has lost the node's secret")
    }

    fn meta<T: FromSql>(&self, name: &str) -> Result<Option<T>> {
        let sql = "SELECT value FROM meta WHERE name = ?";
        Ok(self.db.query_row(sql, [name], |row| row.get(0)).optional()?)
    }
}

/// One transaction.
#[derive(Debug)]
pub struct Tx<'a> {
    db: Transaction<'a>,
    config: &'a Config,
    gates: &'a mut Gates,
    now: Now,
    jobs: Vec<Job>,
    /// Runs that began to wait for a place in this transaction.
    checked: Vec<String>,
}

impl Tx<'_> {
    /// The time of this transaction.
    pub fn now(&self) -> Now {
        self.now
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    fn rows<T>(&self, sql: &str, params: impl Params) -> Result<Vec<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        let mut statement = self.db.prepare_cached(sql)?;
        let rows = statement.query_map(params, |row| T::try_from(row))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn column<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        Ok(self.rows::<(T,)>(sql, params)?.into_iter().map(|(value,)| value).collect())
    }

    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.db.prepare_cached(sql)?.exists(params)?)
    }

    fn count(&self, sql: &str, params: impl Params) -> Result<u32> {
        Ok(self.value(sql, params)?.unwrap_or(0))
    }
}
