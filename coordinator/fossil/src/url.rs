//! A server's address.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use serde::{Deserialize, Serialize};

/// An `http` or `https` address with no login, query or final slash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl(String);

impl BaseUrl {
    /// The address as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The address with `credentials`, already percent-encoded, before the host.
    pub fn with_credentials(&self, credentials: &str) -> String {
        self.0.replacen("://", &format!("://{credentials}@"), 1)
    }

    /// The host and port.
    pub fn host(&self) -> (String, u16) {
        let uri: Uri = self.0.parse().unwrap_or_default();
        (
            uri.host().unwrap_or_default().to_owned(),
            uri.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 }),
        )
    }

    /// Whether the address needs TLS.
    pub fn is_https(&self) -> bool {
        self.0.starts_with("https:")
    }
}

impl FromStr for BaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err("the address holds a login; give the login and password apart".into());
        }
        let wanted = || format!("{text:?} is not an address like \"https://example.org/project\"");
        let uri: Uri = text.trim().parse().map_err(|_| wanted())?;
        match (uri.scheme_str(), uri.authority(), uri.query()) {
            (Some(scheme @ ("http" | "https")), Some(host), None) => {
                Ok(Self(format!("{scheme}://{host}{}", uri.path().trim_end_matches('/'))))
            }
            _ => Err(wanted()),
        }
    }
}

impl TryFrom<String> for BaseUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
