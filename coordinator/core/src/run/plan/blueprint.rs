//! From what is stored of a run to its plan.

use ocx_fossil::Checkin;
use ocx_protocol::Refusal;
use ocx_protocol::run::Run;

use super::{Plan, message};
use crate::config::Config;
use crate::ids::{ProjectName, RunId};
use crate::run::record::Record;

/// What is stored of a live run, and gives its plan.
#[derive(Clone, Debug)]
pub enum Blueprint {
    /// A message is lowered for each use, since any of its strings may name the check-in, and that is
    /// known only once the run has its clone.
    Message(Box<Run>),
    Plan(Box<Plan>),
}

impl Blueprint {
    /// The plan of a run that is not yet admitted, on the terms in force.
    pub fn new_plan(
        &self,
        config: &Config,
        project: &ProjectName,
        id: &RunId,
    ) -> Result<Plan, Refusal> {
        match self {
            Self::Message(run) => Plan::of_new_message(config, project, id, run),
            Self::Plan(plan) => Ok(Plan::clone(plan).with_root(None)),
        }
    }

    /// The plan of an admitted run, on its own terms.
    pub fn plan(
        &self,
        config: &Config,
        record: &Record,
        checkin: Option<&Checkin>,
    ) -> Result<Plan, Refusal> {
        let Record { project, id, .. } = record;
        let plan = match self {
            Self::Message(run) => {
                message::lower(config, record.terms(config), project, id, run, checkin)?
            }
            // The project may have a new name by now.
            Self::Plan(plan) => Plan { project: project.clone(), ..Plan::clone(plan) },
        };
        if plan.workspace() != record.workspace.as_deref() {
            let problem = "the node's state has moved since this was posted; post it anew";
            return Err(Refusal::new("workspace", problem));
        }
        Ok(plan.with_root(record.image.clone()))
    }
}
