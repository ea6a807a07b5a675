//! What is done between a run's last process and its `ended`. All of it can be done twice.

use anyhow::Result;
use ocx_protocol::report::{Exit, Reason};

use super::logins::{self, Login};
use super::{Node, blocking, caches, kept};
use crate::keeper::client::Keeper;
use crate::store::Record;
use crate::tree;
use ocx_core::machine::{Event, Phase, Say};

/// Deletes the run's copied homes, disables its login, and keeps its files and caches.
pub async fn clean_up(node: &Node, id: &str) {
    let run = node.record(id).await;
    if let Err(error) = delete_homes(node, &run).await {
        tracing::error!("its copied homes stay until its workspace goes: {error:#}");
    }
    let retry = node.troubles.retry(format!("cleaning up run {id}"));
    retry.until_done(async || disable_login(node, &run).await).await;
    let notes = keep(node, &run)
        .await
        .unwrap_or_else(|error| vec![Say::Note(format!("its files are not kept: {error:#}."))]);
    let end = move |tx: &mut crate::store::Tx<'_>, id: &str| {
        notes.iter().try_for_each(|note| tx.say_for(id, note))?;
        tx.apply(id, Event::CleanedUp)
    };
    node.insist(id, end).await;
}

/// A failure here must not keep the login alive, or the run from its end.
async fn delete_homes(node: &Node, run: &Record) -> Result<()> {
    Keeper::clear(&node.config().paths().step(&run.id)).await?;
    let (Some(top), homes) = (run.workspace.clone(), run.homes.clone()) else { return Ok(()) };
    let remove = move || {
        let removed =
            homes.iter().try_for_each(|it| tree::remove_inside(top.as_ref(), it.as_ref()));
        Ok(removed.or_else(|_| tree::remove(top.as_ref()))?)
    };
    blocking(remove).await
}

async fn disable_login(node: &Node, run: &Record) -> Result<()> {
    match Login::of_run(node, run) {
        Some(login) => logins::disable(node, &*node.project(&run.project)?, run, &login).await,
        None => Ok(()),
    }
}

/// Returns what to say about it.
async fn keep(node: &Node, run: &Record) -> Result<Vec<Say>> {
    let (Some(_), Ok(plan)) = (run.state.started, node.plan(run, run.checkin.as_deref()).await)
    else {
        return Ok(Vec::new());
    };
    let (config, mut notes) = (node.config(), Vec::new());
    let passed = run.state.phase == Phase::Ending(Reason::Exited(Exit::Code(0)));
    if passed && plan.caches().next().is_some() && caches::why_not_saved(&config, run).is_none() {
        let (_alone, config, plan) = (node.caches.write().await, config.clone(), plan.clone());
        let saved = blocking(move || Ok(caches::save(&config, &plan))).await?;
        notes.extend(saved.into_iter().map(Say::Note));
    }
    notes.extend(blocking(move || kept::collect(&config, &plan, passed)).await?);
    Ok(notes)
}
