//! Making a run's workspace. It starts from nothing each time, so until a `run` step begins it can
//! be repeated after a crash.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ocx_protocol::report::Reason;
use rusqlite::ErrorCode;

use super::interrupts::Interrupt;
use super::janitor::{self, NoRoom};
use super::preparing::{DiskFull, Passing, Preparing};
use super::runner::Runner;
use super::{blame, caches, image, inputs, job, room};
use crate::config::find_fossil;
use crate::keeper::client::Keeper;
use crate::link::{Archive, NoInputs};
use crate::locks::Mode;
use crate::store::Leftover;
use crate::tasks::blocking;
use crate::tree::{self, Usage};
use ocx_core::ids::RunId;
use ocx_core::jail;
use ocx_core::jail::endpoints;
use ocx_core::run::machine::Event;
use ocx_core::run::plan::Plan;
use ocx_core::run::program::Program;
use ocx_fossil::repository::Resolved;
use ocx_protocol::state::State;

/// How often a run is prepared anew before its fault is taken to last.
const MAX_POSTPONED: u32 = 30;

/// Prepares the run, and tells the store how that went.
pub async fn prepare(runner: &Runner, id: &RunId, interrupt: Interrupt) {
    let run = runner.store.record(id).await;
    let mut preparing = Preparing { runner, run, interrupt };
    let event = match preparing.prepare().await {
        Ok(event) => event,
        Err(error) => preparing.failed(error).await,
    };
    // The next coordinator prepares it again.
    if !runner.closing.get() || preparing.run.stepped || *preparing.interrupt.borrow() {
        runner.store.tell(id, event).await;
    }
}

/// Why the run has no room, if that is what `error` comes to.
fn lack_of_room(error: &anyhow::Error) -> Option<NoRoom> {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    let is_full = |cause: &(dyn std::error::Error + 'static)| {
        let sqlite = cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        let kind = cause.downcast_ref().map(io::Error::kind);
        sqlite == Some(ErrorCode::DiskFull) || matches!(kind, Some(StorageFull | QuotaExceeded))
    };
    let is_full = error.is::<DiskFull>() || error.chain().any(is_full);
    error.downcast_ref().copied().or(is_full.then_some(NoRoom::Lacking))
}

