//! `[project.NAME.user.USER.service.NAME]`: an upstream whose key never enters a jail.

use std::path::PathBuf;

use http::header::HeaderName;
use serde::{Deserialize, Deserializer, de::Error};

use crate::paths::Absolute;
use ocx_fossil::url::BaseUrl;

/// One service.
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
}

fn header_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderName, D::Error> {
    let name = String::deserialize(deserializer)?;
    name.parse().map_err(|_| {
        Error::custom(format!("{name:?} is not a header's name, such as \"x-api-key\""))
    })
}
