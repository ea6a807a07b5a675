//! A pull that the operator asks for.

use anyhow::{Context, Result};
use futures_util::FutureExt;
use ocx_core::ids::RunId;
use ocx_protocol::image::{Reference, Version};
use tokio::sync::{Mutex, watch};

use crate::images::Listed;
use crate::images::pull::Pull;
use crate::run::Runner;

/// They share one scratch directory, so that each clears up after one that was killed.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

/// Looks `name` up, and stores its image unless the node has it.
pub async fn pull(runner: &Runner, name: &str) -> Result<Vec<Listed>> {
    let (config, janitor, nobody) = (runner.config.get(), &runner.janitor, RunId::default());
    let (image, images): (Reference, _) = (name.parse()?, &janitor.images);
    let _alone = ONE_AT_A_TIME.lock().await;
    let make_room = |need| janitor.make_room(&nobody, need).map(drop).boxed_local();
    let pull = Pull {
        images,
        config: &config,
        label: "operator".into(),
        scratch: config.paths().images().join(".pull"),
        keeper: config.state.join("pull"),
        log: None,
        time: config.step_wall.0,
        stop: watch::channel(false).1,
        make_room: &make_room,
    };
    let pulled = async {
        let is_tag = matches!(image.version(), Version::Tag(_));
        let tag = if is_tag { Some(images.lock(&image, None).await) } else { None };
        let digest = pull.look_up(&image, false).await?;
        let lock = images.lock(&image.at(&digest), None).await;
        let stored = match images.find(&lock) {
            Some(stored) => stored,
            None => pull.fetch(&lock, &image, &digest).await?,
        };
        tag.iter().try_for_each(|tag| images.set_tag(tag, &digest))?;
        anyhow::Ok(vec![Listed { last_used: Some(crate::clock::date()), ..stored.into() }])
    };
    pulled.await.with_context(|| format!("image {name}"))
}
