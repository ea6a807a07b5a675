//! All that must not show in a run's output.
//!
//! A secret's file can change while a run goes on, and one command can leave a value for the next. So
//! every value that a run is given is written down before it gets it, and is masked until the run ends.
//! A worker's secrets never change, so it writes none down.
//!
//! A run may also find a secret in a cache or a kept file. So all its user's other secrets are masked
//! too, and so are those of each job that it needs, if that has kept one in a file.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use ocx_core::config::Config;
use ocx_core::ids::RunId;
use ocx_core::jail::Credentials;
use ocx_core::run::plan::Plan;
use ocx_core::run::record::Record;
use ocx_fossil::sync::stored_password;
use secrecy::ExposeSecret;

use super::credentials;
use super::runner::Runner;
use crate::gateway::Masks;
use crate::project::logins::Account;
use crate::tasks::blocking;
use crate::tree;

/// The run's masks, with those of a command that is about to get `credentials`.
pub async fn add(
    runner: &Runner,
    run: &Record,
    plan: &Plan,
    credentials: &Credentials,
) -> Result<Masks> {
    let config = runner.config.get();
    let path = config.paths().masks(&run.id);
    let new = Vec::from_iter(credentials.secrets.values().chain(&credentials.keys).cloned());
    let mut values = load(&path)?.unwrap_or_default();
    let is_news = !new.iter().all(|value| values.contains(value));
    values.extend(new);
    if is_news && !config.is_worker {
        note(&config, &run.id, &values).await?;
    }
    with_derived(runner, run, plan, values).await
}

/// Writes down what is to be masked for a run.
pub async fn note(config: &Config, id: &RunId, values: &BTreeSet<String>) -> Result<()> {
    let path = config.paths().masks(id);
    let json = serde_json::to_vec(values)?;
    blocking(move || save(&path, &json)).await.context("the node cannot note its secrets")
}

/// The secrets that a run may come across without being given them.
pub fn others(config: &Config, plan: &Plan) -> Result<Vec<String>> {
    let mut values =
        Vec::from_iter(credentials::of_user(config, plan).into_iter().map(|(_, value)| value));
    for needed in &plan.inputs.kept {
        values.extend(load(&config.paths().masks(&needed.run))?.unwrap_or_default());
    }
    Ok(values)
}

/// The masks of a run whose commands have had their credentials.
pub async fn of(runner: &Runner, run: &Record, plan: &Plan) -> Result<Masks> {
    let config = runner.config.get();
    if let Some(values) = load(&config.paths().masks(&run.id))? {
        return with_derived(runner, run, plan, values).await;
    }
    // The first release wrote none down. Its values are known only if their files are older than it.
    let admitted = UNIX_EPOCH + Duration::from_millis(run.admitted.try_into()?);
    let mut values = BTreeSet::new();
    let mut are_all = true;
    for command in plan.programs() {
        let Credentials { secrets, keys, .. } =
            credentials::read(&config, &runner.secret, plan, command)?;
        let files = command.secrets.iter().filter_map(|name| plan.user(&config)?.secrets.get(name));
        for file in files {
            are_all &= config.is_worker || file.metadata()?.modified()? <= admitted;
        }
        values.extend(secrets.into_values().chain(keys));
    }
    Ok(Masks { are_all, ..with_derived(runner, run, plan, values).await? })
}

/// Adds what is not written down: the run's password, what guards its services, and the [`others`].
async fn with_derived(
    runner: &Runner,
    run: &Record,
    plan: &Plan,
    values: BTreeSet<String>,
) -> Result<Masks> {
    let mut masks = Vec::from_iter(values);
    // Without any mask, output goes to the log unsearched.
    masks.extend((!masks.is_empty()).then(|| runner.secret.service_token(&run.id)));
    if let Some(Account { name, password }) = Account::of_run(&runner.secret, run) {
        let mark = runner.store.on_project(&run.project, |tx, name| tx.mark(name)).await?;
        let code = mark.context("the project's history is not marked")?.code;
        masks.extend([stored_password(&code, &name, &password), password.expose_secret().into()]);
    }
    Ok(Masks { values: masks, others: others(&runner.config.get(), plan)?, are_all: true })
}

fn load(path: &Path) -> Result<Option<BTreeSet<String>>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        json => Ok(Some(serde_json::from_slice(&json?)?)),
    }
}

fn save(path: &Path, json: &[u8]) -> Result<()> {
    let directory = path.with_file_name("");
    tree::make_private(&directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(json)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
