//! Runs that the node posts for new check-ins or on a schedule, and the tags that give their results.
//!
//! The run's post, the run and the note that its check-in is dealt with are one transaction, so a
//! restart neither repeats nor misses one. The node obeys the run because it is entered here: on the
//! server it is a node's post, which is never an order.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use ocx_protocol::report::{self, Reason};

use super::{Record, Tx};
use ocx_core::authority::Authority;
use ocx_core::config::TriggerConfig;
use ocx_core::machine::{Event, Phase, Say};
use ocx_core::plan::Plan;
use ocx_fossil::artifact::{self, Post, Thread};
use ocx_fossil::pages::Receipt;
use ocx_fossil::users::Users;

/// How many branches a trigger checks at once, so that a push of many does not fill the queue.
const MAX_BRANCHES: usize = 8;

/// An open leaf of a branch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// The branch.
    pub branch: String,
    /// The check-in.
    pub checkin: String,
}

/// One trigger of one project.
#[derive(Clone, Copy)]
struct Trigger<'a> {
    project: &'a str,
    name: &'a str,
    config: &'a TriggerConfig,
}

impl Tx<'_> {
    /// When, in Unix milliseconds, the project's triggers need a look even if nothing is committed.
    /// It is zero while one of them has never had a look.
    pub fn triggers_due(&self, project: &str) -> Result<Option<i64>> {
        let triggers = self.config.project.get(project).into_iter().flat_map(|it| &it.trigger);
        let dues = triggers.map(|(name, config)| {
            let Some(looked) = self.looked(project, name)? else { return Ok(Some(0)) };
            Ok(config.schedule.as_ref().and_then(|schedule| schedule.next_after(looked)))
        });
        Ok(dues.collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }

    fn looked(&self, project: &str, name: &str) -> Result<Option<i64>> {
        self.value(
            "SELECT looked FROM trigger_look WHERE project = ? AND name = ?",
            [project, name],
        )
    }

    /// Starts what the project's triggers call for. `leaves` are all its open ones, newest first.
    /// What a trigger finds at its first look is history. Returns whether any leaf is left for later.
    pub fn pull_triggers(&mut self, project: &str, leaves: &[Leaf], users: &Users) -> Result<bool> {
        let mut left = false;
        let triggers = self.config.project.get(project).into_iter().flat_map(|it| &it.trigger);
        for (name, config) in triggers {
            let looked = self.looked(project, name)?;
            let sql = "SELECT branch, checkin FROM trigger_leaf WHERE project = ? AND name = ?";
            let mut known: HashSet<(String, String)> =
                self.rows(sql, [project, name])?.into_iter().collect();
            let next =
                config.schedule.as_ref().zip(looked).map(|(it, looked)| it.next_after(looked));
            let on_time = next.flatten().is_some_and(|next| next <= self.now.date);
            let busy: Vec<String> = self.column(
                "SELECT trigger_thread.branch FROM trigger_thread JOIN run ON id = run
                 WHERE trigger_thread.project = ? AND name = ? AND ended IS NULL",
                [project, name],
            )?;
            let mut to_check: BTreeMap<&str, &str> = BTreeMap::new();
            for Leaf { branch, checkin } in leaves {
                let is_new = !known.remove(&(branch.clone(), checkin.clone()));
                let wanted =
                    if config.schedule.is_some() { on_time } else { is_new && looked.is_some() };
                if wanted && config.branches.hold(branch) {
                    let counted = busy.contains(branch) || to_check.contains_key(branch.as_str());
                    if config.schedule.is_none()
                        && !counted
                        && busy.len() + to_check.len() >= MAX_BRANCHES
                    {
                        left = true;
                        continue;
                    }
                    to_check.entry(branch).or_insert(checkin);
                }
                if is_new {
                    self.execute(
                        "INSERT INTO trigger_leaf VALUES(?, ?, ?, ?)",
                        [project, name, branch, checkin],
                    )?;
                }
            }
            for (branch, checkin) in known {
                let sql = "DELETE FROM trigger_leaf WHERE project = ? AND name = ? AND branch = ? AND checkin = ?";
                self.execute(sql, [project, name, &branch, &checkin])?;
            }
            if looked.is_none() || on_time {
                self.execute(
                    "REPLACE INTO trigger_look VALUES(?, ?, ?)",
                    (project, name, self.now.date),
                )?;
            }
            for (branch, checkin) in to_check {
                self.fire(Trigger { project, name, config }, branch, checkin, users)?;
            }
        }
        Ok(left)
    }

    fn fire(
        &mut self,
        trigger: Trigger<'_>,
        branch: &str,
        checkin: &str,
        users: &Users,
    ) -> Result<()> {
        let Trigger { project, name, config } = trigger;
        let (login, now) = (self.login(project)?, self.server_date(project));
        let sql =
            "SELECT root, run FROM trigger_thread WHERE project = ? AND name = ? AND branch = ?";
        let (root, after) = match self.rows::<(String, String)>(sql, [project, name, branch])?.pop()
        {
            Some((root, previous)) => {
                self.replace_if_queued(&previous, checkin, &login)?;
                (root, self.known(&previous)?.last_date)
            }
            None => (self.open_thread(trigger, branch, now)?, now),
        };
        let run = config.run_for(branch, checkin);
        let (thread, date, text) = (Thread::Forum(root.clone()), now.max(after + 1), run.to_post());
        let hash = self.enqueue(project, &artifact::reply(&thread, &root, &login, date, &text))?;
        self.see(project, &hash)?;
        self.execute(
            "REPLACE INTO trigger_thread VALUES(?, ?, ?, ?, ?)",
            [project, name, branch, &root, &hash],
        )?;

        let receipt = Receipt { sender: login.clone(), time: now / 1000, only_a_post: true };
        let post = Post { hash, thread, user: login, date, text };
        let mut record = Record::new(project, &post, &receipt, now);
        (record.trigger, record.trusted) = (Some(name.to_owned()), true);
        (record.branch, record.checkin) = (Some(branch.to_owned()), Some(checkin.to_owned()));
        let authority = Authority {
            project: self.config.project.get(project).context("no such project")?,
            users,
        };
        let planned =
            Plan::resolve(self.config, project, &post.hash, &run, None).and_then(|plan| {
                authority.check_run(
                    &post.user,
                    &plan.run.process.user,
                    plan.run.sandbox.is_some(),
                )?;
                record.letters = authority.sync_letters(&plan.run.process.user);
                plan.allowed(self.config)
            });
        match planned {
            Ok(plan) => self.start(record, &plan, &run),
            Err(refusal) => self.insert_refused(record, refusal.to_string()),
        }
    }

    fn replace_if_queued(&mut self, previous: &str, checkin: &str, login: &str) -> Result<()> {
        if matches!(self.known(previous)?.state.phase, Phase::Checking | Phase::Waiting) {
            self.say_for(
                previous,
                &Say::Note(format!("a run of check-in {checkin:.12} takes its place.")),
            )?;
            self.apply(previous, Event::End(Reason::Stopped { by: login.to_owned() }))?;
        }
        Ok(())
    }

    fn open_thread(&mut self, trigger: Trigger<'_>, branch: &str, date: i64) -> Result<String> {
        let Trigger { project, name, config } = trigger;
        let node = &self.config.name;
        let text = report::trigger_thread(node, name, branch, config.schedule.is_some());
        // Fossil shows a title with its markup, so a branch's name may bring none.
        let plain = branch
            .chars()
            .take(100)
            .map(|c| if c.is_alphanumeric() || "-_./+ ".contains(c) { c } else { '_' });
        let title = format!("{name}: {} on {node}", plain.collect::<String>());
        let bytes = artifact::new_thread(&title, &self.login(project)?, date, &text);
        let root = self.enqueue(project, &bytes)?;
        self.see(project, &root)?;
        Ok(root)
    }

    /// Tags the check-in of a trigger's run that has just ended. One that was stopped has no result.
    pub(super) fn tag_result(&mut self, run: &Record) -> Result<()> {
        let (Some(trigger), Some(checkin)) = (&run.trigger, &run.checkin) else { return Ok(()) };
        let Some(result) = run.result().in_tag() else { return Ok(()) };
        let user = artifact::escape(&self.login(&run.project)?);
        let cards = format!("T +ocx-{trigger} {checkin} {result}\\s{}\nU {user}\n", run.id);
        let hash = self.enqueue(&run.project, &artifact::seal(run.last_date, &cards))?;
        self.see(&run.project, &hash).map(drop)
    }
}
