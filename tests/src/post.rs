//! Forum posts and ticket changes, read back from the server.

use serde_json::Value;

/// Where a post was made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Thread {
    /// The forum thread with this first post.
    Forum(String),
    /// The ticket with this id.
    Ticket(String),
}

/// A forum post, or a change to a ticket.
#[derive(Clone, Debug)]
pub struct Post {
    /// Its full hash.
    pub hash: String,
    /// The login in the server's receipt.
    pub sender: String,
    /// Its `U` card: who it claims to be by.
    pub user: String,
    /// Its `D` card, by which Fossil's pages sort.
    pub date: String,
    pub thread: Thread,
    /// The forum post that it answers.
    pub in_reply_to: Option<String>,
    /// Its text, or the ticket change's comment.
    pub text: String,
}

/// One stream of one process, as a node posted it.
#[derive(Clone, Debug)]
pub struct KeptLog {
    /// The post's first line, which names the stream and the run.
    pub heading: String,
    /// The indented lines, without their indent.
    pub output: String,
    /// The whole post.
    pub text: String,
}

impl Post {
    /// Gives `None` for every other kind of artifact.
    pub(crate) fn parse(hash: &str, sender: &str, bytes: &[u8]) -> Option<Self> {
        let artifact = String::from_utf8_lossy(bytes);
        let (cards, _checksum) = artifact.strip_prefix("D ")?.rsplit_once("\nZ ")?;
        let (cards, body) = cards.split_once("\nW ").unwrap_or((cards, ""));
        let card = |name: &str| {
            cards.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).map(unescape)
        };
        let (thread, text) = if let Some(ticket) = card("K") {
            let comment = ["J icomment", "J comment", "J +comment"].into_iter().find_map(card);
            (Thread::Ticket(ticket), comment.unwrap_or_default())
        } else {
            let root = card("G").or_else(|| card("H").map(|_| hash.to_owned()))?;
            (Thread::Forum(root), body.split_once('\n').unwrap_or_default().1.to_owned())
        };
        Some(Self {
            hash: hash.to_owned(),
            sender: sender.to_owned(),
            user: card("U")?,
            date: cards.lines().next()?.to_owned(),
            thread,
            in_reply_to: card("I"),
            text,
        })
    }

    /// The message in it, if it is laid out as nodes write theirs.
    pub fn message(&self) -> Option<Value> {
        let (_, rest) = self.text.split_once("\n```json\n")?;
        serde_json::from_str(rest.split_once("\n```")?.0).ok()
    }

    /// The output in it, if it is a kept log.
    pub fn kept_log(&self) -> Option<KeptLog> {
        let (heading, rest) = self.text.split_once('\n')?;
        let names_a_stream = heading.contains("stdout") || heading.contains("stderr");
        let lines = rest.lines().filter_map(|line| line.strip_prefix("    "));
        (names_a_stream && self.message().is_none()).then(|| KeptLog {
            heading: heading.to_owned(),
            output: lines.collect::<Vec<_>>().join("\n"),
            text: self.text.clone(),
        })
    }
}

fn unescape(argument: &str) -> String {
    let parts = argument.split("\\\\").map(|part| {
        part.replace("\\s", " ").replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t")
    });
    parts.collect::<Vec<_>>().join("\\")
}
