//! Checks in the store: starting one, moving it on as its runs end, and announcing its verdict.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow};
use ocx_core::checks::announce::{self, Branch, News};
use ocx_core::checks::{
    self, Cause, Check, CheckJob, CheckRequest, Facts, File, Nothing, Status, Target, words,
};
use ocx_core::config::{Config, Report};
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::run::machine::Event;
use ocx_core::run::record::Record;
use ocx_core::secret::Secret;
use ocx_fossil::Checkin;
use ocx_fossil::artifact::{self, Thread, hash_of};
use ocx_protocol::board;
use ocx_protocol::pipeline::Pipeline;
use ocx_protocol::report::Reason;
use rusqlite::{Connection, OptionalExtension};

use super::sweep::Leftover;
use super::transaction::{AfterCommit, Tx};

const NEXT_CHANGE: &str = "SELECT coalesce(max(changed), 0) + 1 FROM checks";

fn load(db: &Connection, project: &ProjectName, checkin: &Checkin) -> Result<Option<Check>> {
    let mut select =
        db.prepare_cached("SELECT record FROM checks WHERE project = ? AND checkin = ?")?;
    let json = select.query_row([project.as_str(), checkin], |row| row.get::<_, String>(0));
    Ok(json.optional()?.map(|json| serde_json::from_str(&json)).transpose()?)
}

/// How the check of `checkin` stands, if there is one.
pub(super) fn report(
    db: &Connection,
    (config, secret): (&Config, &Secret),
    project: &ProjectName,
    checkin: &Checkin,
) -> Result<Option<board::Check>> {
    let Some(check) = load(db, project, checkin)? else { return Ok(None) };
    let mut select = db.prepare_cached("SELECT record FROM run WHERE id = ?")?;
    let mut record = |id: &RunId| -> Result<Record> {
        Ok(serde_json::from_str(&select.query_row([id.as_str()], |row| row.get::<_, String>(0))?)?)
    };
    let runs = check.jobs.iter().map(|job| job.run.as_ref().map(&mut record).transpose());
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let link = |id: &RunId| config.web.as_ref().map(|web| secret.run_link(&web.base_url(), id));
    Ok(Some(check.report(&config.name, &runs, link)))
}

