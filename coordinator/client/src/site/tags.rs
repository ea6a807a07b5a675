//! The tags that triggers put on a check-in.

use anyhow::{Context, Result};

use super::{Right, Site, html};

const READ: Right = Right("read check-ins", "the capability o");

/// A trigger's tag, which anyone who may push can imitate.
#[derive(Clone, Debug)]
pub(crate) struct ResultTag {
    pub(crate) trigger: String,
    /// The run that it leads to.
    pub(crate) run: String,
}

/// A check-in, as its tags describe it.
pub(crate) struct Tagged {
    /// The start of its hash.
    pub(crate) checkin: String,
    /// Its branch, any that it was moved from, and its other symbolic names.
    pub(crate) names: Vec<String>,
    /// Only the latest tag of each name, and none that was cancelled.
    pub(crate) results: Vec<ResultTag>,
}

impl Site {
    /// The newest check-in of a branch, tag or hash.
    pub(crate) async fn tagged(&self, of: &str) -> Result<Tagged> {
        // Without `tag:`, a branch called `beef` would lose to a hash.
        let names = (!ocx_protocol::is_full_hash(of)).then(|| format!("tag:{of}")).into_iter();
        for name in names.chain([of.to_owned()]) {
            let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
            let page = self.request(&format!("/ci_tags?name={name}"), &[], READ).await?.text;
            let Some(heading) = html::between(&page, "<h1>Tags and Properties for", "</h1>") else {
                continue;
            };
            let checkin = html::text(heading).split_whitespace().last().map(str::to_owned);
            let tag = |tag: &str| {
                let (trigger, value) = tag.split('<').next()?.split_once('=')?;
                let run = value.split(' ').nth(1).filter(|run| ocx_protocol::is_full_hash(run))?;
                Some(ResultTag { trigger: html::text(trigger), run: run.to_owned() })
            };
            let tags = page.split("<span class=\"infoTag\">ocx-").skip(1).filter_map(tag);
            let names = ["infoTag\">branch=", "infoTag\">sym-", "infoTagCancelled\">sym-"]
                .into_iter()
                .flat_map(|start| page.split(start).skip(1))
                .filter_map(|rest| rest.split('<').next().map(html::text));
            return Ok(Tagged {
                checkin: checkin.context("the server's page names no check-in")?,
                names: names.collect(),
                results: tags.collect(),
            });
        }
        anyhow::bail!("{} has no branch, tag or check-in {of:?}", self.account.url)
    }
}
