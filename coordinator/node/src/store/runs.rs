//! Runs in the store: applying an event to one, and what the shell asks about them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use anyhow::{Context, Result};
use ocx_protocol::report::Reason;
use ocx_protocol::run::{self, Run};
use ocx_protocol::state::State as RunState;
use serde::{Deserialize, Serialize};

use super::{Job, Tx};
use ocx_core::allowance::Allowance;
use ocx_core::machine::{Effect, Event, Phase, Rules, State, Work};
use ocx_core::plan::Plan;
use ocx_core::time::Tick;
use ocx_fossil::artifact::{Post, Thread};
use ocx_fossil::pages::Receipt;

/// All that is kept about a run but its message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Its id.
    pub id: String,
    /// Its project.
    pub project: String,
    /// Its thread.
    pub thread: Thread,
    /// Who sent it.
    pub sender: String,
    /// The time of its receipt.
    pub received: i64,
    /// Its `D` card.
    pub date: i64,
    /// When the node admitted it, in Unix milliseconds on the server's clock.
    pub admitted: i64,
    /// The date of its latest post.
    pub last_date: i64,
    /// The start of its objective.
    pub objective: String,
    /// Its `process.user`.
    pub user: String,
    /// Its `process.hears`.
    pub hears: Vec<String>,
    /// Which of clone, pull and push its user held.
    pub letters: String,
    /// Whether it gets a login.
    pub has_login: bool,
    /// Its workspace.
    pub workspace: Option<String>,
    /// The copies of its homes.
    pub homes: Vec<String>,
    /// What its checkout asked for.
    pub of: Option<String>,
    /// What that resolved to.
    pub checkin: Option<String>,
    /// The branch of that check-in.
    pub branch: Option<String>,
    /// The trigger that made it.
    pub trigger: Option<String>,
    /// Whether a trigger or an admin made it.
    pub trusted: bool,
    /// Whether a `run` step has begun, after which it can never be prepared again.
    pub stepped: bool,
    /// How often its preparation has met a fault that may pass.
    pub postponed: u32,
    /// Whether its thread has been told that too much is waiting for it.
    pub overfed: bool,
    /// When it ended.
    pub ended: Option<Tick>,
    /// How many posts its processes may still send.
    pub posts: Allowance,
    /// The denied hosts that its thread has been told of.
    pub denied: BTreeSet<String>,
    /// How many requests it has made to each service that has a cap.
    pub requests: BTreeMap<String, u64>,
    /// Its state.
    pub state: State,
}

impl Record {
    pub(super) fn new(project: &str, post: &Post, receipt: &Receipt, admitted: i64) -> Self {
        Self {
            id: post.hash.clone(),
            project: project.to_owned(),
            thread: post.thread.clone(),
            sender: receipt.sender.clone(),
            received: receipt.time,
            date: post.date,
            admitted,
            last_date: post.date,
            objective: String::new(),
            user: String::new(),
            hears: Vec::new(),
            letters: String::new(),
            has_login: false,
            workspace: None,
            homes: Vec::new(),
            of: None,
            checkin: None,
            branch: None,
            trigger: None,
            trusted: false,
            stepped: false,
            postponed: 0,
            overfed: false,
            ended: None,
            posts: Allowance::default(),
            denied: BTreeSet::new(),
            requests: BTreeMap::new(),
            state: State::new(Rules::default()),
        }
    }

    /// Whether `ended` is still to be said.
    pub fn is_live(&self) -> bool {
        self.ended.is_none()
    }

    /// Where it is, or how it came out.
    pub fn result(&self) -> RunState {
        match &self.state.phase {
            Phase::Checking | Phase::Waiting => RunState::Queued,
            Phase::Preparing => RunState::Preparing,
            Phase::Running { .. } => RunState::Running,
            Phase::Idle => RunState::Idle,
            Phase::Ending(_) => RunState::Ending,
            Phase::Ended(reason) => RunState::of(reason),
        }
    }

    /// Its phase in a word, as `status` gives it: for an ended run, the `reason`.
    pub fn phase(&self) -> &'static str {
        match &self.state.phase {
            Phase::Ended(reason) => reason.name(),
            _ => self.result().name(),
        }
    }
}

