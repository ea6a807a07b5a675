//! What triggers remember, and posting their runs.
//!
//! The run's post, the run and the note that its check-in is dealt with are one transaction, so a
//! restart neither repeats nor misses one. The node obeys the run because it is entered here: on the
//! server it is a node's post, which is never an order.

use anyhow::{Result, anyhow};
use ocx_core::admission::{Request, Source};
use ocx_core::authority::Authority;
use ocx_core::config::TriggerConfig;
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::machine::{Event, Say};
use ocx_core::posts;
use ocx_core::record::Record;
use ocx_core::triggers::{self, Dealt, Live, Memory};
use ocx_fossil::Leaf;
use ocx_fossil::artifact::{self, Post, Thread};
use ocx_fossil::pages::Receipt;
use ocx_fossil::users::Users;
use ocx_protocol::report::Reason;

use super::transaction::Tx;

impl Tx<'_> {
    /// When, in Unix milliseconds, the project's triggers need a look even if nothing is committed.
    /// It is zero while one of them has never had a look.
    pub fn triggers_due(&self, project: &ProjectName) -> Result<Option<i64>> {
        let all = self.config.project.get(project).into_iter().flat_map(|it| &it.trigger);
        let dues =
            all.map(|(name, config)| Ok(triggers::due(config.into(), self.looked(project, name)?)));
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
        let (authority, mut is_behind) = (self.authority(project, users)?, false);
        for (name, config) in &authority.project.trigger {
            let before = self.memory(project, name)?;
            let sql = "SELECT record FROM run INDEXED BY run_live
                       WHERE project = ? AND ended IS NULL AND trigger_name = ? ORDER BY seq";
            let live = self.records(sql, [project.as_str(), name])?;
            let as_live: Vec<Live> = live.iter().map(Live::from).collect();
            let look = triggers::look(config.into(), &before, leaves, &as_live, self.now.date);
            self.remember(project, name, &before, &look.memory)?;
            for check in look.checks {
                let replaces: Vec<RunId> =
                    check.replaces.iter().map(|it| live[*it].id.clone()).collect();
                self.fire(project, authority, (name, config), &check.leaf, &replaces)?;
            }
            is_behind |= look.is_behind;
        }
        Ok(is_behind)
    }

    pub(super) fn memory(&self, project: &str, name: &str) -> Result<Memory> {
        let sql =
            "SELECT branch, checkin, passed_over FROM trigger_leaf WHERE project = ? AND name = ?";
        let leaf = |(branch, checkin, passed_over): (String, String, bool)| {
            let dealt = if passed_over { Dealt::PassedOver } else { Dealt::Done };
            (Leaf { branch, checkin: checkin.into() }, dealt)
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
        for (leaf, dealt) in &now.leaves {
            if before.leaves.get(leaf) != Some(dealt) {
                let passed_over = *dealt == Dealt::PassedOver;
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
    ) -> Result<RunId> {
        let (login, now) = (&authority.project.login, self.server_date(project));
        let mut places = Vec::new();
        for id in replaces {
            let words = format!("a run of check-in {:.12} takes its place.", leaf.checkin);
            places.extend(self.amend_and_say(id, |run| (run.queued, Some(Say::Note(words))))?);
            self.apply(id, Event::End(Reason::Stopped { by: login.to_string() }))?;
        }
        let key = [project.as_str(), name, &leaf.branch];
        let sql =
            "SELECT root, run FROM trigger_thread WHERE project = ? AND name = ? AND branch = ?";
        let (root, after) = match self.rows::<(String, String)>(sql, key)?.pop() {
            Some((root, previous)) => (root, self.known(&previous.into())?.last_date),
            None => {
                let first = triggers::first_post(trigger, &self.config.name, key[2], login, now);
                (self.send_own(project, &first)?, now)
            }
        };
        let run = config.run_for(&leaf.branch, &leaf.checkin);
        let (thread, date, text) = (Thread::Forum(root.clone()), now.max(after + 1), run.to_post());
        let hash =
            self.send_own_soon(project, &artifact::reply(&thread, &root, login, date, &text))?;
        let row = [key[0], key[1], key[2], &root, &hash];
        self.execute("REPLACE INTO trigger_thread VALUES(?, ?, ?, ?, ?)", row)?;

        let id = RunId::from(hash.as_str());
        let receipt = Receipt { sender: login.clone(), time: now / 1000, only_a_post: true };
        let post = Post { hash, thread, user: login.to_string(), date, text };
        let source = Source::Trigger(name.to_owned(), leaf.clone());
        let request = Request::in_post(project, &post, &receipt, source, Ok(run));
        self.admit(Some(authority), request)?.map_err(|refusal| anyhow!("{refusal}"))?;
        self.amend(&id, |run| run.queued = places.into_iter().min()).map(|()| id)
    }

    /// Tags the check-in of a trigger's run that has just ended.
    pub(super) fn tag_result(&mut self, run: &Record) -> Result<()> {
        let Some(tag) = posts::result_tag(run, &self.login(&run.project)?) else { return Ok(()) };
        self.send_own(&run.project, &tag).map(drop)
    }
}
