//! A check, and how its jobs move on. It is stored as JSON, so a field is only ever added, with a default.

use std::collections::BTreeSet;

use ocx_fossil::Checkin;
use ocx_protocol::board;
use ocx_protocol::state::State;
use serde::{Deserialize, Serialize};

use super::launch::JobOrder;
use crate::ids::RunId;
use crate::run::record::Record;
use ocx_fossil::artifact::hash_of;
use ocx_protocol::pipeline::Job;

/// Where a job of a check is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Status {
    /// It runs once the jobs that it needs have passed.
    #[default]
    Pending,
    /// It runs once a trusted login approves.
    Waiting,
    /// It has a live run.
    Live,
    /// It has this verdict, for this reason.
    Ended(State, Option<String>),
    /// It asks for what the node does not grant, as these lines say.
    NotGranted(String),
    /// Nothing that matters to it has changed since it passed on this check-in.
    Unchanged(Checkin),
    /// It needs this table, which does not run on this check-in.
    NotHere(String),
    /// It needs this job, which came to this verdict.
    Blocked(String, State),
}

/// One job of a check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckJob {
    pub name: String,
    pub table: String,
    /// The tables that it needs.
    pub needs: Vec<String>,
    pub status: Status,
    pub run: Option<RunId>,
    /// The tag that started it.
    pub tag: Option<String>,
    /// Whether the check passes even if it fails.
    pub allow_failure: bool,
    /// Whether it runs only on the word of a trusted login.
    pub needs_trust: bool,
    /// Whether the server received what started it from a trusted login.
    pub is_trusted: bool,
    /// Whether a trusted login has approved it.
    pub is_approved: bool,
    /// Whether what it keeps reaches a job that needs trust.
    pub supplies_trusted: bool,
    /// Whether it is tried once more after an error.
    pub may_retry: bool,
    /// Whether its wait for approval has been posted.
    pub is_announced: bool,
}

/// All the jobs of one check-in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub checkin: Checkin,
    pub branch: String,
    /// The name on it.
    pub author: String,
    /// The start of its comment.
    pub comment: String,
    /// The hash of its `ocx.toml`, under which the store has the text.
    pub file: Option<String>,
    /// A verdict that needs no job, and why.
    pub fault: Option<(State, String)>,
    /// Its jobs, in the file's order.
    pub jobs: Vec<CheckJob>,
    /// The names of the jobs that its file runs on a schedule.
    pub scheduled: Vec<String>,
    /// Tags that start their jobs once the check's live runs have ended.
    pub later_tags: Vec<String>,
    /// How many runs it has had.
    pub runs: u64,
    /// When it last began, in Unix milliseconds.
    pub began: i64,
    /// When it then came to its verdict.
    pub ended: Option<i64>,
    /// Its place in the order of its branch's checks, if the branch's name has led to it.
    pub turn: Option<i64>,
    /// The verdict that the check-in is tagged with.
    pub marked: Option<State>,
    /// Whether the node has made the check-in red.
    pub is_coloured: bool,
    /// Whether the check-in has a colour that is not the node's to change.
    pub keeps_colour: bool,
    /// The date of the latest artifact about it.
    pub last_date: i64,
    /// The thread in which its waiting jobs were announced.
    pub thread: Option<String>,
}

impl CheckJob {
    /// Whether it runs or will, with no more being asked.
    pub fn is_live(&self) -> bool {
        matches!(self.status, Status::Pending | Status::Live)
    }

    /// Whether it may not run before a trusted login approves.
    pub fn lacks_trust(&self) -> bool {
        self.needs_trust && !self.is_trusted && !self.is_approved
    }

    /// Whether the jobs that need it may run.
    pub fn has_passed(&self) -> bool {
        matches!(self.status, Status::Ended(State::Passed, _) | Status::Unchanged(_))
    }

    /// Whether it has passed or failed.
    pub fn has_a_result(&self) -> bool {
        self.has_passed()
            || self.contribution() == State::Failed
            || matches!(self.status, Status::Ended(State::Failed, _))
    }

    /// Whether a word of a command names it.
    pub fn is_named(&self, words: &[String]) -> bool {
        words.is_empty() || words.iter().any(|word| *word == self.name || *word == self.table)
    }

    /// What it makes of the check's verdict, once nothing runs.
    pub(super) fn contribution(&self) -> State {
        match self.status {
            Status::Ended(State::Failed, _) | Status::Blocked(_, State::Failed)
                if self.allow_failure =>
            {
                State::Passed
            }
            Status::Ended(verdict, _) | Status::Blocked(_, verdict) => verdict,
            Status::NotGranted(_) => State::Failed,
            Status::Unchanged(_) => State::Passed,
            Status::NotHere(_) => State::Skipped,
            // With nothing running, it is pending only behind a job that waits.
            Status::Waiting | Status::Pending => State::Waiting,
            Status::Live => State::Running,
        }
    }
}

