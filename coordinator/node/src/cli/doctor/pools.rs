//! Each pool, by a trial job that goes the whole way of any other.

use anyhow::{Context, Result};

use super::context::Doctor;
use super::report::failure;
use crate::control::{ControlRequest, ask};
use crate::pools;
use crate::tasks::blocking;

impl Doctor<'_> {
    pub(super) async fn examine_pools(&self) {
        for name in self.config.pool.keys() {
            let finding = self.try_pool(name).await.map_err(|error| {
                failure(error, format!("see [pool.{name}], [workers], and pools.md in the manual"))
            });
            let passed = |host| format!("a trial job has passed on {host}");
            self.report.add(&format!("pool {name}"), finding.map(passed));
        }
    }

    /// A node that runs holds the workers' port, so it is asked to do this.
    async fn try_pool(&self, name: &str) -> Result<String> {
        let config = self.config.clone();
        if ocx_inside::sockets::connect(&config.paths().control()).is_err() {
            let trial = pools::trial_without_a_node(config, name);
            return tokio::task::LocalSet::new().run_until(trial).await;
        }
        let request = ControlRequest::Trial(name.to_owned());
        blocking(move || ask(&config, &request)?.trial_host.context("the node named no host")).await
    }
}
