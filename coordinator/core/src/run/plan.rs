//! What a run comes to on this node, or why the configuration does not allow it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use ocx_fossil::Checkin;
use ocx_protocol::run::{Network, Run, Sandbox, Step};
use ocx_protocol::values::{Context, Resolved, resolve};
use ocx_protocol::{Refusal, quoted};

use crate::config::{Config, PatternFile, UserConfig};
use crate::ids::{ProjectName, RunId};
use crate::jail::image::{self, Root};
use crate::run::job;
use crate::run::machine::Rules;
use crate::run::program::Program;
use crate::run::record::Record;
use crate::run::terms::Terms;

/// A run whose values are replaced.
#[derive(Clone, Debug)]
pub struct Plan {
    pub id: RunId,
    pub project: ProjectName,
    pub run: Run,
    pub values: BTreeMap<String, String>,
    /// What it was admitted on.
    pub terms: Terms,
    /// Whether it is a job: each of its commands is a turn, and its caches lie in its workspace.
    pub is_job: bool,
    /// The pool of such a job, if it does not run here.
    pub pool: Option<String>,
    /// Its image, if it names one. Until the run is prepared, this is the default.
    pub image: Option<Root>,
}

impl Plan {
    /// Plans a new run, on the terms in force.
    pub fn resolve(
        config: &Config,
        project: &ProjectName,
        id: &RunId,
        run: &Run,
    ) -> Result<Self, Refusal> {
        let terms = Terms::of(config, project, &run.process.user);
        Self::on_terms(config, terms, project, id, run, None)
    }

    /// Plans a job. The node has written its message in full, so nothing in it is replaced.
    pub fn of_job(config: &Config, project: &ProjectName, id: &RunId, run: &Run) -> Self {
        let mut values = BTreeMap::from([("workspace".to_owned(), job::WORKSPACE.to_owned())]);
        for step in &run.workspace {
            match step {
                Step::Clone { into } => values.extend([("clone".into(), into.clone())]),
                Step::Checkout { of, into } => {
                    values.extend([("checkin".into(), of.clone()), ("tree".into(), into.clone())]);
                }
                _ => {}
            }
        }
        let terms = Terms::of(config, project, &run.process.user);
        Self {
            id: id.clone(),
            project: project.clone(),
            run: run.clone(),
            values,
            terms,
            is_job: true,
            pool: None,
            image: run.image().map(|_| Root::default()),
        }
    }

    /// Plans a run like those that a named command will start.
    pub fn of_pattern(
        config: &Config,
        project: &ProjectName,
        pattern: PatternFile<'_>,
    ) -> Result<Self, Refusal> {
        Self::resolve(config, project, &"0".repeat(64).into(), pattern.run)
    }

    /// Plans an admitted run, on its own terms. Until its checkout is done, `checkin` is unknown.
    pub fn of(
        config: &Config,
        record: &Record,
        run: &Run,
        checkin: Option<&Checkin>,
    ) -> Result<Self, Refusal> {
        let Record { project, id, .. } = record;
        let terms = record.terms(config);
        let plan = match record.job {
            Some(_) => {
                let pool = record.pool().map(str::to_owned);
                Self { terms, pool, ..Self::of_job(config, project, id, run) }
            }
            None => Self::on_terms(config, terms, project, id, run, checkin)?,
        };
        if plan.workspace() != record.workspace.as_deref() {
            let problem = "the node's state has moved since this was posted; post it anew";
            return Err(Refusal::new("workspace", problem));
        }
        Ok(Self { image: record.image.clone().or(plan.image), ..plan })
    }

    fn on_terms(
        config: &Config,
        terms: Terms,
        project: &ProjectName,
        id: &RunId,
        run: &Run,
        checkin: Option<&Checkin>,
    ) -> Result<Self, Refusal> {
        let context = Context {
            root: config.paths().work().display().to_string(),
            project: terms.project.to_string(),
            run: id.to_string(),
            release: run.image().map_or(config.release.as_str(), |_| image::BIN).to_owned(),
            checkin: checkin.map(Checkin::to_string),
        };
        let Resolved { run, values } = resolve(run, &context)?;
        let id = id.clone();
        let project = project.clone();
        let image = run.image().map(|_| Root::default());
        Ok(Self { id, project, run, values, terms, is_job: false, pool: None, image })
    }

