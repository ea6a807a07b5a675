//! How a post, run or ticket is named on the command line.

use std::str::FromStr;

use anyhow::Result;
use ocx_fossil::site::Site;

use crate::login;

/// The pages whose addresses end in a post's hash or a ticket's id.
const PAGES: [&str; 8] =
    ["forumpost", "forumthread", "tktview", "tkthistory", "tktedit", "tinfo", "info", "artifact"];

/// The start of a hash or ticket id, alone or in a page's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// At least six hex digits: Fossil takes an ambiguous ticket id for the first that matches.
    pub prefix: String,
    server: Option<String>,
}

impl Reference {
    /// The server that it names, or else the usual one.
    pub async fn site(&self, server: Option<&str>) -> Result<Site> {
        login::open(self.server.as_deref().or(server)).await
    }
}

impl FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_start_matches('[').trim_end_matches(']');
        let (server, name) = if text.contains("://") {
            in_address(text).ok_or("this is not the address of a forum post or a ticket")?
        } else {
            (None, text)
        };
        if !(6..=64).contains(&name.len()) || !name.bytes().all(|c| c.is_ascii_hexdigit()) {
            return Err("give a page's address, or at least 6 hex digits of a hash or ticket id");
        }
        Ok(Self { prefix: name.to_ascii_lowercase(), server })
    }
}

fn in_address(address: &str) -> Option<(Option<String>, &str)> {
    let (address, fragment) = address.split_once('#').unwrap_or((address, ""));
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let (page, name) = match query.split('&').find_map(|pair| pair.strip_prefix("name=")) {
        Some(name) => (path, name),
        None => path.trim_end_matches('/').rsplit_once('/')?,
    };
    let (server, page) = page.rsplit_once('/')?;
    // A ticket's history marks each change with its hash.
    let name = if page == "tkthistory" && !fragment.is_empty() { fragment } else { name };
    PAGES.contains(&page).then(|| (Some(server.to_owned()), name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_its_server_and_its_hash() {
        for page in [
            "forumpost/abc123",
            "forumpost/ABC123/?t=c&unf#forum7",
            "tktview?x=1&name=abc123",
            "tkthistory/ffffff#abc123",
        ] {
            let read: Reference = format!("https://example.org/info/{page}").parse().unwrap();
            let server = Some("https://example.org/info".into());
            assert_eq!(read, Reference { prefix: "abc123".into(), server }, "{page}");
        }
    }

    #[test]
    fn nothing_but_hex_digits_reaches_a_request() {
        for bad in ["", "abc12", "trunk1", "abc123&x", "https://example.org/wiki/abc123"] {
            assert!(bad.parse::<Reference>().is_err(), "{bad}");
        }
    }
}
