//! Looking after one process of a run, through its keeper.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ocx_protocol::report::{Exit, Reason};
use ocx_protocol::run::Deliveries;
use serde_json::json;

use super::blame::{self, Witness};
use super::interrupts::Interrupt;
use super::runner::Runner;
use super::{credentials, masks};
use crate::gateway::{Gateway, Masks};
use crate::keeper::client::Keeper;
use crate::keeper::{Order, Spec, Target};
use crate::store::Tx;
use ocx_core::ids::RunId;
use ocx_core::jail;
use ocx_core::run::launch;
use ocx_core::run::machine::{End, Event, Outcome};
use ocx_core::run::plan::Plan;
use ocx_core::run::program::Program;
use ocx_core::run::record::Record;
use ocx_protocol::bridge;

/// Starts the process of this turn, or finds the one that an earlier coordinator started, and tells
/// the store how it ends.
pub async fn execute(runner: &Runner, id: &RunId, turn: u64, launch: bool, interrupt: Interrupt) {
    let directory = runner.config.get().paths().turn(id, turn);
    let run = runner.store.record(id).await;
    let plan = runner.plan(&run, run.checkin.as_ref()).await;
    let objective = plan.as_ref().map_or("", |plan| &plan.run.objective);
    let command = plan.as_ref().ok().map(|plan| plan.command(turn));
    let plan = plan.as_ref().map_err(|refusal| anyhow!("{refusal}"));
    let witness = Witness::new(&runner.janitor);
    let watches = &runner.janitor.watches;
    let watching = plan.as_ref().ok().zip(command.as_ref());
    let watching = watching.map(|(plan, command)| watches.begin(plan, command, launch));
    let started = match plan {
        Ok(plan) if launch => start(runner, &run, plan, turn).await,
        Err(error) if launch => Err(error),
        plan => Ok((Keeper::attach(&directory), reopen(runner, &run, plan, turn).await)),
    };
    let outcome = match started {
        Ok((keeper, gateway)) => {
            gateway
                .during(Process { runner, run: &run, objective, turn, keeper }.follow(interrupt))
                .await
        }
        Err(error) => End::Failed(format!("{error:#}")).into(),
    };
    let outcome = match command {
        Some(command) => past_the_bridge(&command, outcome),
        None => outcome,
    };
    drop(watching);
    let is_excused = blame::judges_a_commit(&run) && witness.blames_the_disk(&outcome);
    let logged = runner.config.get().paths().log(id).metadata().map_or(0, |log| log.len());
    let finish = move |tx: &mut Tx<'_>, id: &RunId| {
        tx.amend(id, |run| run.job.as_mut()?.step(turn).map(|step| step.log_end = Some(logged)))?;
        if is_excused {
            tx.apply(id, Event::End(Reason::out_of_disk()))?;
        }
        tx.apply(id, Event::Finished(turn, outcome))
    };
    runner.store.retry(id, finish).await;
    // What stays is swept with the run's log.
    let _ = crate::tree::remove(&directory);
}

async fn start<'a>(
    runner: &'a Runner,
    run: &Record,
    plan: &'a Plan,
    turn: u64,
) -> Result<(Keeper, Gateway<'a>)> {
    let time = launch::time_allowed(&run.state, runner.clock.now().tick)?;
    plan.validate_grants(&runner.config.get())?;
    let (spec, gateway) = set_up(runner, run, plan, &plan.command(turn), time).await?;
    let keeper = Keeper::launch(&runner.config.get().paths().turn(&run.id, turn), spec).await;
    Ok((keeper.context("the node cannot start it")?, gateway))
}

/// The sockets of a process that has outlived a coordinator. Without them it still gets its end.
async fn reopen<'a>(
    runner: &'a Runner,
    run: &Record,
    plan: Result<&'a Plan>,
    turn: u64,
) -> Gateway<'a> {
    let open = async {
        let plan = plan?;
        runner.gateway(plan, &plan.command(turn), &masks::of(runner, run, plan).await?)
    };
    open.await.unwrap_or_else(|error| {
        tracing::warn!("the run's sockets stay closed: {error:#}");
        Gateway::closed()
    })
}

