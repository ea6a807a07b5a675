//! The model's watch on the branches: `project/triggers.rs`.

use std::rc::Rc;

use anyhow::Result;

use super::{Bug, Node};
use crate::executor::NEVER;
use crate::server;
use crate::world::PROJECT;

const SETTLE: i64 = 1000;
const LONGEST_SLEEP: i64 = 60_000;

impl Node {
    pub(super) async fn watch(self: Rc<Self>) {
        let world = &self.world;
        if !world.has(Bug::NoLookAtStart) {
            self.to_trigger.ring();
        }
        let due = async || self.transact(|tx| tx.triggers_due(&PROJECT.into())).await;
        let mut next = self.until_done(due).await;
        loop {
            if next != Some(0) && !world.watching.replace(true) {
                world.watching_since.set(world.host_date());
            }
            let wait = next.map_or(NEVER, |at| (at - world.host_date()).clamp(0, LONGEST_SLEEP));
            let news =
                world.tasks.wait(&self.to_trigger, world.tasks.now().saturating_add(wait)).await;
            let attempt = async || {
                if news || due().await?.is_some_and(|at| at <= world.host_date()) {
                    while self.look_at_branches().await? && !world.has(Bug::ForgetWaitingBranches) {
                        world.tasks.sleep(SETTLE).await;
                    }
                }
                due().await
            };
            next = self.until_done(attempt).await;
        }
    }

    /// Returns whether a branch has to wait for its turn.
    async fn look_at_branches(&self) -> Result<bool> {
        let world = &self.world;
        let mut leaves = world.request(|it| it.server.borrow().branches.open_leaves()).await?;
        if world.has(Bug::LookAtHalfAPush) && world.watching.get() && world.one_in(2) {
            leaves.retain(|it| it.branch == "trunk");
        }
        if world.has(Bug::OldestLeafFirst) {
            leaves.reverse();
        }
        let users = world.request(|_| server::users()).await?;
        self.transact(|tx| tx.pull_triggers(&PROJECT.into(), &leaves, &users)).await
    }
}
