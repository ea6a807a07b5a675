//! What a command such as `@lab-1 retry` does, and who may give it.

use ocx_fossil::Checkin;
use ocx_fossil::artifact::Thread;
use ocx_protocol::command::Command;
use ocx_protocol::report;
use ocx_protocol::{quoted, short_hash};

use crate::authority::Authority;
use crate::checks::{Cause, Target};
use crate::ids::RunId;
use crate::record::Record;

/// What the store knows of the thread that a command is in.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// The check-in that the thread is about, with the names of its jobs, tables and triggers.
    pub about: Option<(Checkin, Vec<String>)>,
    /// The thread's live runs; or, for a stop with a prefix, the project's that have it.
    pub live: Vec<Record>,
    /// Whether a session listens there.
    pub has_session: bool,
}

/// What a command comes to.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Ask for a check, and answer when it has ended.
    Start(Target, Cause),
    /// Approve the check whose check-in has this prefix.
    Approve(String),
    /// Stop this run. With true, its own `ended` is the answer.
    StopRun(RunId, bool),
    /// Stop this check.
    StopCheck(Checkin),
    /// Reply with this Markdown, which with true counts against the sender's ration.
    Answer(String, bool),
    /// It is talk, for a session to hear.
    Talk,
}

/// One command, from a sender who is verified.
#[derive(Clone, Copy, Debug)]
pub struct Asked<'a> {
    /// The node's name.
    pub node: &'a str,
    /// The sender.
    pub sender: &'a str,
    /// The post's thread.
    pub thread: &'a Thread,
    /// Who may do what.
    pub authority: Authority<'a>,
}

impl Asked<'_> {
    /// Decides on `command`.
    pub fn decide(&self, command: Command, context: Context) -> Outcome {
        let (node, who) = (self.node, quoted(self.sender));
        match command {
            Command::Check { .. } | Command::Retry(_) if !self.authority.may_ask(self.sender) => {
                self.refuse(&format!(
                    "{who} may not ask {node} for checks; ask someone who may push, or the node's \
                     operator to add you to asked_by"
                ))
            }
            Command::Check { of, jobs } => Outcome::Start(Target::Name(of), Cause::Check(jobs)),
            Command::Retry(mut words) => match context.about {
                Some((checkin, names)) if words.first().is_none_or(|word| names.contains(word)) => {
                    Outcome::Start(Target::Checkin(checkin), Cause::Retry(words))
                }
                _ if words.is_empty() => self.refuse(&format!(
                    "this thread is about no check; name a branch, as in: @{node} retry trunk"
                )),
                _ => Outcome::Start(Target::Name(words.remove(0)), Cause::Retry(words)),
            },
            Command::Approve(prefix) if self.authority.is_trusted(self.sender) => {
                Outcome::Approve(prefix)
            }
            Command::Approve(_) => self.refuse(&format!(
                "{node} does not trust {who} to approve; ask an admin, or the node's operator to add \
                 you to trusted"
            )),
            Command::Stop(prefix) => self.stop(prefix.as_deref(), context),
            Command::Malformed(advice) => self.refuse(advice.trim_end_matches('.')),
            Command::Unknown(_) if context.has_session => Outcome::Talk,
            Command::Unknown(word) => self.help(&format!("{node} does not know the word {}. ", quoted(&word))),
            _ => self.help(""),
        }
    }

    fn stop(&self, prefix: Option<&str>, context: Context) -> Outcome {
        let (who, may_ask) = (quoted(self.sender), self.authority.may_ask(self.sender));
        match (&context.live[..], context.about.filter(|_| prefix.is_none())) {
            ([run], _) => {
                let is_a_check = run.trigger.is_some() || run.job.is_some();
                if self.authority.may_stop(self.sender, &run.sender) || is_a_check && may_ask {
                    Outcome::StopRun(run.id.clone(), run.thread.as_ref() == Some(self.thread))
                } else {
                    let run = short_hash(&run.id);
                    self.refuse(&format!(
                        "{who} is neither an admin nor the sender of run {run}; ask one of them"
                    ))
                }
            }
            ([], Some((checkin, _))) if may_ask => Outcome::StopCheck(checkin),
            ([], _) => self.refuse(&match prefix {
                Some(prefix) => format!("no live run's id starts with {}", quoted(prefix)),
                None => format!("this thread has no live run that {who} may stop"),
            }),
            (several, _) => {
                let ids: Vec<&str> =
                    several.iter().take(10).map(|run| short_hash(&run.id)).collect();
                self.refuse(&format!(
                    "that could mean any of the runs {}; name one",
                    ids.join(", ")
                ))
            }
        }
    }

    fn refuse(&self, why: &str) -> Outcome {
        let has_a_right =
            self.authority.may_ask(self.sender) || self.authority.may_start_any(self.sender);
        Outcome::Answer(nothing_done(&why), !has_a_right)
    }

    fn help(&self, opening: &str) -> Outcome {
        let Self { node, sender, authority, .. } = *self;
        let has_checks = authority.project.ci.is_some() || !authority.project.trigger.is_empty();
        let may_ask = has_checks && authority.may_ask(sender);
        let may_approve = authority.project.ci.is_some() && authority.is_trusted(sender);
        let lines = [
            (may_ask, "check BRANCH [JOB...]", "checks that branch, tag or check-in now"),
            (may_ask, "retry [BRANCH] [JOB...]", "runs again what did not pass"),
            (may_approve, "approve CHECKIN", "lets the waiting jobs of that check-in run"),
            (
                may_ask || authority.may_start_any(sender),
                "stop [RUN]",
                "stops this thread's run, or that one",
            ),
        ];
        let lines = lines.iter().filter(|line| line.0);
        let list: String =
            lines.map(|(_, line, does)| format!("- `@{node} {line}` {does}.\n")).collect();
        let words = match list.is_empty() {
            true => {
                "may ask for nothing here. Those who may push can ask for checks, and the node's \
                     operator can add you to asked_by."
            }
            false => "may begin a post with one of these lines:",
        };
        let opening = report::note(None, &format!("{opening}{} {words}", quoted(sender)));
        Outcome::Answer(format!("{opening}\n{list}"), true)
    }
}

/// The answer to a command that has no effect. An edit is never read, so it says to post anew.
pub fn nothing_done(why: &dyn std::fmt::Display) -> String {
    report::note(None, &format!("Nothing was done: {why}.\n{}", report::EDITS_DO_NOTHING))
}
