//! The model's work on runs: `run/`, and `project/logins.rs`.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use ocx_core::backoff::Backoff;
use ocx_core::forum::logins;
use ocx_core::ids::RunId;
use ocx_core::run::launch;
use ocx_core::run::machine::{End, Event, Outcome, Phase};
use ocx_core::run::plan::blueprint::Blueprint;
use ocx_core::run::record::Record;
use ocx_core::time::millis;
use ocx_protocol::report::Exit;

use super::{Bug, Interrupt, Node};
use crate::deployments;
use crate::executor::NEVER;
use crate::keepers::Keeper;
use crate::people::Fate;
use crate::world::PROJECT;

impl Node {
    pub(super) async fn check_runs(self: Rc<Self>) {
        let tasks = &self.world.tasks;
        let mut backoff = Backoff::default();
        let mut pause = 0;
        while !self.retry(|tx| Ok(tx.is_open(&PROJECT.into()))).await {
            tasks.wait(&self.to_check, NEVER).await;
        }
        let has_failed = || self.checks.borrow().has_failed();
        loop {
            let mut next = self.checks.borrow_mut().next_untried();
            let until = if has_failed() { tasks.now() + pause } else { NEVER };
            if next.is_none() && !tasks.wait(&self.to_check, until).await {
                next = self.checks.borrow_mut().next_failed();
            }
            let Some(id) = next else { continue };
            match self.check_one(&id).await {
                Ok(()) if !has_failed() => backoff.worked(),
                Ok(()) => pause = 0,
                Err(_) => {
                    let delayed = Event::Delayed("it retries".into());
                    let _ = self.transact(|tx| tx.apply(&id, delayed)).await;
                    pause = self.pause(&mut backoff);
                    self.checks.borrow_mut().fail(id);
                }
            }
        }
    }

    async fn check_one(&self, id: &RunId) -> Result<()> {
        let run = self.retry(|tx| tx.known(id)).await;
        if run.state.phase == Phase::Preflight {
            self.tell(id, self.check(&run).await?).await;
        }
        Ok(())
    }

    async fn check(&self, run: &Record) -> Result<Event> {
        let world = &self.world;
        ensure!(!world.one_in(world.odds.get().jailer), "the jailer is down");
        if world.posted(&run.id).is_some_and(|it| it.fate == Fate::Forbidden) {
            return Ok(Event::Refused("policy forbids it".into()));
        }
        if run.has_login {
            // The mirror's pull.
            world.request(|_| ()).await?;
            let wanted = self.transact(|tx| {
                tx.apply(&run.id, Event::Allowed)?;
                Ok(tx.known(&run.id)?.is_live())
            });
            if wanted.await? && self.offer_login(run, true, logins::made_at(run)).await?.is_err() {
                return Ok(Event::Refused("someone else has changed the login".into()));
            }
        }
        Ok(Event::Cleared)
    }

    async fn offer_login(&self, run: &Record, works: bool, mtime: i64) -> Result<Result<(), i64>> {
        self.world.note("login changes", format_args!("{:.12} {works} at {mtime}", run.id));
        let id = run.id.clone();
        self.world.request(move |it| it.server.borrow_mut().offer_login(&id, works, mtime)).await
    }

    pub(super) async fn prepare(&self, id: &RunId, interrupt: &Interrupt) {
        let world = &self.world;
        let until = world.tasks.now() + world.roll(0..world.pick(&[10, 1500]));
        let event = if world.tasks.wait(&interrupt.bell, until).await && world.one_in(2) {
            Event::NotPrepared("a step was stopped".into())
        } else if world.one_in(world.odds.get().jailer) {
            world.tasks.sleep(1000).await;
            world.pick(&[Event::Postponed("no jailer".into()), Event::NotPrepared("no".into())])
        } else {
            if world.has(Bug::LaunchBeforeCommit) && !world.run(id).stopped {
                Keeper::launch(world, id, 1, 1000, false);
                world.tempt(Bug::LaunchBeforeCommit).await;
            }
            Event::Prepared { values: BTreeMap::new(), notes: Vec::new() }
        };
        if !self.closing.get() {
            self.tell(id, event).await;
        }
    }

