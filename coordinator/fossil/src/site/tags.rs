//! The check-in that a name leads to, with its branch and tags.

use anyhow::{Context, Result, bail};

use super::{NoSuchVersion, Right, Site, html};
use crate::mark;

const READ: Right = Right("read check-ins", "the capability o");
const HEADING: &str = "<h1>Tags and Properties for";

pub struct Tagged {
    /// The full hash.
    pub checkin: String,
    pub branch: String,
    /// Each mark as `NODE=VERDICT`. A trigger's tag is among them, and has more after its verdict.
    marks: Vec<String>,
}

impl Tagged {
    /// The nodes that seem to have given it `verdict`. Anyone who may push can imitate such a tag.
    pub(super) fn nodes_that_tagged(&self, verdict: &str) -> impl Iterator<Item = &str> {
        self.marks.iter().filter_map(move |mark| mark.strip_suffix(verdict)?.strip_suffix('='))
    }
}

impl Site {
    /// The newest check-in of a branch, tag or hash.
    pub async fn tagged(&self, of: &str) -> Result<Tagged> {
        // Without `tag:`, a branch called `beef` would lose to a hash.
        if !ocx_protocol::is_full_hash(of)
            && let Some(tagged) = self.tags_page(&format!("tag:{of}")).await?
        {
            return Ok(tagged);
        }
        match self.tags_page(of).await? {
            Some(tagged) => Ok(tagged),
            None => bail!(NoSuchVersion(format!(
                "{} has no branch, tag or check-in {of:?}",
                self.url()
            ))),
        }
    }

    async fn tags_page(&self, name: &str) -> Result<Option<Tagged>> {
        let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        let page = self.request(&format!("/ci_tags?name={name}"), &[], READ).await?;
        let Some(heading) = html::between(page.content(), HEADING, "</h1>") else {
            return Ok(None);
        };
        let heading = html::text(heading);
        let checkin = self.full_hash(heading.split_whitespace().last().unwrap_or_default()).await?;
        // Below the tags comes a timeline, whose comments may hold markup.
        let tags = html::between(page.content(), HEADING, ">Context</div>")
            .context("the server's page of tags breaks off")?;
        let texts_after = |start: &str| -> Vec<String> {
            let rests = tags.split(start).skip(1);
            rests.filter_map(|rest| rest.split('<').next().map(html::text)).collect()
        };
        Ok(Some(Tagged {
            checkin,
            branch: texts_after("infoTag\">branch=").pop().unwrap_or_default(),
            marks: texts_after(&format!("infoTag\">{}", mark::PREFIX)),
        }))
    }

    /// Pages show ten digits, and a pusher could make a check-in that shares them with a green one.
    async fn full_hash(&self, prefix: &str) -> Result<String> {
        let page = self.request(&format!("/whatis/{prefix}"), &[], READ).await?;
        html::between(page.content(), "<h2>Artifact", "</h2>")
            .and_then(|heading| html::hex_after(heading, " id=\"hash-ar\">"))
            .filter(|hash| ocx_protocol::is_full_hash(hash) && hash.starts_with(prefix))
            .map(str::to_owned)
            .with_context(|| NoSuchVersion(format!("no single check-in starts with {prefix:?}")))
    }
}
