//! Reading and writing wiki pages, through the requests that Fossil's own editor makes.

use anyhow::{Result, ensure};
use hyper::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Denied, Right, Site};
use crate::artifact::{self, escape};

const READ: Right = Right("read the wiki", "the capability j");
const WRITE: Right = Right("write the wiki", "the capabilities f and k");
const MARKDOWN: &str = "text/x-markdown";

/// The current version of a page.
#[derive(Debug, Deserialize)]
pub struct WikiPage {
    pub name: String,
    pub version: String,
    /// Empty in a list.
    #[serde(default)]
    pub content: String,
    /// Fossil deletes a page by emptying it.
    #[serde(default, rename = "isEmpty")]
    pub is_empty: bool,
}

impl Site {
    /// The page called `name`, even if it is empty.
    pub async fn wiki_page(&self, name: &str) -> Result<Option<WikiPage>> {
        self.wiki("fetch", &[("page", name)], READ).await
    }

    /// The pages whose names start with `start`.
    pub async fn wiki_pages(&self, start: &str) -> Result<Vec<WikiPage>> {
        let names: Option<Vec<String>> = self.wiki("list", &[("verbose", "0")], READ).await?;
        let mut pages = Vec::new();
        for name in names.iter().flatten().filter(|name| name.starts_with(start)) {
            pages.extend(self.wiki_page(name).await?.filter(|page| !page.is_empty));
        }
        Ok(pages)
    }

    /// Makes `text` the page's current version, unless it is, and gives that version's hash.
    pub async fn write_wiki_page(&self, name: &str, text: &str) -> Result<String> {
        let holds_it = |page: &WikiPage| page.content == text;
        let old = self.wiki_page(name).await?;
        if let Some(page) = old.as_ref().filter(|page| holds_it(page)) {
            return Ok(page.version.clone());
        }
        let is_new = if old.is_none() { "1" } else { "0" };
        let fields = [("page", name), ("mimetype", MARKDOWN), ("content", text), ("isnew", is_new)];
        match self.wiki::<WikiPage>("save", &fields, WRITE).await {
            Err(denied) if denied.is::<Denied>() => {
                let parent = old.map(|old| format!("P {}\n", old.version)).unwrap_or_default();
                let name = escape(name);
                let user = escape(self.login());
                let length = text.len();
                let cards =
                    format!("L {name}\nN {MARKDOWN}\n{parent}U {user}\nW {length}\n{text}\n");
                self.push(artifact::seal(jiff::Timestamp::now().as_millisecond(), &cards), denied)
                    .await?;
            }
            saved => drop(saved?),
        }
        let current = self.wiki_page(name).await?.filter(holds_it);
        current.map(|page| page.version).ok_or_else(|| {
            anyhow::anyhow!("{name} was saved, but another version is dated later; see its history")
        })
    }

    async fn wiki<T: DeserializeOwned>(
        &self,
        route: &str,
        fields: &[(&str, &str)],
        right: Right,
    ) -> Result<Option<T>> {
        let page = self.request(&format!("/wikiajax/{route}"), fields, right).await?;
        match page.status {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::FORBIDDEN => {
                ensure!(
                    !page.text.contains("CSRF"),
                    "Fossil does not know itself as {}; log in at the address that its links use",
                    self.url()
                );
                Err(self.denied(right).await)
            }
            _ => serde_json::from_str(&page.text).map_err(|_| self.unexpected(&page)),
        }
    }
}
