//! A worker's life: claiming its job, carrying it out, and leaving nothing.

use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use ocx_core::config::Config;
use ocx_core::ids::RunId;
use ocx_core::pool::Progress;
use ocx_core::pool::wire::{HOST_VARIABLE, Hello, RELEASE, TOKEN_VARIABLE, TURNED_AWAY, VERSION};
use ocx_protocol::report::Reason;
use ocx_protocol::units::Span;

use super::job::Job;
use super::sweep::{self, Tenancy};
use crate::link::{Client, TurnedAway};
use crate::process;

/// The arguments of `worker`. Its token is in `OCX_WORKER_TOKEN`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The node's host and port
    #[arg(long, value_name = "ADDRESS")]
    node: String,
    /// The SHA-256 of the node's public key
    #[arg(long, value_name = "HEX")]
    pin: String,
    /// The id of the job's run
    #[arg(long, value_name = "ID")]
    run: String,
    /// How long to try to reach the node
    #[arg(long, value_name = "TIME", default_value = "2m")]
    lost_after: Span,
    /// What to call this host [default: its name]
    #[arg(long, env = HOST_VARIABLE, value_name = "NAME")]
    host: Option<String>,
}

/// Works on a host whose configuration is at `path`. A job that fails is no failure of the worker's.
pub fn work(path: &Path, options: Options) -> Result<ExitCode> {
    process::begin("worker")?;
    let Options { node, pin, run, lost_after, host } = options;
    ensure!(ocx_protocol::run::is_plain_name(&run), "--run: {run:?} is not a run's id");
    let token = std::env::var(TOKEN_VARIABLE)
        .with_context(|| format!("{TOKEN_VARIABLE}; a node's pool starts this command"))?;
    let config = sweep::claim_state(path)?;
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(anyhow::Error::msg)?;
    let hello = Hello {
        speaks: vec![VERSION],
        release: RELEASE.into(),
        run: run.into(),
        token,
        key: hex::encode(key),
        host: host.unwrap_or(nix::unistd::gethostname()?.to_string_lossy().into()),
    };
    let id = hello.run.clone();
    let node = Rc::new(Client::new(node, pin, hello, lost_after)?);
    match process::run_tasks(claim_and_run(path, config, &id, &node)) {
        Err(error) if error.is::<TurnedAway>() && !node.has_claimed() => {
            eprintln!("ocx-node: {error}");
            Ok(TURNED_AWAY.into())
        }
        done => done.map(|()| ExitCode::SUCCESS),
    }
}

async fn claim_and_run(path: &Path, config: Config, id: &RunId, node: &Rc<Client>) -> Result<()> {
    let mut tenancy = None;
    let begin = async {
        let assignment = node.job().await?;
        tenancy = Some(Tenancy::begin(path, &config, id).await?);
        Job::begin(config.clone(), id, &assignment, node).await
    };
    let done = match node.unless_cut_off(begin).await {
        Ok(job) => job.carry_out().await,
        Err(error) => {
            let end = Some(Reason::failed(format!("{error:#}")));
            if node.has_claimed() {
                // The node also learns of it from its engine, or from the silence.
                let _ =
                    node.unless_cut_off(node.report(Progress { end, ..Progress::default() })).await;
            }
            Err(error)
        }
    };
    match tenancy {
        Some(tenancy) => done.and(tenancy.end(&config).await),
        None => done,
    }
}
