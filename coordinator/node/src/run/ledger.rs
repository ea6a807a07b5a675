//! Claiming names in the node's ledger of published files, which lies on the server.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use hyper::StatusCode;
use ocx_core::run::plan::Plan;
use ocx_core::run::publications::{Ledger, Published, Publisher, ledger_name};
use ocx_core::run::verdict::Fault;
use ocx_fossil::artifact::{hash_of, is_named};
use ocx_fossil::unversioned::Catalog;

use super::runner::Runner;
use crate::project::{Link, Project};
use crate::tasks::blocking;

/// Room for some 500,000 files.
const MAX_LEDGER: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the node cannot read {0} on the server; delete it with fossil uv rm, and retry")]
pub struct Damaged(String);

/// Notes that these files, each a name and a copy, are the job's, unless one would take another's place.
/// Gives the server's catalog after that. The ledger goes first, so that no file is ever nobody's.
pub async fn claim(
    runner: &Runner,
    project: &Project,
    plan: &Plan,
    files: &BTreeMap<String, PathBuf>,
) -> Result<Catalog> {
    let run = runner.store.record(&plan.id).await;
    let by = Publisher {
        job: run.job.context("only a job publishes")?.name,
        checkin: run.checkin.unwrap_or_default(),
        branch: run.branch.unwrap_or_default(),
        tag: plan.tag().map(str::to_owned),
    };
    let name = ledger_name(&runner.config.get().name);
    let catalog = project.with_link(async |link| Ok(link.sync.unversioned().await?)).await?;
    let ledger = project.with_link(async |link| read(link, &catalog, &name).await).await;
    // A session that has expired is sent to the login page.
    let mut ledger = ledger.inspect_err(|_| project.log_in_again())?;
    ledger.prune(&catalog);
    for (name, copy) in files {
        let entry = catalog.files.get(name);
        let held = entry.and_then(|entry| entry.hash.clone());
        let (hash, is_held) = compare(copy.clone(), held.clone()).await?;
        if let Some((entry, held)) = entry.zip(held) {
            let old = Published { name: name.clone(), hash: held };
            adopt(project, &mut ledger, &old, entry.mtime).await?;
            if !is_held && let Err(why) = ledger.may_replace(&by, &old, plan.outputs.replaces) {
                bail!(Fault::asked(format!("publish: {why}")));
            }
        }
        ledger.add(&by, Published { name: name.clone(), hash });
    }
    let change = [(name, Some(serde_json::to_vec(&ledger)?))];
    let now = project.server_time().await?;
    let write =
        async |link: &Link| Ok(link.sync.update_unversioned(catalog.clone(), &change, now).await?);
    project.with_link(write).await
}

/// Gives the hash of `copy`, and whether `held` names the same bytes. Fossil has two kinds of hash.
async fn compare(copy: PathBuf, held: Option<String>) -> Result<(String, bool)> {
    blocking(move || {
        let bytes = std::fs::read(copy)?;
        Ok((hash_of(&bytes), held.is_some_and(|held| is_named(&held, &bytes))))
    })
    .await
}

/// Enters the job that published `file` before the node had a ledger, if it has no owner yet.
async fn adopt(project: &Project, ledger: &mut Ledger, file: &Published, mtime: i64) -> Result<()> {
    if !ledger.owners(file).is_empty() {
        return Ok(());
    }
    let name = file.name.clone();
    let owner = project.transact(move |tx, project| tx.early_publisher(project, &name, mtime));
    if let Some(owner) = owner.await? {
        ledger.add(&owner, file.clone());
    }
    Ok(())
}

async fn read(link: &Link, catalog: &Catalog, name: &str) -> Result<Ledger> {
    let Some(hash) = catalog.files.get(name).and_then(|entry| entry.hash.as_ref()) else {
        return Ok(Ledger::default());
    };
    // The hash keeps a caching proxy from answering with an earlier one.
    let answer = link.web.get(&format!("/uv/{name}?hash={hash}")).await?;
    if answer.status != StatusCode::OK {
        bail!(answer.fault());
    }
    let json = answer.bytes(MAX_LEDGER).await?;
    ensure!(is_named(hash, &json), "the server has answered with something else for /uv/{name}");
    Ok(serde_json::from_slice(&json).map_err(|_| Damaged(name.to_owned()))?)
}
