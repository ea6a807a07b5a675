//! The run that carries out one job.

use std::collections::BTreeMap;
use std::path::Path;

use ocx_fossil::artifact::hash_of;
use ocx_protocol::Refusal;
use ocx_protocol::pipeline::{Job, LOCAL, Script};
use ocx_protocol::run::{Keep, Limits, Network, Process, Run, Sandbox, Step, When};

use super::state::{Check, CheckJob};
use crate::config::{CiConfig, Config, UserConfig};
use crate::ids::{ProjectName, RunId};
use crate::jail::SYSTEM;
use crate::run::admission::{RunRequest, Source};
use crate::run::job::{HOME, JobRun, NEEDS, TREES, WORKSPACE, usual_variables};
use crate::run::program::shell;

/// The request for a new run of the check's job at `index`, whose file holds `jobs`.
pub fn request(
    (config, project): (&Config, &ProjectName),
    check: &mut Check,
    index: usize,
    jobs: &[Job],
) -> RunRequest {
    check.runs += 1;
    let seed =
        format!("job {} {project} {} {} {}", config.name, check.checkin, check.began, check.runs);
    let id = RunId::from(hash_of(seed.as_bytes()));
    check.jobs[index].run = Some(id.clone());

    let entry = &check.jobs[index];
    let served = config.project.get(project);
    let granted =
        served.and_then(|it| it.ci.as_ref().and_then(|ci| Some((ci, it.user.get(&ci.user)?))));
    let job = jobs.iter().find(|job| job.name == entry.name);
    let run = job.zip(granted).map(|(job, (ci, user))| {
        let workspace = config.paths().work().join(&ci.user).join("jobs").join(id.as_str());
        let tree = format!("{TREES}/{project}");
        Message { check, entry, job, ci, user, tree }.write(&config.name, &workspace)
    });
    let steps = job.iter().flat_map(|job| job.fetch.iter().chain(&job.run));
    let mut of_job = JobRun::new(&entry.name, steps.map(|step| step.name.clone()));
    if let Some(job) = job {
        of_job.also = job.also.clone();
        of_job.publish = job.publish.clone();
        let pool = job.pool.as_ref().or(granted.map(|(ci, _)| &ci.pool));
        of_job.pool = pool.filter(|pool| *pool != LOCAL).cloned();
        of_job.needs = needed_files(check, job, jobs);
        of_job.saves_no_cache = entry.supplies_trusted && !entry.is_trusted && !entry.is_approved;
    }
    let leaf = ocx_fossil::Leaf { branch: check.branch.clone(), checkin: check.checkin.clone() };
    RunRequest {
        id,
        project: project.clone(),
        thread: None,
        sender: served.map(|it| it.login.clone()).unwrap_or_default(),
        received: 0,
        date: 0,
        source: Source::Job(of_job.into(), leaf),
        run: run.ok_or_else(|| Refusal::new("ci", "the node no longer checks this project")),
    }
}

/// The runs whose kept files `job` gets, by their directories.
fn needed_files(check: &Check, job: &Job, jobs: &[Job]) -> BTreeMap<String, RunId> {
    let needed = jobs.iter().filter(|it| job.needs.contains(&it.table) && !it.keep.is_empty());
    let with_run = |needed: &Job| {
        let run = check.jobs.iter().find(|entry| entry.name == needed.name)?.run.clone()?;
        let plain = |value: &str| value.replace('%', "%25").replace('/', "%2F");
        let values = needed.matrix.iter().map(|(name, value)| format!("/{name}={}", plain(value)));
        Some((format!("{}{}", needed.table, values.collect::<String>()), run))
    };
    needed.filter_map(with_run).collect()
}

struct Message<'a> {
    check: &'a Check,
    entry: &'a CheckJob,
    job: &'a Job,
    ci: &'a CiConfig,
    user: &'a UserConfig,
    tree: String,
}

impl Message<'_> {
    /// Each of its commands is one step. Nothing in it is expanded, so `$$` is only text.
    fn write(&self, node: &str, workspace: &Path) -> Run {
        let Self { check, job, ci, user, tree, .. } = self;
        let mut steps = vec![Step::Directory { at: workspace.display().to_string() }];
        steps
            .extend(job.history.then(|| Step::Clone { into: format!("{WORKSPACE}/clone.fossil") }));
        steps.push(Step::Checkout { of: check.checkin.to_string(), into: tree.clone() });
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
            objective: format!("{} ({:.100} at {:.12})", job.name, check.branch, check.checkin),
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
        let is_guarded = self.entry.needs_trust || self.entry.supplies_trusted;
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
        let Self { check, entry, job, ci, .. } = self;
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let own = [
            ("OCX_JOB", job.name.as_str()),
            ("OCX_CHECKIN", &check.checkin),
            ("OCX_BRANCH", &check.branch),
            ("OCX_NEEDS", NEEDS),
        ];
        let own = own.into_iter().chain(entry.tag.as_deref().map(|tag| ("OCX_TAG", tag)));
        let mut env = usual_variables(ci, &ci.user);
        // An image's own variables come before the others, which are added once it is known.
        env.retain(|name, _| job.image.is_none() || name == "HOME");
        env.extend(job.env.clone().into_iter().chain(job.matrix.clone()));
        env.extend(own.map(owned).map(|(name, value)| (name, value.replace('\0', ""))));
        env
    }
}
