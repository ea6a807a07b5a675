//! What a verified post does: start a run, stop one, be heard by a session, or earn a refusal.

use std::path::Path;

use anyhow::{Context, Result};
use ocx_protocol::order::{Stop, orders_for, stops_in};
use ocx_protocol::report::{self, Reason};
use ocx_protocol::run::Run;
use ocx_protocol::{Refusal, quoted, short_hash};
use serde_json::json;

use super::{Record, Tx};
use ocx_core::allowance::HOUR;
use ocx_core::authority::{Authority, Origin, no_right};
use ocx_core::machine::{Event, Heard, Say};
use ocx_core::plan::Plan;
use ocx_fossil::artifact::Post;
use ocx_fossil::pages::Receipt;
use ocx_fossil::users::Users;

/// The bytes of input lines past which a session hears nothing. A line is held until its process ends.
const MAX_HELD: u32 = 64 << 20;

/// A post, with all that is known about it.
struct Verified<'a> {
    project: &'a str,
    post: &'a Post,
    receipt: &'a Receipt,
    authority: Authority<'a>,
}

impl Tx<'_> {
    /// Carries out or refuses a post's orders. Returns whether a session may still hear it.
    pub(super) fn obey(
        &mut self,
        project: &str,
        post: &Post,
        receipt: &Receipt,
        users: &Users,
    ) -> Result<bool> {
        let config = self.config.project.get(project).context("the project is no longer served")?;
        let it =
            Verified { project, post, receipt, authority: Authority { project: config, users } };
        let orders = orders_for(&post.text, &self.config.name);
        match it.authority.origin(&post.user, receipt) {
            Origin::Machine => Ok(false),
            Origin::Run(_) => Ok(true),
            Origin::Unproven(refusal) if orders.run.is_some() => {
                self.turn_away(&it, &refusal).map(|()| false)
            }
            Origin::Unproven(refusal) => {
                self.say_of_stop(&it, &not_stopped(&refusal), true).map(|()| false)
            }
            Origin::Person(sender) => {
                let (mut counted, mut complaint) = (false, None);
                for stop in orders.stops {
                    let (counts, words) = match stop {
                        Ok(stop) => self.stop(&it, &stop)?,
                        Err(refusal) => (false, Some(not_stopped(&refusal))),
                    };
                    counted |= counts;
                    complaint = complaint.or(words);
                }
                if let Some(words) = complaint {
                    self.say_of_stop(&it, &words, !it.authority.may_start_any(sender))?;
                }
                if let Some(run) = orders.run {
                    self.admit(&it, run)?;
                }
                Ok(!counted)
            }
        }
    }

    /// Gives a post to the sessions that hear it.
    pub(super) fn pass_on(
        &mut self,
        project: &str,
        post: &Post,
        receipt: &Receipt,
        users: &Users,
    ) -> Result<()> {
        let config = self.config.project.get(project).context("the project is no longer served")?;
        let it =
            Verified { project, post, receipt, authority: Authority { project: config, users } };
        // An admin's stop counts on whichever node it names.
        let stops = |sender| users.is_admin(sender) && !stops_in(&post.text).is_empty();
        match it.authority.origin(&post.user, receipt) {
            Origin::Run(user) => self.hear(&it, user, true),
            Origin::Person(sender) if !stops(sender) => self.hear(&it, sender, false),
            Origin::Person(_) | Origin::Machine | Origin::Unproven(_) => Ok(()),
        }
    }

    fn admit(&mut self, it: &Verified<'_>, run: Result<Run, Refusal>) -> Result<()> {
        let (sender, id) = (&it.receipt.sender, &it.post.hash);
        if !it.authority.may_start_any(sender) {
            return self.turn_away(it, &no_right(sender));
        }
        if self.record(id)?.is_some() {
            let problem = "this node has the same post from another project; post it anew";
            return self.turn_away(it, &Refusal::new("message", problem));
        }
        let mut record = Record::new(it.project, it.post, it.receipt, self.server_date(it.project));
        record.trusted = it.authority.users.is_admin(sender);
        let planned =
            run.and_then(|run| Ok((Plan::resolve(self.config, it.project, id, &run, None)?, run)));
        if let Ok((plan, _)) = &planned {
            let (user, confined) = (&plan.run.process.user, plan.run.sandbox.is_some());
            match it.authority.check_run(sender, user, confined) {
                Err(refusal) if it.authority.users.is_admin(sender) => {
                    return self.insert_refused(record, explained(&refusal));
                }
                Err(refusal) => return self.turn_away(it, &refusal),
                Ok(()) => record.letters = it.authority.sync_letters(user),
            }
        }
        match planned.and_then(|(plan, run)| Ok((plan.allowed(self.config)?, run))) {
            Ok((plan, run)) => self.start(record, &plan, &run),
            Err(refusal) => self.insert_refused(record, explained(&refusal)),
        }
    }

    /// Enters a run that its sender and the configuration allow.
    pub(super) fn start(&mut self, record: Record, plan: &Plan, run: &Run) -> Result<()> {
        if let Some(other) =
            plan.workspace().map(|at| self.run_overlapping(at)).transpose()?.flatten()
        {
            let problem = format!(
                "lies inside or around the workspace of run {}; name no other run in it",
                short_hash(&other)
            );
            return self
                .insert_refused(record, Refusal::new("workspace[0].at", problem).to_string());
        }
        let by: Option<String> = self.value(
            "SELECT sender FROM early_stop
             WHERE run = ? AND project = ? AND thread = ? AND (admin OR sender = ?)",
            [&record.id, &record.project, &record.thread.to_string(), &record.sender],
        )?;
        self.execute("DELETE FROM early_stop WHERE run = ?", [&record.id])?;
        self.insert(record, plan, run)?;
        by.map_or(Ok(()), |by| self.apply(&plan.id, Event::End(Reason::Stopped { by })))
    }

    fn run_overlapping(&self, at: &str) -> Result<Option<String>> {
        for above in Path::new(at).ancestors() {
            let sql = "SELECT id FROM run WHERE workspace = ?";
            if let Some(run) = self.value(sql, [above.to_string_lossy()])? {
                return Ok(Some(run));
            }
        }
        // `0` follows `/`, so this range is everything below.
        self.value("SELECT id FROM run WHERE workspace > ?1 || '/' AND workspace < ?1 || '0'", [at])
    }

    /// Returns whether the stop counts, and what to tell its sender.
    fn stop(&mut self, it: &Verified<'_>, stop: &Stop) -> Result<(bool, Option<String>)> {
        let (sender, node, run) = (&it.receipt.sender, &self.config.name, short_hash(&stop.run));
        let record = self.record(&stop.run)?.filter(|record| record.project == it.project);
        let problem = match record {
            Some(record) if record.thread != it.post.thread => {
                format!("run {run} is in another thread; post the stop there")
            }
            Some(record) if it.authority.may_stop(sender, &record.sender) => {
                self.apply(&stop.run, Event::End(Reason::Stopped { by: sender.clone() }))?;
                return Ok((true, None));
            }
            None if it.authority.may_start_any(sender) => {
                let (thread, admin) =
                    (it.post.thread.to_string(), it.authority.users.is_admin(sender));
                let keep = "REPLACE INTO early_stop VALUES(?, ?, ?, ?, ?)";
                self.execute(keep, (&stop.run, it.project, thread, sender, admin))?;
                let words = format!(
                    "{node} has no run {run}. The stop is kept in case that run arrives in this \
                     thread. If you meant another, give the full hash of the post that holds it."
                );
                return Ok((true, Some(words)));
            }
            _ => format!(
                "{} is neither an admin nor the sender of run {run}; ask one of them",
                quoted(sender)
            ),
        };
        Ok((false, Some(not_stopped(&problem))))
    }

    fn hear(&mut self, it: &Verified<'_>, author: &str, from_run: bool) -> Result<()> {
        let Verified { project, post, receipt, authority } = it;
        let sql = "SELECT id FROM run WHERE project = ? AND thread = ? AND listens ORDER BY seq";
        for id in self.column::<String>(sql, (project, post.thread.to_string()))? {
            let record = self.known(&id)?;
            let after = (receipt.time, post.date, &post.hash) > (record.received, record.date, &id);
            if !after || !authority.hears(&record.user, &record.hears, author) {
                continue;
            }
            let sql = "SELECT coalesce(sum(octet_length(line)), 0) FROM heard WHERE run = ?";
            if self.count(sql, [&id])? > MAX_HELD {
                if !self.amend(&id, |run| std::mem::replace(&mut run.overfed, true))? {
                    let words =
                        "it holds 64 MiB of posts, so newer ones are not heard while it does.";
                    self.say_for(&id, &Say::Note(words.into()))?;
                }
                continue;
            }
            let text = ocx_protocol::fence::with_lf(&post.text);
            let line = format!(
                "{{\"post\": {}, \"from\": {}, \"text\": {}}}\n",
                json!(post.hash),
                json!(author),
                json!(text)
            );
            self.execute(
                "INSERT INTO heard(run, post, line) VALUES(?, ?, ?)",
                [&id, &post.hash, &line],
            )?;
            self.apply(&id, Event::Heard(Heard { post: post.hash.clone(), from_run }))?;
            if !self.known(&id)?.state.holds(&post.hash) {
                let unheard = "DELETE FROM heard WHERE run = ? AND post = ? AND turn IS NULL";
                self.execute(unheard, [&id, &post.hash])?;
            }
        }
        Ok(())
    }

    /// Refuses a run whose sender lacks the right. Nothing is kept of it.
    fn turn_away(&mut self, it: &Verified<'_>, refusal: &Refusal) -> Result<()> {
        let reason = Reason::Refused { why: explained(refusal) };
        self.answer(it, &report::ended(&self.config.name, &it.post.hash, &reason, None), true)
    }

    fn say_of_stop(&mut self, it: &Verified<'_>, words: &str, rationed: bool) -> Result<()> {
        self.answer(it, &report::note(None, words), rationed)
    }

    fn answer(&mut self, it: &Verified<'_>, text: &str, rationed: bool) -> Result<()> {
        let Verified { project, post, receipt, authority } = it;
        if rationed && !authority.users.is_admin(&receipt.sender) {
            if self.answers_given(project, &receipt.sender)? >= self.config.refusals_per_hour {
                return Ok(());
            }
            self.execute("DELETE FROM answered WHERE tick <= ?", [self.now.tick - HOUR])?;
            self.execute(
                "INSERT INTO answered VALUES(?, ?, ?)",
                (project, &receipt.sender, self.now.tick),
            )?;
        }
        self.reply_to(project, post, text)
    }

    pub(super) fn answers_given(&self, project: &str, sender: &str) -> Result<u32> {
        let sql = "SELECT count(*) FROM answered WHERE project = ? AND sender = ? AND tick > ?";
        self.count(sql, (project, sender, self.now.tick - HOUR))
    }
}

fn explained(refusal: &Refusal) -> String {
    match refusal.line {
        Some(line) if !refusal.problem.contains("line ") => {
            format!("{refusal} (line {line} of the post)")
        }
        _ => refusal.to_string(),
    }
}

fn not_stopped(why: &dyn std::fmt::Display) -> String {
    format!("Nothing was stopped: {why}.")
}
