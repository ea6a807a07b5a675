//! The entries of a run's `workspace`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::{Network, defaults::is_default};

/// One step in preparing a workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "step", rename_all = "lowercase", deny_unknown_fields)]
pub enum Step {
    /// Makes the workspace, and sets `$$workspace$$`.
    Directory {
        /// A path below `$$root$$/$$user$$` that has `$$run$$` as a component.
        at: String,
    },
    /// Lets the clone sync as the run's user.
    Password,
    /// Makes a Fossil repository file, and sets `$$clone$$`.
    Clone {
        /// A path inside the workspace.
        into: String,
    },
    /// Opens a check-in, and sets `$$tree$$` and `$$checkin$$`.
    Checkout {
        /// A branch, a tag or a hash.
        of: String,
        /// A path inside the workspace.
        into: String,
    },
    /// Shows a private copy of a named cache in the run's jails.
    Cache {
        /// Up to 64 letters, digits and `-_.`. Each `process.user` has its own caches.
        name: String,
        /// Where the jails see it.
        at: String,
    },
    /// Runs a command in a jail like the process's, but with a network setting of its own.
    Run {
        /// The program and its arguments. There is no shell.
        command: Vec<String>,
        /// The working directory; by default the process's.
        #[serde(default, skip_serializing_if = "is_default")]
        cwd: Option<String>,
        /// Variables on top of the process's `env`.
        #[serde(default, skip_serializing_if = "is_default")]
        env: BTreeMap<String, String>,
        /// As `sandbox.network`, for this command alone.
        #[serde(default, skip_serializing_if = "is_default")]
        network: Network,
        /// As `process.secrets`, for this command alone.
        #[serde(default, skip_serializing_if = "is_default")]
        secrets: Vec<String>,
    },
}

impl Step {
    /// The value of its `step` field.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Directory { .. } => "directory",
            Self::Password => "password",
            Self::Clone { .. } => "clone",
            Self::Checkout { .. } => "checkout",
            Self::Cache { .. } => "cache",
            Self::Run { .. } => "run",
        }
    }
}

/// Every field of any step. A derived tagged enum would buffer them, and lose their paths in errors.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    step: Name,
    at: Option<String>,
    of: Option<String>,
    into: Option<String>,
    name: Option<String>,
    command: Option<Vec<String>>,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    network: Option<Network>,
    secrets: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Name {
    Directory,
    Password,
    Clone,
    Checkout,
    Cache,
    Run,
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Fields { step, at, of, into, name, command, cwd, env, network, secrets } =
            Fields::deserialize(deserializer)?;
        let own: &[&str] = match step {
            Name::Directory => &["at"],
            Name::Password => &[],
            Name::Clone => &["into"],
            Name::Checkout => &["of", "into"],
            Name::Cache => &["name", "at"],
            Name::Run => &["command", "cwd", "env", "network", "secrets"],
        };
        for (field, given) in [
            ("at", at.is_some()),
            ("of", of.is_some()),
            ("into", into.is_some()),
            ("name", name.is_some()),
            ("command", command.is_some()),
            ("cwd", cwd.is_some()),
            ("env", env.is_some()),
            ("network", network.is_some()),
            ("secrets", secrets.is_some()),
        ] {
            if given && !own.contains(&field) {
                return Err(Error::unknown_field(field, own));
            }
        }
        let need = |value: Option<String>, field| value.ok_or_else(|| Error::missing_field(field));
        Ok(match step {
            Name::Directory => Self::Directory { at: need(at, "at")? },
            Name::Password => Self::Password,
            Name::Clone => Self::Clone { into: need(into, "into")? },
            Name::Checkout => Self::Checkout { of: need(of, "of")?, into: need(into, "into")? },
            Name::Cache => Self::Cache { name: need(name, "name")?, at: need(at, "at")? },
            Name::Run => Self::Run {
                command: command.ok_or_else(|| Error::missing_field("command"))?,
                cwd,
                env: env.unwrap_or_default(),
                network: network.unwrap_or_default(),
                secrets: secrets.unwrap_or_default(),
            },
        })
    }
}
