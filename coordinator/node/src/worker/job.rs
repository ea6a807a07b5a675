//! A worker's one run, from its assignment to its end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use nix::sys::memfd::{MFdFlags, memfd_create};
use ocx_core::config::Config;
use ocx_core::ids::RunId;
use ocx_core::pool::Assignment;
use ocx_core::run::machine::{Event, Phase};
use ocx_protocol::report::{Limit, Reason};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::reports::Reports;
use crate::link::Client;
use crate::run::space::Space;
use crate::run::{Runner, dispatch, floor};
use crate::store::AfterCommit;

/// How long a job waits for room on this host, before the node is left to try another.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub struct Job {
    runner: Rc<Runner>,
    node: Rc<Client>,
    id: RunId,
    /// Touched when the run has changed, and true once it has ended.
    changes: watch::Receiver<bool>,
    /// In memory, where the configuration finds them.
    _secrets: Vec<File>,
}

impl Job {
    /// Starts the run, on a host whose own configuration is `host`.
    pub async fn begin(
        host: Config,
        id: &RunId,
        assignment: &Assignment,
        node: &Rc<Client>,
    ) -> Result<Self> {
        let mut secrets = Vec::new();
        let mut paths = BTreeMap::new();
        for (name, value) in &assignment.secrets {
            let mut file = File::from(memfd_create("secret", MFdFlags::MFD_CLOEXEC)?);
            file.write_all(value.as_bytes())?;
            paths.insert(name.clone(), format!("/proc/self/fd/{}", file.as_raw_fd()).into());
            secrets.push(file);
        }
        let config = assignment.config(host, paths)?;
        let request = assignment.request(&config, id);
        let (runner, mut to_do) = Runner::for_one(config, request, Some(node.clone())).await?;
        let (changed, changes) = watch::channel(false);
        let own = runner.clone();
        spawn_local(async move {
            while let Some(after) = to_do.recv().await {
                let mut has_ended = false;
                match after {
                    AfterCommit::Work(run, work) => dispatch::work(&own, &run, work),
                    AfterCommit::Changed(run) => has_ended = !run.is_live(),
                    _ => {}
                }
                changed.send_modify(|ended| *ended |= has_ended);
            }
        });
        let node = node.clone();
        let id = id.clone();
        Ok(Self { runner, node, id, changes, _secrets: secrets })
    }

    /// Reports until the node has all of the run. If the node is lost or wants no more, it ends the run.
    pub async fn carry_out(mut self) -> Result<()> {
        let Self { runner, node, id, .. } = &self;
        let reports = Reports { runner, node, id }.until_the_end(self.changes.clone());
        let done = tokio::select! {
            done = node.unless_cut_off(reports) => done,
            Err(error) = self.end_if_told() => Err(error),
            () = self.end_without_room() => Ok(()),
            () = self.spare_images() => Ok(()),
            () = floor::guard(&runner.janitor) => Ok(()),
        };
        self.end(Reason::Lost { why: "the node is gone".into() }).await;
        let _ = self.changes.wait_for(|ended| *ended).await;
        let images = &self.runner.janitor.images;
        images.release();
        done.and(images.trim().await)
    }

    async fn end(&self, reason: Reason) {
        self.runner.store.tell(&self.id, Event::End(reason)).await;
    }

    /// As when its host is drained. From here on these signals never kill this process.
    async fn end_if_told(&self) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        self.end(Reason::Lost { why: "its worker was told to end".into() }).await;
        Ok(())
    }

    /// Deletes unused images while the disk is low. Never returns.
    async fn spare_images(&self) {
        let Runner { config, janitor, .. } = &*self.runner;
        loop {
            let is_low = Space::now(&config.get()).is_ok_and(|space| space.is_low());
            if !is_low || !janitor.images.evict(None, 1).await.is_ok_and(|gone| !gone.is_empty()) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Never returns.
    async fn end_without_room(&self) {
        loop {
            tokio::time::sleep(WAIT_FOR_ROOM).await;
            if self.runner.store.record(&self.id).await.state.phase == Phase::Waiting {
                self.end(Reason::Budget { limit: Limit::Disk }).await;
            }
        }
    }
}
