//! `ocx-node serve`: starting, reloading and shutting down.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_local;

use super::desk::Desk;
use super::ports::Ports;
use super::project::Project;
use super::{Node, check, feed, janitor, operator, triggers};
use crate::clock;
use crate::keeper::GRACE;
use crate::store::{Hold, Record, Store};
use ocx_core::config::Config;
use ocx_core::machine::{Event, Phase};

/// How long a shutdown waits for its last posts to reach their servers. The rest go at the next start.
const LAST_POSTS: Duration = Duration::from_secs(3);
/// How long systemd waits for a start that is in trouble.
const TROUBLED_START: Duration = Duration::from_secs(10);

/// Serves until SIGTERM or SIGINT.
pub fn serve(config_path: &Path) -> Result<()> {
    let config = Arc::new(crate::config::load(config_path)?);
    ensure!(
        !nix::unistd::geteuid().is_root(),
        "serve does not run as root; run it as the user that the jailer's policy names as \
         coordinator_user"
    );
    umask(Mode::from_bits_truncate(0o077));
    // Each connection through a run's proxy takes two descriptors.
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(65_536).max(soft), hard)?;
    let _lock = claim_state(&config)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = tokio::task::LocalSet::new().block_on(&runtime, run(config_path, config));
    runtime.shutdown_background();
    served
}

/// Makes the state directory, and takes the lock that only one coordinator can hold.
fn claim_state(config: &Config) -> Result<File> {
    let (paths, state) = (config.paths(), config.state.display());
    let open = || {
        crate::tree::make_private(&paths.work())?;
        // A process can leave a setuid file in its workspace, so nobody else may reach one.
        fs::set_permissions(paths.work(), PermissionsExt::from_mode(0o700))?;
        File::create(paths.lock())
    };
    let lock = open().with_context(|| {
        format!("cannot write in {state}; make it this user's own, or change `state`")
    })?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another coordinator is already using {state}; stop it first")
        }
        locked => locked.with_context(|| format!("cannot lock {state}"))?,
    }
    Ok(lock)
}

async fn run(config_path: &Path, config: Arc<Config>) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut stop =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let store = Store::open(&config.paths().store(), config.clone())?;
    let boot_id =
        fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?;
    let clock = store.clock(&boot_id, clock::date() - clock::since_boot())?;
    let mut fresh = [0; 32];
    getrandom::fill(&mut fresh).map_err(anyhow::Error::msg)?;
    let secret = store.secret(&hex::encode(fresh))?.into();
    let control = ocx_client::sockets::listen(&config.paths().control())
        .context("cannot make the control socket")?;
    let (jobs, mut to_do) = tokio::sync::mpsc::unbounded_channel();
    let node = Rc::new(Node {
        config: config.into(),
        config_path: config_path.to_owned(),
        desk: Desk::open(store, clock, jobs),
        clock,
        secret,
        projects: Default::default(),
        interrupts: Default::default(),
        caches: Default::default(),
        troubles: Default::default(),
        ports: Default::default(),
        metrics: Default::default(),
        asking: Default::default(),
        warned: Default::default(),
        ready: false.into(),
        closing: false.into(),
    });
    node.ports.replace(Ports::open(&node, &node.config())?);
    node.follow_config();

    let work = async {
        let perform = async {
            while let Some(job) = to_do.recv().await {
                node.perform(job);
            }
        };
        let reload = async {
            while hangup.recv().await.is_some() {
                if let Err(error) = node.reload().await {
                    tracing::error!("the old configuration stays in force: {error:#}");
                }
            }
        };
        let operator = operator::serve(&node, control);
        tokio::join!(
            perform,
            reload,
            operator,
            janitor::guard_disk(&node),
            janitor::sweep(&node),
            release_a_troubled_start(&node),
            watchdog(&node)
        );
    };
    let end = async {
        stop().await;
        tokio::select! { closed = shut_down(&node) => closed, () = stop() => Ok(()) }
    };
    tokio::select! { () = work => Ok(()), ended = end => ended }
}

impl Node {
    /// Starts the tasks of each project that has none, and ends those of projects that are gone.
    fn follow_config(self: &Rc<Self>) {
        let config = self.config();
        self.projects.borrow_mut().retain(|name, (project, tasks)| {
            project.log_in_again();
            if project.marked.get() {
                project.to_trigger.notify_one();
            }
            config.project.contains_key(name) || {
                tasks.abort();
                false
            }
        });
        for name in config.project.keys() {
            self.projects.borrow_mut().entry(name.clone()).or_insert_with(|| {
                let project = Rc::new(Project::new(name));
                (project.clone(), spawn_local(self.clone().serve_project(project)))
            });
        }
        self.say_if_ready();
    }

