//! A pull that the operator asks for.

use anyhow::{Context, Result};
use futures_util::FutureExt;
use ocx_core::ids::RunId;
use ocx_protocol::image::{Reference, Version};
use tokio::sync::{Mutex, watch};

use crate::images::pull::Pull;
use crate::images::{Listed, Tag};
use crate::run::Runner;

/// They share their directories.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

async fn alone<T>(runner: &Runner, work: impl AsyncFnOnce(&Pull<'_>) -> Result<T>) -> Result<T> {
    let _alone = ONE_AT_A_TIME.lock().await;
    let config = runner.config.get();
    let janitor = &runner.janitor;
    let nobody = RunId::default();
    let make_room = |need| janitor.make_room(&nobody, need).map(drop).boxed_local();
    let pull = Pull {
        images: &janitor.images,
        config: &config,
        label: "operator".into(),
        scratch: config.paths().images().join(".pull"),
        keeper: config.state.join("pull"),
        log: None,
        time: config.step_wall.0,
        stop: watch::channel(false).1,
        make_room: &make_room,
        looked_up: Default::default(),
    };
    let done = work(&pull).await;
    pull.end().await.and(done)
}

/// Deletes what a pull has left that was killed with an earlier coordinator.
pub async fn clear_up(runner: &Runner) {
    if let Err(error) = alone(runner, async |_| Ok(())).await {
        tracing::warn!("cannot delete what an earlier pull has left: {error:#}");
    }
}

/// Looks `name` up, and stores its image unless the node has it.
pub async fn pull(runner: &Runner, name: &str) -> Result<Vec<Listed>> {
    let image: Reference = name.parse()?;
    let images = &runner.janitor.images;
    let pulled = alone(runner, async |pull| {
        let digest = pull.look_up(&image, false).await?;
        let lock = images.lock(&image.at(&digest), None).await?;
        let stored = match images.find(&lock) {
            Some(stored) => stored,
            None => pull.fetch(&lock, &image, &digest).await?,
        };
        if let Version::Tag(_) = image.version() {
            images.set_tag(&image, &Tag { digest, failure: None })?;
        }
        Ok(vec![Listed { last_used: Some(crate::clock::date()), ..stored.into() }])
    });
    pulled.await.with_context(|| format!("image {name}"))
}
