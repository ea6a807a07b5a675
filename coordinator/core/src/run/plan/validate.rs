//! Refusing a new plan that this node cannot or may not carry out.

use std::path::Path;

use ocx_protocol::{Refusal, quoted};

use super::{Plan, Workspace};
use crate::config::Config;
use crate::run::grants;

impl Plan {
    /// Checks all that is asked of a new run.
    pub fn validate(&self, config: &Config) -> Result<(), Refusal> {
        grants::require(config, self)?;
        self.validate_unconfined_limits()?;
        self.validate_workspace_at(config)?;
        self.globs(&self.outputs.keep).map(drop)
    }

    fn validate_unconfined_limits(&self) -> Result<(), Refusal> {
        for (field, is_named) in [
            ("limits.memory", self.limits.memory.is_some()),
            ("limits.pids", self.limits.pids.is_some()),
            ("limits.cpus", self.limits.cpus.is_some()),
        ] {
            if is_named && self.sandbox.is_none() {
                let problem =
                    "cannot be enforced on an unconfined run; add a sandbox, or leave it out";
                return Err(Refusal::new(field, problem));
            }
        }
        Ok(())
    }

    /// The workspace may not take the place of what this node shows in jails.
    fn validate_workspace_at(&self, config: &Config) -> Result<(), Refusal> {
        let Some(Workspace { shown_at: Some(at), .. }) = &self.workspace else { return Ok(()) };
        let mut shown =
            config.always_read_only.iter().chain([&config.release]).chain(&config.fossil);
        let overlapping =
            shown.find(|path| path.starts_with(at) || Path::new(at).starts_with(path.as_str()));
        let Some(other) = overlapping else { return Ok(()) };
        let problem = format!(
            "{} overlaps {}, which this node shows in jails; choose another path",
            quoted(at),
            quoted(other.as_str())
        );
        Err(Refusal::new("sandbox.workspace_at", problem))
    }
}