impl Check {
    /// Whether a job of it has a live run.
    pub fn is_live(&self) -> bool {
        self.jobs.iter().any(|job| job.status == Status::Live)
    }

    /// Its verdict. It passes only if every job that runs here has passed or may fail.
    pub fn verdict(&self) -> State {
        let all =
            self.jobs.iter().map(CheckJob::contribution).chain(self.fault.as_ref().map(|it| it.0));
        let all: Vec<State> = all.collect();
        [State::Running, State::Failed, State::Error, State::Stopped, State::Waiting, State::Passed]
            .into_iter()
            .find(|verdict| all.contains(verdict))
            .unwrap_or(State::Skipped)
    }

    /// What it means for someone who waits for green.
    pub fn gate(&self) -> board::Gate {
        let has_failed = self.jobs.iter().any(|job| job.contribution() == State::Failed);
        match self.verdict() {
            State::Passed => board::Gate::Green,
            State::Failed | State::Error => board::Gate::Red,
            State::Stopped | State::Skipped => board::Gate::Stalled,
            _ if has_failed => board::Gate::Red,
            _ => board::Gate::Pending,
        }
    }

    /// Takes in the end of one of its runs.
    pub fn run_ended(&mut self, run: &Record) {
        let is_its =
            |job: &&mut CheckJob| job.status == Status::Live && job.run == Some(run.id.clone());
        let Some(job) = self.jobs.iter_mut().find(is_its) else { return };
        let (verdict, why) = run.verdict();
        job.status = if verdict == State::Error && std::mem::take(&mut job.may_retry) {
            Status::Pending
        } else {
            Status::Ended(verdict, why)
        };
    }

    /// The order for a new run of the job at `index`, whose file holds `jobs`.
    pub fn order(&mut self, seed: &str, index: usize, jobs: &[Job]) -> Option<JobOrder> {
        let job = jobs.iter().find(|job| job.name == self.jobs[index].name)?;
        self.runs += 1;
        let seed = format!("job {seed} {} {} {}", self.checkin, self.began, self.runs);
        let id = RunId::from(hash_of(seed.as_bytes()));
        self.jobs[index].run = Some(id.clone());
        let entry = &self.jobs[index];
        let needed = jobs.iter().filter(|it| job.needs.contains(&it.table) && !it.keep.is_empty());
        let with_run = |needed: &Job| {
            let run = self.jobs.iter().find(|entry| entry.name == needed.name)?.run.clone()?;
            let plain = |value: &str| value.replace('%', "%25").replace('/', "%2F");
            let values =
                needed.matrix.iter().map(|(name, value)| format!("/{name}={}", plain(value)));
            Some((format!("{}{}", needed.table, values.collect::<String>()), run))
        };
        Some(JobOrder {
            id,
            job: job.clone(),
            checkin: self.checkin.clone(),
            branch: self.branch.clone(),
            tag: entry.tag.clone(),
            needs: needed.filter_map(with_run).collect(),
            is_guarded: entry.needs_trust || entry.supplies_trusted,
            may_save_caches: !entry.supplies_trusted || entry.is_trusted || entry.is_approved,
        })
    }

