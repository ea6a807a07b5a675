//! Unversioned files, which a server keeps by name and with no history.

use std::collections::BTreeMap;

use super::artifact::hash_of;

/// The longest name that is written.
pub const MAX_NAME: usize = 400;

/// A file's name with its new content, or with `None` to delete it.
pub type Change = (String, Option<Vec<u8>>);

/// Whether `name` is safe to write: a relative path of ASCII letters, digits and `-_.+=,@~`, no part
/// of which begins with `.` or `-`. Such a name needs no escaping in a card, an address or a page,
/// and `fossil uv export` cannot be led out of its directory by it.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |part: &str| {
        !part.is_empty()
            && !part.starts_with(['.', '-'])
            && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.+=,@~".contains(&b))
    };
    name.len() <= MAX_NAME && name.split('/').all(is_plain)
}

/// What a server holds, and what it lets the login do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    /// Whether the login holds `y`.
    pub may_write: bool,
    /// Every name that the server has ever had.
    pub files: BTreeMap<String, CatalogEntry>,
}

/// One name in a [`Catalog`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogEntry {
    /// The time that its last writer gave, in Unix seconds.
    pub mtime: i64,
    /// The hash of its content, or `None` if it is deleted.
    pub hash: Option<String>,
}

impl Catalog {
    /// Whether `name` has content with this hash, or for `None` has no content.
    pub fn holds(&self, name: &str, hash: Option<&str>) -> bool {
        self.files.get(name).and_then(|entry| entry.hash.as_deref()) == hash
    }

    /// The cards that would make the server hold `changes`, leaving out what it holds already.
    ///
    /// Of two writes Fossil keeps the one that claims the later time, so each claims a time after
    /// that of the file which it replaces.
    pub fn cards<'a>(&self, changes: &'a [Change], now: i64) -> Vec<Card<'a>> {
        let last: BTreeMap<_, _> = changes.iter().enumerate().map(|(i, it)| (&it.0, i)).collect();
        let card = |(i, (name, content)): (usize, &'a Change)| {
            let hash = content.as_deref().map(hash_of);
            let after = self.files.get(name).map_or(0, |entry| entry.mtime.saturating_add(1));
            let content = content.as_deref().unwrap_or_default();
            let is_needed = last[name] == i && !self.holds(name, hash.as_deref());
            is_needed.then_some(Card { name, mtime: now.max(after), hash, content })
        };
        changes.iter().enumerate().filter_map(card).collect()
    }
}

/// A `uvfile` card.
#[derive(Debug)]
pub struct Card<'a> {
    pub name: &'a str,
    /// The hash of its content, or `None` to delete it.
    pub hash: Option<String>,
    pub content: &'a [u8],
    mtime: i64,
}

impl Card<'_> {
    /// Appends the card to a sync message.
    pub fn write(&self, message: &mut Vec<u8>) {
        let Self { name, mtime, content, .. } = self;
        let line = match &self.hash {
            Some(hash) => format!("uvfile {name} {mtime} {hash} {} 0\n", content.len()),
            None => format!("uvfile {name} {mtime} - 0 1\n"),
        };
        message.extend(line.bytes());
        message.extend(*content);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_name_stays_in_its_directory_and_on_its_line() {
        for name in ["a", "releases/ocx_1.2+b~1-x86.tar.gz", "CC=gcc/a..b"] {
            assert!(is_plain_name(name), "{name}");
        }
        let long = "a".repeat(MAX_NAME + 1);
        let bad = ["", "/a", "a/", "a//b", "../a", "a/.", "a b", "a\nb", "a\\b", "-a", "<a", "é"];
        for name in bad.into_iter().chain([&*long]) {
            assert!(!is_plain_name(name), "{name}");
        }
    }

    #[test]
    fn only_changes_are_sent_and_each_is_dated_after_what_it_replaces() {
        let entry = |mtime, content: &[u8]| CatalogEntry { mtime, hash: Some(hash_of(content)) };
        let files = [("same".into(), entry(5, b"x")), ("ahead".into(), entry(900, b"x"))].into();
        let write = |name: &str, content: &[u8]| (name.to_owned(), Some(content.to_vec()));
        let changes = [
            write("same", b"y"),
            write("same", b"x"),
            write("ahead", b"y"),
            write("new", b""),
            ("absent".into(), None),
        ];
        let cards = Catalog { may_write: true, files }.cards(&changes, 100);
        let sent: Vec<_> = cards.iter().map(|card| (card.name, card.mtime)).collect();
        assert_eq!(sent, [("ahead", 901), ("new", 100)]);
    }
}
