//! A run's `sandbox`.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, value::MapAccessDeserializer},
};

use super::defaults::is_default;

/// What the process can see and reach. Nothing is there unless it is named.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// The user id seen inside.
    pub uid: u32,
    /// The group id seen inside.
    pub gid: u32,
    /// Names such as `CAP_CHOWN`, held in the jail's user namespace only.
    #[serde(skip_serializing_if = "is_default")]
    pub capabilities: Vec<String>,
    /// What it may connect to.
    pub network: Network,
    /// The process gets a session of its own, whatever this says.
    pub own_session: bool,
    /// Whether the process dies when the coordinator does.
    pub ends_with_node: bool,
    /// Where jails see the workspace, and so what `$$workspace$$` names. By default, its path on
    /// the host.
    #[serde(skip_serializing_if = "is_default")]
    pub workspace_at: Option<String>,
    /// An OCI image, by tag or digest, that is the read-only root of its jails.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// Packages to add to the image, with its apt, apk or dnf.
    #[serde(skip_serializing_if = "is_default")]
    pub packages: Vec<String>,
    /// A script that changes the image after that. Both run once, as its root, for all such runs.
    #[serde(skip_serializing_if = "is_default")]
    pub setup: Option<String>,
    /// Host paths, shown read-only at the same place.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: Vec<String>,
    /// Paths in this run's workspace, shown writable at the same place.
    #[serde(skip_serializing_if = "is_default")]
    pub read_write: Vec<String>,
    /// Host files or directories, each copied to its last name under `HOME`.
    #[serde(skip_serializing_if = "is_default")]
    pub homes: Vec<String>,
    /// Read-only files made in the jail.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<File>,
    /// Where to mount a fresh proc.
    #[serde(skip_serializing_if = "is_default")]
    pub proc: Option<String>,
    /// Where to mount a minimal dev.
    #[serde(skip_serializing_if = "is_default")]
    pub dev: Option<String>,
    /// Where to mount a tmpfs.
    #[serde(skip_serializing_if = "is_default")]
    pub tmp: Option<String>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self {
            uid: 1000,
            gid: 1000,
            capabilities: Vec::new(),
            network: Network::Closed,
            own_session: true,
            ends_with_node: true,
            workspace_at: None,
            image: None,
            packages: Vec::new(),
            setup: None,
            read_only: Vec::new(),
            read_write: Vec::new(),
            homes: Vec::new(),
            files: Vec::new(),
            proc: None,
            dev: None,
            tmp: None,
        }
    }
}

/// A read-only file made in the jail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct File {
    /// Its path.
    pub at: String,
    /// What it holds.
    pub text: String,
}

/// `false` for a private loopback only, `true` for the host's network, or the hosts to allow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "Written"))]
#[serde(into = "Written")]
pub enum Network {
    /// A private loopback only.
    #[default]
    Closed,
    /// The host's network.
    Host,
    /// Only these, each `host:port` or `*.host:port`.
    Allow(Vec<String>),
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Network"))]
#[serde(untagged)]
enum Written {
    Open(bool),
    Only(AllowList),
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct AllowList {
    /// Each is `host:port` or `*.host:port`.
    allow: Vec<String>,
}

impl From<Network> for Written {
    fn from(network: Network) -> Self {
        match network {
            Network::Closed => Self::Open(false),
            Network::Host => Self::Open(true),
            Network::Allow(allow) => Self::Only(AllowList { allow }),
        }
    }
}

// By hand, because an untagged enum's error says only that nothing matched.
impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NetworkVisitor)
    }
}

struct NetworkVisitor;

impl<'de> de::Visitor<'de> for NetworkVisitor {
    type Value = Network;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"false, true or {"allow": ["host:port"]}"#)
    }

    fn visit_bool<E: de::Error>(self, open: bool) -> Result<Network, E> {
        Ok(if open { Network::Host } else { Network::Closed })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Network, A::Error> {
        AllowList::deserialize(MapAccessDeserializer::new(fields))
            .map(|list| Network::Allow(list.allow))
    }
}
