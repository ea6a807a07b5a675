//! A check-in, and the tags that nodes put on it.

use anyhow::{Context, Result};

use super::{NoSuchVersion, Right, Site, html};

const READ: Right = Right("read check-ins", "the capability o");

/// A trigger's tag, which anyone who may push can imitate.
#[derive(Clone, Debug)]
pub(crate) struct ResultTag {
    pub(crate) trigger: String,
    /// The run that it leads to.
    pub(crate) run: String,
    /// The node that it names, as it does if the run is not posted.
    pub(crate) node: Option<String>,
    /// The start of the hash of the artifact that added it, and that one's date.
    pub(crate) source: Option<String>,
    pub(crate) date: String,
}

/// A check-in, as its tags describe it.
pub(crate) struct Tagged {
    /// Its full hash.
    pub(crate) checkin: String,
    /// The earliest date on its page, written as a post's is; empty if there is none.
    pub(crate) date: String,
    pub(crate) branch: String,
    /// Its symbolic names, but for cancelled ones.
    symbols: Vec<String>,
    /// Its branch, any that it was moved from, and its other symbolic names.
    pub(crate) names: Vec<String>,
    /// Only the latest tag of each name, and none that was cancelled.
    pub(crate) results: Vec<ResultTag>,
}

impl Tagged {
    /// The nodes that seem to have given it `verdict`. Anyone who may push can imitate such a tag.
    pub(crate) fn nodes_that_tagged(&self, verdict: &str) -> impl Iterator<Item = &str> {
        let tags = self.symbols.iter().filter(|symbol| **symbol != self.branch);
        tags.filter_map(move |tag| tag.strip_suffix(verdict)?.strip_suffix('-'))
    }
}

impl Site {
    /// The newest check-in of a branch, tag or hash.
    pub(crate) async fn tagged(&self, of: &str) -> Result<Tagged> {
        // Without `tag:`, a branch called `beef` would lose to a hash.
        let names = (!ocx_protocol::is_full_hash(of)).then(|| format!("tag:{of}")).into_iter();
        for name in names.chain([of.to_owned()]) {
            let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
            let page = self.request(&format!("/ci_tags?name={name}"), &[], READ).await?;
            let page = page.content();
            let Some(heading) = html::between(page, "<h1>Tags and Properties for", "</h1>") else {
                continue;
            };
            let prefix = html::text(heading).split_whitespace().last().map(str::to_owned);
            let (checkin, date) = self.hash_and_date(&prefix.unwrap_or_default()).await?;
            // Below the tags comes a timeline, whose comments may hold markup.
            let page = html::between(page, "<h1>Tags and Properties for", ">Context</div>");
            let page = page.context("the server's page of tags breaks off")?;
            let tag = |tag: &str| {
                let (trigger, value) = tag.split('<').next()?.split_once('=')?;
                let run = value.split(' ').nth(1).filter(|run| ocx_protocol::is_full_hash(run))?;
                let name = html::text(trigger);
                let rest = html::text(html::between(tag, "</span>", "</li>")?);
                let (trigger, node) =
                    name.split_once('@').map_or((&*name, None), |it| (it.0, Some(it.1)));
                Some(ResultTag {
                    trigger: trigger.to_owned(),
                    run: run.to_owned(),
                    node: node.map(str::to_owned),
                    source: html::hex_after(&rest, "[").map(str::to_owned),
                    date: html::dates(&rest).last().unwrap_or_default().to_owned(),
                })
            };
            let tags = page.split("<span class=\"infoTag\">ocx-").skip(1).filter_map(tag);
            let after = |start| {
                let rests = page.split(start).skip(1);
                rests.filter_map(|rest| rest.split('<').next().map(html::text))
            };
            let starts @ [branch, symbol, _] =
                ["infoTag\">branch=", "infoTag\">sym-", "infoTagCancelled\">sym-"];
            return Ok(Tagged {
                checkin,
                date,
                branch: after(branch).next().unwrap_or_default(),
                symbols: after(symbol).collect(),
                names: starts.into_iter().flat_map(after).collect(),
                results: tags.collect(),
            });
        }
        anyhow::bail!(NoSuchVersion(format!(
            "{} has no branch, tag or check-in {of:?}",
            self.account.url
        )))
    }

    /// Pages show ten digits, and a pusher could make a check-in that shares them with a green one.
    async fn hash_and_date(&self, prefix: &str) -> Result<(String, String)> {
        let page = self.request(&format!("/whatis/{prefix}"), &[], READ).await?;
        let hash = html::between(page.content(), "<h2>Artifact", "</h2>");
        let hash = hash.and_then(|heading| html::hex_after(heading, " id=\"hash-ar\">"));
        let hash = hash.filter(|it| ocx_protocol::is_full_hash(it) && it.starts_with(prefix));
        // The skin's footer may give the date of Fossil's release.
        let below =
            html::text(html::between(page.content(), "<h2>Artifact", "</div>").unwrap_or_default());
        let date = html::dates(&below).min().unwrap_or_default();
        hash.map(|hash| (hash.to_owned(), date.to_owned()))
            .with_context(|| NoSuchVersion(format!("no single check-in starts with {prefix:?}")))
    }
}
