//! All that a worker is told of its job, and the run that it makes of that.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use ocx_fossil::{Checkin, Leaf};
use ocx_protocol::run::{Process, Run, Sandbox, Step};
use ocx_protocol::units::Span;
use serde::{Deserialize, Serialize};

use crate::config::{CiConfig, Config, ProjectConfig, UserConfig};
use crate::ids::{ProjectName, RunId};
use crate::jail::SYSTEM;
use crate::run::admission::{RunRequest, Source};
use crate::run::job::{JobRun, WORKSPACE};
use crate::run::plan::Plan;
use crate::run::record::Record;
use crate::run::terms::Terms;

/// One job. A worker refuses a field that it does not know, since that may be a limit.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assignment {
    pub node: String,
    pub name: String,
    pub checkin: Checkin,
    pub branch: String,
    pub message: Run,
    /// The names of its steps.
    pub steps: Vec<String>,
    pub publish: Vec<String>,
    /// The directory in which that is done.
    pub publish_in: Option<String>,
    /// Whether it lacks the trust to save its caches.
    pub saves_no_cache: bool,
    /// What it was admitted on.
    pub terms: Terms,
    /// Whether its user has the host's network.
    pub network: bool,
    /// The hosts that its user may reach.
    pub allow_hosts: Vec<String>,
    /// The variables of the project's jobs.
    pub env: BTreeMap<String, String>,
    /// The values of the secrets that it names.
    pub secrets: BTreeMap<String, String>,
    /// How long it goes on without the node.
    pub lost_after: Span,
}

impl std::fmt::Debug for Assignment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Assignment").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Assignment {
    /// That of a claimed run, which is granted all that it asks for.
    pub fn of(
        config: &Config,
        run: &Record,
        plan: &Plan,
        secrets: BTreeMap<String, String>,
    ) -> Option<Self> {
        let job = run.job.as_ref()?;
        let user = plan.user(config)?;
        let ci = config.project.get(&run.project)?.ci.as_ref()?;
        let mut message = plan.run.clone();
        message.limits.wall = Some(run.state.rules.wall);
        Some(Self {
            node: config.name.clone(),
            name: job.name.clone(),
            checkin: run.checkin.clone()?,
            branch: run.branch.clone()?,
            message,
            steps: job.steps.iter().map(|step| step.name.clone()).collect(),
            publish: job.publish.clone(),
            publish_in: ci.publish.clone(),
            saves_no_cache: job.saves_no_cache,
            terms: plan.terms.clone(),
            network: user.network,
            allow_hosts: user.allow_hosts.iter().map(ToString::to_string).collect(),
            env: ci.env.clone(),
            secrets,
            lost_after: job.worker.as_ref()?.lost_after,
        })
    }

    /// A job of no project, which writes one file in a jail.
    pub fn trial(config: &Config, lost_after: Span) -> Self {
        let sandbox = Sandbox {
            workspace_at: Some(WORKSPACE.into()),
            read_only: SYSTEM.map(str::to_owned).into(),
            read_write: vec![WORKSPACE.into()],
            proc: Some("/proc".into()),
            dev: Some("/dev".into()),
            ..Sandbox::default()
        };
        let process = Process {
            user: "doctor".into(),
            command: ["/bin/sh", "-c", ": >trial"].map(str::to_owned).into(),
            cwd: WORKSPACE.into(),
            ..Process::default()
        };
        let workspace = vec![Step::Directory { at: String::new() }];
        Self {
            node: config.name.clone(),
            name: "trial".into(),
            checkin: Checkin::default(),
            branch: String::new(),
            message: Run { workspace, sandbox: Some(sandbox), process, ..Run::default() },
            steps: vec!["trial".into()],
            publish: Vec::new(),
            publish_in: None,
            saves_no_cache: true,
            terms: Terms::of(config, &"doctor".into(), "doctor"),
            network: false,
            allow_hosts: Vec::new(),
            env: BTreeMap::new(),
            secrets: BTreeMap::new(),
            lost_after,
        }
    }

    /// Caches and prepared images go by the project's name, and a host may work for several nodes.
    pub fn project(&self) -> ProjectName {
        format!("{}+{}", self.node, self.terms.project).into()
    }

    /// The configuration that allows this job alone, on a host whose own is `host`. `secrets` are the
    /// files that hold its secrets.
    pub fn config(&self, host: Config, secrets: BTreeMap<String, PathBuf>) -> Result<Config> {
        let Terms { limits, step_wall, max_log, max_kept_files, .. } = self.terms;
        let hosts = self.allow_hosts.iter().cloned().map(TryInto::try_into);
        let user = UserConfig {
            network: self.network,
            allow_hosts: hosts.collect::<Result<_, _>>().map_err(|why| anyhow!("{why}"))?,
            secrets,
            // The node has allowed the one that the job names.
            images: vec!["*".to_owned().try_into().ok().context("no glob")?],
            cache_branches: self.terms.cache_branches.clone(),
            ..UserConfig::default()
        };
        let ci = CiConfig {
            publish: self.publish_in.clone(),
            env: self.env.clone(),
            ..CiConfig::of(self.message.process.user.clone())
        };
        Ok(Config {
            name: self.node.clone(),
            project: [(self.project(), ProjectConfig::unserved(ci, user))].into(),
            unconfined: false,
            limits,
            step_wall,
            max_log,
            max_kept_files,
            ..host
        })
    }

    /// The request for its run under that configuration. Its jails end with the worker.
    pub fn request(&self, config: &Config, id: &RunId) -> RunRequest {
        let mut run = self.message.clone();
        for step in &mut run.workspace {
            if let Step::Directory { at } = step {
                *at = config.paths().job(id).display().to_string();
            }
        }
        run.sandbox.iter_mut().for_each(|sandbox| sandbox.ends_with_node = true);
        let mut job = JobRun::new(&self.name, self.steps.iter().cloned());
        job.publish = self.publish.clone();
        job.saves_no_cache = self.saves_no_cache;
        let leaf = Leaf { branch: self.branch.clone(), checkin: self.checkin.clone() };
        RunRequest {
            id: id.clone(),
            project: self.project(),
            thread: None,
            sender: Default::default(),
            received: 0,
            date: 0,
            source: Source::Job(job.into(), leaf),
            run: Ok(run),
        }
    }
}
