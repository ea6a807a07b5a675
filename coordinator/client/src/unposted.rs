//! The results of triggers' runs that were not posted. Such a run leaves only a tag that names its
//! node, so that tag is checked as a node's post would be.

use anyhow::Result;
use ocx_fossil::artifact::{Cards, hash_of, unescape};
use ocx_protocol::state::State;

use crate::site::tags::ResultTag;
use crate::trust::Trust;

/// The last such run of one trigger on one node.
pub struct Unposted {
    pub trigger: String,
    pub node: String,
    pub run: String,
    pub state: State,
    /// The login that tagged it, and when, as a post's date is given.
    pub author: String,
    pub date: String,
}

impl Unposted {
    /// What `tag` says of `checkin`, if it names a node and is that node's word.
    pub async fn of(tag: &ResultTag, checkin: &str, trust: &Trust<'_>) -> Result<Option<Self>> {
        let (Some(node), Some(source)) = (&tag.node, &tag.source) else { return Ok(None) };
        let Some(bytes) = trust.site.bytes(source).await? else { return Ok(None) };
        let Some(cards) = Cards::split(&bytes) else { return Ok(None) };
        let says = |state: &State| {
            let card = format!("+ocx-{}@{node} {checkin} {state}\\s{}", tag.trigger, tag.run);
            cards.all(b'T').any(|it| it == card)
        };
        let state = [State::Passed, State::Failed].into_iter().find(says);
        let Some((state, author)) = state.zip(cards.one(b'U').map(|it| unescape(&it))) else {
            return Ok(None);
        };
        Ok(trust.has_tagged(node, &author, &hash_of(&bytes)).await?.then(|| Self {
            trigger: tag.trigger.clone(),
            node: node.clone(),
            run: tag.run.clone(),
            state,
            author,
            date: tag.date.clone(),
        }))
    }
}
