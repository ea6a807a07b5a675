//! Reading tickets and commenting on them.

use anyhow::{Context, Result, anyhow};
use hyper::StatusCode;

use super::html::{self, between, hex_after};
use super::{Conversation, Post, Right, Site, read_post};
use crate::artifact::Thread;

const READ: Right =
    Right("read tickets", "the capabilities r and h; the setting auto-hyperlink also gives h");
const WRITE: Right = Right("comment on tickets", "the capability c");

impl Site {
    /// The ticket whose id starts with `prefix`.
    pub(super) async fn ticket(&self, prefix: &str) -> Result<Option<Conversation>> {
        let page = self.request(&format!("/tkthistory/{prefix}?raw"), &[], READ).await?;
        if page.status != StatusCode::OK {
            return Err(self.unexpected(&page));
        }
        Ok(conversation(page.content()))
    }

    /// The ticket that `prefix` names, or one of whose changes it names.
    pub(super) async fn ticket_around(&self, prefix: &str) -> Result<Option<Conversation>> {
        let change = self.request(&format!("/tinfo/{prefix}"), &[], READ).await?;
        let row = between(change.content(), "<th>Ticket:</th>", "</a>");
        self.ticket(row.and_then(|row| hex_after(row, "/tktview/")).unwrap_or(prefix)).await
    }

    /// The `count` tickets that changed last.
    pub async fn recent_tickets(&self, count: usize) -> Result<Vec<Thread>> {
        let changes = count.saturating_mul(20);
        let feed = self.request(&format!("/timeline.rss?y=t&n={changes}"), &[], READ).await?;
        let mut tickets = Vec::new();
        for id in feed.text.split("<item>").skip(1).filter_map(|item| hex_after(item, "icket [")) {
            let ticket = Thread::Ticket(id.to_owned());
            if tickets.len() < count && !tickets.contains(&ticket) {
                tickets.push(ticket);
            }
        }
        Ok(tickets)
    }

    /// The form does not name the change that it makes, so this finds it in the history.
    pub(super) async fn comment(&self, id: &str, text: &str) -> Result<Post> {
        // A login that is denied the history learns it before anything is sent.
        self.ticket(id).await?;
        let fields = [("mutype", "Markdown"), ("icomment", text)];
        self.submit(&format!("/tktedit?name={id}"), &fields, WRITE).await?;
        // Only the words of an error are kept: after a denial the comment would be pushed again.
        let found = self.own_comment(id, text).await;
        found.map_err(|error| anyhow!("the comment was sent, but cannot be read back: {error:#}"))
    }

    async fn own_comment(&self, id: &str, text: &str) -> Result<Post> {
        let posts = self.ticket(id).await?.into_iter().flat_map(|it| it.posts);
        let is_ours = |post: &Post| post.author == self.login() && post.text.trim() == text.trim();
        let mut post = posts.rev().find(is_ours).context(
            "the server drops it if the setting ticket-table has no field `icomment`; ask an admin \
             to bring that back, or use the forum",
        )?;
        // The history does not say what a moderator holds.
        let change = self.request(&format!("/tinfo/{}", post.hash), &[], READ).await?;
        let above = change.content().split_once("<th>Ticket:</th>");
        post.held = above.is_some_and(|(above, _)| above.contains("class=\"modpending\""));
        Ok(post)
    }
}

fn conversation(page: &str) -> Option<Conversation> {
    let mut id = None;
    let mut posts = Vec::new();
    for change in page.split("<li id=\"").skip(1) {
        let Some((heading, body)) = change.split_once("<blockquote><pre>\n") else { continue };
        let Some((artifact, _)) = body.split_once("\n</pre></blockquote>") else { continue };
        let artifact = html::text(artifact);
        id = id.or_else(|| hex_after(&artifact, "\nK ").map(String::from));
        let prefix = hex_after(heading, "/artifact/");
        let Some(post) = prefix.and_then(|it| read_post(it, artifact.as_bytes())) else { continue };
        let date = heading.rsplit_once(" on\n").map(|(_, date)| html::date(date));
        let hash = post.hash;
        let author = post.user;
        let text = post.text;
        let date = date.unwrap_or_default();
        posts.push((post.date, Post { hash, author, date, text, ..Post::default() }));
    }
    // The page sorts by whole seconds.
    posts.sort_by_key(|(date, _)| *date);
    let posts = posts.into_iter().map(|(_, post)| post).collect();
    Some(Conversation { thread: Thread::Ticket(id?), posts })
}
