//! Carrying out commands, and answering each when its work has ended.

use anyhow::Result;
use ocx_core::checks::watch;
use ocx_core::checks::{Asker, Cause, CheckRequest, Facts, Nothing, words};
use ocx_core::forum::commands::{Asked, Context, Outcome, nothing_done};
use ocx_core::forum::orders::{Answer, Verified};
use ocx_core::forum::posts;
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::run::admission::{self, Source};
use ocx_core::run::machine::Event;
use ocx_core::run::record::{Record, Voice};
use ocx_fossil::artifact::{self, Thread};
use ocx_fossil::users::Users;
use ocx_fossil::{Checkin, Leaf};
use ocx_protocol::command::{Command, named_for};
use ocx_protocol::quoted;
use ocx_protocol::report::Reason;
use ocx_protocol::state::State;
use serde::{Deserialize, Serialize};

use super::transaction::{AfterCommit, Tx};

/// A command's work. When none of it is live, the command is answered.
#[derive(Debug, Serialize, Deserialize)]
struct PendingReply {
    asker: Asker,
    check: Option<Checkin>,
    runs: Vec<RunId>,
}

impl Tx<'_> {
    /// Carries out a person's command. Returns whether a session may still hear the post.
    pub(super) fn command(&mut self, it: &Verified<'_>, command: Command) -> Result<bool> {
        let Verified { node, project, post, receipt, authority } = *it;
        let asked = Asked { node, sender: &receipt.sender, thread: &post.thread, authority };
        let thread = post.thread.clone();
        let is_trusted = authority.is_trusted(&receipt.sender);
        let asker = Asker { post: post.hash.clone(), thread, date: post.date, is_trusted };
        let context = self.context(it, &command)?;
        match asked.decide(command, context) {
            Outcome::Talk => return Ok(true),
            Outcome::Answer(text, rationed) => {
                let rationed = rationed && !authority.users.is_admin(&receipt.sender);
                self.answer(it, &Answer { text, rationed })?;
            }
            Outcome::Start(target, cause) => {
                self.add_request(project, &CheckRequest { target, cause, asker: Some(asker) })?;
                self.after.push(AfterCommit::Requested(project.clone()));
            }
            Outcome::Admit(name, run) => {
                let source = Source::Command(name);
                let request =
                    admission::RunRequest::in_post(project, post, receipt, source, Ok(*run));
                self.admit_or_answer(it, request)?;
            }
            Outcome::Approve(prefix) => self.approve(project, asker, &prefix)?,
            Outcome::StopRun(id, answers_itself) => {
                self.publish_run(&id)?;
                self.apply(&id, Event::End(Reason::Stopped { by: receipt.sender.to_string() }))?;
                if !answers_itself {
                    self.owe(project, &PendingReply { asker, check: None, runs: vec![id] })?;
                }
            }
            Outcome::StopCheck(checkin) => {
                if self.stop_check(project, &checkin, &receipt.sender)? {
                    self.owe(
                        project,
                        &PendingReply { asker, check: Some(checkin), runs: Vec::new() },
                    )?;
                } else {
                    self.reply(project, &asker, &nothing_done(&"this thread has no live run"))?;
                }
            }
        }
        self.answer_commands().map(|()| false)
    }

    fn context(&self, it: &Verified<'_>, command: &Command) -> Result<Context> {
        let project = it.project;
        let key = [project.as_str(), &it.post.thread.to_string()];
        let live =
            "SELECT record FROM run INDEXED BY run_live WHERE project = ?1 AND ended IS NULL";
        let live = match command {
            Command::Stop(Some(prefix)) => {
                self.records(&format!("{live} AND instr(id, ?2) = 1 LIMIT 10"), [key[0], prefix])?
            }
            Command::Stop(None) => {
                self.records(&format!("{live} AND thread = ?2 LIMIT 10"), key)?
            }
            _ => Vec::new(),
        };
        let of_check = "SELECT coalesce(latest, checkin) FROM check_thread AS it
                        LEFT JOIN branch ON branch.project = it.project AND name = it.branch
                        WHERE it.project = ? AND it.thread = ?";
        let of_trigger = "SELECT record FROM trigger_thread JOIN run ON id = run
                          WHERE trigger_thread.project = ? AND 'forumpost/' || root = ?";
        let triggered = self.records(of_trigger, key)?.pop().and_then(|run| run.checkin);
        let mut about = None;
        if let Some(checkin) = triggered.or(self.names(of_check, key)?.pop()) {
            let jobs = self.check(project, &checkin)?.into_iter().flat_map(|check| check.jobs);
            let triggers =
                self.config.project.get(project).into_iter().flat_map(|it| it.trigger.keys());
            let names = jobs.flat_map(|job| [job.name, job.table]).chain(triggers.cloned());
            about = Some((checkin, names.collect()));
        }
        let listening = "SELECT record FROM run WHERE project = ? AND thread = ? AND listens";
        let sessions = self.records(listening, key)?;
        let named = named_for(&it.post.text, it.node);
        let is_its = |run: &&Record| {
            named.as_ref().is_some_and(|named| run.command.as_ref() == Some(&named.name))
        };
        let hears = |run| it.speaker().is_some_and(|speaker| it.line_for(run, speaker).is_some());
        let session = sessions.iter().find(is_its).map(|run| (run.id.clone(), hears(run)));
        Ok(Context { about, live, has_session: !sessions.is_empty(), named, session })
    }

    /// Only a hash is taken, since anyone who may push can make a name lead elsewhere.
    fn approve(&mut self, project: &ProjectName, asker: Asker, prefix: &str) -> Result<()> {
        let sql = "SELECT checkin FROM checks
                   WHERE project = ?1 AND checkin >= ?2 AND checkin < ?2 || 'g' LIMIT 2";
        let why = match &self.names::<Checkin>(sql, [project.as_str(), prefix])?[..] {
            [] => format!("no check-in that starts with {} has a check here", quoted(prefix)),
            [checkin] => {
                let mut check = self.check(project, checkin)?.unwrap_or_default();
                if check.approve() {
                    self.owe(
                        project,
                        &PendingReply { asker, check: Some(checkin.clone()), runs: Vec::new() },
                    )?;
                    return self.resume(project, check);
                }
                format!("no job of {checkin:.12} waits for approval")
            }
            _ => {
                format!("{} starts the hash of several check-ins; give more of it", quoted(prefix))
            }
        };
        self.reply(project, &asker, &nothing_done(&why))
    }

    /// Starts the jobs and triggers that `check` or `retry` asks for.
    pub(super) fn serve_command(
        &mut self,
        project: &ProjectName,
        asker: Asker,
        cause: &Cause,
        facts: Result<Facts, String>,
        users: &Users,
    ) -> Result<()> {
        let facts = match facts {
            Ok(facts) => Facts { asker_is_untrusted: !asker.is_trusted, ..facts },
            Err(why) => return self.reply(project, &asker, &nothing_done(&why)),
        };
        let authority = self.authority(project, users)?;
        let leaf = Leaf { branch: facts.about.branch.clone(), checkin: facts.checkin.clone() };
        let mut latest = Vec::new();
        for name in authority.project.trigger.keys() {
            latest.extend(self.latest_run_of(project, name, &leaf)?);
        }
        let (asked, of_jobs) = watch::asked_for(&authority.project.trigger, cause, &leaf, &latest);
        let mut owed = PendingReply { asker, check: None, runs: Vec::new() };
        // Noted first, so that a verdict that comes at once is not posted twice in this thread.
        owed.check = of_jobs.is_some().then(|| leaf.checkin.clone());
        let seq = self.owe(project, &owed)?;
        let started = of_jobs.map(|cause| self.start_check(project, &cause, &facts)).transpose()?;
        self.execute("DELETE FROM owed WHERE seq = ?", [seq])?;
        if let Some(Err(why)) = &started {
            if asked.is_empty() {
                let triggers_passed = matches!(cause, Cause::Retry(_))
                    && !latest.is_empty()
                    && latest.iter().all(|run| run.result() == State::Passed);
                let why = if triggers_passed && *why == Nothing::NoCi {
                    &Nothing::AllPassed
                } else {
                    why
                };
                return self.reply(project, &owed.asker, &nothing_done(&why.to_string()));
            }
            owed.check = None;
        }
        for trigger in asked {
            let live = latest
                .iter()
                .find(|run| run.is_live() && run.trigger.as_deref() == Some(trigger.0));
            owed.runs.push(match live {
                Some(run) => self.publish_run(&run.id).map(|()| run.id.clone())?,
                None => self.fire(project, authority, trigger, &leaf, &[], Voice::Posted)?,
            });
        }
        self.note_thread(project, &owed.asker.thread, None, &leaf.checkin)?;
        self.owe(project, &owed)?;
        self.answer_commands()
    }

    /// A trigger's latest run of a check-in, if it is among its recent ones on that branch.
    fn latest_run_of(
        &self,
        project: &ProjectName,
        trigger: &str,
        leaf: &Leaf,
    ) -> Result<Option<Record>> {
        let sql = "SELECT record FROM run WHERE project = ? AND branch = ? AND trigger_name = ?
                   ORDER BY seq DESC LIMIT 100";
        let runs = self.records(sql, [project.as_str(), &leaf.branch, trigger])?;
        Ok(runs.into_iter().find(|run| run.checkin.as_ref() == Some(&leaf.checkin)))
    }

    fn owe(&self, project: &ProjectName, owed: &PendingReply) -> Result<i64> {
        let sql = "INSERT INTO owed(project, json) VALUES(?, ?)";
        self.execute(sql, (project.as_str(), serde_json::to_string(owed)?))?;
        Ok(self.db.last_insert_rowid())
    }

    fn all_owed(&self) -> Result<Vec<(i64, ProjectName, PendingReply)>> {
        let rows = self.rows::<(i64, String, String)>("SELECT seq, project, json FROM owed", [])?;
        let read = |(seq, project, json): (i64, String, String)| {
            Ok((seq, project.into(), serde_json::from_str(&json)?))
        };
        rows.into_iter().map(read).collect()
    }

    /// Whether a command in `thread` awaits the check of `checkin`.
    pub(super) fn is_owed_in(&self, thread: &Thread, checkin: &Checkin) -> Result<bool> {
        let awaits =
            |it: &PendingReply| it.asker.thread == *thread && it.check.as_ref() == Some(checkin);
        Ok(self.all_owed()?.iter().any(|(.., owed)| awaits(owed)))
    }

    /// Answers each command whose work has ended.
    pub(super) fn answer_commands(&mut self) -> Result<()> {
        for (seq, project, PendingReply { asker, check, runs }) in self.all_owed()? {
            let runs = runs.iter().map(|id| self.known(id)).collect::<Result<Vec<_>>>()?;
            let sql = "SELECT 1 FROM checks WHERE project = ? AND checkin = ? AND live";
            if runs.iter().any(Record::is_live)
                || self.exists(sql, (project.as_str(), check.as_deref()))?
            {
                continue;
            }
            let check = check.map(|checkin| self.check_report(&project, &checkin)).transpose()?;
            let mut parts =
                Vec::from_iter(check.flatten().map(|check| words::verdict(&check, false)));
            parts.extend(runs.iter().map(posts::result_line));
            self.reply(&project, &asker, &parts.join("\n"))?;
            self.execute("DELETE FROM owed WHERE seq = ?", [seq])?;
        }
        Ok(())
    }

    fn reply(&mut self, project: &ProjectName, asker: &Asker, text: &str) -> Result<()> {
        let date = self.server_date(project).max(asker.date + 1);
        let bytes = artifact::reply(&asker.thread, &asker.post, &self.login(project)?, date, text);
        self.send_own(project, &bytes).map(drop)
    }
}
