//! A run's `process`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::defaults::is_default;
use crate::units::Size;

/// The command, and how it meets its thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Process {
    /// The name that the run works and speaks under. The node's configuration must list it.
    pub user: String,
    /// The program and its arguments. There is no shell.
    pub command: Vec<String>,
    /// The working directory.
    #[serde(default = "root")]
    pub cwd: String,
    /// The whole environment, but for what the node adds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// Which output is posted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: Keep,
    /// Whether the run outlives its processes, and hears the posts in its thread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: bool,
    /// The logins whose posts a session hears, or `*` for anyone. By default it hears its sender, and
    /// those who may start it.
    #[serde(default = "starters", skip_serializing_if = "is_starters")]
    pub hears: Vec<String>,
    /// How a session is given the posts that it hears.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deliveries: Deliveries,
    /// Whether the process may use `ocx2 post`. By default only a session may.
    #[serde(skip_serializing_if = "is_default")]
    pub posts: Option<bool>,
    /// Configured secrets, each set as the variable of its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: Vec<String>,
    /// Configured services, each with the variable that gets its address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: BTreeMap<String, String>,
}

impl Process {
    /// The only entry of a `hears` that is left out. It stands for the run's sender and those who may
    /// start it. OCX keeps `+` for the names that it derives.
    pub const STARTERS: &str = "+starters";

    /// Whether the process may use `ocx2 post`.
    pub fn may_post(&self) -> bool {
        self.posts.unwrap_or(self.session)
    }
}

/// What a message gets for each field that it leaves out, with no user and no command.
impl Default for Process {
    fn default() -> Self {
        Self {
            user: String::new(),
            command: Vec::new(),
            cwd: root(),
            env: BTreeMap::new(),
            keep: Keep::default(),
            session: false,
            hears: starters(),
            deliveries: Deliveries::Start,
            posts: None,
            secrets: Vec::new(),
            services: BTreeMap::new(),
        }
    }
}

fn root() -> String {
    "/".into()
}

fn starters() -> Vec<String> {
    vec![Process::STARTERS.into()]
}

fn is_starters(hears: &[String]) -> bool {
    hears == [Process::STARTERS]
}

/// How a session is given the posts that it hears.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Deliveries {
    /// Each post starts a process of its own.
    #[default]
    Start,
    /// One process reads a line for each post.
    Input,
}

/// Which output is posted, and how much of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Keep {
    /// When standard output is posted: on failure, by default.
    #[serde(skip_serializing_if = "is_default")]
    pub stdout_when: Option<When>,
    /// When standard error is posted: always, by default.
    #[serde(skip_serializing_if = "is_default")]
    pub stderr_when: Option<When>,
    /// How much of a stream's start is kept, up to 128KiB.
    pub head: Size,
    /// How much of a stream's end is kept, up to 128KiB.
    pub tail: Size,
    /// Globs of files in the workspace that the node keeps for download. A relative one starts at `cwd`.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<String>,
}

impl Default for Keep {
    fn default() -> Self {
        Self {
            stdout_when: None,
            stderr_when: None,
            head: Size(4 * 1024),
            tail: Size(12 * 1024),
            files: Vec::new(),
        }
    }
}

/// When a stream is posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum When {
    /// However the process ends.
    Always,
    /// After any end but exit 0.
    Failure,
    /// Not at all.
    Never,
}