impl Runner {
    fn gateway<'a>(
        &'a self,
        plan: &'a Plan,
        command: &Program,
        masks: &Masks,
    ) -> Result<Gateway<'a>> {
        let Self { config, store, projects, secret, connections, .. } = self;
        Gateway::open(config, (store, projects), secret, connections, plan, command, masks)
    }
}

/// What a keeper needs to run a command of the message's for `time`, and the command's sockets,
/// which listen before it can look for them.
pub async fn set_up<'a>(
    runner: &'a Runner,
    run: &Record,
    plan: &'a Plan,
    command: &Program,
    time: Duration,
) -> Result<(Spec, Gateway<'a>)> {
    let config = runner.config.get();
    let credentials = credentials::read(&config, &runner.secret, plan, command)?;
    let target = match jail::for_command(&config, plan, command, &credentials, time) {
        Some(wanted) => Target::Jail(config.jailer.to_path_buf(), wanted.into()),
        None => Target::Unconfined {
            command: jail::arguments(&config, plan, command),
            env: jail::environment(&config, plan, command, &credentials).into_iter().collect(),
            cwd: command.cwd.clone(),
        },
    };
    let masks = masks::add(runner, run, &credentials).await?;
    let gateway = runner.gateway(plan, command, &masks)?;
    let keep = &plan.run.process.keep;
    let spec = Spec {
        target,
        time,
        ends_with_node: !(run.state.rules.outlives_node && (command.is_process() || plan.is_job)),
        keep: (keep.head.0.try_into()?, keep.tail.0.try_into()?),
        secrets: masks.values,
        log: Some(config.paths().log(&run.id)),
        max_log: plan.terms.max_log.0,
    };
    Ok((spec, gateway))
}

/// A command that the bridge could not start has failed as one that the jailer could not start.
pub fn past_the_bridge(command: &Program, outcome: Outcome) -> Outcome {
    let complaint =
        outcome.stderr.head.strip_prefix(bridge::COMPLAINT).filter(|_| command.is_bridged());
    match complaint.filter(|_| outcome.end == End::Exited(Exit::Code(bridge::FAILED.into()))) {
        Some(why) => End::Failed(why.lines().next().unwrap_or_default().to_owned()).into(),
        None => outcome,
    }
}

struct Process<'a> {
    runner: &'a Runner,
    run: &'a Record,
    objective: &'a str,
    turn: u64,
    keeper: Keeper,
}

impl Process<'_> {
    /// After a restart every line is sent again, and the keeper knows by their numbers which it has.
    async fn follow(mut self, mut interrupt: Interrupt) -> Outcome {
        let session = self.run.state.rules.session;
        if session.is_some() {
            let run = json!(self.run.id);
            let objective = json!(self.objective);
            let line = format!("{{\"run\": {run}, \"objective\": {objective}}}\n");
            self.keeper.send(&Order::Input(0, line)).await;
        }
        let mut sent = 0;
        let turn = self.turn;
        loop {
            if *interrupt.borrow_and_update() {
                self.keeper.send(&Order::Stop).await;
            }
            while session.is_some()
                && let Some((number, line)) = self
                    .runner
                    .store
                    .retry(&self.run.id, move |tx, id| tx.input(id, turn, sent))
                    .await
            {
                self.keeper.send(&Order::Input(number, line)).await;
                sent = number;
            }
            if session != Some(Deliveries::Input) {
                self.keeper.send(&Order::CloseInput).await;
            }
            tokio::select! {
                outcome = self.keeper.outcome() => return outcome,
                Ok(()) = interrupt.changed() => {}
            }
        }
    }
}
