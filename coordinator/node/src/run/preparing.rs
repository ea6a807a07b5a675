//! A run that is being prepared, and the commands that this takes.

use anyhow::{Context, Result, anyhow, bail};
use ocx_core::ids::RunId;
use ocx_core::jail::Wanted;
use ocx_core::run::machine::{End, Outcome, Say};
use ocx_core::run::plan::Plan;
use ocx_core::run::program::Program;
use ocx_core::run::record::Record;
use ocx_protocol::report::{Exit, Kept, StepEnd, Stream};
use secrecy::ExposeSecret;

use super::blame::{self, Witness};
use super::execute;
use super::interrupts::Interrupt;
use super::janitor::Claim;
use super::runner::Runner;
use crate::keeper::client::Keeper;
use crate::keeper::{Spec, Target};
use crate::project::logins::Account;
use crate::store::Tx;
use crate::tree::Usage;

/// A fault of the node's that may pass, as opposed to a step that fails.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Passing(pub &'static str);

/// A step has failed, and the disk was full or the step said so.
#[derive(Debug, thiserror::Error)]
#[error("the node's disk was full")]
pub struct DiskFull;

/// How a command of the message's has failed.
#[derive(Debug)]
pub struct Failure {
    pub end: StepEnd,
    /// Whether the node's disk may be to blame.
    pub is_excused: bool,
}

impl Failure {
    /// `error`, marked as the disk's fault if it may be.
    pub fn excuse(&self, error: anyhow::Error) -> anyhow::Error {
        if self.is_excused { error.context(DiskFull) } else { error }
    }
}

pub struct Preparing<'a> {
    pub runner: &'a Runner,
    pub run: Record,
    pub interrupt: Interrupt,
}

impl Preparing<'_> {
    /// Has the janitor make room for what the node itself is about to write.
    pub async fn make_room(&mut self, need: Usage) -> Result<Claim> {
        let claim = tokio::select! {
            claim = self.runner.janitor.make_room(&self.run.id, need) => claim,
            Ok(_) = self.interrupt.wait_for(|stop| *stop) => bail!("it was stopped"),
        };
        let mib = need.bytes.div_ceil(1 << 20);
        let files = need.files;
        claim.with_context(|| format!("it needs {mib} MiB and {files} inodes above min_free_disk"))
    }

    pub async fn amend(&mut self, change: impl FnOnce(&mut Record) + Clone + Send + 'static) {
        let amended = self
            .runner
            .store
            .retry(&self.run.id, |tx, id| tx.amend(id, change).and_then(|()| tx.known(id)));
        self.run = amended.await;
    }

    /// Runs a command of the message's. Its output goes to the full log, and to the thread if it fails.
    pub async fn run_command(&mut self, plan: &Plan, command: &Program) -> Result<Option<Failure>> {
        let runner = self.runner;
        let (spec, gateway) =
            execute::set_up(runner, &self.run, plan, command, plan.terms.step_wall.0).await?;
        let witness = Witness::new(&runner.janitor);
        let watching = runner.janitor.watches.begin(plan, command, true);
        let outcome = execute::past_the_bridge(command, gateway.during(self.follow(spec)).await?);
        drop(watching);
        let is_excused = blame::judges_a_commit(&self.run) && witness.blames_the_disk(&outcome);
        let Outcome { end, stdout, stderr } = outcome;
        let failure = match self.judge(end) {
            Ok(None) => return Ok(None),
            Ok(Some(end)) => Ok(Some(Failure { end, is_excused })),
            Err(error) => Err(if is_excused { error.context(DiskFull) } else { error }),
        };
        let logs = [(Stream::Stdout, stdout), (Stream::Stderr, stderr)].into_iter();
        let mut logs = logs.filter(|(_, kept)| *kept != Kept::default());
        let post = move |tx: &mut Tx<'_>, id: &RunId| {
            logs.try_for_each(|(stream, kept)| tx.say_for(id, Say::Logs(None, stream, kept)))
        };
        runner.store.retry(&self.run.id, post).await;
        failure
    }

    /// Does a step in a jail of the node's choosing. From here on the workspace is hostile.
    pub async fn in_jail(&mut self, step: &str, wanted: Option<Wanted>) -> Result<()> {
        let Some(wanted) = wanted else { return Ok(()) };
        let config = self.runner.config.get();
        let target = Target::Jail(config.jailer.to_path_buf(), wanted.into());
        let password = Account::of_run(&self.runner.secret, &self.run)
            .map(|it| it.password.expose_secret().to_owned());
        let time = self.run.terms(&config).step_wall.0;
        let witness = Witness::new(&self.runner.janitor);
        let outcome = self.follow(Spec::helper(target, time, Vec::from_iter(password))).await?;
        let words = outcome.last_words();
        if witness.blames_the_disk(&outcome) {
            return Err(anyhow!("{step}: {words}").context(DiskFull));
        }
        match self.judge(outcome.end).context(step.to_owned())? {
            None => Ok(()),
            Some(StepEnd::Exited(_)) if !words.is_empty() => bail!("{step}: {words}"),
            Some(end) => bail!("{step}: {end}"),
        }
    }

    async fn follow(&mut self, spec: Spec) -> Result<Outcome> {
        let directory = self.runner.config.get().paths().step(&self.run.id);
        let stop = self.interrupt.wait_for(|stop| *stop);
        Keeper::once(&directory, spec, String::new(), stop).await
    }

    /// How a step has failed, if it has. An error is a fault of the node's.
    fn judge(&self, end: End) -> Result<Option<StepEnd>> {
        Ok(Some(match end {
            End::Exited(Exit::Code(0)) => return Ok(None),
            End::Exited(exit) => StepEnd::Exited(exit),
            End::TimedOut => StepEnd::TimedOut(self.run.terms(&self.runner.config.get()).step_wall),
            End::Limit(limit) => StepEnd::Limit(limit),
            End::Failed(why) => bail!(why),
            End::Lost(_) => bail!(Passing("the node's jailer went down")),
        }))
    }
}
