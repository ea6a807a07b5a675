//! What a command such as `@lab-1 retry` does, and who may give it.

use ocx_fossil::Checkin;
use ocx_fossil::artifact::Thread;
use ocx_protocol::command::{Command, MAX_WORDS, Named};
use ocx_protocol::markdown::inline;
use ocx_protocol::report;
use ocx_protocol::run::Run;
use ocx_protocol::units::Size;
use ocx_protocol::{quoted, short_hash};

use crate::checks::{Cause, Target};
use crate::forum::authority::Authority;
use crate::ids::RunId;
use crate::run::record::Record;

/// What the store knows of the thread that a command is in.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// For `approve`, up to two check-ins that have a check and start with its prefix.
    pub checks: Vec<Checkin>,
    /// The check-in that the thread is about, with the names of its jobs and their tables.
    pub about: Option<(Checkin, Vec<String>)>,
    /// The thread's live runs; or, for a stop with a prefix, the project's that have it.
    pub live: Vec<Record>,
    /// Whether a session listens there.
    pub has_session: bool,
    /// The post, read as one of the operator's commands.
    pub named: Option<Named>,
    /// The session that this command has there already, and whether it hears the post.
    pub session: Option<(RunId, bool)>,
}

/// What a command comes to.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Ask for a check, and answer when it has ended.
    Start(Target, Cause),
    /// Admit this run of the named command.
    Admit(String, Box<Run>),
    Approve(Checkin, Option<String>),
    /// Stop a run. It answers itself if its `ended` comes in the command's thread.
    StopRun {
        run: RunId,
        answers_itself: bool,
    },
    StopCheck(Checkin),
    /// Reply with this Markdown, which with true counts against the sender's ration.
    Answer(String, bool),
    /// It is talk, for a session to hear.
    Talk,
}

/// One command, from a sender who is verified.
#[derive(Clone, Copy, Debug)]
pub struct Asked<'a> {
    pub node: &'a str,
    pub sender: &'a str,
    pub thread: &'a Thread,
    /// Who may do what.
    pub authority: Authority<'a>,
}

