//! Which jobs run when a check is asked for.

use std::collections::{BTreeMap, BTreeSet};

use ocx_protocol::pipeline::{Job, Pipeline};
use ocx_protocol::quoted;
use ocx_protocol::state::State;

use super::facts::{Cause, Facts, File};
use super::state::{Check, CheckJob, Status};
use super::{announce, grants, trust};
use crate::config::Config;
use crate::ids::{ProjectName, RunId};

/// Why nothing is started. Only a command is told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Nothing {
    #[error("this node has no CI for the project")]
    NoCi,
    #[error("this node does not check the branch {}", quoted(.0))]
    OtherBranch(String),
    #[error("that check-in has no ocx.toml")]
    NoFile,
    #[error("its comment asks for no check")]
    Skipped,
    #[error("no job of its ocx.toml runs on that check-in")]
    NoJob,
    #[error("no job called {} runs on that check-in", quoted(.0))]
    NoSuchJob(String),
    #[error("that check-in has not been checked; say check in place of retry")]
    NeverChecked,
    #[error("there is nothing to retry")]
    AllPassed,
    #[error("a job of the tag {} is still running", quoted(.0))]
    Busy(String),
}

/// What a start needs to know beside its facts.
struct Start<'a> {
    cause: &'a Cause,
    facts: &'a Facts,
    jobs: &'a [Job],
    before: BTreeMap<&'a str, &'a CheckJob>,
    /// The check so far.
    check: &'a Check,
    suppliers: BTreeSet<&'a str>,
}

impl Check {
    /// Starts what `cause` calls for, in a new check or an old one. `has_files` tells whether what a
    /// run kept is still there. On an error the check is unchanged.
    pub fn start(
        &mut self,
        (config, project): (&Config, &ProjectName),
        cause: &Cause,
        facts: &Facts,
        has_files: impl Fn(&RunId) -> bool,
    ) -> Result<(), Nothing> {
        let ci = config.project.get(project).and_then(|it| it.ci.as_ref()).ok_or(Nothing::NoCi)?;
        let is_new = self.jobs.is_empty() && self.fault.is_none();
        match cause {
            _ if !ci.branches.hold(&facts.about.branch) => {
                return Err(Nothing::OtherBranch(facts.about.branch.clone()));
            }
            Cause::Retry(_) if is_new => return Err(Nothing::NeverChecked),
            Cause::Check(_) | Cause::Retry(_) => {}
            _ if facts.skips_ci() => return Err(Nothing::Skipped),
            _ => {}
        }
        let parsed = match &facts.file {
            File::Missing => return Err(Nothing::NoFile),
            File::Text(text) => Pipeline::parse(text).map_err(|it| (State::Failed, it.to_string())),
            File::Unfit(why) => Err((State::Failed, why.clone())),
            File::Unreadable(why) => Err((State::Error, why.clone())),
        };
        match parsed {
            // Only a commit or a command is sure to have wanted a job of a file that cannot be read.
            Err(_) if matches!(cause, Cause::Tag(_) | Cause::Schedule(_)) && !is_new => {
                return Err(Nothing::NoJob);
            }
            Err(fault) => self.fault = Some(fault),
            Ok(Pipeline { jobs, .. }) => {
                let before = self.jobs.iter().map(|job| (job.name.as_str(), job)).collect();
                let suppliers = trust::suppliers(&jobs, &facts.public);
                let start = Start { cause, facts, jobs: &jobs, before, check: self, suppliers };
                let chosen = start.choose(self.fault.is_some(), has_files)?;
                let entries = jobs.iter().filter_map(|job| {
                    let mut entry = start.entry(job, chosen.contains(job.name.as_str()))?;
                    if entry.status == Status::Pending
                        && let Err(mistake) = grants::check(config, project, ci, job)
                    {
                        entry.status = Status::NotGranted(mistake.to_string());
                    }
                    Some(entry)
                });
                self.jobs = entries.collect();
                self.fault = None;
                let scheduled = jobs.iter().filter(|job| !job.schedule.is_empty());
                self.scheduled = scheduled.map(|job| job.name.clone()).collect();
            }
        }
        let about = &facts.about;
        // Anyone who may push can move a check-in, and its jobs are told the branch.
        for job in self.jobs.iter_mut().filter(|_| !is_new && self.branch != about.branch) {
            job.is_trusted = job.is_trusted && facts.checkin_is_trusted;
            job.is_approved = false;
        }
        self.checkin = facts.checkin.clone();
        self.branch = about.branch.clone();
        self.author = about.author.chars().take(100).collect();
        self.comment = about.comment.chars().take(200).collect();
        announce::note_colour(self, about, &config.name);
        Ok(())
    }
}

