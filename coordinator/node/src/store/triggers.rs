//! What triggers remember, and posting their runs.
//!
//! The run's post, the run and the note that its check-in is dealt with are one transaction, so a
//! restart neither repeats nor misses one. The node obeys the run because it is entered here: on the
//! server it is a node's post, which is never an order.
//!
//! A trigger that does not report every run writes the same posts, and withholds them until the result
//! shows whether they are wanted.

use anyhow::{Result, anyhow};
use ocx_core::checks::watch::{self, Handled, Live, Memory, RUNS_PER_THREAD};
use ocx_core::config::{TriggerConfig, TriggerReport};
use ocx_core::forum::authority::Authority;
use ocx_core::forum::posts;
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::run::admission::{RunRequest, Source};
use ocx_core::run::machine::{Event, Phase, Say};
use ocx_core::run::record::{Record, Voice};
use ocx_fossil::Leaf;
use ocx_fossil::artifact::{self, Post, Thread};
use ocx_fossil::pages::Receipt;
use ocx_fossil::users::Users;
use ocx_protocol::report::Reason;
use ocx_protocol::state::State;

use super::transaction::Tx;

impl Tx<'_> {
    /// When, in Unix milliseconds, the project's triggers need a look even if nothing is committed.
    /// It is zero while one of them has never had a look.
    pub fn triggers_due(&self, project: &ProjectName) -> Result<Option<i64>> {
        let all = self.config.project.get(project).into_iter().flat_map(|it| &it.trigger);
        let dues =
            all.map(|(name, config)| Ok(watch::due(config.into(), self.looked(project, name)?)));
        Ok(dues
            .chain([self.pipelines_due(project)])
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .min())
    }

    pub(super) fn looked(&self, project: &str, name: &str) -> Result<Option<i64>> {
        self.value(
            "SELECT looked FROM trigger_look WHERE project = ? AND name = ?",
            [project, name],
        )
    }

    /// Starts what the project's triggers call for. `leaves` are all its open ones, newest first.
    /// Returns whether any leaf is left for later.
    pub fn pull_triggers(
        &mut self,
        project: &ProjectName,
        leaves: &[Leaf],
        users: &Users,
    ) -> Result<bool> {
        let authority = self.authority(project, users)?;
        let mut is_behind = false;
        for (name, config) in &authority.project.trigger {
            let before = self.memory(project, name)?;
            let sql = "SELECT record FROM run INDEXED BY run_live
                       WHERE project = ? AND ended IS NULL AND trigger_name = ? ORDER BY seq";
            let live = self.records(sql, [project.as_str(), name])?;
            let as_live: Vec<Live> = live.iter().map(Live::from).collect();
            let look = watch::look(config.into(), &before, leaves, &as_live, self.now.date);
            self.remember(project, name, &before, &look.memory)?;
            let is_posted = config.report == TriggerReport::Always;
            let voice = if is_posted { Voice::Posted } else { Voice::Withheld };
            for check in look.checks {
                let replaces: Vec<RunId> =
                    check.replaces.iter().map(|it| live[*it].id.clone()).collect();
                self.fire(project, authority, (name, config), &check.leaf, &replaces, voice)?;
            }
            self.set_behind(project, name, look.is_behind);
            is_behind |= look.is_behind;
        }
        Ok(is_behind)
    }

    pub(super) fn memory(&self, project: &str, name: &str) -> Result<Memory> {
        let sql =
            "SELECT branch, checkin, passed_over FROM trigger_leaf WHERE project = ? AND name = ?";
        let leaf = |(branch, checkin, passed_over): (String, String, bool)| {
            let handled = if passed_over { Handled::PassedOver } else { Handled::Done };
            (Leaf { branch, checkin: checkin.into() }, handled)
        };
        let leaves = self.rows(sql, [project, name])?.into_iter().map(leaf).collect();
        Ok(Memory { looked: self.looked(project, name)?, leaves })
    }

    pub(super) fn remember(
        &self,
        project: &str,
        name: &str,
        before: &Memory,
        now: &Memory,
    ) -> Result<()> {
        for (leaf, handled) in &now.leaves {
            if before.leaves.get(leaf) != Some(handled) {
                let passed_over = *handled == Handled::PassedOver;
                let row = (project, name, &leaf.branch, leaf.checkin.as_str(), passed_over);
                self.execute("REPLACE INTO trigger_leaf VALUES(?, ?, ?, ?, ?)", row)?;
            }
        }
        for leaf in before.leaves.keys().filter(|leaf| !now.leaves.contains_key(leaf)) {
            let sql = "DELETE FROM trigger_leaf
                       WHERE project = ? AND name = ? AND branch = ? AND checkin = ?";
            self.execute(sql, [project, name, &leaf.branch, &leaf.checkin])?;
        }
        if now.looked != before.looked {
            self.execute("REPLACE INTO trigger_look VALUES(?, ?, ?)", (project, name, now.looked))?;
        }
        Ok(())
    }

    /// Posts and admits a run of `leaf`, in the place of the queued runs that it `replaces`.
    pub(super) fn fire(
        &mut self,
        project: &ProjectName,
        authority: Authority<'_>,
        trigger @ (name, config): (&str, &TriggerConfig),
        leaf: &Leaf,
        replaces: &[RunId],
        voice: Voice,
    ) -> Result<RunId> {
        let login = &authority.project.login;
        let now = self.server_date(project);
        let mut places = Vec::new();
        for id in replaces {
            let words = format!("a run of check-in {:.12} takes its place.", leaf.checkin);
            places.extend(self.amend_and_say(id, |run| (run.queued, Some(Say::Note(words))))?);
            self.apply(id, Event::End(Reason::Stopped { by: login.to_string() }))?;
        }
        let (root, after) = self.thread_for(project, trigger, &leaf.branch)?;
        let run = config.run_for(&leaf.branch, &leaf.checkin);
        let thread = Thread::Forum(root.clone());
        let date = now.max(after + 1);
        let text = run.to_post();
        let bytes = artifact::reply(&thread, &root, login, date, &text);
        let hash = artifact::hash_of(&bytes);
        self.withhold(&hash, &bytes)?;
        self.execute(
            "INSERT INTO trigger_thread(project, name, branch, root, run) VALUES(?1, ?2, ?3, ?4, ?5)
             ON CONFLICT DO UPDATE SET runs = iif(root = ?4, runs, 0), root = ?4, run = ?5",
            [project.as_str(), name, &leaf.branch, &root, &hash],
        )?;
        if voice == Voice::Posted {
            self.release(project, &root, &hash)?;
        }

        let id = RunId::from(hash.as_str());
        let receipt = Receipt { sender: login.clone(), time: now / 1000, only_a_post: true };
        let post = Post { hash, thread, user: login.to_string(), date, text };
        let source = Source::Trigger(name.to_owned(), leaf.clone(), voice);
        let request = RunRequest::in_post(project, &post, &receipt, source, Ok(run));
        self.admit(Some(authority), request)?.map_err(|refusal| anyhow!("{refusal}"))?;
        self.amend(&id, |run| run.queued = places.into_iter().min()).map(|()| id)
    }

    /// The first post of the thread for a trigger's next run, and the date that the run must follow.
    fn thread_for(
        &mut self,
        project: &ProjectName,
        trigger: (&str, &TriggerConfig),
        branch: &str,
    ) -> Result<(String, i64)> {
        let sql = "SELECT root, run, runs FROM trigger_thread
                   WHERE project = ? AND name = ? AND branch = ?";
        let key = [project.as_str(), trigger.0, branch];
        let mut date = self.server_date(project);
        if let Some((root, run, runs)) = self.rows::<(String, String, u32)>(sql, key)?.pop() {
            let previous = self.known(&run.into())?;
            if runs < RUNS_PER_THREAD {
                return Ok((root, previous.last_date));
            }
            if let Some(checkin) = &previous.checkin {
                self.note_thread(project, &Thread::Forum(root), None, checkin)?;
            }
            date = date.max(previous.last_date + 1);
        }
        let login = self.login(project)?;
        let first = watch::first_post(trigger, &self.config.name, branch, &login, date);
        let root = artifact::hash_of(&first);
        self.withhold(&root, &first).map(|()| (root, date))
    }

    pub(super) fn withhold(&self, owner: &str, bytes: &[u8]) -> Result<()> {
        self.execute("INSERT INTO withheld(owner, bytes) VALUES(?, ?)", (owner, bytes)).map(drop)
    }

    /// Sends what is withheld of a run, after its thread's first post.
    fn release(&mut self, project: &ProjectName, root: &str, run: &str) -> Result<()> {
        let sql = "SELECT bytes FROM withheld WHERE owner IN (?, ?) ORDER BY seq";
        for bytes in self.column::<Vec<u8>>(sql, [root, run])? {
            self.send_own_soon(project, &bytes)?;
        }
        self.execute("DELETE FROM withheld WHERE owner IN (?, ?)", [root, run])?;
        let sql = "UPDATE trigger_thread SET runs = runs + 1 WHERE project = ? AND root = ?";
        self.execute(sql, [project.as_str(), root]).map(drop)
    }

    /// Posts a run that is withheld, and all that it says from now on.
    pub(super) fn publish(&mut self, run: &mut Record) -> Result<()> {
        if let (Voice::Withheld, Some(Thread::Forum(root))) = (run.voice, &run.thread) {
            self.release(&run.project, root, &run.id)?;
            run.voice = Voice::Posted;
        }
        Ok(())
    }

    /// The same for a live run that someone has asked about.
    pub(super) fn publish_run(&mut self, id: &RunId) -> Result<()> {
        let mut run = self.known(id)?;
        self.publish(&mut run)?;
        self.save(&run)
    }

    /// Tags the check-in of a trigger's run that has just ended, and posts the run if it is news.
    pub(super) fn report_result(&mut self, run: &mut Record) -> Result<()> {
        let Some((name, branch)) = run.trigger.clone().zip(run.branch.clone()) else {
            return Ok(());
        };
        let node = &self.config.name;
        let login = self.login(&run.project)?;
        if posts::result_tag(run, node, &login).is_some() {
            let project = run.project.clone();
            let is_red = run.result() != State::Passed;
            let sql = "SELECT is_red, judged FROM trigger_thread
                       WHERE project = ? AND name = ? AND branch = ?";
            let before = self.rows::<(bool, i64)>(sql, [project.as_str(), &name, &branch])?.pop();
            let (was_red, judged) = before.unwrap_or_default();
            // A result that a later run's has overtaken changes nothing.
            let was_red = if judged > run.date { is_red } else { was_red };
            self.execute(
                "UPDATE trigger_thread SET is_red = ?1, judged = ?2
                 WHERE project = ?3 AND name = ?4 AND branch = ?5 AND judged <= ?2",
                (is_red, run.date, project.as_str(), &name, &branch),
            )?;
            let config = self.config.project.get(&project).and_then(|it| it.trigger.get(&name));
            if config.is_some_and(|it| it.report.covers(was_red, is_red)) {
                self.publish(run)?;
            }
        } else if matches!(&run.state.phase, Phase::Ended(reason) if reason.is_out_of_disk()) {
            // It leaves no tag, so only its posts can show that a verdict is missing.
            self.publish(run)?;
        }
        self.execute("DELETE FROM withheld WHERE owner = ?", [run.id.as_str()])?;
        let tag = posts::result_tag(run, node, &login);
        tag.iter().try_for_each(|tag| self.send_own(&run.project, tag).map(drop))
    }
}