    /// Checks all that is asked of a new run.
    pub fn validate(&self, config: &Config) -> Result<(), Refusal> {
        self.validate_grants(config)?;
        check_limits(config, &self.run)?;
        check_workspace_at(config, &self.run)?;
        self.globs(&self.run.process.keep.files).map(drop)
    }

    /// Checks that its user is granted all that it would be given. This is asked again before each of
    /// its commands, so that a reload can take a grant away.
    pub fn validate_grants(&self, config: &Config) -> Result<(), Refusal> {
        let run = &self.run;
        let Some(user) = self.user(config) else {
            let problem = format!("{} is not a user of this node", quoted(&run.process.user));
            return Err(Refusal::new("process.user", problem));
        };
        if let Some(pool) = self.pool.as_ref().filter(|pool| !user.pools.contains(pool)) {
            let problem = format!("this node no longer lets jobs run in {}", quoted(pool));
            return Err(Refusal::new("pool", problem));
        }
        match &run.sandbox {
            Some(sandbox) => {
                check_homes(sandbox, &run.process.user, user)?;
                check_image(sandbox, &run.process.user, user)?;
            }
            None => check_unconfined(config, run)?,
        }
        if user.push_branches.is_some() && (self.has_password() || run.sandbox.is_none()) {
            let name = quoted(&run.process.user);
            let limit = "may push only to its push_branches";
            return Err(match run.sandbox {
                None => Refusal::new("sandbox", format!("missing, and {name} {limit}; add one")),
                Some(_) => {
                    Refusal::new("workspace", format!("by now {name} {limit}; post it anew"))
                }
            });
        }
        Program::all(run).try_for_each(|command| check_command(run, &command, user))
    }

