//! The life of one check. An event goes in; the check and its branch change, and effects come out.
//!
//! The store saves both before it performs any effect, all in one transaction.

use std::collections::BTreeMap;

use ocx_fossil::artifact::{Thread, hash_of};
use ocx_fossil::{Checkin, Login};
use ocx_protocol::board::AttemptCause;
use ocx_protocol::pipeline::Job;
use ocx_protocol::state::State;

use super::advance::advance;
use super::announce::{Branch, Notice};
use super::definition::Definition;
use super::facts::{Asker, Cause, CheckRequest, Facts, File, Target};
use super::launch::JobOrder;
use super::mark::mark;
use super::start::{Nothing, start};
use super::state::{Check, CheckJob, Status};
use crate::config::{Config, Report};
use crate::ids::{ProjectName, RunId};

/// What a step needs to know beside its event.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub project: &'a ProjectName,
    /// The node's login there.
    pub login: &'a Login,
    /// The date on the server, in Unix milliseconds.
    pub date: i64,
    /// A number that is higher than at any earlier step.
    pub serial: i64,
    /// The check-in's `ocx.toml`.
    pub file: &'a File,
}

#[derive(Clone, Debug)]
pub enum Event<'a> {
    /// A commit, a tag, a schedule or a command asks for jobs.
    Requested {
        cause: &'a Cause,
        facts: &'a Facts,
        asker: Option<Asker>,
    },
    /// The branch has the newer check-in `by`. Those of this check's runs that have not begun are `queued`.
    Superseded {
        by: &'a Checkin,
        queued: &'a [RunId],
    },
    RunEnded {
        run: &'a RunId,
        verdict: State,
        why: Option<String>,
    },
    /// A trusted login has said `approve`.
    Approved(Asker),
    Stopped {
        by: &'a str,
        asker: Option<Asker>,
    },
    /// A notice has opened the thread whose first post is `root`.
    ThreadOpened {
        notice: &'a Notice,
        root: &'a str,
    },
    /// The server has lost the thread whose first post was `root`, and perhaps the check-in too.
    ThreadLost {
        root: &'a str,
        has_checkin: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Begin an attempt.
    Start(Box<JobOrder>, AttemptCause),
    /// End a live run, in this name.
    Stop(RunId, String),
    /// Send [`Event::Superseded`] to the check of this check-in.
    Supersede(Checkin),
    /// Gather the facts for this request.
    Ask(CheckRequest),
    /// The check has ended with this verdict.
    Judged(State),
    /// Push this artifact, which puts the verdict on the check-in.
    Mark(Vec<u8>),
    /// Reply in the thread whose first post is `root`. Without one, open a thread and answer with
    /// [`Event::ThreadOpened`].
    Post { notice: Notice, root: Option<String>, date: i64 },
    /// From now on a command in this thread that names nothing is about this check.
    Adopt(Thread),
    /// Answer a command with the verdict.
    Answer(Asker),
    /// Tell a command's sender why nothing was done.
    Refuse(Asker, Nothing),
}

/// Applies an event. `branch` is that of the event's facts if it has any, and else the check's.
pub fn step(
    check: &mut Check,
    branch: &mut Branch,
    event: Event<'_>,
    context: Context<'_>,
) -> Vec<Effect> {
    let mut step = Step { check, branch, context, effects: Vec::new() };
    match event {
        Event::Requested { cause, facts, asker } => step.request(cause, facts, asker),
        Event::Superseded { by, queued } => {
            if step.check.may_be_superseded(queued) {
                step.stop(&format!("the newer check-in {by:.12}"), None);
            }
        }
        Event::RunEnded { run, verdict, why } => step.end_attempt(run, verdict, why),
        Event::Approved(asker) => step.approve(asker),
        Event::Stopped { by, asker } => step.stop(by, asker),
        Event::ThreadOpened { notice: Notice::Waiting(_), root } => {
            step.check.thread = Some(root.to_owned());
        }
        Event::ThreadOpened { root, .. } => step.branch.thread = Some(root.to_owned()),
        Event::ThreadLost { root, has_checkin } => step.replace_thread(root, has_checkin),
    }
    step.effects
}

struct Step<'a> {
    check: &'a mut Check,
    branch: &'a mut Branch,
    context: Context<'a>,
    effects: Vec<Effect>,
}

