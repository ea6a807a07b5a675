//! All that a run needs from the jailer and the network before it may take a place.
//!
//! One task does this for each project, in order of arrival. So a server in trouble holds up its own
//! runs, and takes no place from another project's.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ocx_protocol::Refusal;
use ocx_protocol::wire::Reply;

use super::logins::{self, Login};
use super::mirror::Mirroring;
use super::project::Project;
use super::{Node, blocking};
use crate::jailer::{self, Unanswered};
use crate::store::Record;
use ocx_core::command::Command;
use ocx_core::jail;
use ocx_core::machine::Event;
use ocx_core::plan::Plan;

/// A check that takes this long gets its run a `queued`.
const SLOW: Duration = Duration::from_secs(10);

/// Checks the project's runs for as long as it is served.
pub async fn check_runs(node: &Node, project: &Project) {
    let mut retry = node.troubles.retry(format!("checking runs of {}", project.name));
    let delay = async |why: &'static str| {
        let name = project.name.clone();
        // If the store fails too, the next attempt says so.
        let _ = node.desk.transact(move |tx| tx.delay_checks(&name, why)).await;
    };
    loop {
        let slow = async {
            loop {
                tokio::time::sleep(SLOW).await;
                delay("the node is still fetching the project").await;
            }
        };
        let checked = tokio::select! {
            checked = check_next(node, project) => checked,
            never = slow => never,
        };
        match checked {
            Ok(any) => {
                retry.worked();
                if !any {
                    project.to_check.notified().await;
                }
            }
            Err(error) => {
                delay(if error.is::<Unanswered>() {
                    "the node cannot reach its jailer, and keeps trying"
                } else {
                    "the node cannot fetch the project just now, and keeps trying"
                })
                .await;
                retry.failed(&error).await;
            }
        }
    }
}

/// Returns whether there was a run to check.
async fn check_next(node: &Node, project: &Project) -> Result<bool> {
    let name = project.name.clone();
    let Some(run) = node.desk.transact(move |tx| tx.next_to_check(&name)).await? else {
        return Ok(false);
    };
    let event = match check(node, project, &run).await? {
        Ok(()) => Event::Checked,
        Err(refusal) => Event::Refused(refusal.to_string()),
    };
    node.desk.transact(move |tx| tx.apply(&run.id, event)).await.map(|()| true)
}

async fn check(node: &Node, project: &Project, run: &Record) -> Result<Result<(), Refusal>> {
    let plan = match node.plan(run, None).await {
        Ok(plan) => plan,
        Err(refusal) => return Ok(Err(refusal)),
    };
    // While the server is in trouble, asking again would only fill the jailer's audit log.
    if *project.allowed.borrow() != run.id {
        if let Err(refusal) = ask_jailer(node, &plan, run).await? {
            return Ok(Err(refusal));
        }
        project.allowed.replace(run.id.clone());
    }
    // A trigger's own post may still be in the outbox.
    let witness = [run.trigger.as_ref().and(run.checkin.as_ref()).unwrap_or(&run.id).clone()];
    if plan.values.contains_key("clone") && !Mirroring(node, project).catch_up(&witness).await? {
        let problem =
            "the server no longer gives out this post, so no clone can be as new; post it anew";
        return Ok(Err(Refusal::new("message", problem)));
    }
    if let Some(login) = Login::of_run(node, run) {
        // Stored first, so that the login is disabled whatever happens next.
        let id = run.id.clone();
        let wanted = node.desk.transact(move |tx| {
            tx.apply(&id, Event::Allowed)?;
            Ok(tx.known(&id)?.is_live())
        });
        if wanted.await?
            && let Err(why) = logins::make_for_run(node, project, run, &login).await?
        {
            return Ok(Err(Refusal::new("workspace", why.to_string())));
        }
    }
    Ok(Ok(()))
}

async fn ask_jailer(node: &Node, plan: &Plan, run: &Record) -> Result<Result<(), Refusal>> {
    let config = node.config();
    let fossil = if run.of.is_some() { Some(crate::config::find_fossil(&config)?) } else { None };
    let mut asked_for = Vec::new();
    for command in Command::all(&plan.run) {
        let time = if command.is_process() { run.state.rules.wall } else { config.step_wall };
        let given = match node.given(plan, &command) {
            Ok(given) => given,
            Err(refusal) => return Ok(Err(refusal)),
        };
        asked_for.push((jail::for_command(&config, plan, &command, &given, time.0), Some(command)));
    }
    let own = [
        (fossil.and_then(|fossil| jail::for_checkout(&config, plan, &fossil)), None),
        (jail::for_homes(&config, plan), Some(Command::process(&plan.run))),
    ];
    for (wanted, command) in asked_for.into_iter().chain(own) {
        let Some(wanted) = wanted else { continue };
        let (socket, request) = (config.jailer.clone(), wanted.clone());
        let asked = blocking(move || Ok(jailer::ask(&socket, &request, None)?)).await?;
        for why in asked.inactive {
            if node.warned.borrow_mut().insert(why.clone()) {
                tracing::warn!("a default limit is not enforced: {why}");
            }
        }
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
    Ok(Ok(()))
}