impl Asked<'_> {
    /// Decides on `command`.
    pub fn decide(&self, command: Command, context: Context) -> Outcome {
        let node = self.node;
        let who = quoted(self.sender);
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
            Command::Approve(prefix, name) if self.authority.is_trusted(self.sender) => {
                self.approve(&prefix, name, &context.checks)
            }
            Command::Approve(..) => self.refuse(&format!(
                "{node} does not trust {who} to approve; ask an admin, or the node's operator to add \
                 you to trusted"
            )),
            Command::Stop(prefix) => self.stop(prefix.as_deref(), context),
            Command::Malformed(advice) => self.refuse(advice.trim_end_matches('.')),
            Command::Unknown(word) => self.named(&word, context),
            _ => self.help(""),
        }
    }

    /// Only a hash is taken, since anyone who may push can make a name lead elsewhere.
    fn approve(&self, prefix: &str, name: Option<String>, checks: &[Checkin]) -> Outcome {
        let prefix = quoted(prefix);
        match checks {
            [checkin] => Outcome::Approve(checkin.clone(), name),
            [] => self.refuse(&format!("no check-in that starts with {prefix} has a check here")),
            _ => self
                .refuse(&format!("{prefix} starts the hash of several check-ins; give more of it")),
        }
    }

    fn named(&self, word: &str, context: Context) -> Outcome {
        let node = self.node;
        let who = quoted(self.sender);
        let commands = &self.authority.project.command;
        let known = context.named.and_then(|it| Some((commands.get(&it.name)?, it)));
        let Some((command, Named { name, words })) = known else {
            if context.has_session {
                return Outcome::Talk;
            }
            if commands.contains_key(&word.to_ascii_lowercase()) {
                return self.refuse(&format!("to ask for {word}, put a space after that word"));
            }
            return self.help(&format!("{node} does not know the word {}. ", quoted(word)));
        };
        match context.session {
            // Without the command's name it would be heard just the same.
            Some((_, true)) => Outcome::Talk,
            _ if !self.authority.may_use(self.sender, &name) => self.refuse(&format!(
                "{who} may not ask {node} for {name}; ask an admin, or the node's operator to add \
                 you to that command's asked_by"
            )),
            Some((run, false)) => self.refuse(&format!(
                "{name} is at work here as run {}, which does not hear this post by {who}; have \
                 that run stopped, or ask the node's operator to add you to its user's steered_by \
                 and its pattern's hears",
                short_hash(&run)
            )),
            None if words.len() > MAX_WORDS => self.refuse(&format!(
                "{} bytes follow {name}, and the most is {}; put the rest in a post above",
                words.len(),
                Size(MAX_WORDS as u64)
            )),
            None => Outcome::Admit(name, command.run_for(&words).into()),
        }
    }

    fn stop(&self, prefix: Option<&str>, context: Context) -> Outcome {
        let who = quoted(self.sender);
        let may_ask = self.authority.may_ask(self.sender);
        match (&context.live[..], context.about) {
            ([run], _) => {
                let is_a_check = run.job.is_some();
                if self.authority.may_stop(self.sender, &run.sender) || is_a_check && may_ask {
                    let answers_itself = run.thread.as_ref() == Some(self.thread);
                    Outcome::StopRun { run: run.id.clone(), answers_itself }
                } else {
                    let run = short_hash(&run.id);
                    self.refuse(&format!(
                        "{who} is neither an admin nor the sender of run {run}; ask one of them"
                    ))
                }
            }
            ([], Some((checkin, _))) if may_ask && prefix.is_none() => Outcome::StopCheck(checkin),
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
            self.authority.may_ask(self.sender) || self.authority.may_have_runs(self.sender);
        Outcome::Answer(nothing_done(&why), !has_a_right)
    }

    fn help(&self, opening: &str) -> Outcome {
        let Self { node, sender, authority, .. } = *self;
        let has_checks = authority.project.ci.is_some();
        let may_ask = has_checks && authority.may_ask(sender);
        let may_approve = authority.project.ci.is_some() && authority.is_trusted(sender);
        let lines = [
            (may_ask, "check BRANCH [JOB...]", "checks that branch, tag or check-in now"),
            (may_ask, "retry [BRANCH] [JOB...]", "runs again what did not pass"),
            (may_approve, "approve CHECKIN", "lets the waiting jobs of that check-in run"),
            (
                may_ask || authority.may_have_runs(sender),
                "stop [RUN]",
                "stops this thread's run, or that one",
            ),
        ];
        let lines = lines.iter().filter(|line| line.0);
        let lines = lines.map(|(_, line, does)| format!("- `@{node} {line}` {does}.\n"));
        let named = authority.project.command.iter().filter(|it| authority.may_use(sender, it.0));
        let named = named.map(|(name, command)| {
            let kind = if command.run.process.session { "session" } else { "run" };
            let objective = inline(&command.run.objective);
            format!("- `@{node} {name} [WORDS]` starts a {kind} here. With no words: {objective}\n")
        });
        let list: String = named.chain(lines).collect();
        let words = if list.is_empty() {
            "may ask for nothing here. Those who may push can ask for checks, and the node's \
             operator can add you to asked_by."
        } else {
            "may begin a post with one of these lines:"
        };
        let opening = report::note(None, &format!("{opening}{} {words}", quoted(sender)));
        Outcome::Answer(format!("{opening}\n{list}"), true)
    }
}

/// The answer to a command that has no effect. An edit is never read, so it says to post anew.
pub fn nothing_done(why: &dyn std::fmt::Display) -> String {
    report::note(None, &format!("Nothing was done: {why}.\n{}", report::EDITS_DO_NOTHING))
}