impl Preparing<'_> {
    /// What follows from an error: another try, or the end.
    async fn failed(&mut self, error: anyhow::Error) -> Event {
        let why = format!("{error:#}");
        let no_room = lack_of_room(&error);
        let passing = match no_room {
            Some(NoRoom::TooSmall) => None,
            Some(no_room) => (!self.run.stepped).then(|| no_room.to_string()),
            None => error.downcast_ref().map(Passing::to_string),
        };
        // A wait for other runs has an end.
        let is_counted = no_room != Some(NoRoom::Taken);
        if let Some(passing) = passing.filter(|_| self.run.postponed < MAX_POSTPONED) {
            self.amend(move |run| run.postponed += u32::from(is_counted)).await;
            tracing::warn!("cannot prepare just now: {why}");
            if no_room.is_some() {
                // Half a workspace could keep the disk low, and so the run from its next slot.
                let config = self.runner.config.get();
                let run = self.run.clone();
                let _ = blocking(move || janitor::delete(&config, &run, Leftover::Workspace)).await;
            }
            let pause = Duration::from_secs(if is_counted { 1 } else { 3 });
            let _ = tokio::time::timeout(pause, self.interrupt.wait_for(|stop| *stop)).await;
            return Event::Postponed(passing);
        }
        if no_room.is_some() && blame::judges_a_commit(&self.run) {
            tracing::warn!("{why}");
            self.runner.store.tell(&self.run.id, Event::End(Reason::out_of_disk())).await;
        } else if job::is_own_fault(&error) {
            let why = why.clone();
            self.amend(move |run| run.overrule(State::Failed, why)).await;
        }
        Event::NotPrepared(why)
    }

    async fn prepare(&mut self) -> Result<Event> {
        let runner = self.runner;
        let id = self.run.id.clone();
        let config = self.runner.config.get();
        let mut plan = runner.granted_plan(&self.run, None).await?;
        if plan.workspace().is_some() || plan.image.is_some() {
            Keeper::clear(&config.paths().step(&id)).await?;
            let copies = config.paths().copies(&id);
            blocking(move || Ok(tree::remove(&copies)?)).await.context("cache")?;
        }
        let (pinned, mut notes) =
            image::get(self, &plan).await?.map(|it| (it.pinned, it.notes)).unzip();
        let notes = notes.get_or_insert_default();
        let prepared = |mut plan: Plan, notes: &mut Vec<String>| {
            plan.values.extend(pinned.clone().map(|image| ("image".to_owned(), image)));
            Ok(Event::Prepared { values: plan.values, notes: std::mem::take(notes) })
        };
        let Some(top) = plan.workspace().map(PathBuf::from) else {
            image::mount_point(self, &mut plan).await?;
            return prepared(plan, notes);
        };
        start_afresh(top.clone()).await.context("directory")?;
        let archive = self.download().await?;
        let need = room::estimate(runner, &self.run, &plan, archive.as_ref()).await?;
        let claim = self.make_room(need).await?;
        // Its parent keeps others out.
        std::fs::set_permissions(&top, PermissionsExt::from_mode(0o755)).context("directory")?;

        let needs_plain = |plan: &Plan, it: &_| endpoints::needs_plain_remote(&config, plan, it);
        let mut is_plain =
            Program::all(&plan.run).find_map(|it| needs_plain(&plan, &it)).unwrap_or_default();
        if !plan.is_job
            && let Some(Resolved { checkin, branch, remark }) =
                inputs::clone(runner, &self.run, &plan, &top, is_plain).await?
        {
            notes.extend(remark);
            plan = runner.granted_plan(&self.run, Some(&checkin)).await?;
            self.amend(move |run| (run.branch, run.checkin) = (branch, Some(checkin))).await;
        }
        image::mount_point(self, &mut plan).await?;
        // Before the checkout, so that build tools find every source newer than what is cached.
        for (name, at) in plan.caches() {
            notes.extend(self.restore(&plan, name, plan.cache_label(name, at)).await?);
        }
        let on_inputs = match (archive, &self.run.job) {
            (Some(archive), _) => inputs::unpack(archive, top.clone()).await?,
            (None, Some(job)) => inputs::lay_out(runner, (&self.run, job), &plan, &top).await?,
            (None, None) => Vec::new(),
        };
        if let Some(tree) = plan.values.get("tree").filter(|_| plan.values.contains_key("clone")) {
            self.check_out(&plan, &top, tree).await?;
        }
        if self.run.has_login && !self.run.capabilities.contains('i') {
            notes.push(format!(
                "{} may not push on this server, so commits stay in the clone.",
                self.run.user
            ));
        }
        let writable = plan.run.sandbox.iter().flat_map(|sandbox| &sandbox.read_write);
        let home = plan.run.process.env.get("HOME").filter(|home| plan.on_host(home).is_some());
        writable.chain(home).try_for_each(|path| job::make(&plan, path).map(drop))?;
        let unsaved = plan.caches().next().and_then(|_| plan.why_caches_not_saved(&self.run));
        notes.extend(unsaved.map(|why| format!("Its caches will not be saved: {why}.")));
        if plan.is_job {
            notes.extend(on_inputs);
            job::furnish(runner, &plan).await?;
            return prepared(plan, notes);
        }
        drop(claim);
        for command in Program::all(&plan.run) {
            if needs_plain(&plan, &command) == Some(!is_plain) {
                is_plain = !is_plain;
                let wanted = jail::for_remote(&config, &plan, &find_fossil(&config)?, is_plain);
                self.in_jail("password", wanted).await?;
            }
            if let Some(index) = command.step {
                self.run_step(&plan, index, &command).await?;
            }
        }
        // Last, so that no step sees them; and only if no step has put a link in place of HOME.
        if let Some(wanted) = jail::for_homes(&config, &plan) {
            home.into_iter().try_for_each(|path| job::make(&plan, path).map(drop))?;
            self.in_jail("homes", Some(wanted)).await?;
        }
        prepared(plan, notes)
    }

    /// In a worker, what its node has for the workspace.
    async fn download(&mut self) -> Result<Option<Archive>> {
        let Some(node) = &self.runner.node else { return Ok(None) };
        let directory = self.runner.config.get().paths().run(&self.run.id);
        let make_room = async |bytes: u64| {
            // For the archive, and for what is unpacked from it.
            let need = Usage { bytes: bytes.saturating_mul(2), files: 1 };
            self.runner.janitor.make_room(&self.run.id, need).await.map(drop)
        };
        let archive = tokio::select! {
            archive = node.inputs(&directory, make_room) => archive?,
            Ok(_) = self.interrupt.wait_for(|stop| *stop) => bail!("it was stopped"),
        };
        archive.map(Some).map_err(|NoInputs { why, is_own_fault }| match is_own_fault {
            true => job::OwnFault(why).into(),
            false => anyhow!(why),
        })
    }

    /// The `checkout` step of a run that has a clone.
    async fn check_out(&mut self, plan: &Plan, top: &Path, tree: &str) -> Result<()> {
        let config = self.runner.config.get();
        let top = top.to_owned();
        let tree = job::make(plan, tree)?;
        self.in_jail("checkout", jail::for_checkout(&config, plan, &find_fossil(&config)?)).await?;
        // Fossil writes files in the order of their names, which make would take for their ages.
        blocking(move || Ok(tree::give_one_time(&top, &tree)?)).await.context("checkout")
    }

    /// A `cache` step. A cache that cannot be copied only costs time, so that gives a remark.
    async fn restore(&mut self, plan: &Plan, name: &str, label: &str) -> Result<Option<String>> {
        let config = self.runner.config.get();
        let copy = config.paths().copies(&plan.id).join(name);
        start_afresh(copy.clone()).await.context("cache")?;
        let _unchanged = caches::lock(&config, plan, Mode::Shared).await?;
        let cache = config.paths().caches(&plan.project, &self.run.user).join(name);
        if !cache.exists() {
            return Ok(Some(format!("The cache {label} is empty.")));
        }
        let Err(error) =
            self.in_jail("cache", Some(jail::for_copy(&config, plan, &cache, &copy))).await
        else {
            return Ok(None);
        };
        start_afresh(copy).await.context("cache")?;
        Ok(Some(format!(
            "The cache {label} starts empty, since it could not be copied: {error:#}."
        )))
    }

    /// A `run` step. Its output goes to the full log, and to the thread if it fails.
    async fn run_step(&mut self, plan: &Plan, index: usize, command: &Program) -> Result<()> {
        let runner = self.runner;
        if runner.closing.get() {
            return Err(Passing("the node is shutting down").into());
        }
        ensure!(!*self.interrupt.borrow(), "it was stopped");
        plan.validate_grants(&runner.config.get())?;
        let steps = Program::steps(&plan.run).count();
        let begin = runner.store.retry(&self.run.id, move |tx, id| {
            let now = tx.now().tick;
            tx.amend_and_say(id, |run| ((), run.begin_step(steps, now)))?;
            tx.known(id)
        });
        self.run = begin.await;
        let program = &command.arguments[0];
        let ran = self.run_command(plan, command).await;
        match ran.with_context(|| format!("{} ({program})", command.field()))? {
            Some(failure) => Err(failure.excuse(anyhow!(failure.end.why(index, program)))),
            None => Ok(()),
        }
    }
}

async fn start_afresh(path: PathBuf) -> Result<()> {
    blocking(move || Ok(tree::make_afresh(&path)?)).await
}
