//! `publish`: putting a job's files on the server, as unversioned files below the operator's prefix.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ocx_core::pool::wire::MAX_FILES;
use ocx_core::run::links::{self, Astray, Entry};
use ocx_core::run::plan::Plan;
use ocx_core::run::verdict::{self, Cause};
use ocx_fossil::Fault;
use ocx_fossil::unversioned::{self, Catalog};
use ocx_protocol::quoted;

use super::outputs::{self, Matches, Outputs};
use super::runner::Runner;
use super::secret_files;
use super::{faults, ledger};
use crate::locks::{Lock, Mode};
use crate::project::{Link, Project};
use crate::tasks::blocking;
use crate::tree;

/// The largest file that is published. Node and server each hold it whole.
const MAX_FILE: u64 = 100 << 20;
/// How often a file is offered to a server in trouble.
const ATTEMPTS: u32 = 30;

/// The copies of what a job publishes.
#[derive(Debug, Default)]
struct Collected {
    /// Each copy by its name on the server, which is its path below the fixed directories of its glob.
    files: BTreeMap<String, PathBuf>,
    /// The path in the tree that each name stands for.
    sources: BTreeMap<String, PathBuf>,
    empty_directories: Vec<PathBuf>,
}

/// Publishes all that the plan's globs match, and gives a sentence about it. Nothing is sent unless
/// every file is fit, and takes no other's place. It can be done again. A worker only leaves the copies,
/// to send them to its node.
pub async fn publish(runner: &Runner, plan: &Plan) -> Result<Option<String>> {
    let config = runner.config.get();
    let prefix = config.project.get(&plan.project).and_then(|it| it.ci.as_ref()?.publish_prefix());
    let prefix = prefix.context("the node no longer lets jobs publish")?;
    let copies = config.paths().to_publish(&plan.id);
    let own = plan.clone();
    let into = copies.clone();
    let collected = blocking(move || Collected::of(&own, &into, &prefix)).await?;
    if config.is_worker {
        return Ok(collected.remark());
    }
    let files = &collected.files;
    secret_files::refuse_to_publish(runner, plan, files).await?;
    let project = runner.projects.get(&plan.project)?;
    // Two jobs that end together must each see what the other has sent.
    let _alone = Lock::take(&config, &format!("publishing {}", plan.project), Mode::Alone).await?;
    let claim = async || ledger::claim(runner, &project, plan, files).await;
    let mut catalog = persist(runner, plan, claim).await?;
    for (name, copy) in files {
        let sent = persist(runner, plan, async || send(&project, &catalog, name, copy).await).await;
        catalog = sent.with_context(|| format!("cannot publish {name}"))?;
    }
    tree::remove(&copies)?;
    let names: Vec<&str> = files.keys().take(10).map(String::as_str).collect();
    let more = if files.len() > names.len() { " and more" } else { "" };
    let remark = collected.remark().map(|remark| format!(" {remark}")).unwrap_or_default();
    Ok(Some(format!("published {}{more}.{remark}", names.join(", "))))
}

/// Gives the catalog after the change.
async fn send(project: &Project, catalog: &Catalog, name: &str, copy: &Path) -> Result<Catalog> {
    let copy = copy.to_owned();
    let file = [(name.to_owned(), Some(blocking(move || Ok(std::fs::read(copy)?)).await?))];
    let now = project.server_time().await?;
    let write =
        async |link: &Link| Ok(link.sync.update_unversioned(catalog.clone(), &file, now).await?);
    project.with_link(write).await
}

/// Repeats `attempt` while the server is in trouble.
async fn persist<T>(
    runner: &Runner,
    plan: &Plan,
    attempt: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    let mut retry = runner.troubles.retry(format!("publishing for run {}", plan.id));
    let will_last = |error: &anyhow::Error| {
        matches!(error.downcast_ref(), Some(Fault::Unauthorized { .. }))
            || faults::of(error).cause == Cause::Asked
            || error.is::<ledger::Damaged>()
    };
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if !will_last(&error) => retry.failed(&error).await,
            done => return done,
        }
    }
    attempt().await
}

