//! What the tasks that carry runs out share.

use std::cell::Cell;
use std::rc::Rc;

use ocx_core::plan::Plan;
use ocx_core::record::Record;
use ocx_core::tokens::Secret;
use ocx_fossil::Checkin;
use ocx_protocol::Refusal;

use super::caches;
use super::janitor::Janitor;
use crate::clock::Clock;
use crate::config::Current;
use crate::gateway::Connections;
use crate::project::Projects;
use crate::store::Handle;
use crate::trouble::{Troubles, Warned};

#[derive(Debug)]
pub struct Runner {
    pub config: Current,
    pub store: Handle,
    pub projects: Projects,
    pub secret: Secret,
    pub clock: Clock,
    pub troubles: Troubles,
    pub warned: Warned,
    pub janitor: Rc<Janitor>,
    pub caches: caches::Locks,
    pub connections: Connections,
    /// Whether the coordinator is shutting down.
    pub closing: Cell<bool>,
}

impl Runner {
    /// The plan of a run that is to start a command. A reload may have taken a grant away.
    pub(super) async fn granted_plan(
        &self,
        run: &Record,
        checkin: Option<&Checkin>,
    ) -> Result<Plan, Refusal> {
        let plan = self.plan(run, checkin).await?;
        plan.check_granted(&self.config.get()).map(|()| plan)
    }

    /// The plan of a live run.
    pub(super) async fn plan(
        &self,
        run: &Record,
        checkin: Option<&Checkin>,
    ) -> Result<Plan, Refusal> {
        let message = self.store.retry(&run.id, |tx, id| tx.message(id)).await;
        let message = message.ok_or_else(|| Refusal::new("message", "the run has ended"))?;
        Plan::of(&self.config.get(), run, &message, checkin)
    }
}
