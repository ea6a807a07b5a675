//! What is done between a run's last process and its `ended`. All of it can be done twice.

use anyhow::Result;
use ocx_core::ids::RunId;
use ocx_core::machine::{Event, Phase, Say};
use ocx_core::record::Record;
use ocx_protocol::report::{Exit, Reason};

use super::runner::Runner;
use super::{caches, kept};
use crate::keeper::client::Keeper;
use crate::project::logins::{self, Account};
use crate::store::Tx;
use crate::tasks::blocking;
use crate::tree;

/// Deletes the run's copied homes, disables its login, and keeps its files and caches.
pub async fn clean_up(runner: &Runner, id: &RunId) {
    let run = runner.store.record(id).await;
    if let Err(error) = delete_homes(runner, &run).await {
        tracing::error!("its copied homes stay until its workspace goes: {error:#}");
    }
    let retry = runner.troubles.retry(format!("cleaning up run {id}"));
    retry.until_done(async || disable_login(runner, &run).await).await;
    let notes = keep(runner, &run)
        .await
        .unwrap_or_else(|error| vec![Say::Note(format!("its files are not kept: {error:#}."))]);
    let end = move |tx: &mut Tx<'_>, id: &RunId| {
        notes.into_iter().try_for_each(|note| tx.say_for(id, note))?;
        tx.apply(id, Event::CleanedUp)
    };
    runner.store.retry(id, end).await;
}

/// A failure here must not keep the login alive, or the run from its end.
async fn delete_homes(runner: &Runner, run: &Record) -> Result<()> {
    Keeper::clear(&runner.config.get().paths().step(&run.id)).await?;
    let (Some(top), homes) = (run.workspace.clone(), run.homes.clone()) else { return Ok(()) };
    let remove = move || {
        let removed =
            homes.iter().try_for_each(|it| tree::remove_inside(top.as_ref(), it.as_ref()));
        Ok(removed.or_else(|_| tree::remove(top.as_ref()))?)
    };
    blocking(remove).await
}

async fn disable_login(runner: &Runner, run: &Record) -> Result<()> {
    match Account::of_run(&runner.secret, run) {
        Some(login) => logins::disable(&*runner.projects.get(&run.project)?, run, &login).await,
        None => Ok(()),
    }
}

/// Returns what to say about it.
async fn keep(runner: &Runner, run: &Record) -> Result<Vec<Say>> {
    let (Some(_), Ok(plan)) = (run.state.started, runner.plan(run, run.checkin.as_ref()).await)
    else {
        return Ok(Vec::new());
    };
    let (config, mut notes) = (runner.config.get(), Vec::new());
    let passed = run.state.phase == Phase::Ending(Reason::Exited(Exit::Code(0)));
    if passed && plan.caches().next().is_some() && caches::why_not_saved(&config, run).is_none() {
        let (_alone, config, plan) = (runner.caches.write().await, config.clone(), plan.clone());
        let saved = blocking(move || Ok(caches::save(&config, &plan))).await?;
        notes.extend(saved.into_iter().map(Say::Note));
    }
    notes.extend(blocking(move || kept::collect(&config, &plan, passed)).await?);
    Ok(notes)
}
