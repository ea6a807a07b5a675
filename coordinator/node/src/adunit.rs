//! The element in the project's setting `adunit` that loads a node's script on each of Fossil's pages.
//!
//! Any login with `y` can replace the script, so the element pins it by its hash. Each node has its own
//! element, since nodes are upgraded one at a time.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use ocx_core::board::{SCRIPT, SCRIPT_FILE};
use ocx_fossil::sync::Sync;
use ocx_fossil::url::BaseUrl;
use ocx_protocol::board;
use ring::digest::{SHA384, digest};

pub const SETTING: &str = "adunit";

fn pin() -> String {
    format!("sha384-{}", BASE64_STANDARD.encode(digest(&SHA384, SCRIPT.as_bytes())))
}

/// What stands in the element of `node` just before its pin.
fn before_pin(node: &str) -> String {
    format!("/uv/{}{SCRIPT_FILE}\" integrity=\"", board::directory(node))
}

/// `text` with this release's pin, if it has the element of `node`.
pub fn pinned(text: &str, node: &str) -> Option<String> {
    let anchor = before_pin(node);
    let (before, rest) = text.split_once(&anchor)?;
    let (_, after) = rest.split_once('"')?;
    Some(format!("{before}{anchor}{}\"{after}", pin()))
}

/// `text` with the element of `node`. Fossil puts the project's path into no address there.
fn with_element(text: &str, url: &BaseUrl, node: &str) -> String {
    pinned(text, node).unwrap_or_else(|| {
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        let path = maud::html! { (url.path()) }.into_string();
        format!("{text}{gap}<script defer src=\"{path}{}{}\"></script>\n", before_pin(node), pin())
    })
}

/// Adds the element, and says whether it was missing or had another pin.
pub async fn install(sync: &Sync, url: &BaseUrl, node: &str, now: i64) -> Result<bool> {
    let edit = |text: Option<&str>| Some(with_element(text.unwrap_or_default(), url, node));
    Ok(sync.edit_skin(SETTING, now, edit).await?)
}

/// Brings the pin up to date after an upgrade. Without the element, this changes nothing.
pub async fn pin_again(sync: &Sync, node: &str, now: i64) -> Result<()> {
    sync.edit_skin(SETTING, now, |text| pinned(text?, node)).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_gets_one_element_and_all_other_text_stays() {
        let url = "https://example.org/a&b".parse().unwrap();
        let one = with_element("<b>Donate</b>", &url, "a");
        let start =
            "<b>Donate</b>\n<script defer src=\"/a&amp;b/uv/ocx/a/verdicts.js\" integrity=\"";
        assert_eq!(one, format!("{start}{}\"></script>\n", pin()));
        assert_eq!(with_element(&one, &url, "a"), one);
        assert_eq!(pinned(&one, "b"), None);

        let older = with_element(&one, &url, "b").replace(&pin(), "sha384-old");
        let upgraded = pinned(&older, "a").unwrap();
        assert_eq!(upgraded, older.replacen("sha384-old", &pin(), 1));
    }
}
