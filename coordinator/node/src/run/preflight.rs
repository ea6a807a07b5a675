//! Asking the jailer beforehand whether it would build each of a run's jails.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ocx_core::command::Command;
use ocx_core::config::Config;
use ocx_core::jail::{self, Credentials};
use ocx_core::plan::Plan;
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

/// Asks about a plan whose process gets `wall`, with the credentials of each of its commands. It blocks.
pub fn ask_jailer(
    config: &Config,
    plan: &Plan,
    wall: Duration,
    credentials: &[Credentials],
) -> Result<Result<Allowed, Refusal>> {
    let fossil = plan.run.checkout_of().map(|_| find_fossil(config)).transpose()?;
    let commands = Command::all(&plan.run).zip(credentials).map(|(command, credentials)| {
        let time = if command.is_process() { wall } else { config.step_wall.0 };
        (jail::for_command(config, plan, &command, credentials, time), Some(command))
    });
    let own = [
        (fossil.and_then(|fossil| jail::for_checkout(config, plan, &fossil)), None),
        (jail::for_homes(config, plan), Some(Command::process(&plan.run))),
    ];
    let mut allowed = Allowed::default();
    for (wanted, command) in commands.chain(own) {
        let Some(wanted) = wanted else { continue };
        let asked = jailer::ask(&config.jailer, &wanted, None)?;
        allowed.inactive.extend(asked.inactive);
        match (asked.reply, command) {
            (Reply::Allowed, _) => {}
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
