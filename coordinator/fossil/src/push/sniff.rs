//! Whether Fossil might take a blob for an artifact.
//!
//! Its parser is lenient: it skips a signature, and checks no sum unless the `Z` card is at the very end.
//! But every kind of artifact starts with a card or a signature, and has a `Z` card at the start of a
//! line. Whatever has both is held to be one.

use std::io::{self, BufRead, Read};

const SIGNED: &[u8] = b"-----BEGIN ";
/// A `Z` card, without its line's end.
const Z_CARD: usize = 34;

/// The letters with which the lines of a blob begin, if it may be an artifact. Text that follows a `W`
/// card does not count.
pub fn letters(mut blob: impl BufRead) -> io::Result<Option<String>> {
    let mut letters = String::new();
    let mut has_sum = false;
    let mut start = Vec::new();
    for number in 0_u64.. {
        start.clear();
        if (&mut blob).take(Z_CARD as u64).read_until(b'\n', &mut start)? == 0 {
            break;
        }
        if !start.ends_with(b"\n") {
            blob.skip_until(b'\n')?;
        }
        match start[..] {
            [b'Z', b' ', ref sum @ ..] => {
                has_sum |= sum.len() == Z_CARD - 2 && sum.iter().all(u8::is_ascii_hexdigit);
            }
            // Fossil would then check the length of an earlier card's hash.
            [b'Z', b'\n'] => has_sum = true,
            [letter @ b'A'..=b'Y', b' ', ..] if !letters.contains([char::from(letter), 'W']) => {
                letters.push(letter.into());
            }
            _ if number == 0 && !start.starts_with(SIGNED) => return Ok(None),
            _ => {}
        }
    }
    Ok(has_sum.then_some(letters))
}

/// What an artifact with these [`letters`] is, in words; `None` if it may be a check-in.
pub fn kind(letters: &str) -> Option<&'static str> {
    let kinds = [
        ("A", "an attachment"),
        ("E", "a technote"),
        ("GHI", "a forum post"),
        ("JK", "a ticket change"),
        ("LW", "a wiki page"),
        ("M", "a cluster"),
    ];
    let has = |cards: &str| cards.chars().any(|card| letters.contains(card));
    let tags = (!has("BCFPQR")).then_some("a change of tags");
    kinds.into_iter().find(|(cards, _)| has(cards)).map(|(_, kind)| kind).or(tags)
}
