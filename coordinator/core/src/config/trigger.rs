//! `[project.NAME.trigger.NAME]`: runs that the node posts itself.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use globset::{Glob, GlobSet};
use ocx_fossil::Checkin;
use ocx_protocol::run::{Run, Step};
use serde::{Deserialize, Serialize};

use super::pattern;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TriggerConfig {
    /// The branches that it checks.
    pub branches: Branches,
    /// When it checks them; without this, at each new check-in.
    pub schedule: Option<Schedule>,
    /// Which of its runs are posted.
    #[serde(default)]
    pub report: TriggerReport,
    /// The file that holds the run's fields.
    pub pattern: PathBuf,
    /// What that file held when the configuration was read.
    #[serde(skip)]
    pub run: Run,
}

/// Which runs of a trigger are posted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TriggerReport {
    /// Each, from its start.
    #[default]
    Always,
    /// One that fails after a pass, and one that passes after a failure.
    Changes,
    Failures,
    Never,
}

impl TriggerReport {
    /// Whether a run is posted, by its result and the one before it on its branch.
    pub fn covers(self, was_red: bool, is_red: bool) -> bool {
        match self {
            Self::Always => true,
            Self::Changes => is_red != was_red,
            Self::Failures => is_red,
            Self::Never => false,
        }
    }
}

impl TriggerConfig {
    /// Takes the pattern's text. The node's name and the checkout's `of` may be left out of it.
    pub fn set_pattern(&mut self, text: &str, node: &str) -> Result<()> {
        let mut pattern = pattern::read(text, node, "Check")?;
        pattern.set_checkout("trunk")?;
        self.run = pattern.to_run()?;
        ensure!(
            !self.run.process.session,
            "process.session: a session never passes or fails; leave it out"
        );
        Ok(())
    }

    pub fn run_for(&self, branch: &str, checkin: &Checkin) -> Run {
        let mut run = self.run.clone();
        run.objective =
            format!("{} ({branch:.100} at {checkin:.12})", run.objective.trim_end_matches('.'));
        for step in &mut run.workspace {
            if let Step::Checkout { of, .. } = step {
                *of = checkin.to_string();
            }
        }
        run
    }
}

/// Globs of branch names, in which `*` matches a slash too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Branches(Vec<String>, GlobSet);

impl Branches {
    /// Every branch.
    pub fn all() -> Self {
        vec!["*".to_owned()].try_into().expect("`*` is a glob")
    }

    /// Whether any glob matches `branch`.
    pub fn hold(&self, branch: &str) -> bool {
        self.1.is_match(branch)
    }
}

impl TryFrom<Vec<String>> for Branches {
    type Error = globset::Error;

    fn try_from(globs: Vec<String>) -> Result<Self, globset::Error> {
        let set =
            GlobSet::new(globs.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?)?;
        Ok(Self(globs, set))
    }
}

impl From<Branches> for Vec<String> {
    fn from(branches: Branches) -> Self {
        branches.0
    }
}

impl PartialEq for Branches {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// A cron expression, in the host's time zone.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Schedule(Box<croner::Cron>);

impl Schedule {
    /// The first time after `date`; both in Unix milliseconds.
    pub fn next_after(&self, date: i64) -> Option<i64> {
        let second = jiff::Timestamp::from_second(date.div_euclid(1000)).ok()?;
        let next = self
            .0
            .find_next_occurrence(&second.to_zoned_datetime(jiff::tz::TimeZone::system()), false);
        Some(next.ok()?.timestamp().as_millisecond())
    }
}

impl TryFrom<String> for Schedule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let wrong = |why: &dyn std::fmt::Display| {
            format!("{text:?} is not a schedule like \"0 3 * * *\": {why}")
        };
        let schedule = Self(Box::new(text.parse().map_err(|why| wrong(&why))?));
        // Any fixed date will do: the calendar repeats.
        schedule.next_after(0).map(|_| schedule).ok_or_else(|| wrong(&"that time never comes"))
    }
}
