//! A command that a message asks for: its process, or one of its `run` steps.

use std::collections::BTreeMap;

use ocx_protocol::run::{Network, Run, Step};

use crate::jail::egress::Host;

/// Runs the script in `$0`, with both its streams in the order of their writing. Many images have no
/// bash, but busybox's `sh` has `pipefail` too.
const SHELL: &str = "exec 2>&1; if command -v bash >/dev/null; \
                     then exec bash -eo pipefail -c \"$0\"; elif (set -o pipefail) 2>/dev/null; \
                     then exec sh -eo pipefail -c \"$0\"; else exec sh -e -c \"$0\"; fi";

/// The arguments that run a script.
pub fn shell(script: &str) -> Vec<String> {
    ["sh", "-c", SHELL, script].map(str::to_owned).to_vec()
}

/// What differs between the jails of one run.
#[derive(Clone, Debug)]
pub struct Program {
    /// Its index in `workspace`; `None` for the process.
    pub step: Option<usize>,
    /// The program and its arguments.
    pub arguments: Vec<String>,
    /// The working directory.
    pub cwd: String,
    /// The variables that the message sets.
    pub env: BTreeMap<String, String>,
    /// Its network. An unconfined run has the host's.
    pub network: Network,
    /// The names of its secrets.
    pub secrets: Vec<String>,
    /// Its services, each with the variable that gets its address.
    pub services: BTreeMap<String, String>,
    /// Whether it may use `ocx2 post`.
    pub posts: bool,
    /// Whether it may ask the node about its thread and about checks.
    pub reads: bool,
}

impl Program {
    pub fn process(run: &Run) -> Self {
        let process = &run.process;
        Self {
            step: None,
            arguments: process.command.clone(),
            cwd: process.cwd.clone(),
            env: process.env.clone(),
            network: run.sandbox.as_ref().map_or(Network::Host, |sandbox| sandbox.network.clone()),
            secrets: process.secrets.clone(),
            services: process.services.clone(),
            posts: process.may_post(),
            // The others have no part in their thread. A clone holds every thread anyway.
            reads: process.may_post()
                || process.session
                || run.workspace.iter().any(|step| matches!(step, Step::Clone { .. })),
        }
    }

    /// The run's `run` steps, in order.
    pub fn steps(run: &Run) -> impl Iterator<Item = Self> {
        run.workspace.iter().enumerate().filter_map(|(index, step)| {
            let Step::Run { command, cwd, env, network, secrets } = step else { return None };
            Some(Self {
                step: Some(index),
                arguments: command.clone(),
                cwd: cwd.as_ref().unwrap_or(&run.process.cwd).clone(),
                env: run.process.env.clone().into_iter().chain(env.clone()).collect(),
                network: network.clone(),
                secrets: secrets.clone(),
                services: BTreeMap::new(),
                posts: false,
                reads: false,
            })
        })
    }

    /// The steps, and then the process.
    pub fn all(run: &Run) -> impl Iterator<Item = Self> {
        Self::steps(run).chain([Self::process(run)])
    }

    /// Whether it has a proxy or services, and so starts through the bridge.
    pub fn is_bridged(&self) -> bool {
        matches!(self.network, Network::Allow(_)) || !self.services.is_empty()
    }

    /// The hosts that it asks the proxy for; `None` if it has no proxy.
    pub fn asked_hosts(&self) -> Option<Vec<Host>> {
        let Network::Allow(hosts) = &self.network else { return None };
        Some(hosts.iter().filter_map(|host| host.clone().try_into().ok()).collect())
    }

    /// Whether it is the run's process.
    pub fn is_process(&self) -> bool {
        self.step.is_none()
    }

    /// `process`, or a step such as `workspace[3]`.
    pub fn field(&self) -> String {
        self.step.map_or("process".into(), |index| format!("workspace[{index}]"))
    }

    /// The field that sets its network.
    pub fn network_field(&self) -> String {
        format!("{}.network", if self.is_process() { "sandbox".into() } else { self.field() })
    }
}
