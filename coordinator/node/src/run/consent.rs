//! Asking the jailer beforehand whether it would build each of a run's jails.

use std::time::Duration;

use super::credentials;
use anyhow::{Context, Result, anyhow};
use ocx_core::config::{Config, PatternFile};
use ocx_core::ids::ProjectName;
use ocx_core::jail::{self, Credentials, Denial};
use ocx_core::run::plan::Plan;
use ocx_core::run::program::Program;
use ocx_core::secret::Secret;
use ocx_protocol::Refusal;
use ocx_protocol::wire::Reply;

use crate::config::find_fossil;
use crate::jailer;

/// The jailer's consent.
#[derive(Debug, Default)]
pub struct Allowed {
    /// Why each default limit that had to go could not be had.
    pub inactive: Vec<String>,
}

/// Checks that no pattern's runs would all be refused. It blocks.
pub fn check_patterns(config: &Config, secret: &Secret) -> Result<()> {
    for (name, project) in &config.project {
        for pattern in project.patterns() {
            let read =
                |plan: &Plan, command: &Program| credentials::read(config, secret, plan, command);
            let asked = ask_for_pattern(config, name, pattern, read);
            let pattern = pattern.path.display();
            asked
                .with_context(|| format!("cannot check {pattern}"))?
                .with_context(|| format!("every run of {pattern} would be refused"))?;
        }
    }
    Ok(())
}

/// Asks about the runs that a named command will start. It blocks.
pub fn ask_for_pattern(
    config: &Config,
    project: &ProjectName,
    pattern: PatternFile<'_>,
    credentials: impl Fn(&Plan, &Program) -> Result<Credentials, Refusal>,
) -> Result<Result<Allowed, Denial>> {
    let plan = Plan::of_pattern(config, project, pattern)?;
    ask_jailer(config, &plan, plan.rules(config).wall.0, credentials)
}

/// Asks about a plan whose steps get `wall`. It blocks.
pub fn ask_jailer(
    config: &Config,
    plan: &Plan,
    wall: Duration,
    credentials: impl Fn(&Plan, &Program) -> Result<Credentials, Refusal>,
) -> Result<Result<Allowed, Denial>> {
    let all = plan.programs().map(|command| credentials(plan, command));
    let credentials = match all.collect::<Result<Vec<_>, _>>() {
        Ok(all) => all,
        Err(refusal) => return Ok(Err(refusal.into())),
    };
    let mut jails = Vec::new();
    for (index, (command, credentials)) in plan.programs().zip(&credentials).enumerate() {
        let time = if index < plan.preparation.len() { plan.terms.step_wall.0 } else { wall };
        jails.push((jail::for_command(config, plan, command, credentials, time), Some(command)));
    }
    if let Some(tree) = &plan.inputs.tree {
        let fossil = find_fossil(config)?;
        jails.push((jail::for_checkout(config, plan, &fossil, tree.of.as_str()), None));
    }
    jails.push((jail::for_homes(config, plan), plan.steps.last()));
    let mut allowed = Allowed::default();
    for (wanted, command) in jails {
        let Some(wanted) = wanted else { continue };
        let asked = jailer::ask(&config.jailer, &wanted, None)?;
        allowed.inactive.extend(asked.inactive);
        match (asked.reply, command) {
            (Reply::Allowed { .. }, _) => {}
            (Reply::Refused { field, index, why }, Some(command)) => {
                return Ok(Err(jail::denial(plan, command, &wanted.jail, &field, index, &why)));
            }
            (Reply::Refused { why, .. }, None) => {
                let problem = format!("the node's jailer refuses the jail for these steps: {why}");
                return Ok(Err(Refusal::new("workspace", problem).into()));
            }
            (other, _) => {
                return Err(anyhow!("{other:?}")).context("the jailer cannot check a run");
            }
        }
    }
    Ok(Ok(allowed))
}
