//! The jobs that a check-in has on this node: the operator's, and those of its `ocx.toml`.

use ocx_protocol::pipeline::{Job, Pipeline};
use ocx_protocol::state::State;

use super::facts::File;
use super::grants;
use crate::config::{CiConfig, Config};

#[derive(Clone, Debug, Default)]
pub struct Definition {
    /// The operator's come first.
    pub jobs: Vec<Job>,
    /// How many are the operator's.
    of_operator: usize,
    /// The verdict that the file itself earns, and why. None of its jobs is here then.
    pub fault: Option<(State, String)>,
}

impl Definition {
    pub fn of(ci: &CiConfig, file: &File) -> Self {
        let mut definition =
            Self { jobs: ci.jobs.to_vec(), of_operator: ci.jobs.len(), fault: None };
        match jobs_in(file, &ci.jobs) {
            Ok(jobs) => definition.jobs.extend(jobs),
            Err(fault) => definition.fault = Some(fault),
        }
        definition
    }

    pub fn find(&self, name: &str) -> Option<&Job> {
        self.jobs.iter().find(|job| job.name == name)
    }

    pub fn is_operators(&self, job: &Job) -> bool {
        self.jobs[..self.of_operator].iter().any(|own| own.name == job.name)
    }

    /// The jobs that must pass before `job`.
    pub fn needed_by<'a>(&'a self, job: &Job) -> impl Iterator<Item = &'a Job> {
        self.jobs.iter().filter(|other| job.needs.contains(&other.table))
    }
}

fn jobs_in(file: &File, of_operator: &[Job]) -> Result<Vec<Job>, (State, String)> {
    let text = match file {
        File::Missing => return Ok(Vec::new()),
        File::Text(text) => text,
        File::Unfit(why) => return Err((State::Failed, why.clone())),
        File::Unreadable(why) => return Err((State::Error, why.clone())),
    };
    let jobs = Pipeline::parse(text).map_err(|mistake| (State::Failed, mistake.to_string()))?.jobs;
    for job in &jobs {
        if of_operator.iter().any(|own| own.table == job.table) {
            let problem = "the node's operator has a job of this name, which no branch can change; \
                           rename this one";
            return Err((State::Failed, job.mistake("", problem).to_string()));
        }
    }
    Ok(jobs)
}

/// Refuses a job of the operator's that could never run. An error is what follows the file's name.
pub fn validate_operators_jobs(config: &Config) -> Result<(), String> {
    for (name, project) in &config.project {
        let Some(ci) = &project.ci else { continue };
        for job in ci.jobs.iter() {
            grants::check(config, name, ci, job)
                .map_err(|mistake| CiConfig::locate(name, &mistake))?;
        }
    }
    Ok(())
}
