//! Cutting a log into pieces, so that a page costs the same however long the log or its lines are.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use maud::Markup;

use super::paint::Painter;

/// The most bytes in a piece.
const PIECE: usize = 128 << 10;
/// How far a cut moves to fall between lines. A longer line may be cut anywhere.
const SLACK: usize = 8 << 10;
/// How much before a piece is read for the colours in force at its start.
const LOOK_BACK: usize = 16 << 10;

/// Which piece, by offsets in the file.
#[derive(Clone, Copy, Debug)]
pub enum Wanted {
    /// The one that starts here.
    From(u64),
    /// The one that ends here.
    To(u64),
    /// The last, without what the reader has already.
    End { after: u64 },
}

/// A part of a log as HTML.
#[derive(Debug, Default)]
pub struct Piece {
    /// Where it starts.
    pub from: u64,
    /// Where it ends, and the next starts.
    pub to: u64,
    /// The size of the whole log.
    pub size: u64,
    /// Whether nothing follows it, but `unfinished`.
    pub is_last: bool,
    /// What lies between `from` and `to`.
    pub lines: Markup,
    /// The last line of a growing log, which the next piece repeats.
    pub unfinished: Markup,
}

impl Piece {
    /// Reads a piece from `within` the log at `path`, which need not exist.
    pub fn read(
        path: &Path,
        within: &Range<u64>,
        wanted: Wanted,
        is_growing: bool,
    ) -> io::Result<Self> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self { is_last: true, ..Self::default() });
            }
            file => file?,
        };
        let size = file.metadata()?.len();
        let most = PIECE as u64;
        let ceiling = within.end.min(size);
        let floor = within.start.min(ceiling);
        let inside = |offset: u64| offset.clamp(floor, ceiling);
        let wanted = match wanted {
            // Whoever turns to the last piece goes on from there as from `End`.
            Wanted::From(from) if ceiling - inside(from) <= most => {
                Wanted::End { after: inside(from) }
            }
            Wanted::From(from) => Wanted::From(inside(from)),
            Wanted::To(to) if to >= ceiling => Wanted::End { after: floor },
            Wanted::To(to) => Wanted::To(inside(to)),
            Wanted::End { after } => Wanted::End { after: inside(after) },
        };
        let (from, to) = match wanted {
            Wanted::From(from) => (from, from + most),
            Wanted::To(to) => (inside(to.saturating_sub(most)), to),
            Wanted::End { after } => (after.max(ceiling.saturating_sub(most)), ceiling),
        };
        let first = inside(from.saturating_sub(LOOK_BACK as u64));
        let index = |offset: u64| usize::try_from(offset - first).map_err(io::Error::other);
        let mut bytes = vec![0; index(to)?];
        file.read_exact_at(&mut bytes, first)?;

        // An offset that was asked for is the edge of a neighbouring piece, and stays.
        let mut start = index(from)?;
        let mut end = bytes.len();
        let (loose_start, loose_end, shows_rest) = match wanted {
            Wanted::From(_) => (false, true, false),
            Wanted::To(_) => (from > floor, false, false),
            Wanted::End { after } => (from > after, is_growing, is_growing),
        };
        if loose_start {
            start += first_cut(&bytes[start..]);
        }
        if loose_end {
            end = start + last_cut(&bytes[start..]);
        }
        let mut painter = Painter::default();
        painter.paint(&bytes[..start]);
        let lines = painter.paint(&bytes[start..end]);
        let unfinished = painter.paint(if shows_rest { &bytes[end..] } else { &[] });
        let from = first + start as u64;
        let to = first + end as u64;
        let is_last = matches!(wanted, Wanted::End { .. });
        Ok(Self { from, to, size, is_last, lines, unfinished })
    }
}

fn continues_a_character(byte: &&u8) -> bool {
    **byte & 0xc0 == 0x80
}

/// The first good place for a cut: between lines, or else between characters.
fn first_cut(bytes: &[u8]) -> usize {
    match bytes.iter().take(SLACK).position(|byte| *byte == b'\n') {
        Some(newline) => newline + 1,
        None => bytes.iter().take(3).take_while(continues_a_character).count(),
    }
}

/// The last one. `bytes` start at such a place.
fn last_cut(bytes: &[u8]) -> usize {
    match bytes.iter().rev().take(SLACK).position(|byte| *byte == b'\n') {
        Some(after_newline) => bytes.len() - after_newline,
        None if bytes.len() <= SLACK => 0,
        None => {
            bytes.len() - 1 - bytes.iter().rev().take(3).take_while(continues_a_character).count()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use tempfile::NamedTempFile;

    const ALL: Range<u64> = 0..u64::MAX;

    fn log(text: &str) -> NamedTempFile {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }

    fn text(piece: &Piece) -> String {
        piece.lines.0.replace("<pre>", "").replace("</pre>", "").replace('\n', "")
    }

    #[test]
    fn turning_pieces_either_way_shows_everything_once() {
        let lines: String = (0..40_000).map(|number| format!("é{number}€\n")).collect();
        for whole in [lines.clone(), lines.replace('\n', "")] {
            let file = log(&whole);
            let read = |wanted| Piece::read(file.path(), &ALL, wanted, false).unwrap();
            let mut forward = String::new();
            let mut at = 0;
            while at < whole.len() as u64 {
                let piece = read(Wanted::From(at));
                forward = forward + &text(&piece);
                at = piece.to;
            }
            let mut backward = String::new();
            while at > 0 {
                let piece = read(Wanted::To(at));
                backward = text(&piece) + &backward;
                at = piece.from;
            }
            assert!(forward == whole.replace('\n', "") && backward == forward);
        }
    }

    #[test]
    fn a_growing_log_repeats_its_last_line_until_that_is_finished() {
        let mut file = log("\x1b[31mone\n50%\x1b[");
        let first = Piece::read(file.path(), &ALL, Wanted::End { after: 0 }, true).unwrap();
        assert!(first.lines.0.contains("one") && first.unfinished.0.contains("50%"));
        file.write_all(b"1m\r100%\n").unwrap();
        let next = Piece::read(file.path(), &ALL, Wanted::End { after: first.to }, true).unwrap();
        assert_eq!((next.from, next.to), (first.to, next.size));
        assert_eq!(text(&next), "<span class=\"b f1\">100%</span>");
        assert_eq!(next.unfinished.0, "");
    }

    #[test]
    fn no_offset_leads_out_of_a_part_or_brings_in_the_colours_before_it() {
        let file = log("\x1b[31mone\ntwo\nthree\n");
        let all = Wanted::End { after: 0 };
        let end = Wanted::To(u64::MAX);
        for wanted in [Wanted::From(0), all, end] {
            let piece = Piece::read(file.path(), &(9..13), wanted, false).unwrap();
            assert_eq!((text(&piece).as_str(), piece.is_last), ("two", true));
        }
        assert_eq!(text(&Piece::read(file.path(), &(9..13), Wanted::To(4), false).unwrap()), "");
        assert_eq!(text(&Piece::read(file.path(), &(90..99), all, false).unwrap()), "");
    }

    #[test]
    fn an_offset_past_the_end_is_the_end() {
        let file = log("one\n");
        for wanted in
            [Wanted::From(u64::MAX), Wanted::To(u64::MAX), Wanted::End { after: u64::MAX }]
        {
            assert_eq!(Piece::read(file.path(), &ALL, wanted, true).unwrap().to, 4);
        }
    }
}