    /// What the configuration grants the run's user.
    pub fn user<'c>(&self, config: &'c Config) -> Option<&'c UserConfig> {
        config.project.get(&self.project)?.user.get(&self.run.process.user)
    }

    /// The workspace on the host: the path of the `directory` step.
    pub fn workspace(&self) -> Option<&str> {
        self.run.workspace.iter().find_map(|step| match step {
            Step::Directory { at } => Some(at.as_str()),
            _ => None,
        })
    }

    /// The workspace as the run sees it. The values, and the message's other paths, go by this.
    pub fn workspace_in_jail(&self) -> Option<&str> {
        self.values.get("workspace").map(String::as_str)
    }

    /// Where the host has what the run sees at `path`; `None` if that is outside the workspace.
    pub fn on_host(&self, path: &str) -> Option<String> {
        let inside = Path::new(path).strip_prefix(self.workspace_in_jail()?).ok()?;
        let whole: PathBuf = Path::new(self.workspace()?).join(inside).components().collect();
        Some(whole.display().to_string())
    }

    /// Whether the run gets a login of its own.
    pub fn has_login(&self) -> bool {
        let closed = self.run.sandbox.as_ref().is_some_and(|it| it.network == Network::Closed);
        self.run.workspace.contains(&Step::Password) && !closed || self.syncs_through_node()
    }

    /// Whether the node keeps that login's password, and passes on what the run may push.
    pub fn syncs_through_node(&self) -> bool {
        self.run.workspace.contains(&Step::Password) && self.terms.push_branches.is_some()
    }

    /// Whether the run's clone holds that password.
    pub fn has_password(&self) -> bool {
        self.has_login() && !self.syncs_through_node()
    }

    pub fn command(&self, turn: u64) -> Program {
        let step = usize::try_from(turn.saturating_sub(1)).ok().filter(|_| self.is_job);
        let step = step.and_then(|index| Program::steps(&self.run).nth(index));
        let command = step.unwrap_or_else(|| Program::process(&self.run));
        Program { reads: command.reads && !self.is_job, ..command }
    }

    /// What people call a cache. A job's has a name of the node's making.
    pub fn cache_label<'a>(&self, name: &'a str, at: &'a str) -> &'a str {
        if self.is_job { at } else { name }
    }

    /// Whether any of its commands has a secret or a service.
    pub fn has_secrets(&self) -> bool {
        Program::all(&self.run).any(|it| !it.secrets.is_empty() || !it.services.is_empty())
    }

    /// Each home on the host, with the path of its copy in the jails.
    pub fn homes(&self) -> Vec<(&str, String)> {
        let homes = self.run.sandbox.iter().flat_map(|sandbox| &sandbox.homes);
        let copy = |source: &str| {
            let copy =
                Path::new(self.run.process.env.get("HOME")?).join(Path::new(source).file_name()?);
            Some(copy.components().collect::<PathBuf>().display().to_string())
        };
        homes.filter_map(|source| Some((source.as_str(), copy(source)?))).collect()
    }

    /// The name of each cache, with its path in the jails.
    pub fn caches(&self) -> impl Iterator<Item = (&str, &str)> {
        self.run.workspace.iter().filter_map(|step| match step {
            Step::Cache { name, at } => Some((name.as_str(), at.as_str())),
            _ => None,
        })
    }

    /// The directory, as jails see it, below which files are kept under their paths.
    pub fn kept_root(&self) -> Option<&str> {
        if self.is_job { Some(&self.run.process.cwd) } else { self.workspace_in_jail() }
    }

    /// Globs such as `keep.files`, for paths relative to [`Self::kept_root`].
    pub fn globs(&self, list: &[String]) -> Result<GlobSet, Refusal> {
        let process = &self.run.process;
        let mut globs = Vec::new();
        let wrong = |at: &str, why: globset::Error| {
            Refusal::new(
                format!("process.keep.files{at}"),
                format!("{}; write a glob such as \"out/**/*.deb\"", why.kind()),
            )
        };
        for (index, glob) in list.iter().enumerate() {
            let whole: PathBuf = Path::new(&process.cwd).join(glob).components().collect();
            let inside = whole.strip_prefix(self.kept_root().unwrap_or("/")).unwrap_or(&whole);
            let glob = GlobBuilder::new(&inside.to_string_lossy()).literal_separator(true).build();
            globs.push(glob.map_err(|why| wrong(&format!("[{index}]"), why))?);
        }
        GlobSet::new(globs).map_err(|why| wrong("", why))
    }

    /// Why the run's copies of its caches will not be saved, even if it passes.
    pub fn why_caches_not_saved(&self, run: &Record) -> Option<String> {
        match &run.branch {
            _ if self.run.process.session => Some("this is a session".into()),
            _ if run.job.as_ref().is_some_and(|job| job.saves_no_cache) => Some(
                "a job that needs trust gets what this one keeps, and the check-in is not trusted"
                    .into(),
            ),
            Some(branch) if self.terms.cache_branches.hold(branch) => {
                // Anyone else could name a trusted branch and run a command of their own.
                (!run.trusted).then(|| "only admins may save them".into())
            }
            Some(branch) => {
                Some(format!("the node's cache_branches do not include {}", quoted(branch)))
            }
            None => Some("this run checks no branch out".into()),
        }
    }

    /// What the state machine needs to know.
    pub fn rules(&self, config: &Config) -> Rules {
        let Run { limits, process, sandbox, .. } = &self.run;
        Rules {
            session: process.session.then_some(process.deliveries),
            steps: if self.is_job { Program::all(&self.run).count() as u64 } else { 0 },
            wall: limits.wall.unwrap_or(config.limits.default_wall()),
            turn_wall: limits.turn_wall,
            idle: limits.idle,
            max_turns: limits.max_turns,
            pause_after: config.pause_after,
            stdout_when: process.keep.stdout_when,
            stderr_when: process.keep.stderr_when,
            outlives_node: sandbox.as_ref().is_some_and(|sandbox| !sandbox.ends_with_node),
            needs_clean_up: self.has_login()
                || !self.homes().is_empty()
                || self.caches().next().is_some()
                || !process.keep.files.is_empty()
                || self.has_secrets(),
        }
    }
}

