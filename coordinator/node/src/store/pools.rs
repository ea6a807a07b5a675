//! Jobs in pools: a worker's claim and reports, and what an engine still has to forget.

use anyhow::Result;
use ocx_core::ids::RunId;
use ocx_core::pool::wire::{Hello, Reply};
use ocx_core::pool::{self, Overdue, Progress};
use ocx_core::run::admission::RunRequest;
use ocx_core::run::machine::Event;
use ocx_core::run::queue::why_waiting;
use ocx_core::run::record::Record;

use super::transaction::Tx;

impl Tx<'_> {
    /// Enters the one run of a worker, or of a trial.
    pub fn admit_alone(&mut self, request: RunRequest) -> Result<()> {
        self.set_open(&request.project, true);
        Ok(self.admit(None, request)??)
    }

    /// Answers a worker that has its run's token.
    pub fn claim_for(&mut self, hello: &Hello) -> Result<Reply> {
        let id = &hello.run;
        let holds = self.holds().to_vec();
        let Some(workers) = &self.config.workers else { return Ok(Reply::Later(String::new())) };
        let run = self.known(id)?;
        if run.worker().is_none() && !self.is_open(&run.project) {
            // A stop may be in the backlog.
            return Ok(Reply::Later("the node is starting".into()));
        }
        if let Some(why) = pool::mismatch(hello)
            && run.worker().is_none()
        {
            self.apply(id, Event::NotPrepared(why.clone()))?;
            return Ok(Reply::Refused(why));
        }
        let reply =
            self.amend_job(id, |run| pool::claim(run, hello, &holds, workers.lost_after))?;
        if matches!(reply, Reply::Welcome { .. }) && self.is_beginning_unsent(&run)? {
            return Ok(Reply::Later("the node is telling its server of the deployment".into()));
        }
        Ok(reply)
    }

    /// Brings a claimed run up to its worker's report. Its log has `logged` bytes.
    pub fn follow(&mut self, id: &RunId, progress: &Progress, logged: u64) -> Result<()> {
        if !self.known(id)?.state.holds_slot() {
            return Ok(());
        }
        // Before the events for the verdict's sake, and after them since they note their own times.
        self.amend(id, |run| progress.note_in(run, logged))?;
        while let Some(event) = progress.next_event(&self.known(id)?) {
            self.apply(id, event)?;
        }
        self.amend(id, |run| progress.note_in(run, logged))?;
        self.touch_check(&self.known(id)?)
    }

    /// Says why a job has no worker yet. A node that holds runs back would let none claim it.
    pub fn delay(&mut self, id: &RunId, why: String) -> Result<()> {
        let why = if self.holds().is_empty() { why } else { why_waiting(self.holds(), None, 0) };
        self.amend_job(id, |run| {
            if run.is_queued()
                && let Some(job) = &mut run.job
            {
                job.delay = Some(why);
            }
        })
    }

    /// Ends a job without its worker's word.
    pub fn give_up(&mut self, id: &RunId, why: &Overdue) -> Result<()> {
        self.apply(id, why.event(&self.known(id)?))
    }

    fn amend_job<T>(&mut self, id: &RunId, change: impl FnOnce(&mut Record) -> T) -> Result<T> {
        let before = self.known(id)?;
        let value = self.amend(id, change)?;
        let after = self.known(id)?;
        if after != before {
            self.touch_check(&after)?;
        }
        Ok(value)
    }

    /// How many live jobs of a pool have a worker, and how many have none yet.
    pub fn jobs_in(&self, pool: &str) -> Result<(u32, u32)> {
        let sql = "SELECT count(record -> '$.job.worker'), count(*) FROM run INDEXED BY run_live
                   WHERE ended IS NULL AND pool = ?";
        let (running, all): (u32, u32) = self.rows(sql, [pool])?.pop().unwrap_or_default();
        Ok((running, all - running))
    }

    /// Notes whether an engine may have a job for this run. Gives whether that is news.
    pub fn set_submitted(&mut self, id: &RunId, is_submitted: bool) -> Result<bool> {
        let sql = if is_submitted {
            "INSERT OR IGNORE INTO submitted VALUES(?)"
        } else {
            "DELETE FROM submitted WHERE run = ?"
        };
        Ok(self.execute(sql, [id.as_str()])? > 0)
    }

    /// The runs that are done with their workers, and that an engine may still have a job for.
    pub fn left_with_engines(&self) -> Result<Vec<Record>> {
        let sql = "SELECT record FROM submitted CROSS JOIN run ON id = submitted.run";
        let mut runs = self.records(sql, [])?;
        runs.retain(|run| !run.state.holds_slot());
        Ok(runs)
    }
}