    async fn serve_project(self: Rc<Self>, project: Rc<Project>) {
        let take_over = async || {
            let name = project.name.clone();
            self.desk.transact(move |tx| tx.apply_to_live(&name, &Event::Restarted)).await
        };
        self.troubles.retry(format!("taking over {}", project.name)).until_done(take_over).await;
        tokio::join!(
            feed::follow(&self, &project),
            project.push(&self),
            check::check_runs(&self, &project),
            triggers::watch(&self, &project)
        );
    }

    /// Notes that a project's history is marked.
    pub(super) fn marked(&self, project: &Project) {
        project.marked.set(true);
        project.to_trigger.notify_one();
        self.say_if_ready();
    }

    pub(super) fn say_if_ready(&self) {
        let marked = self
            .projects
            .borrow()
            .values()
            .all(|(project, _)| project.marked.get() && project.watching.get());
        if marked && !self.ready.replace(true) {
            eprintln!("ocx-node: ready");
            notify(NotifyState::Ready);
        }
    }

    /// Puts the configuration file in force, if it is good.
    pub(super) async fn reload(self: &Rc<Self>) -> Result<()> {
        let (old, new) = (self.config(), Arc::new(crate::config::load(&self.config_path)?));
        ensure!(
            (&old.name, &old.state) == (&new.name, &new.state),
            "`name` and `state` change only at a restart"
        );
        let ports = Ports::open(self, &new)?;
        let gone: Vec<String> =
            old.project.keys().filter(|it| !new.project.contains_key(*it)).cloned().collect();
        let close = self.desk.transact(move |tx| {
            for name in &gone {
                if tx.has_live(name)? || tx.unsent_count(name)? > 0 {
                    return Ok(Some(name.clone()));
                }
            }
            gone.iter().for_each(|name| tx.set_open(name, false));
            Ok(None)
        });
        if let Some(name) = close.await? {
            bail!("project.{name} is gone, but has runs to answer; stop them first");
        }
        self.desk.reconfigure(new.clone());
        self.config.replace(new);
        self.ports.replace(ports);
        self.follow_config();
        tracing::info!("reloaded {}", self.config_path.display());
        Ok(())
    }
}

/// Ends the processes that end with the node, and tells every live run's thread.
async fn shut_down(node: &Node) -> Result<()> {
    tracing::info!("shutting down");
    notify(NotifyState::Stopping);
    node.closing.set(true);
    let projects: Vec<String> = node.config().project.keys().cloned().collect();
    let names = projects.clone();
    let announce = node.desk.transact(move |tx| {
        tx.set_hold(Hold::ShuttingDown, true);
        names.iter().try_for_each(|name| tx.apply_to_live(name, &Event::ShuttingDown))
    });
    announce.await?;
    let (began, mut quiet) = (Instant::now(), Instant::now());
    loop {
        let names = projects.clone();
        let (live, unsent) = node
            .desk
            .transact(move |tx| {
                Ok((tx.live()?, names.iter().map(|it| tx.unsent_count(it)).sum::<Result<u32>>()?))
            })
            .await?;
        let dying = |run: &Record| {
            let doomed = match run.state.phase {
                Phase::Running { .. } => !run.state.rules.outlives_node,
                _ => false,
            };
            projects.contains(&run.project) && (doomed || run.state.ending.is_some())
        };
        if live.iter().any(dying) && began.elapsed() < 2 * GRACE {
            quiet = Instant::now();
        } else if unsent == 0 && !live.iter().any(|run| matches!(run.state.phase, Phase::Ending(_)))
            || quiet.elapsed() > LAST_POSTS
        {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// `systemctl start`, and a boot, wait for readiness. They must not wait for a server that is down
/// or a password that is wrong, and to fail the start would stop the node's other projects too.
async fn release_a_troubled_start(node: &Node) {
    while !node.ready.get() {
        tokio::time::sleep(TROUBLED_START).await;
        if !node.troubles.list().is_empty() {
            return notify(NotifyState::Ready);
        }
    }
}

/// Tells systemd that both the tasks' thread and the store's still answer.
async fn watchdog(node: &Node) {
    while let Some(limit) = sd_notify::watchdog_enabled() {
        let _ = node.desk.transact(|_| Ok(())).await;
        notify(NotifyState::Watchdog);
        tokio::time::sleep(limit / 3).await;
    }
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