fn check_command(run: &Run, command: &Program, user: &UserConfig) -> Result<(), Refusal> {
    let name = quoted(&run.process.user);
    if command.network == Network::Host && !user.network && run.sandbox.is_some() {
        let problem = format!(
            "true, but this node does not give {name} the host's network; use false or a list of \
             hosts, or ask its operator to set network = true for that user"
        );
        return Err(Refusal::new(command.network_field(), problem));
    }
    let lacks = |field: String, found: &dyn Display, key: &str| {
        let found = quoted(&found.to_string());
        Refusal::new(
            field,
            format!(
                "{found} is not in the {key} that this node gives {name}; ask its operator to add it"
            ),
        )
    };
    for (index, host) in command.asked_hosts().iter().flatten().enumerate() {
        if !user.allow_hosts.iter().any(|granted| granted.covers(host)) {
            return Err(lacks(
                format!("{}.allow[{index}]", command.network_field()),
                host,
                "allow_hosts",
            ));
        }
    }
    if let Some((index, secret)) =
        command.secrets.iter().enumerate().find(|(_, it)| !user.secrets.contains_key(*it))
    {
        return Err(lacks(format!("{}.secrets[{index}]", command.field()), secret, "secrets"));
    }
    match command.services.keys().find(|service| !user.service.contains_key(*service)) {
        Some(service) => Err(lacks(format!("{}.services", command.field()), service, "services")),
        None => Ok(()),
    }
}

fn check_homes(sandbox: &Sandbox, name: &str, user: &UserConfig) -> Result<(), Refusal> {
    for (index, home) in sandbox.homes.iter().enumerate() {
        if !user.homes.iter().any(|allowed| allowed.as_str() == home) {
            let problem = format!(
                "{} is not among the homes that this node gives {}; ask its operator to list it",
                quoted(home),
                quoted(name)
            );
            return Err(Refusal::new(format!("sandbox.homes[{index}]"), problem));
        }
    }
    Ok(())
}

fn check_image(sandbox: &Sandbox, name: &str, user: &UserConfig) -> Result<(), Refusal> {
    let name = quoted(name);
    if let Some(image) = sandbox.image.as_ref().filter(|image| !user.allows_image(image)) {
        let problem = format!(
            "{} is not among the images that this node gives {name}; ask its operator to add it",
            quoted(image)
        );
        return Err(Refusal::new("sandbox.image", problem));
    }
    if !sandbox.packages.is_empty() && !user.has_network() {
        let problem = format!(
            "this node gives {name} no network to fetch them with; ask its operator to list the \
             image's mirrors in allow_hosts"
        );
        return Err(Refusal::new("sandbox.packages", problem));
    }
    Ok(())
}

/// The workspace may not take the place of what this node shows in jails.
fn check_workspace_at(config: &Config, run: &Run) -> Result<(), Refusal> {
    let Some(at) = run.workspace_at() else { return Ok(()) };
    let mut shown = config.always_read_only.iter().chain([&config.release]).chain(&config.fossil);
    let Some(other) = shown.find(|it| it.starts_with(at) || Path::new(at).starts_with(&***it))
    else {
        return Ok(());
    };
    let problem = format!(
        "{} overlaps {}, which this node shows in jails; choose another path",
        quoted(at),
        quoted(other.as_str())
    );
    Err(Refusal::new("sandbox.workspace_at", problem))
}

fn check_unconfined(config: &Config, run: &Run) -> Result<(), Refusal> {
    if !config.unconfined {
        let problem =
            format!("missing, and {} runs nothing unconfined; add a sandbox", config.name);
        return Err(Refusal::new("sandbox", problem));
    }
    let limits = &run.limits;
    for (field, named) in [
        ("limits.memory", limits.memory.is_some()),
        ("limits.pids", limits.pids.is_some()),
        ("limits.cpus", limits.cpus.is_some()),
    ] {
        if named {
            let problem = "cannot be enforced on an unconfined run; add a sandbox, or leave it out";
            return Err(Refusal::new(field, problem));
        }
    }
    Ok(())
}

fn check_limits(config: &Config, run: &Run) -> Result<(), Refusal> {
    fn within<T: PartialOrd + Display>(
        field: &str,
        named: Option<T>,
        max: Option<T>,
    ) -> Result<(), Refusal> {
        match named.zip(max) {
            Some((named, max)) if named > max => Err(Refusal::new(
                field,
                format!("{named} is above this node's ceiling; ask for {max} or less"),
            )),
            _ => Ok(()),
        }
    }
    let named = &run.limits;
    let max = &config.limits.max;
    within("limits.wall", named.wall, Some(config.limits.max_wall()))?;
    within("limits.memory", named.memory, max.memory)?;
    within("limits.pids", named.pids, max.pids.map(Into::into))?;
    within("limits.cpus", named.cpus, max.cpus)
}