impl<'a> Start<'a> {
    fn runs_on_branch(&self, job: &Job) -> bool {
        job.runs_on_branch(&self.facts.about.branch)
    }

    fn runs_on_tag(&self, job: &Job) -> bool {
        self.facts.tag.as_ref().is_some_and(|tag| job.runs_on_tag(tag))
    }

    fn status(&self, job: &Job) -> Option<&'a Status> {
        self.before.get(job.name.as_str()).map(|entry| &entry.status)
    }

    /// Whether `job` has a run, or is behind one.
    fn is_busy(&self, job: &Job) -> bool {
        self.check.is_live() && self.before.get(job.name.as_str()).is_some_and(|it| it.is_live())
    }

    /// Whether the cause itself calls for a run of `job`.
    fn calls_for(&self, job: &Job, had_fault: bool) -> bool {
        let named = |words: &[String]| words.iter().any(|it| *it == job.name || *it == job.table);
        let status = self.status(job);
        let here = self.runs_on_branch(job) || self.runs_on_tag(job);
        match self.cause {
            Cause::Commit(_) => {
                here && matches!(status, None | Some(Status::Ended(State::Stopped, _)))
            }
            Cause::Tag(_) => self.runs_on_tag(job),
            Cause::Schedule(when) => job.schedule.contains(when),
            Cause::Check(words) if words.is_empty() => here,
            Cause::Check(words) => {
                named(words) && (here || self.facts.is_on_main && !job.schedule.is_empty())
            }
            Cause::Retry(words) => {
                let did_not_pass = match self.before.get(job.name.as_str()) {
                    Some(entry) => {
                        !entry.has_passed() && !matches!(entry.status, Status::NotHere(_))
                    }
                    None => had_fault && here,
                };
                did_not_pass && (words.is_empty() || named(words))
            }
        }
    }

    /// The names of the jobs that get a new run.
    fn choose(
        &self,
        had_fault: bool,
        has_files: impl Fn(&RunId) -> bool,
    ) -> Result<BTreeSet<&'a str>, Nothing> {
        let called: Vec<&Job> =
            self.jobs.iter().filter(|it| self.calls_for(it, had_fault)).collect();
        if let Cause::Check(words) | Cause::Retry(words) = self.cause {
            let is_known = |word: &&String| {
                called.iter().any(|job| job.name == **word || job.table == **word)
                    || matches!(self.cause, Cause::Retry(_))
                        && self.before.values().any(|job| job.is_named(std::slice::from_ref(word)))
            };
            if let Some(word) = words.iter().find(|word| !is_known(word)) {
                return Err(Nothing::NoSuchJob(word.clone()));
            }
        }
        if let Cause::Tag(tag) = self.cause
            && called.iter().any(|job| self.is_busy(job))
        {
            return Err(Nothing::Busy(tag.clone()));
        }
        // A branch's name can come to lead to a check-in that has had all its jobs.
        let is_new_head =
            matches!(self.cause, Cause::Commit(_)) && self.facts.is_head && !self.before.is_empty();
        if called.is_empty() && !is_new_head {
            let is_retry = matches!(self.cause, Cause::Retry(_));
            return Err(if is_retry { Nothing::AllPassed } else { Nothing::NoJob });
        }
        // A check-in is green only if all its jobs are, so a tag brings those that have not run.
        let brings_all = matches!(self.cause, Cause::Tag(_) | Cause::Schedule(_));
        let unrun =
            |job: &&Job| brings_all && self.status(job).is_none() && self.runs_on_branch(job);
        let mut pending: Vec<&Job> =
            called.into_iter().chain(self.jobs.iter().filter(unrun)).collect();
        pending.retain(|job| self.unchanged_since(job).is_none());

        let mut chosen = BTreeSet::new();
        while let Some(job) = pending.pop() {
            if !chosen.insert(job.name.as_str()) {
                continue;
            }
            for needed in self.jobs.iter().filter(|it| job.needs.contains(&it.table)) {
                let entry = self.before.get(needed.name.as_str());
                let will_do = match entry {
                    Some(entry) if entry.has_passed() => {
                        needed.keep.is_empty() || entry.run.as_ref().is_some_and(&has_files)
                    }
                    Some(_) => false,
                    None => needed.keep.is_empty() && self.unchanged_since(needed).is_some(),
                };
                let is_on_time =
                    matches!(self.cause, Cause::Schedule(it) if needed.schedule.contains(it));
                let here = self.runs_on_branch(needed) || self.runs_on_tag(needed) || is_on_time;
                pending.extend((!will_do && (here || entry.is_some())).then_some(needed));
            }
        }
        Ok(chosen)
    }

    /// Only a commit's jobs are skipped. Whoever asks for one, or tags it, wants it run.
    fn unchanged_since(&self, job: &Job) -> Option<&'a ocx_fossil::Checkin> {
        self.facts.unchanged.get(&job.name).filter(|_| matches!(self.cause, Cause::Commit(_)))
    }

    /// What the check holds of `job` from now on.
    fn entry(&self, job: &Job, is_chosen: bool) -> Option<CheckJob> {
        let before = self.before.get(job.name.as_str()).copied();
        let status = match before {
            Some(entry) if self.is_busy(job) => return Some(entry.clone()),
            _ if is_chosen => Status::Pending,
            // What held it up may run again.
            Some(entry @ CheckJob { status: Status::Blocked(..) | Status::NotHere(_), .. }) => {
                return Some(CheckJob { status: Status::Pending, ..entry.clone() });
            }
            Some(entry) => return Some(entry.clone()),
            None if !self.runs_on_branch(job) => return None,
            None => match self.unchanged_since(job) {
                Some(since) => Status::Unchanged(since.clone()),
                None => Status::Ended(State::Stopped, Some("it was not asked for".into())),
            },
        };
        let facts = self.facts;
        // A job that a tag starts has the tag's trust alone, since anyone who may push can tag anything.
        let (tag, is_trusted) = match before {
            _ if self.runs_on_tag(job) => (facts.tag.clone(), facts.tag_is_trusted),
            Some(CheckJob { tag: Some(tag), is_trusted, .. })
                if matches!(self.cause, Cause::Retry(_)) || !self.runs_on_branch(job) =>
            {
                (Some(tag.clone()), *is_trusted)
            }
            _ => (None, facts.checkin_is_trusted),
        };
        let same = before.filter(|it| it.tag == tag);
        let is_asked_again =
            matches!(self.cause, Cause::Retry(_) | Cause::Check(_) | Cause::Schedule(_));
        // Nobody else may repeat a deployment, or bring an old one back.
        let has_passed = same.is_some_and(CheckJob::has_passed);
        let may_ask = !facts.asker_is_untrusted || facts.is_head && !has_passed;
        let entry = CheckJob {
            name: job.name.clone(),
            table: job.table.clone(),
            needs: job.needs.clone(),
            status,
            run: None,
            allow_failure: job.allow_failure,
            needs_trust: trust::is_needed(job, &facts.public),
            is_trusted: is_trusted && may_ask,
            is_approved: same.is_some_and(|it| it.is_approved) && is_asked_again && may_ask,
            supplies_trusted: self.suppliers.contains(job.table.as_str()),
            // It may have done part of its work in the world already.
            may_retry: job.secrets.is_empty() && job.publish.is_empty(),
            is_announced: same.is_some_and(|it| it.is_announced && it.status == Status::Waiting),
            tag,
        };
        // An approval must be of the very tag that was announced, and a stranger takes no pass away.
        let waits_for_another = |it: &CheckJob| it.status == Status::Waiting && it.tag != entry.tag;
        let stays = |it: &&CheckJob| {
            entry.lacks_trust() && (waits_for_another(it) || has_passed && facts.asker_is_untrusted)
        };
        Some(before.filter(stays).unwrap_or(&entry).clone())
    }
}