    pub(super) async fn keep(&self, id: &RunId, number: u64, launch: bool, interrupt: &Interrupt) {
        let world = &self.world;
        let (run, blueprint) = self.retry(|tx| Ok((tx.known(id)?, tx.blueprint(id)?))).await;
        let found = Keeper::find(world, id, number);
        world.tempt(Bug::LostStepPasses).await;
        let launch = match world.schedule.bug {
            Some(Bug::LaunchOnAttach) => !found.as_ref().is_some_and(|it| it.alive.get()),
            Some(Bug::StepAgainOnAttach) if run.job.is_some() => {
                !found.as_ref().is_some_and(|it| it.alive.get())
            }
            Some(Bug::LaunchBeforeCommit) => launch && found.is_none(),
            _ => launch,
        };
        let may_begin = !launch || self.await_beginning(&run, interrupt).await;
        let keeper = match launch::time_allowed(&run.state, self.now().tick) {
            _ if !may_begin => Err(End::Failed("the server has not been told".into())),
            _ if !launch => {
                found.filter(|_| !world.has(Bug::GiveUpOnAttach)).ok_or(End::Lost("gone".into()))
            }
            Ok(time) => {
                let outlives = run.state.rules.outlives_node;
                let keeper = Keeper::launch(world, id, number, millis(time), outlives);
                if world.schedule.releases
                    && let Some(Blueprint::Plan(plan)) = &blueprint
                {
                    deployments::on_launch(world, &run, plan, &keeper);
                }
                Ok(keeper)
            }
            Err(why) => Err(End::Failed(why.to_string())),
        };
        let outcome = match keeper {
            Ok(keeper) => self.follow_process(&run, &keeper, interrupt).await,
            Err(_) if world.has(Bug::LostStepPasses) && run.job.is_some() => {
                End::Exited(Exit::Code(0)).into()
            }
            Err(end) => end.into(),
        };
        world.tempt(Bug::LaunchOnAttach).await;
        world.tempt(Bug::StepAgainOnAttach).await;
        let finished = Event::Finished(number, outcome);
        if world.has(Bug::OldestRunFirst) {
            let pass_slot_on = self.retry(|tx| {
                tx.apply(id, finished.clone())?;
                let oldest = tx.live()?.into_iter().find(|it| it.state.wants_slot());
                let oldest = oldest.filter(|_| tx.is_open(&PROJECT.into()));
                oldest.map_or(Ok(()), |it| tx.apply(&it.id, Event::GotSlot))
            });
            return pass_slot_on.await;
        }
        self.tell(id, finished).await;
    }

    /// Returns false if the run is stopped first.
    async fn await_beginning(&self, run: &Record, interrupt: &Interrupt) -> bool {
        if run.job.is_none() || run.state.launched > 1 {
            return true;
        }
        if self.world.has(Bug::LaunchBeforeTag) {
            // That bug shows only if the tag is held up.
            if self.retry(|tx| tx.is_beginning_unsent(run)).await {
                self.world.outage_until.set(self.world.tasks.now() + 20_000);
            }
            return true;
        }
        while self.retry(|tx| tx.is_beginning_unsent(run)).await {
            if interrupt.stop.get() {
                return false;
            }
            self.world.tasks.sleep(500).await;
        }
        true
    }

    async fn follow_process(
        &self,
        run: &Record,
        keeper: &Keeper,
        interrupt: &Interrupt,
    ) -> Outcome {
        let world = &self.world;
        let mut sent = 0;
        keeper.follower.replace(Some(interrupt.bell.clone()));
        world.tempt(Bug::GiveUpOnAttach).await;
        loop {
            if interrupt.stop.get() {
                keeper.stop();
            }
            while run.state.rules.session.is_some()
                && !run.state.is_in_preparation()
                && let Some((number, line)) =
                    self.retry(|tx| tx.input(&run.id, keeper.number, sent)).await
            {
                sent = number;
                if world.has(Bug::SwapInput)
                    && let Some((next, later)) =
                        self.retry(|tx| tx.input(&run.id, keeper.number, sent)).await
                {
                    sent = next;
                    keeper.input(world, number, &later);
                    keeper.input(world, next, &line);
                    continue;
                }
                let number = if world.has(Bug::RenumberInput) { world.tasks.now() } else { number };
                keeper.input(world, number, &line);
                world.tempt(Bug::RenumberInput).await;
            }
            if !keeper.alive.get() {
                return keeper.outcome.borrow().clone().unwrap_or(End::Lost("gone".into()).into());
            }
            world.tasks.wait(&interrupt.bell, NEVER).await;
        }
    }

    pub async fn relay(&self, id: &str) {
        if let Ok(Ok(_)) =
            self.transact(|tx| tx.relay(&id.into(), &format!("Words of {id:.12}"))).await
        {
            self.world.note("relayed posts", format_args!("{id:.12}"));
        }
    }

    pub(super) async fn clean_up(&self, id: &RunId) {
        let run = self.retry(|tx| tx.known(id)).await;
        if run.job.is_some() {
            self.retry(|tx| tx.amend(id, |run| run.is_collected = true)).await;
            return self.tell(id, Event::CleanedUp).await;
        }
        let disable = async || {
            let now = self.transact(|tx| Ok(tx.server_date(&PROJECT.into()) / 1000)).await?;
            let later = logins::disabled_at(&run, now);
            if let Err(stored) = self.offer_login(&run, false, later).await? {
                let again = self.offer_login(&run, false, later.max(stored) + 1).await?;
                ensure!(again.is_ok(), "the user cannot be changed");
            }
            Ok(())
        };
        if self.world.has(Bug::DisableOnlyOnce) {
            // That bug shows only if the server is away.
            self.world.outage_until.set(self.world.tasks.now() + 1000);
            let _ = disable().await;
        } else {
            self.until_done(disable).await;
        }
        self.tell(id, Event::CleanedUp).await;
    }
}
