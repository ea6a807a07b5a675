//! Asking the jailer beforehand whether it would build each of a run's jails.

use std::time::Duration;

use super::credentials;
use anyhow::{Context, Result, anyhow};
use ocx_core::config::{Config, PatternFile};
use ocx_core::ids::ProjectName;
use ocx_core::jail::{self, Credentials};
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
) -> Result<Result<Allowed, Refusal>> {
    let plan = Plan::of_pattern(config, project, pattern)?;
    ask_jailer(config, &plan, plan.rules(config).wall.0, credentials)
}

/// Asks about a plan whose process gets `wall`. It blocks.
pub fn ask_jailer(
    config: &Config,
    plan: &Plan,
    wall: Duration,
    credentials: impl Fn(&Plan, &Program) -> Result<Credentials, Refusal>,
) -> Result<Result<Allowed, Refusal>> {
    let all = Program::all(&plan.run).map(|command| credentials(plan, &command));
    let credentials = match all.collect::<Result<Vec<_>, _>>() {
        Ok(all) => all,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let fossil = plan.run.checkout_of().map(|_| find_fossil(config)).transpose()?;
    let commands = Program::all(&plan.run).zip(&credentials).map(|(command, credentials)| {
        let time = if command.is_process() { wall } else { plan.terms.step_wall.0 };
        (jail::for_command(config, plan, &command, credentials, time), Some(command))
    });
    let own = [
        (fossil.and_then(|fossil| jail::for_checkout(config, plan, &fossil)), None),
        (jail::for_homes(config, plan), Some(Program::process(&plan.run))),
    ];
    let mut allowed = Allowed::default();
    for (wanted, command) in commands.chain(own) {
        let Some(wanted) = wanted else { continue };
        let asked = jailer::ask(&config.jailer, &wanted, None)?;
        allowed.inactive.extend(asked.inactive);
        match (asked.reply, command) {
            (Reply::Allowed { .. }, _) => {}
            (Reply::Refused { field, index, why }, Some(command)) => {
                return Ok(Err(jail::refusal(plan, &command, &wanted.jail, &field, index, &why)));
            }
            (Reply::Refused { why, .. }, None) => {
                let problem = format!("the node's jailer refuses the jail for these steps: {why}");
                return Ok(Err(Refusal::new("workspace", problem)));
            }
            (other, _) => {
                return Err(anyhow!("{other:?}")).context("the jailer cannot check a run");
            }
        }
    }
    Ok(Ok(allowed))
}
