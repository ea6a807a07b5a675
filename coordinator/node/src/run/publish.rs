//! `publish`: putting a job's files on the server, as unversioned files below the operator's prefix.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ocx_core::run::plan::Plan;
use ocx_core::run::verdict;
use ocx_fossil::{Fault, unversioned};
use ocx_protocol::quoted;

use super::kept;
use super::runner::Runner;
use crate::tasks::blocking;
use crate::tree;

/// The largest file that is published. Node and server each hold it whole.
const MAX_FILE: u64 = 100 << 20;
/// How often a file is offered to a server in trouble.
const ATTEMPTS: u32 = 30;

/// Publishes all that the plan's globs match, and gives a sentence about it. Nothing is sent unless
/// every file is fit. It can be done again. A worker only leaves the copies, to send them to its node.
pub async fn publish(runner: &Runner, plan: &Plan) -> Result<Option<String>> {
    let config = runner.config.get();
    let prefix = config.project.get(&plan.project).and_then(|it| it.ci.as_ref()?.publish_prefix());
    let prefix = prefix.context("the node no longer lets jobs publish")?;
    let copies = config.paths().to_publish(&plan.id);
    let own = plan.clone();
    let into = copies.clone();
    let files = blocking(move || collect(&own, &into, &prefix)).await?;
    if config.is_worker {
        return Ok(None);
    }
    let project = runner.projects.get(&plan.project)?;
    for (name, copy) in &files {
        let copy = copy.clone();
        let file = [(name.clone(), Some(blocking(move || Ok(std::fs::read(copy)?)).await?))];
        let mut retry = runner.troubles.retry(format!("publishing for run {}", plan.id));
        for left in (0..ATTEMPTS).rev() {
            let now = project.server_time().await?;
            match project
                .with_link(async |link| Ok(link.sync.write_unversioned(&file, now).await?))
                .await
            {
                Ok(()) => break,
                Err(error)
                    if left == 0
                        || matches!(error.downcast_ref(), Some(Fault::Unauthorized { .. })) =>
                {
                    return Err(error.context(format!("cannot publish {name}")));
                }
                Err(error) => retry.failed(&error).await,
            }
        }
    }
    tree::remove(&copies)?;
    let names: Vec<&str> = files.keys().take(10).map(String::as_str).collect();
    let more = if files.len() > names.len() { " and more" } else { "" };
    Ok(Some(format!("published {}{more}.", names.join(", "))))
}

/// Copies the files out of the workspace. Gives each copy by its name on the server, which is its path
/// below the fixed directories of its glob.
fn collect(plan: &Plan, into: &Path, prefix: &str) -> Result<BTreeMap<String, PathBuf>> {
    let wrong =
        |glob: &str, why: String| verdict::Fault::asked(format!("publish: {} {why}", quoted(glob)));
    let mut files = BTreeMap::new();
    for (index, glob) in plan.outputs.publish.iter().enumerate() {
        let into = into.join(index.to_string());
        let copied = kept::copy(plan, std::slice::from_ref(glob), &into)?;
        if copied.too_many > 0 {
            bail!(wrong(glob, "matches more than the node's max_kept_files allows".into()));
        } else if copied.names.is_empty() {
            bail!(wrong(glob, "matches no file; links are not followed".into()));
        }
        let is_fixed =
            |part: &&std::ffi::OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{']);
        let fixed: PathBuf =
            Path::new(glob).iter().filter(|it| *it != ".").take_while(is_fixed).collect();
        for path in copied.names.iter().map(Path::new) {
            let above = if path == fixed { path.parent().unwrap_or(path) } else { &fixed };
            let name = format!("{prefix}{}", path.strip_prefix(above).unwrap_or(path).display());
            let copy = into.join(path);
            if !unversioned::is_plain_name(&name) {
                bail!(wrong(
                    glob,
                    format!("gives the name {}; use letters, digits and -_.", quoted(&name))
                ));
            } else if copy.metadata()?.len() > MAX_FILE {
                bail!(wrong(glob, format!("matches {}, which is over 100 MiB", quoted(&name))));
            }
            let other = files.insert(name.clone(), (path.to_owned(), copy));
            if other.is_some_and(|(other, _)| other != path) {
                bail!(wrong(glob, format!("gives a second file the name {}", quoted(&name))));
            }
        }
    }
    Ok(files.into_iter().map(|(name, (_, copy))| (name, copy)).collect())
}
