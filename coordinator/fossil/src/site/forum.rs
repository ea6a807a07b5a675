//! Reading and writing the forum.

use anyhow::{Context, Result, anyhow, bail};
use hyper::StatusCode;

use super::html::{self, between, hex_after};
use super::{Conversation, Page, Post, Right, Site};
use crate::artifact::Thread;

const READ: Right = Right("read the forum", "the capability 2");
const WRITE: Right = Right("post in the forum", "the capability 4, or 3 to post under moderation");
/// Without links a page gives neither hashes nor logins.
const LINKS: Right = Right(
    "see the links that reading the forum takes",
    "the capability h, or to turn the setting auto-hyperlink on",
);
const MARKDOWN: (&str, &str) = ("mimetype", "text/x-markdown");
/// How each version of a post starts, and its heading.
const POST: &str = "<div id='forum";
const HEADING: &str = "<h3 class='forumPostHdr'>(";

impl Site {
    /// The thread of the post that `prefix` names.
    pub(super) async fn forum_thread(&self, prefix: &str) -> Result<Option<Conversation>> {
        let page = self.thread_page(prefix).await?;
        if lacks_links(page.content()) {
            return Err(self.denied(LINKS).await);
        }
        match (page.status, conversation(page.content())) {
            (StatusCode::OK, Some(conversation)) => Ok(Some(conversation)),
            _ if page.text.contains("Ambiguous Artifact") => {
                bail!("several posts start with {prefix}; give more digits")
            }
            (StatusCode::OK | StatusCode::NOT_FOUND, _) => Ok(None),
            _ => Err(self.unexpected(&page)),
        }
    }

    async fn thread_page(&self, prefix: &str) -> Result<Page> {
        // By date, unformatted, with the versions that edits replaced, and with no post selected,
        // since a selected one has no link that gives its hash.
        self.request(&format!("/forumthread/{prefix}?t=c&unf&hist"), &[], READ).await
    }

    /// The `count` threads with the latest posts, each named by one of them.
    pub async fn recent_threads(&self, count: usize) -> Result<Vec<Thread>> {
        let page = self.request(&format!("/forum?n={count}"), &[], READ).await?;
        if page.status != StatusCode::OK {
            return Err(self.unexpected(&page));
        }
        let thread = |row: &str| Some(Thread::Forum(hex_after(row, "/forumpost/")?.into()));
        let mut rows = page.content().split(" ago</td>").skip(1).peekable();
        if rows.peek().is_some_and(|row| row.split("</td>").next().and_then(thread).is_none()) {
            return Err(self.denied(LINKS).await);
        }
        Ok(rows.filter_map(thread).collect())
    }

    pub(super) async fn forum_start(&self, title: &str, text: &str) -> Result<Post> {
        self.forum_post("/forume1", &[("title", title), MARKDOWN, ("content", text)]).await
    }

    pub(super) async fn forum_reply(&self, parent: &str, text: &str) -> Result<Post> {
        let form = format!("/forume2?fpid={parent}&reply=1");
        self.forum_post(&form, &[MARKDOWN, ("content", text)]).await
    }

    /// The form answers with ten digits of the hash, and the thread's page has the rest.
    async fn forum_post(&self, form: &str, fields: &[(&str, &str)]) -> Result<Post> {
        let prefix = self.submit(form, fields, WRITE).await?;
        let made = || format!("the post was made, as {prefix}, but cannot be read back");
        // Only the words of an error are kept: after a denial the post would be pushed again.
        let page = self.thread_page(&prefix).await.map_err(|it| anyhow!("{}: {it:#}", made()))?;
        // Its buttons name it even on a page with no links.
        let ours = page.content().split(POST).skip(1).find_map(|markup| {
            let hash = whole_hash(markup).filter(|hash| hash.starts_with(&prefix))?.to_owned();
            let author = self.login().to_owned();
            let held = is_held(markup);
            let bare = Post { hash, author, held, ..Post::default() };
            Some(post(markup).map_or(bare, |(_, post)| post))
        });
        ours.with_context(made)
    }
}

fn lacks_links(page: &str) -> bool {
    between(page, HEADING, "</h3>").is_some_and(|heading| !heading.contains("<a "))
}

fn whole_hash(markup: &str) -> Option<&str> {
    hex_after(markup, "name=\"fpid\" value=\"")
}

fn is_held(markup: &str) -> bool {
    markup.contains("name=\"reject\"") || markup.contains("class=\"modpending\"")
}

fn conversation(page: &str) -> Option<Conversation> {
    let mut root = None;
    let mut posts: Vec<(&str, Post)> = Vec::new();
    for markup in page.split(POST).skip(1) {
        let Some((number, post)) = post(markup) else { continue };
        if let Some((edited, _)) = number.split_once('.') {
            if let Some((_, original)) = posts.iter_mut().find(|(number, _)| *number == edited) {
                original.edits.push(post.hash);
            }
            continue;
        }
        if markup.split_once("<h3").is_some_and(|(above, _)| above.contains("<h1>")) {
            root.get_or_insert_with(|| post.hash.clone());
        }
        posts.push((number, post));
    }
    // A reply that is dated before the first post hides it; any post names the thread as well.
    let root = root.or_else(|| Some(posts.first()?.1.hash.clone()))?;
    let posts = posts.into_iter().map(|(_, post)| post).collect();
    Some(Conversation { thread: Thread::Forum(root), posts })
}

/// One version of a post, with its number in the thread: `2`, or `2.1` for an edit.
fn post(markup: &str) -> Option<(&str, Post)> {
    let (heading, body) = markup.split_once(HEADING)?.1.split_once("</h3>")?;
    let (number, heading) = heading.split_once(')')?;
    // People choose the name before the first link, which holds the login.
    let (author, rest) = heading.split_once("<a ")?.1.split_once('>')?.1.split_once("</a>")?;
    let (_, own_link) = rest.split_once("[link]")?.0.rsplit_once("<a ")?;
    let text = between(body, "<pre class='textPlain'>\n", "\n</pre>").unwrap_or_default();
    let post = Post {
        hash: whole_hash(body).or(hex_after(own_link, "/forumpost/"))?.to_owned(),
        author: html::text(author),
        date: html::date(rest.split_once(" on ")?.1),
        text: html::text(text),
        edits: Vec::new(),
        held: is_held(body),
    };
    Some((number, post))
}
