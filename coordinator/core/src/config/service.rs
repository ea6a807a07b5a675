//! `[project.NAME.user.USER.service.NAME]`: an upstream whose key never enters a jail.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use http::header::HeaderName;
use serde::{Deserialize, Deserializer, de::Error};

use crate::config::paths::Absolute;
use ocx_fossil::url::BaseUrl;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServiceConfig {
    /// Its address. A run reaches only what lies below.
    pub url: BaseUrl,
    /// The header that carries the key.
    #[serde(deserialize_with = "header_name")]
    pub header: HeaderName,
    /// What stands before the key in that header, such as `Bearer `.
    #[serde(default)]
    pub prefix: String,
    /// The file that holds the key.
    pub key_file: PathBuf,
    /// The authority that signed its certificate, if the system does not know it.
    pub ca_file: Option<Absolute>,
    /// The most requests that one run may make.
    pub max_requests: Option<u64>,
    /// The API whose replies say how many tokens they took. Without it none are counted.
    pub usage: Option<Api>,
    /// The most tokens that one run may use.
    pub max_tokens: Option<u64>,
    /// The only paths below `url` that a run reaches.
    pub paths: Option<Vec<ServicePath>>,
    /// Whether a request may have the upstream reach the network for the run.
    #[serde(default)]
    pub may_fetch: bool,
}

/// The form of a model's requests and replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Anthropic,
    /// Chat completions and Responses.
    OpenAi,
}

/// An entry of `paths`, in which `*` stands for any one name.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct ServicePath(String);

impl TryFrom<String> for ServicePath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        let names = path.split('/').map(|name| if name == "*" { "any" } else { name });
        if path.is_empty() || !is_plain_path(&names.collect::<Vec<_>>().join("/")) {
            return Err(format!(
                "{path:?} is not a path below the url, such as \"/v1/messages\" or \
                 \"/v1/models/*\"; its names hold letters, digits and - . _ ~ : @"
            ));
        }
        Ok(Self(path))
    }
}

impl ServicePath {
    /// Whether this is `path`, which has no query. No other spelling of it is.
    pub fn covers(&self, path: &str) -> bool {
        let [own, asked] =
            [&self.0, path].map(|it| it.split_terminator('/').skip(1).collect::<Vec<_>>());
        is_plain_path(path)
            && own.len() == asked.len()
            && own.iter().zip(asked).all(|(own, asked)| *own == "*" || *own == asked)
    }
}

/// Whether every server reads `path` alike: it has no escape, parameter, empty name or name of dots.
pub fn is_plain_path(path: &str) -> bool {
    let is_plain = |name: &str| {
        name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._~:@".contains(&it))
            && name.bytes().any(|it| it != b'.')
    };
    matches!(path, "" | "/") || path.strip_prefix('/').is_some_and(|it| it.split('/').all(is_plain))
}

/// Refuses a cap that nothing would count against. `key` is the user's table.
pub(super) fn check(
    key: &str,
    services: &BTreeMap<String, ServiceConfig>,
    max_tokens_per_day: Option<u64>,
) -> anyhow::Result<()> {
    const ADD: &str = "add usage = \"anthropic\" or \"openai\"";
    for (name, service) in services {
        ensure!(
            service.max_tokens.is_none() || service.usage.is_some(),
            "{key}.service.{name}.max_tokens: the service has no usage, so no tokens are counted; \
             {ADD}"
        );
    }
    ensure!(
        max_tokens_per_day.is_none() || services.values().any(|it| it.usage.is_some()),
        "{key}.max_tokens_per_day: none of the user's services has a usage, so no tokens are \
         counted; {ADD} to each model's service"
    );
    Ok(())
}

fn header_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderName, D::Error> {
    let name = String::deserialize(deserializer)?;
    name.parse().map_err(|_| {
        Error::custom(format!("{name:?} is not a header's name, such as \"x-api-key\""))
    })
}
