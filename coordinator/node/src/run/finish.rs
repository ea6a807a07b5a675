//! What is done between a run's last process and its `ended`. All of it can be done twice.

use anyhow::Result;
use ocx_core::ids::RunId;
use ocx_core::machine::{Event, Phase, Say};
use ocx_core::record::Record;
use ocx_protocol::report::{Exit, Reason};

use super::runner::Runner;
use super::{caches, kept, masks};
use crate::keeper::client::Keeper;
use crate::keeper::mask::Masker;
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
    if let Err(error) = tree::remove(&runner.config.get().paths().masks(id)) {
        tracing::error!("its secrets stay on disk until its log goes: {error:#}");
    }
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
    let Some(login) = Account::of_run(&runner.secret, run) else { return Ok(()) };
    // Its project may have got a new name meanwhile.
    let project = runner.store.record(&run.id).await.project;
    if runner.store.on_project(&project, |tx, name| Ok(tx.is_abandoned(name))).await? {
        tracing::error!("{project} is no longer served; disable {:?} there by hand", login.name);
        return Ok(());
    }
    logins::disable(&*runner.projects.get(&project)?, run, &login).await
}

/// Returns what to say about it. Nothing here asks what the configuration allows by now.
async fn keep(runner: &Runner, run: &Record) -> Result<Vec<Say>> {
    if run.state.started.is_none() || run.workspace.is_none() {
        return Ok(Vec::new());
    }
    let plan = runner.plan(run, run.checkin.as_ref()).await?;
    let (config, mut notes) = (runner.config.get(), Vec::new());
    let passed = run.state.phase == Phase::Ending(Reason::Exited(Exit::Code(0)));
    if passed && plan.caches().next().is_some() && plan.why_caches_not_saved(run).is_none() {
        let (_alone, config, plan) = (runner.caches.write().await, config.clone(), plan.clone());
        let saved = blocking(move || Ok(caches::save(&config, &plan))).await?;
        notes.extend(saved.into_iter().map(Say::Note));
    }
    let masks = masks::of(runner, run, &plan).await;
    let kept = blocking(move || kept::collect(&config, &plan, passed)).await?;
    notes.extend(match kept {
        // The words name a file, and a process chose that name.
        Some(Say::Files(words)) => Some(Say::Files(match masks {
            Ok(masks) if masks.are_all => Masker::new(&masks.values)?.text(&words),
            _ => "its files are kept.".into(),
        })),
        other => other,
    });
    Ok(notes)
}