impl Step<'_> {
    fn request(&mut self, cause: &Cause, facts: &Facts, asker: Option<Asker>) {
        let Context { config, project, serial, .. } = self.context;
        let before = self.check.clone();
        match start(self.check, config, project, cause, facts) {
            Ok(()) => {}
            Err(Nothing::Busy(tag)) => return self.check.later_tags.push(tag),
            Err(why) => return self.refuse(asker, why),
        }
        if let Some(asker) = asker {
            self.effects.push(Effect::Adopt(asker.thread.clone()));
            self.check.askers.push(asker);
        }
        if facts.is_head {
            self.check.place = Some(serial);
            self.branch.latest = Some(self.check.checkin.clone());
        }
        if let Cause::Commit(replaced) = cause {
            self.effects.extend(replaced.iter().cloned().map(Effect::Supersede));
        }
        let is_unchanged = self.check.jobs == before.jobs && self.check.fault == before.fault;
        if self.check.ended.is_some() && is_unchanged {
            self.announce_verdict();
        } else {
            self.resume();
        }
    }

    fn refuse(&mut self, asker: Option<Asker>, why: Nothing) {
        if let Some(asker) = asker {
            self.effects.push(Effect::Refuse(asker, why));
        }
    }

    fn end_attempt(&mut self, run: &RunId, verdict: State, why: Option<String>) {
        let is_its =
            |job: &&mut CheckJob| job.status == Status::Live && job.run.as_ref() == Some(run);
        let Some(job) = self.check.jobs.iter_mut().find(is_its) else { return };
        if verdict == State::Error && job.may_retry {
            job.status = Status::Pending;
            job.cause = AttemptCause::Error;
        } else {
            job.status = Status::Ended(verdict, why);
        }
        job.may_retry = false;
        if matches!(verdict, State::Passed | State::Failed) {
            job.earlier = None;
        }
        self.go_on();
    }

    fn approve(&mut self, asker: Asker) {
        let mut has_any = false;
        for job in &mut self.check.jobs {
            let is_ahead =
                matches!(job.status, Status::Pending | Status::Waiting | Status::Blocked(..));
            if is_ahead && job.lacks_trust() {
                job.is_approved = true;
                has_any = true;
            }
        }
        if !has_any {
            return self.refuse(Some(asker), Nothing::NoneWaits(self.check.checkin.clone()));
        }
        self.check.askers.push(asker);
        self.resume();
    }

    fn stop(&mut self, by: &str, asker: Option<Asker>) {
        let has_work = |job: &CheckJob| job.is_live() || job.status == Status::Waiting;
        if !self.check.jobs.iter().any(has_work) {
            return self.refuse(asker, Nothing::NoneLive);
        }
        self.check.askers.extend(asker);
        self.check.later_tags.clear();
        for job in &mut self.check.jobs {
            job.may_retry = false;
            if matches!(job.status, Status::Pending | Status::Waiting) {
                job.status = Status::Ended(State::Stopped, Some(format!("{by} stopped it")));
            }
        }
        let stops = self.check.live_runs().map(|run| Effect::Stop(run.clone(), by.to_owned()));
        self.effects.extend(stops);
        self.check.ended = None;
        self.go_on();
    }

    /// Goes on with a check that has been given more to do.
    fn resume(&mut self) {
        if self.check.ended.is_some() || self.check.began == 0 {
            self.check.began = self.context.date;
        }
        self.check.ended = None;
        self.go_on();
    }

    fn go_on(&mut self) {
        self.start_ready_jobs();
        if !self.check.is_live() && self.check.ended.is_none() {
            self.conclude();
        }
        let mut waiting = Vec::new();
        for job in &mut self.check.jobs {
            if job.status == Status::Waiting && !job.is_announced {
                job.is_announced = true;
                waiting.push(job.clone());
            }
        }
        self.announce_waiting(waiting);
    }

    fn start_ready_jobs(&mut self) {
        let mut ready = advance(self.check);
        if ready.is_empty() {
            return;
        }
        let Context { config, project, file, .. } = self.context;
        let definition = config.ci(project).map(|ci| Definition::of(ci, file)).unwrap_or_default();
        while !ready.is_empty() {
            for index in ready {
                match definition.find(&self.check.jobs[index].name) {
                    Some(job) => self.start_attempt(index, job, &definition),
                    None => {
                        let why = Some("the node no longer has this job".into());
                        self.check.jobs[index].status = Status::Ended(State::Error, why);
                    }
                }
            }
            ready = advance(self.check);
        }
    }

    fn start_attempt(&mut self, index: usize, job: &Job, definition: &Definition) {
        let Context { config, project, .. } = self.context;
        let check = &mut *self.check;
        check.runs += 1;
        let seed = format!(
            "job {} {project} {} {} {}",
            config.name, check.checkin, check.began, check.runs
        );
        let id = RunId::from(hash_of(seed.as_bytes()));
        check.jobs[index].run = Some(id.clone());
        let entry = &check.jobs[index];
        let order = JobOrder {
            id,
            job: job.clone(),
            checkin: check.checkin.clone(),
            branch: check.branch.clone(),
            tag: entry.tag.clone(),
            needs: needed_files(check, job, definition),
            is_guarded: entry.needs_trust || entry.supplies_trusted,
            may_save_caches: !entry.supplies_trusted || entry.is_trusted || entry.is_approved,
        };
        self.effects.push(Effect::Start(order.into(), entry.cause));
    }

    fn conclude(&mut self) {
        let Context { config, login, date, .. } = self.context;
        let check = &mut *self.check;
        check.ended = Some(date);
        // Not sooner, or stopping a job would let those that need it start.
        for job in &mut check.jobs {
            job.fall_back();
        }
        for tag in std::mem::take(&mut check.later_tags) {
            let target = Target::Checkin(check.checkin.clone());
            let request = CheckRequest { target, cause: Cause::Tag(tag), asker: None };
            self.effects.push(Effect::Ask(request));
        }
        self.effects.push(Effect::Judged(check.verdict()));
        if let Some(mark) = mark(check, &config.name, login, date) {
            self.effects.push(Effect::Mark(mark));
        }
        self.announce_verdict();
    }

    fn announce_verdict(&mut self) {
        if let Some(notice) = self.branch.judge(self.check, self.reporting()) {
            let thread = self.branch.thread.clone().map(Thread::Forum);
            // The answer to a command there says the same.
            if !self.check.askers.iter().any(|asker| Some(&asker.thread) == thread.as_ref()) {
                self.post_about_branch(notice);
            }
        }
        self.effects.extend(self.check.askers.drain(..).map(Effect::Answer));
    }

    fn post_about_branch(&mut self, notice: Notice) {
        let date = self.context.date.max(self.branch.last_date + 1);
        self.branch.last_date = date;
        self.effects.push(Effect::Post { notice, root: self.branch.thread.clone(), date });
    }

    fn announce_waiting(&mut self, jobs: Vec<CheckJob>) {
        if jobs.is_empty() || self.reporting() == Report::Never {
            return;
        }
        let date = self.context.date.max(self.check.last_date + 1);
        self.check.last_date = date;
        let root = self.check.thread.clone();
        self.effects.push(Effect::Post { notice: Notice::Waiting(jobs), root, date });
    }

    /// Opens another thread, if the branch is still red or jobs still wait.
    fn replace_thread(&mut self, root: &str, has_checkin: bool) {
        if self.branch.thread.as_deref() == Some(root) {
            self.branch.thread = None;
            if self.branch.is_red && self.reporting() != Report::Never {
                self.post_about_branch(Notice::RedThreadLost);
            }
        }
        if self.check.thread.as_deref() == Some(root) {
            self.check.thread = None;
            if has_checkin {
                let waiting = self.check.jobs.iter().filter(|job| job.status == Status::Waiting);
                self.announce_waiting(waiting.cloned().collect());
            }
        }
    }

    fn reporting(&self) -> Report {
        self.context.config.ci(self.context.project).map_or(Report::Never, |ci| ci.report)
    }
}

/// The runs whose kept files `job` gets, by their directories.
fn needed_files(check: &Check, job: &Job, definition: &Definition) -> BTreeMap<String, RunId> {
    let mut runs = BTreeMap::new();
    for needed in definition.needed_by(job).filter(|needed| !needed.keep.is_empty()) {
        let Some(run) = check.job(&needed.name).and_then(|it| it.run.clone()) else { continue };
        let mut directory = needed.table.clone();
        for (name, value) in &needed.matrix {
            directory += &format!("/{name}={}", value.replace('%', "%25").replace('/', "%2F"));
        }
        runs.insert(directory, run);
    }
    runs
}
