//! Leaving nothing of a job on its host but images and caches, even if its worker is killed.
//!
//! A worker holds a lock for as long as its job has directories. So anyone may delete those of a job
//! whose lock is free: a small process that waits for the worker's death, or else the next worker.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use ocx_core::config::Config;
use ocx_core::ids::RunId;
use tokio::process::{Child, Command};
use tokio::task::{JoinHandle, spawn_local};

use crate::keeper::client::Keeper;
use crate::locks::{Lock, Mode};
use crate::tasks::blocking;
use crate::{process, tree};

/// Reads the host's configuration, and makes the directories that its workers share.
pub fn claim_state(path: &Path) -> Result<Config> {
    let config = Config { is_worker: true, ..crate::config::load(path)? };
    let made =
        tree::make_private(&config.paths().runs()).and_then(|()| process::make_work(&config));
    made.with_context(|| {
        format!("cannot write in {}; run the worker as its owner", config.state.display())
    })?;
    Ok(config)
}

/// One job's stay on this host.
pub struct Tenancy {
    id: RunId,
    others: JoinHandle<Result<()>>,
    _sweeper: Child,
    _lock: Lock,
}

impl Tenancy {
    /// `path` is the file that `config` came from.
    pub async fn begin(path: &Path, config: &Config, id: &RunId) -> Result<Self> {
        let _lock = Lock::take(config, id, Mode::Alone).await?;
        let mut sweeper = Command::new("/proc/self/exe");
        sweeper.arg0("ocx-node").arg("--config").arg(path).args(["sweeper", id]).env_clear();
        sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let _sweeper = sweeper.process_group(0).kill_on_drop(true).spawn()?;
        tree::make_private(&config.paths().run(id))?;
        let config = config.clone();
        let others = spawn_local(async move { abandoned(&config).await });
        Ok(Self { id: id.clone(), others, _sweeper, _lock })
    }

    pub async fn end(self, config: &Config) -> Result<()> {
        delete(config, &self.id).await?;
        self.others.await?
    }
}

/// The sweeper's main function. Its input ends when its worker does.
pub fn after_a_worker(path: &Path, id: &RunId) -> Result<()> {
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    process::begin("a sweeper")?;
    let config = claim_state(path)?;
    process::run_tasks(async {
        drop(Lock::take(&config, id, Mode::Alone).await?);
        abandoned(&config).await
    })
}

/// Deletes all that dead workers have left.
async fn abandoned(config: &Config) -> Result<()> {
    for entry in fs::read_dir(config.paths().runs())? {
        let id = RunId::from(entry?.file_name().to_string_lossy().into_owned());
        if let Some(_lock) = Lock::if_free(config, &id)? {
            // One that cannot be deleted must not keep the others on disk.
            if let Err(error) = delete(config, &id).await {
                tracing::error!(run = %id, "cannot delete all that it has left: {error:#}");
            }
        }
    }
    Ok(())
}

async fn delete(config: &Config, id: &RunId) -> Result<()> {
    let paths = config.paths();
    // A keeper kills its jail once its worker is gone, which takes a moment.
    for entry in fs::read_dir(paths.run(id)).into_iter().flatten() {
        Keeper::attach(&entry?.path()).outcome().await;
    }
    // The last is what shows that there may be more.
    let all = [paths.job(id), paths.sockets(id), paths.copies(id), paths.run(id)];
    blocking(move || Ok(all.iter().try_for_each(|path| tree::remove(path))?)).await
}
