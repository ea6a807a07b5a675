//! Carrying out commands, and answering each when its work has ended.

use anyhow::Result;
use ocx_core::checks::{Asker, Cause, CheckRequest, Facts, words};
use ocx_core::forum::commands::{Asked, Context, Outcome, nothing_done};
use ocx_core::forum::orders::{Answer, Verified};
use ocx_core::forum::posts;
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::run::admission::{self, Source};
use ocx_core::run::machine::Event;
use ocx_core::run::record::Record;
use ocx_fossil::Checkin;
use ocx_fossil::artifact::{self, Thread};
use ocx_protocol::command::{Command, named_for};
use ocx_protocol::quoted;
use ocx_protocol::report::Reason;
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
        let mut about = None;
        if let Some(checkin) = self.names(of_check, key)?.pop() {
            let jobs = self.check(project, &checkin)?.into_iter().flat_map(|check| check.jobs);
            about = Some((checkin, jobs.flat_map(|job| [job.name, job.table]).collect()));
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

    /// Starts the jobs that `check` or `retry` asks for.
    pub(super) fn serve_command(
        &mut self,
        project: &ProjectName,
        asker: Asker,
        cause: &Cause,
        facts: Result<Facts, String>,
    ) -> Result<()> {
        let facts = match facts {
            Ok(facts) => Facts { asker_is_untrusted: !asker.is_trusted, ..facts },
            Err(why) => return self.reply(project, &asker, &nothing_done(&why)),
        };
        let owed = PendingReply { asker, check: Some(facts.checkin.clone()), runs: Vec::new() };
        // Noted first, so that a verdict that comes at once is not posted twice in this thread.
        let seq = self.owe(project, &owed)?;
        if let Err(why) = self.start_check(project, cause, &facts)? {
            self.execute("DELETE FROM pending_reply WHERE seq = ?", [seq])?;
            return self.reply(project, &owed.asker, &nothing_done(&why));
        }
        self.note_thread(project, &owed.asker.thread, None, &facts.checkin)?;
        self.answer_commands()
    }

    fn owe(&self, project: &ProjectName, owed: &PendingReply) -> Result<i64> {
        let sql = "INSERT INTO pending_reply(project, json) VALUES(?, ?)";
        self.execute(sql, (project.as_str(), serde_json::to_string(owed)?))?;
        Ok(self.db.last_insert_rowid())
    }

    fn all_owed(&self) -> Result<Vec<(i64, ProjectName, PendingReply)>> {
        let rows =
            self.rows::<(i64, String, String)>("SELECT seq, project, json FROM pending_reply", [])?;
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
            self.execute("DELETE FROM pending_reply WHERE seq = ?", [seq])?;
        }
        Ok(())
    }

    fn reply(&mut self, project: &ProjectName, asker: &Asker, text: &str) -> Result<()> {
        let date = self.server_date(project).max(asker.date + 1);
        let bytes = artifact::reply(&asker.thread, &asker.post, &self.login(project)?, date, text);
        self.send_own(project, &bytes).map(drop)
    }
}
