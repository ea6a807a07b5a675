//! One artifact of a thread: a forum post, an edit of one, or a change to a ticket.

use crate::artifact::{self, Artifact, Cards, unescape};

/// The most bytes that are kept of a post.
pub const MAX_TEXT: usize = 64 << 10;
/// The same for a title or a field.
pub const MAX_VALUE: usize = 4 << 10;
/// The most fields that are kept of one change, and the longest name of one.
const MAX_FIELDS: usize = 64;
/// What a ticket's forms send with a comment, which says nothing of the ticket.
const OF_A_COMMENT: [&str; 5] = ["comment", "icomment", "login", "mimetype", "username"];

/// What such an artifact claims. A forum post's title is its field `title`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadEntry {
    pub hash: String,
    /// Its `U` card.
    pub user: String,
    /// Its `D` card, in Unix milliseconds.
    pub date: i64,
    /// The version that it replaces.
    pub edits: Option<String>,
    /// Its text. That of an edit which deletes a post is empty.
    pub text: Excerpt,
    /// The fields that it sets.
    pub fields: Vec<Field>,
}

/// A change to one field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    /// Whether `value` is added to what was there.
    pub appends: bool,
    pub value: Excerpt,
}

/// The start of a text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excerpt {
    pub text: String,
    /// Whether there was more.
    pub is_cut: bool,
}

impl Excerpt {
    /// Up to `most` bytes of `text`. Fossil shows nothing after a NUL.
    pub fn of(text: &str, most: usize) -> Self {
        let text = text.split('\0').next().unwrap_or_default();
        Self { text: text[..text.floor_char_boundary(most)].to_owned(), is_cut: text.len() > most }
    }
}

impl ThreadEntry {
    /// Reads an artifact that a repository lists in a thread.
    pub fn read(hash: &str, bytes: &[u8]) -> Option<Self> {
        let cards = Cards::split(bytes)?;
        let text = match artifact::read(hash, bytes) {
            Artifact::Post(post) => post.text,
            _ => cards.one(b'W').unwrap_or_default(),
        };
        let title = cards.one(b'H').map(|title| format!("title {title}"));
        let fields = title.into_iter().chain(cards.all(b'J')).filter_map(|card| field(&card));
        Some(Self {
            hash: hash.to_owned(),
            user: Excerpt::of(&unescape(&cards.one(b'U')?), MAX_VALUE).text,
            date: artifact::date(&cards)?,
            edits: cards.one(b'P').filter(|it| artifact::is_hash(it)),
            text: Excerpt::of(&text, MAX_TEXT),
            fields: fields.take(MAX_FIELDS).collect(),
        })
    }
}

fn field(card: &str) -> Option<Field> {
    let (name, value) = card.split_once(' ').unwrap_or((card, ""));
    let (name, appends) = name.strip_prefix('+').map_or((name, false), |name| (name, true));
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    let is_shown = !OF_A_COMMENT.contains(&name) && !name.starts_with("private_");
    (is_plain && is_shown && (1..=MAX_FIELDS).contains(&name.len())).then(|| Field {
        name: name.to_owned(),
        appends,
        value: Excerpt::of(&unescape(value), MAX_VALUE),
    })
}