    /// Moves on every job that can, and gives the indexes of those that need a run now.
    pub fn advance(&mut self) -> Vec<usize> {
        let mut ready = Vec::new();
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for index in 0..self.jobs.len() {
                let job = &self.jobs[index];
                if !matches!(job.status, Status::Pending | Status::Waiting) {
                    continue;
                }
                let next = self.next_status(job);
                ready.extend((next == Status::Live).then_some(index));
                moved |= next != job.status;
                self.jobs[index].status = next;
            }
        }
        ready
    }

    fn next_status(&self, job: &CheckJob) -> Status {
        let mut has_all = true;
        let mut tables: Vec<&String> = job.needs.iter().collect();
        let mut seen = BTreeSet::new();
        while let Some(table) = tables.pop() {
            if !seen.insert(table) {
                continue;
            }
            let mut needed = self.jobs.iter().filter(|it| it.table == *table).peekable();
            if needed.peek().is_none() {
                return Status::NotHere(table.clone());
            }
            for needed in needed {
                match needed.status {
                    Status::Ended(State::Passed, _) => {}
                    // It has waited for nothing, so what it needs may still fail.
                    Status::Unchanged(_) => tables.extend(&needed.needs),
                    Status::NotHere(_) => return Status::NotHere(table.clone()),
                    Status::NotGranted(_) => {
                        return Status::Blocked(needed.name.clone(), State::Failed);
                    }
                    Status::Ended(verdict, _) | Status::Blocked(_, verdict) => {
                        return Status::Blocked(needed.name.clone(), verdict);
                    }
                    _ => has_all = false,
                }
            }
        }
        match (has_all, job.lacks_trust()) {
            (false, _) => Status::Pending,
            (true, true) => Status::Waiting,
            (true, false) => Status::Live,
        }
    }

    /// Gives the word of a trusted login to the jobs that lack it now. Returns whether any did.
    pub fn approve(&mut self) -> bool {
        let lacks = |job: &&mut CheckJob| {
            let is_ahead =
                matches!(job.status, Status::Pending | Status::Waiting | Status::Blocked(..));
            is_ahead && job.lacks_trust()
        };
        self.jobs.iter_mut().filter(lacks).map(|job| job.is_approved = true).count() > 0
    }

    /// Stops every job that has no run yet, and gives the live runs of the others.
    pub fn stop(&mut self, why: &str) -> Vec<RunId> {
        self.later_tags.clear();
        for job in &mut self.jobs {
            job.may_retry = false;
            if matches!(job.status, Status::Pending | Status::Waiting) {
                job.status = Status::Ended(State::Stopped, Some(why.to_owned()));
            }
        }
        self.live_runs().cloned().collect()
    }

    /// The ids of its live runs.
    pub fn live_runs(&self) -> impl Iterator<Item = &RunId> {
        self.jobs.iter().filter(|job| job.status == Status::Live).filter_map(|job| job.run.as_ref())
    }

    /// How it stands on `node`, given the latest run of each job and the link to a run's page.
    pub fn report(
        &self,
        node: &str,
        runs: &[Option<Record>],
        link: impl Fn(&RunId) -> Option<String>,
    ) -> board::Check {
        let mut report = board::Check {
            node: node.to_owned(),
            checkin: self.checkin.to_string(),
            branch: self.branch.clone(),
            author: self.author.clone(),
            comment: self.comment.clone(),
            verdict: self.verdict(),
            gate: self.gate(),
            began: self.began,
            ended: self.ended,
            ..board::Check::default()
        };
        let not_granted = self.jobs.iter().find_map(|job| match &job.status {
            Status::NotGranted(lines) => Some(lines),
            _ => None,
        });
        report.fault = self.fault.as_ref().map(|(_, why)| why).or(not_granted).cloned();
        for (entry, run) in self.jobs.iter().zip(runs) {
            let mut job = board::Job {
                name: entry.name.clone(),
                allow_failure: entry.allow_failure,
                ..board::Job::default()
            };
            (job.verdict, job.why) = match &entry.status {
                Status::Pending => {
                    (State::Queued, Some(format!("it needs {}", entry.needs.join(", "))))
                }
                Status::Waiting => (State::Waiting, Some(self.how_to_approve(node))),
                Status::Live => run.as_ref().map(Record::verdict).unwrap_or_default(),
                Status::Ended(verdict, why) => (*verdict, why.clone()),
                Status::NotGranted(lines) => (State::Failed, Some(lines.clone())),
                Status::Unchanged(since) => {
                    let why =
                        format!("nothing that matters has changed since it passed on {since:.12}");
                    (State::Skipped, Some(why))
                }
                Status::NotHere(table) => {
                    (State::Skipped, Some(format!("it needs {table}, which does not run here")))
                }
                Status::Blocked(needed, _) => {
                    (State::Skipped, Some(format!("it needs {needed}, which did not pass")))
                }
            };
            job.allow_failure &= !matches!(entry.status, Status::NotGranted(_));
            if let Some((run, of_job)) = run.as_ref().and_then(|run| Some((run, run.job.as_ref()?)))
            {
                job.run = Some(run.id.to_string());
                job.link = link(&run.id);
                let took = run.ended.and_then(|ended| run.took(ended));
                job.millis = took.and_then(|took| took.as_millis().try_into().ok());
                job.output = of_job.output.clone();
                job.notes = of_job.notes.clone();
                job.pool.clone_from(&of_job.pool);
                job.host = run.worker().map(|worker| worker.host.clone());
                for of_step in &of_job.steps {
                    let mut step = board::Step::default();
                    step.name.clone_from(&of_step.name);
                    step.verdict = of_step.verdict;
                    step.millis = of_step.millis;
                    job.steps.push(step);
                }
            }
            report.jobs.push(job);
        }
        report
    }

    fn how_to_approve(&self, node: &str) -> String {
        format!("it runs when a trusted login posts: @{node} approve {:.12}", self.checkin)
    }
}
