//! A pushed manifest, read a line at a time. Only the form that Fossil itself writes is taken, so that
//! no release can see other cards in it than the node does.

use std::io::{BufRead, Read};

use anyhow::{Result, bail, ensure};
use md5::{Digest, Md5};
use ocx_protocol::pipeline::FILE;

use super::parts::{CheckIn, Tag, Unfit};
use crate::artifact::{is_hash, unescape, unescape_bytes};

/// The longest card, which bounds a comment.
const MAX_CARD: u64 = 256 << 10;
/// The most parents, and the most tags.
const MAX_LIST: usize = 16;
/// The longest card of a tag.
const MAX_TAG: usize = 1024;
/// The kinds of comment that Fossil offers.
const MIMETYPES: [&str; 3] = ["text/plain", "text/x-markdown", "text/x-fossil-wiki"];

/// A manifest's cards.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parsed {
    /// All but its files. Its hash is not filled in.
    pub checkin: CheckIn,
    /// What it lists for `ocx.toml`, if it has such a card: a hash, or none to remove the file.
    pub pipeline: Option<Option<String>>,
}

/// Reads a manifest, and gives `file` the path and hash of each file that it lists. An error that is
/// [`Unfit`] names the card at fault.
pub fn read(
    mut manifest: impl BufRead,
    mut file: impl FnMut(&[u8], &str) -> Result<()>,
) -> Result<Parsed> {
    let mut parsed = Parsed::default();
    let mut sum = Md5::new();
    let mut line = Vec::new();
    let mut seen = String::new();
    let mut last_path = Vec::new();
    loop {
        line.clear();
        (&mut manifest).take(MAX_CARD).read_until(b'\n', &mut line)?;
        let [letter @ b'A'..=b'Z', b' ', arguments @ .., b'\n'] = &line[..] else {
            bail!(Unfit("a line is no card, or is too long".into()));
        };
        let letter = char::from(*letter);
        let unfit = || Unfit(format!("its {letter} card is malformed, or out of place"));
        let last = seen.chars().last().unwrap_or_default();
        ensure!(letter > last || letter == last && "FQT".contains(letter), unfit());
        if letter != last {
            seen.push(letter);
        }
        let words = words(arguments).ok_or_else(unfit)?;
        if letter == 'Z' {
            let is_right = words == [hex::encode(sum.finalize()).as_bytes()];
            ensure!(is_right && manifest.fill_buf()?.is_empty(), unfit());
            let lacking = "CDU".chars().find(|card| !seen.contains(*card));
            return lacking
                .map_or(Ok(parsed), |card| Err(Unfit(format!("it has no {card} card")).into()));
        }
        sum.update(&line);
        if letter != 'F' {
            other_card(&mut parsed.checkin, letter, &words).ok_or_else(unfit)?;
            continue;
        }
        let (path, hash) =
            file_card(&words, parsed.checkin.baseline.is_some()).ok_or_else(unfit)?;
        ensure!(path > last_path, unfit());
        if let Some(hash) = &hash {
            file(&path, hash)?;
        }
        if path == FILE.as_bytes() {
            parsed.pipeline = Some(hash);
        }
        last_path = path;
    }
}

/// A card's arguments, unless one is empty or holds what Fossil never writes.
fn words(arguments: &[u8]) -> Option<Vec<&[u8]>> {
    let mut bytes = arguments.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            0 => return None,
            b'\\' => _ = bytes.next().filter(|it| b"\\snrtvf".contains(it))?,
            _ => {}
        }
    }
    let words = Vec::from_iter(arguments.splitn(MAX_LIST + 1, |&byte| byte == b' '));
    (words.len() <= MAX_LIST && words.iter().all(|word| !word.is_empty())).then_some(words)
}

fn hash(word: &[u8]) -> Option<String> {
    str::from_utf8(word).ok().filter(|word| is_hash(word)).map(str::to_owned)
}

fn text(word: &[u8]) -> Option<String> {
    str::from_utf8(word).ok().map(unescape)
}

fn path(word: &[u8]) -> Option<Vec<u8>> {
    let path = unescape_bytes(word);
    let is_odd = |name: &[u8]| matches!(name, b"" | b"." | b"..");
    (!path.split(|&byte| byte == b'/').any(is_odd)).then_some(path)
}

fn file_card(words: &[&[u8]], is_delta: bool) -> Option<(Vec<u8>, Option<String>)> {
    let hash = match words {
        [_] if is_delta => None,
        [_, name] | [_, name, b"w" | b"x" | b"l"] => Some(hash(name)?),
        [_, name, b"w" | b"x" | b"l", before] => path(before).and(hash(name)).map(Some)?,
        _ => return None,
    };
    Some((path(words[0])?, hash))
}

fn other_card(checkin: &mut CheckIn, letter: char, words: &[&[u8]]) -> Option<()> {
    match (letter, words) {
        ('B', [baseline]) => checkin.baseline = Some(hash(baseline)?),
        ('C', [_]) => {}
        ('D', [word]) => checkin.date = date(str::from_utf8(word).ok()?)?,
        ('N', [kind]) if MIMETYPES.contains(&text(kind)?.as_str()) => {}
        ('P', parents) => {
            checkin.parents = parents.iter().map(|it| hash(it)).collect::<Option<_>>()?
        }
        ('Q', [[b'+' | b'-', picked @ ..], base @ ..]) if base.len() < 2 => {
            base.iter().chain([&picked]).try_for_each(|it| hash(it).map(drop))?;
        }
        ('R', [sum]) if sum.len() == 32 && sum.iter().all(u8::is_ascii_hexdigit) => {}
        ('T', [[sign @ (b'*' | b'+' | b'-'), name @ ..], target, value @ ..])
            if value.len() < 2 =>
        {
            let tag = Tag {
                sign: char::from(*sign),
                name: text(name)?,
                target: if *target == b"*" { None } else { Some(hash(target)?) },
                value: value.first().map_or(Some(None), |it| text(it).map(Some))?,
            };
            let key = |tag: &Tag| (tag.sign, tag.name.clone(), tag.target.clone());
            let is_in_order = checkin.tags.last().is_none_or(|last| key(last) < key(&tag));
            let is_small = checkin.tags.len() < MAX_LIST && words.concat().len() <= MAX_TAG;
            (is_in_order && is_small).then(|| checkin.tags.push(tag))?;
        }
        ('U', [user]) if user.len() <= MAX_TAG => checkin.user = text(user)?,
        _ => return None,
    }
    Some(())
}

/// SQLite reads many forms of date, and some hold a time zone. This takes the two that Fossil writes.
fn date(word: &str) -> Option<i64> {
    let form = word.replace(|c: char| c.is_ascii_digit(), "0");
    let is_usual = ["0000-00-00T00:00:00", "0000-00-00T00:00:00.000"].contains(&form.as_str());
    if !is_usual || &word[17..19] >= "60" {
        return None;
    }
    let day: jiff::civil::DateTime = word.parse().ok()?;
    Some(jiff::tz::Offset::UTC.to_timestamp(day).ok()?.as_millisecond())
}