impl Tx<'_> {
    pub fn check(&self, project: &ProjectName, checkin: &Checkin) -> Result<Option<Check>> {
        load(&self.db, project, checkin)
    }

    /// How it stands, for people and programs.
    pub fn check_report(
        &self,
        project: &ProjectName,
        checkin: &Checkin,
    ) -> Result<Option<board::Check>> {
        report(&self.db, (self.config, self.secret), project, checkin)
    }

    /// Starts the jobs that `cause` calls for. The inner error says why there are none.
    pub(super) fn start_check(
        &mut self,
        project: &ProjectName,
        cause: &Cause,
        facts: &Facts,
    ) -> Result<Result<(), Nothing>> {
        let mut check = self.check(project, &facts.checkin)?.unwrap_or_default();
        let has_files = |run: &RunId| {
            let sql = "SELECT 1 FROM run WHERE id = ? AND swept <= ?";
            self.exists(sql, (run.as_str(), Leftover::Log as u8)).unwrap_or(false)
        };
        let before = (check.jobs.clone(), check.fault.clone());
        match check.start((self.config, project), cause, facts, has_files) {
            Ok(()) => {}
            Err(Nothing::Busy(tag)) => {
                check.later_tags.push(tag);
                return self.save_check(project, &check).map(Ok);
            }
            Err(nothing) => return Ok(Err(nothing)),
        }
        if let File::Text(text) = &facts.file {
            let hash = check.file.insert(hash_of(text.as_bytes()));
            self.execute("INSERT OR IGNORE INTO pipeline VALUES(?, ?)", [&*hash, text])?;
        }
        if facts.is_head {
            check.turn = self.value(NEXT_CHANGE, [])?;
            self.execute(
                "INSERT INTO branch(project, name, latest) VALUES(?1, ?2, ?3)
                 ON CONFLICT DO UPDATE SET latest = ?3",
                [project.as_str(), &check.branch, &check.checkin],
            )?;
        }
        if let Cause::Commit(replaced) = cause {
            let by = format!("the newer check-in {:.12}", check.checkin);
            for checkin in replaced {
                if self.check(project, checkin)?.is_some_and(|it| self.has_not_begun(&it)) {
                    self.stop_check(project, checkin, &by)?;
                }
            }
        }
        if check.ended.is_some() && (&check.jobs, &check.fault) == (&before.0, &before.1) {
            self.save_check(project, &check)?;
            return self.announce_verdict(project, &check).map(Ok);
        }
        self.resume(project, check).map(Ok)
    }

    /// Whether a newer commit may take the check's place: it is all queued, and no tag asked for it.
    pub(super) fn has_not_begun(&self, check: &Check) -> bool {
        let is_queued = |run: &RunId| self.known(run).is_ok_and(|run| run.is_queued());
        check.is_live()
            && check.later_tags.is_empty()
            && check.jobs.iter().all(|job| job.tag.is_none() && job.run.iter().all(is_queued))
    }

    /// Stops all the jobs of a check. Returns whether it had any to stop.
    pub(super) fn stop_check(
        &mut self,
        project: &ProjectName,
        checkin: &Checkin,
        by: &str,
    ) -> Result<bool> {
        let Some(before) = self.check(project, checkin)? else { return Ok(false) };
        let mut check = before.clone();
        let runs = check.stop(&format!("{by} stopped it"));
        let had_any = !runs.is_empty() || check.verdict() != before.verdict();
        if had_any {
            check.ended = None;
            self.go_on(project, check)?;
        }
        let stop = Event::End(Reason::Stopped { by: by.to_owned() });
        runs.iter().try_for_each(|run| self.apply(run, stop.clone())).map(|()| had_any)
    }

    /// Goes on with a check that has been given more to do.
    pub(super) fn resume(&mut self, project: &ProjectName, mut check: Check) -> Result<()> {
        if check.ended.take().is_some() || check.began == 0 {
            check.began = self.server_date(project);
        }
        self.go_on(project, check)
    }

    /// Moves on the checks of the runs that have ended in this transaction, and answers commands.
    pub(super) fn follow_ended_runs(&mut self) -> Result<()> {
        while let Some(run) = self.ended.pop() {
            if let (Some(_), Some(checkin)) = (&run.job, &run.checkin)
                && let Some(mut check) = self.check(&run.project, checkin)?
            {
                check.run_ended(&run);
                self.go_on(&run.project, check)?;
            }
            if self.ended.is_empty() {
                self.answer_commands()?;
            }
        }
        Ok(())
    }

    fn go_on(&mut self, project: &ProjectName, mut check: Check) -> Result<()> {
        let ready = check.advance();
        if !ready.is_empty() {
            let text =
                self.value::<String>("SELECT text FROM pipeline WHERE hash = ?", [&check.file])?;
            // If a later release reads the file otherwise, its jobs are not found, and end in error.
            let jobs = text.and_then(|text| Pipeline::parse(&text).ok()).map(|it| it.jobs);
            let jobs = jobs.unwrap_or_default();
            for index in ready {
                let seed = format!("{} {project}", self.config.name);
                let Some(order) = check.order(&seed, index, &jobs) else {
                    check.jobs[index].status = Status::Ended(
                        ocx_protocol::state::State::Error,
                        Some("the node no longer has this job".into()),
                    );
                    continue;
                };
                let request = checks::request(self.config, project, &order);
                self.admit(None, request)?.map_err(|refusal| anyhow!("{refusal}"))?;
            }
        }
        let is_over = !check.is_live() && check.ended.is_none();
        let login = self.login(project)?;
        let date = self.server_date(project);
        if is_over {
            check.ended = Some(date);
            for tag in std::mem::take(&mut check.later_tags) {
                let target = Target::Checkin(check.checkin.clone());
                let cause = Cause::Tag(tag);
                self.add_request(project, &CheckRequest { target, cause, asker: None })?;
                self.after.push(AfterCommit::Requested(project.clone()));
            }
            self.after.push(AfterCommit::Judged(project.clone(), check.verdict()));
            if let Some(mark) = announce::mark(&mut check, &self.config.name, &login, date) {
                self.send_own(project, &mark)?;
            }
        }
        let is_news = |job: &&mut CheckJob| job.status == Status::Waiting && !job.is_announced;
        let mut waiting = Vec::new();
        for job in check.jobs.iter_mut().filter(is_news) {
            job.is_announced = true;
            waiting.push(job.clone());
        }
        self.save_check(project, &check)?;
        if is_over {
            self.announce_verdict(project, &check)?;
        }
        self.announce_waiting(project, check, &waiting)
    }

    fn save_check(&mut self, project: &ProjectName, check: &Check) -> Result<()> {
        let changed: Option<i64> = self.value(NEXT_CHANGE, [])?;
        let checkin = check.checkin.as_str();
        let json = serde_json::to_string(check)?;
        self.execute(
            "INSERT INTO checks(project, checkin, branch, live, changed, record, verdict)
             VALUES(?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT DO UPDATE SET branch = ?3, live = ?4, changed = ?5, record = ?6, verdict = ?7",
            (project.as_str(), checkin, &check.branch, check.is_live(), changed, json, check.verdict().name()),
        )?;
        self.after.push(AfterCommit::Checked(project.clone()));
        Ok(())
    }

    /// Notes that a job's run has changed.
    pub(super) fn touch_check(&mut self, run: &Record) -> Result<()> {
        let changed: Option<i64> = self.value(NEXT_CHANGE, [])?;
        let sql = "UPDATE checks SET changed = ? WHERE project = ? AND checkin = ?";
        self.execute(sql, (changed, run.project.as_str(), run.checkin.as_deref()))?;
        self.after.push(AfterCommit::Checked(run.project.clone()));
        Ok(())
    }

    fn reporting(&self, project: &ProjectName) -> Report {
        let ci = self.config.project.get(project).and_then(|project| project.ci.as_ref());
        ci.map_or(Report::Never, |ci| ci.report)
    }

    fn announce_verdict(&mut self, project: &ProjectName, check: &Check) -> Result<()> {
        let key = [project.as_str(), &check.branch];
        let sql =
            "SELECT judged, judged_turn, is_red, thread, last_date, failed_on_schedule FROM branch
                   WHERE project = ? AND name = ?";
        type Row = (Option<String>, Option<i64>, bool, Option<String>, i64, String);
        let (Some(turn), Some(row)) = (check.turn, self.rows::<Row>(sql, key)?.pop()) else {
            return Ok(());
        };
        let (judged, judged_turn, is_red, thread, last_date, failed) = row;
        let judged = judged.map(Checkin::from).zip(judged_turn);
        let failed_on_schedule = serde_json::from_str(&failed)?;
        let mut branch = Branch { judged, is_red, thread, last_date, failed_on_schedule };
        let verdict = branch.verdict_by(check);
        if let Some(news) = branch.judge(&check.checkin, turn, verdict, self.reporting(project)) {
            let report = self.check_report(project, &check.checkin)?.context("no such check")?;
            let text = words::verdict(&report, news == News::Mended);
            branch.last_date = self.server_date(project).max(branch.last_date + 1);
            match branch.thread.clone() {
                // The answer to a command there says the same.
                Some(root) if self.is_owed_in(&Thread::Forum(root.clone()), &check.checkin)? => {}
                root => {
                    let post = (words::red_title(&report), text, branch.last_date);
                    let root = self.post_in(project, root, post)?;
                    self.note_thread(
                        project,
                        &Thread::Forum(root.clone()),
                        Some(&check.branch),
                        &check.checkin,
                    )?;
                    branch.thread = Some(root);
                }
            }
        }
        let Branch { judged, is_red, thread, last_date, failed_on_schedule } = branch;
        let failed = serde_json::to_string(&failed_on_schedule)?;
        let (judged, judged_turn) =
            judged.map(|(checkin, turn)| (checkin.to_string(), turn)).unzip();
        self.execute(
            "UPDATE branch SET judged = ?, judged_turn = ?, is_red = ?, thread = ?, last_date = ?,
             failed_on_schedule = ? WHERE project = ? AND name = ?",
            (judged, judged_turn, is_red, thread, last_date, failed, key[0], key[1]),
        )
        .map(drop)
    }

    fn announce_waiting(
        &mut self,
        project: &ProjectName,
        mut check: Check,
        jobs: &[CheckJob],
    ) -> Result<()> {
        let Some(first) = jobs.first().filter(|_| self.reporting(project) != Report::Never) else {
            return Ok(());
        };
        let report = self.check_report(project, &check.checkin)?.context("no such check")?;
        check.last_date = self.server_date(project).max(check.last_date + 1);
        let post = (
            words::waiting_title(&report, &first.name),
            words::waiting(&report, jobs),
            check.last_date,
        );
        let root = self.post_in(project, check.thread.take(), post)?;
        self.note_thread(project, &Thread::Forum(root.clone()), None, &check.checkin)?;
        check.thread = Some(root);
        self.save_check(project, &check)
    }

    /// Opens a thread in place of the one that began with `root`, if its branch is still red or its
    /// jobs still wait. `lost` is all that the server has lost.
    pub(super) fn reopen_threads(
        &mut self,
        project: &ProjectName,
        root: &str,
        lost: &HashSet<String>,
    ) -> Result<()> {
        let sql = "UPDATE branch SET thread = NULL WHERE project = ? AND thread = ?
                   RETURNING name, iif(is_red, judged, NULL)";
        for (name, red) in self.rows::<(String, Option<String>)>(sql, [project.as_str(), root])? {
            let red = red.filter(|_| self.reporting(project) != Report::Never);
            let Some(checkin) = red.map(Checkin::from) else { continue };
            let Some(report) = self.check_report(project, &checkin)? else { continue };
            let date = self.server_date(project);
            let post = (words::red_title(&report), words::still_red(&report), date);
            let new = self.post_in(project, None, post)?;
            self.note_thread(project, &Thread::Forum(new.clone()), Some(&name), &checkin)?;
            let sql = "UPDATE branch SET thread = ?, last_date = ? WHERE project = ? AND name = ?";
            self.execute(sql, (new, date, project.as_str(), name))?;
        }
        let sql = "SELECT checkin FROM checks WHERE project = ?1 AND record ->> 'thread' = ?2
                     AND checkin IN (SELECT checkin FROM check_thread WHERE project = ?1)";
        for checkin in self.names::<Checkin>(sql, [project.as_str(), root])? {
            let mut check = self.check(project, &checkin)?.context("no such check")?;
            check.thread = None;
            self.save_check(project, &check)?;
            let mut waiting = check.jobs.clone();
            waiting.retain(|job| job.status == Status::Waiting && !lost.contains(checkin.as_str()));
            self.announce_waiting(project, check, &waiting)?;
        }
        Ok(())
    }

    /// Replies in the thread that begins with `root`, or opens one. Gives the thread's first post.
    fn post_in(
        &mut self,
        project: &ProjectName,
        root: Option<String>,
        (title, text, date): (String, String, i64),
    ) -> Result<String> {
        let login = self.login(project)?;
        let Some(root) = root else {
            return self.send_own(project, &artifact::new_thread(&title, &login, date, &text));
        };
        let reply = artifact::reply(&Thread::Forum(root.clone()), &root, &login, date, &text);
        self.send_own(project, &reply).map(|_| root)
    }

    /// Notes what a command in `thread` means if it names nothing.
    pub(super) fn note_thread(
        &self,
        project: &ProjectName,
        thread: &Thread,
        branch: Option<&str>,
        checkin: &Checkin,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO check_thread VALUES(?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET checkin = ?4 WHERE branch IS NULL",
            (project.as_str(), thread.to_string(), branch, checkin.as_str()),
        )
        .map(drop)
    }
}
