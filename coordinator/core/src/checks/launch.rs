//! The run that carries out one job.

use std::collections::BTreeMap;
use std::path::Path;

use ocx_fossil::artifact::hash_of;
use ocx_fossil::{Checkin, Leaf};
use ocx_protocol::Refusal;
use ocx_protocol::pipeline::{Job, LOCAL, Script};
use ocx_protocol::run::{Keep, Limits, Network, Process, Run, Sandbox, Step, When};

use crate::config::{CiConfig, Config, UserConfig};
use crate::ids::{ProjectName, RunId};
use crate::jail::SYSTEM;
use crate::run::admission::{RunRequest, Source};
use crate::run::job::{HOME, JobRun, NEEDS, TREES, WORKSPACE, usual_variables};
use crate::run::program::shell;

/// All that a check decides about one run of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct JobOrder {
    pub id: RunId,
    pub job: Job,
    pub checkin: Checkin,
    pub branch: String,
    /// The tag that started it.
    pub tag: Option<String>,
    /// The runs whose kept files it gets, by their directories.
    pub needs: BTreeMap<String, RunId>,
    /// Whether it has the caches of trusted check-ins, and not those that any pusher can write.
    pub is_guarded: bool,
    pub may_save_caches: bool,
}

/// The request for the run.
pub fn request(config: &Config, project: &ProjectName, order: &JobOrder) -> RunRequest {
    let JobOrder { id, job, .. } = order;
    let served = config.project.get(project);
    let granted =
        served.and_then(|it| it.ci.as_ref().and_then(|ci| Some((ci, it.user.get(&ci.user)?))));
    let run = granted.map(|(ci, user)| {
        let workspace = config.paths().work().join(&ci.user).join("jobs").join(id.as_str());
        let tree = format!("{TREES}/{project}");
        Message { order, job, ci, user, tree }.write(&config.name, &workspace)
    });
    let steps = job.fetch.iter().chain(&job.run);
    let mut of_job = JobRun::new(&job.name, steps.map(|step| step.name.clone()));
    of_job.also = job.also.clone();
    of_job.publish = job.publish.clone();
    let pool = job.pool.as_ref().or(granted.map(|(ci, _)| &ci.pool));
    of_job.pool = pool.filter(|pool| *pool != LOCAL).cloned();
    of_job.needs = order.needs.clone();
    of_job.saves_no_cache = !order.may_save_caches;
    let leaf = Leaf { branch: order.branch.clone(), checkin: order.checkin.clone() };
    RunRequest {
        id: id.clone(),
        project: project.clone(),
        thread: None,
        sender: served.map(|it| it.login.clone()).unwrap_or_default(),
        received: 0,
        date: 0,
        source: Source::Job(of_job.into(), leaf),
        run: run.ok_or_else(|| Refusal::new("ci", "the node no longer checks this project")),
    }
}

struct Message<'a> {
    order: &'a JobOrder,
    job: &'a Job,
    ci: &'a CiConfig,
    user: &'a UserConfig,
    tree: String,
}

impl Message<'_> {
    /// Each of its commands is one step. Nothing in it is expanded, so `$$` is only text.
    fn write(&self, node: &str, workspace: &Path) -> Run {
        let Self { order, job, ci, user, tree, .. } = self;
        let mut steps = vec![Step::Directory { at: workspace.display().to_string() }];
        steps
            .extend(job.history.then(|| Step::Clone { into: format!("{WORKSPACE}/clone.fossil") }));
        steps.push(Step::Checkout { of: order.checkin.to_string(), into: tree.clone() });
        steps.extend(job.cache.iter().map(|directory| self.cache(directory)));

        let online = user.fetching();
        let usual = if job.network { online.clone() } else { Network::Closed };
        let command = |script: &Script| shell(&script.text);
        let (last, earlier) =
            job.run.split_last().map_or((None, &[][..]), |(last, it)| (Some(last), it));
        for (scripts, network) in [(&job.fetch[..], &online), (earlier, &usual)] {
            steps.extend(scripts.iter().map(|script| Step::Run {
                command: command(script),
                cwd: None,
                env: BTreeMap::new(),
                network: network.clone(),
                secrets: job.secrets.clone(),
            }));
        }
        let looks_up = user.network && (job.network || !job.fetch.is_empty());
        let shown = SYSTEM.into_iter().chain(ci.read_only.iter().map(|path| path.as_str()));
        let shown =
            shown.filter(|_| job.image.is_none()).chain(looks_up.then_some("/etc/resolv.conf"));
        let on_failure = Some(When::Failure);
        Run {
            node: node.to_owned(),
            objective: format!("{} ({:.100} at {:.12})", job.name, order.branch, order.checkin),
            workspace: steps,
            sandbox: Some(Sandbox {
                network: usual,
                ends_with_node: false,
                workspace_at: Some(WORKSPACE.into()),
                image: job.image.clone(),
                packages: job.packages.clone(),
                setup: job.setup.clone(),
                read_only: shown.map(str::to_owned).collect(),
                read_write: vec![WORKSPACE.into()],
                proc: Some("/proc".into()),
                dev: Some("/dev".into()),
                ..Sandbox::default()
            }),
            limits: Limits {
                wall: job.timeout,
                memory: job.memory,
                cpus: job.cpus,
                ..Limits::default()
            },
            process: Process {
                user: ci.user.clone(),
                command: last.map(command).unwrap_or_default(),
                cwd: tree.clone(),
                env: self.environment(),
                keep: Keep {
                    stdout_when: on_failure,
                    stderr_when: on_failure,
                    files: job.keep.clone(),
                    ..Keep::default()
                },
                secrets: job.secrets.clone(),
                ..Process::default()
            },
        }
    }

    /// Anyone who may push can write a job's caches. So one that is trusted with more has its own,
    /// and so has one that supplies it with files.
    fn cache(&self, directory: &str) -> Step {
        let is_guarded = self.order.is_guarded;
        let owner = serde_json::json!([self.job.name, directory, is_guarded]);
        let at = match directory.strip_prefix("~/") {
            Some(below) => format!("{HOME}/{below}"),
            None => format!("{}/{directory}", self.tree),
        };
        let name = format!(
            "{}{:.24}",
            crate::run::job::CACHE_PREFIX,
            hash_of(owner.to_string().as_bytes())
        );
        Step::Cache { name, at: at.trim_end_matches('/').to_owned() }
    }

    fn environment(&self) -> BTreeMap<String, String> {
        let Self { order, job, ci, .. } = self;
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let own = [
            ("OCX_JOB", job.name.as_str()),
            ("OCX_CHECKIN", &order.checkin),
            ("OCX_BRANCH", &order.branch),
            ("OCX_NEEDS", NEEDS),
        ];
        let own = own.into_iter().chain(order.tag.as_deref().map(|tag| ("OCX_TAG", tag)));
        let mut env = usual_variables(ci, &ci.user);
        // An image's own variables come before the others, which are added once it is known.
        env.retain(|name, _| job.image.is_none() || name == "HOME");
        env.extend(job.env.clone().into_iter().chain(job.matrix.clone()));
        env.extend(own.map(owned).map(|(name, value)| (name, value.replace('\0', ""))));
        env
    }
}