impl Collected {
    fn of(plan: &Plan, into: &Path, prefix: &str) -> Result<Self> {
        tree::remove(into)?;
        let mut collected = Self::default();
        for (index, glob) in plan.outputs.publish.iter().enumerate() {
            collected.add(plan, glob, &into.join(index.to_string()), prefix)?;
        }
        Ok(collected)
    }

    /// Copies what one glob matches out of the workspace.
    fn add(&mut self, plan: &Plan, glob: &String, into: &Path, prefix: &str) -> Result<()> {
        let wrong = |why: String| verdict::Fault::asked(format!("publish: {} {why}", quoted(glob)));
        let too_much = || wrong("matches more than the node's max_kept_files allows".into());
        let outputs = Outputs::of(plan)?;
        let Matches { entries, too_many, mut left_out } =
            outputs.find(std::slice::from_ref(glob))?;
        if too_many > 0 || entries.len() > MAX_FILES {
            bail!(too_much());
        }
        let fixed = outputs::fixed_part(glob.as_ref());
        let mut room = plan.terms.max_kept_files.0;
        let mut has_a_file = false;
        for (path, entry) in entries {
            if entry == Entry::Directory {
                self.empty_directories.push(path);
                continue;
            }
            let file = match open(&outputs, plan, &path, &entry) {
                Ok(file) => file,
                Err(why) => {
                    left_out.add(&path, why);
                    continue;
                }
            };
            let above = if path == fixed { path.parent().unwrap_or(&path) } else { &fixed };
            let name = format!("{prefix}{}", path.strip_prefix(above).unwrap_or(&path).display());
            let shown = quoted(&name);
            if !unversioned::is_plain_name(&name) {
                bail!(wrong(format!("gives the name {shown}; use letters, digits and -_.")));
            }
            if file.metadata()?.len() > MAX_FILE {
                bail!(wrong(format!("matches {shown}, which is over 100 MiB")));
            }
            if self.sources.insert(name.clone(), path.clone()).is_some_and(|other| other != path) {
                bail!(wrong(format!("gives a second file the name {shown}")));
            }
            let copy = into.join(&path);
            if !outputs::copy(file, &copy, &mut room)? {
                bail!(too_much());
            }
            self.files.insert(name, copy);
            has_a_file = true;
        }
        if let Some(left_out) = left_out.words() {
            bail!(wrong(format!(
                "cannot be published whole: {left_out}; change the glob or the files, or pack them \
                 into an archive"
            )));
        }
        if !has_a_file {
            bail!(wrong("matches no file".into()));
        }
        Ok(())
    }

    fn remark(&self) -> Option<String> {
        let (first, others) = self.empty_directories.split_first()?;
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        Some(format!(
            "The server cannot hold an empty directory: left out {}{more}.",
            outputs::shown(first)
        ))
    }
}

/// The server has no links, so a link stands for the file in the tree that it leads to. An error
/// reads on from the path.
fn open(
    outputs: &Outputs<'_>,
    plan: &Plan,
    path: &Path,
    entry: &Entry,
) -> Result<std::fs::File, &'static str> {
    let mut source = path.to_owned();
    if let Entry::Link(_) = entry {
        let seen_at = Path::new(&plan.outputs.root);
        source = match links::follow(path, Some(seen_at), |step| outputs.look(step)) {
            Ok((target, Entry::File)) => target,
            Ok(_) => return Err("is a link to something that is not a file"),
            Err(Astray::Outside) => return Err("is a link that leads out of the tree"),
            Err(Astray::Missing | Astray::Circle) => return Err("is a link that leads nowhere"),
        };
    }
    outputs.open(&source).map_err(|_| "cannot be read")
}