impl Tx<'_> {
    pub(super) fn insert(&mut self, mut record: Record, plan: &Plan, run: &Run) -> Result<()> {
        record.objective = run.objective.chars().take(200).collect();
        record.user.clone_from(&plan.run.process.user);
        record.hears.clone_from(&plan.run.process.hears);
        record.has_login = plan.has_login();
        record.workspace = plan.workspace().map(str::to_owned);
        record.homes = plan.homes().into_iter().map(|(_, copy)| copy).collect();
        record.of = plan.run.checkout_of().map(str::to_owned);
        record.state = State::new(plan.rules(self.config));
        self.add(&record)?;
        self.execute(
            "INSERT INTO message VALUES(?, ?)",
            [&record.id, &serde_json::to_string(run)?],
        )?;
        self.order(&record, Work::Check);
        self.jobs.push(Job::Changed(record.into()));
        Ok(())
    }

    pub(super) fn insert_refused(&mut self, record: Record, why: String) -> Result<()> {
        self.add(&record)?;
        self.apply(&record.id, Event::Refused(why))
    }

    fn add(&self, record: &Record) -> Result<()> {
        self.execute(
            "INSERT INTO run(id, project, thread, workspace, record) VALUES(?, ?, ?, ?, '')",
            (&record.id, &record.project, record.thread.to_string(), &record.workspace),
        )?;
        self.save(record)
    }

    pub(super) fn save(&self, record: &Record) -> Result<()> {
        let state = &record.state;
        self.execute(
            "UPDATE run SET checking = ?, holds_place = ?,
               wants_place = iif(?, coalesce(wants_place, ?), NULL),
               wake = ?, listens = ?, ended = ?, branch = ?, trigger_name = ?, record = ?
             WHERE id = ?",
            (
                state.phase == Phase::Checking,
                state.holds_slot(),
                state.wants_slot(),
                self.now.tick,
                state.wake(),
                state.listens(),
                record.ended,
                &record.branch,
                record.trigger.as_deref().unwrap_or_default(),
                serde_json::to_string(record)?,
                &record.id,
            ),
        )?;
        Ok(())
    }

    /// Tells a run what has happened.
    pub fn apply(&mut self, id: &str, event: Event) -> Result<()> {
        if self.gates.evicted.contains(id) && !matches!(event, Event::End(_)) {
            self.evict(id)?;
        }
        let before = self.known(id)?;
        let again = matches!(event, Event::Restarted | Event::Postponed(_) | Event::ShuttingDown);
        if again
            && before.stepped
            && before.state.phase == Phase::Preparing
            && before.state.ending.is_none()
        {
            let why = "the node went down during a workspace step, which is never run twice".into();
            self.apply(id, Event::End(Reason::Lost { why }))?;
            return self.apply(id, event);
        }
        let mut record = before.clone();
        match (&event, &before.state.phase) {
            (Event::Checked, Phase::Checking) => self.checked.push(id.to_owned()),
            (Event::Prepared { values, .. }, Phase::Preparing) => {
                record.checkin = values.get("checkin").cloned();
            }
            (Event::Finished(turn, _), _) => {
                self.execute(
                    "DELETE FROM heard WHERE run = ? AND turn = ?",
                    (id, turn.cast_signed()),
                )?;
            }
            _ => {}
        }
        for effect in record.state.step(event, self.now.tick) {
            match effect {
                Effect::Say(say) => self.say(&mut record, &say)?,
                Effect::Deliver(post, turn) => {
                    let sql = "UPDATE heard SET turn = ? WHERE run = ? AND post = ?";
                    self.execute(sql, (turn.cast_signed(), id, post))?;
                }
                Effect::Do(work) => self.order(&record, work),
            }
        }
        if record.is_live() && matches!(record.state.phase, Phase::Ended(_)) {
            record.ended = Some(self.now.tick);
            self.tag_result(&record)?;
            self.execute("DELETE FROM heard WHERE run = ?", [id])?;
            self.execute("DELETE FROM message WHERE run = ?", [id])?;
        }
        if record != before {
            self.save(&record)?;
        }
        if discriminant(&record.state.phase) != discriminant(&before.state.phase) {
            self.jobs.push(Job::Changed(record.into()));
        }
        Ok(())
    }

    /// Changes what is noted about a run, apart from its state.
    pub fn amend<T>(&mut self, id: &str, change: impl FnOnce(&mut Record) -> T) -> Result<T> {
        let mut record = self.known(id)?;
        let value = change(&mut record);
        self.save(&record).map(|()| value)
    }

    /// Tells every live run of a project.
    pub fn apply_to_live(&mut self, project: &str, event: &Event) -> Result<()> {
        let sql = "SELECT id FROM run WHERE project = ? AND ended IS NULL ORDER BY seq";
        let ids = self.column::<String>(sql, [project])?;
        ids.iter().try_for_each(|id| self.apply(id, event.clone()))
    }

    fn order(&mut self, record: &Record, work: Work) {
        self.jobs.push(Job::Run { project: record.project.clone(), run: record.id.clone(), work });
    }

    /// The run with this id.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        Ok(self.records("SELECT record FROM run WHERE id = ?", [id])?.pop())
    }

    /// The run with this id, which must exist.
    pub fn known(&self, id: &str) -> Result<Record> {
        self.record(id)?.with_context(|| format!("the store has no run {id}"))
    }

    pub(super) fn records(&self, sql: &str, params: impl rusqlite::Params) -> Result<Vec<Record>> {
        let texts = self.column::<String>(sql, params)?;
        texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
    }

    /// The message of a live run.
    pub fn message(&self, id: &str) -> Result<Option<run::Run>> {
        let json = self.value::<String>("SELECT json FROM message WHERE run = ?", [id])?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// Up to two runs whose ids start with `prefix`.
    pub fn with_prefix(&self, prefix: &str) -> Result<Vec<Record>> {
        self.records("SELECT record FROM run WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2", [prefix])
    }

    /// Every live run, oldest first.
    pub fn live(&self) -> Result<Vec<Record>> {
        self.records(
            "SELECT record FROM run INDEXED BY run_live WHERE ended IS NULL ORDER BY seq",
            [],
        )
    }

    /// The latest runs, newest first.
    pub fn latest(&self, count: u32) -> Result<Vec<Record>> {
        self.records("SELECT record FROM run ORDER BY seq DESC LIMIT ?", [count])
    }

    /// Whether the project has a live run.
    pub fn has_live(&self, project: &str) -> Result<bool> {
        self.exists("SELECT 1 FROM run WHERE project = ? AND ended IS NULL", [project])
    }

    /// The next input line of a turn after the one numbered `after`, with its own number.
    pub fn input(&self, id: &str, turn: u64, after: i64) -> Result<Option<(i64, String)>> {
        let sql = "SELECT seq, line FROM heard WHERE run = ? AND turn = ? AND seq > ? ORDER BY seq LIMIT 1";
        Ok(self.rows(sql, (id, turn.cast_signed(), after))?.pop())
    }
}
