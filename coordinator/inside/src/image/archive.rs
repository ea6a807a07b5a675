//! The entries of a tar stream.
//!
//! The tar crate lends the layout of headers, but not its reader. That holds extension headers of any
//! size in memory, hides a sparse file's holes, and knows neither pax's sparse files nor its times.

use std::io::{self, BufRead, Read, Write};

use nix::sys::time::TimeSpec;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::failure::{Failure, Result, Within, quoted, refuse};

const RECORD: u64 = 512;
/// The most bytes of a long name or a pax header, as in Go, whose tools make most images.
const MAX_EXTENSION: u64 = 1 << 20;
/// The most runs of data in a sparse file.
const MAX_EXTENTS: usize = 1 << 18;

pub struct ArchiveEntry {
    pub name: Vec<u8>,
    pub mode: u32,
    pub mtime: TimeSpec,
    pub kind: Kind,
}

pub enum Kind {
    /// The data of its extents comes next in the archive. The rest of `size` is holes.
    File {
        size: u64,
        extents: Vec<Extent>,
    },
    Directory,
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    /// A device or a pipe.
    Special,
}

pub struct Extent {
    pub offset: u64,
    pub length: u64,
}

/// What extension headers say of the entry after them.
#[derive(Default)]
struct Overrides {
    name: Option<Vec<u8>>,
    link: Option<Vec<u8>>,
    stored_size: Option<u64>,
    mtime: Option<TimeSpec>,
    sparse_name: Option<Vec<u8>>,
    sparse_size: Option<u64>,
    /// Offsets and lengths by turns.
    map: Vec<u64>,
    map_leads_data: bool,
}

pub struct Archive<R> {
    source: R,
    /// What is left of the current entry's data, and the padding after that.
    unread: u64,
    padding: u64,
}

impl<R: BufRead> Archive<R> {
    pub fn new(source: R) -> Self {
        Self { source, unread: 0, padding: 0 }
    }

    pub fn next_entry(&mut self) -> Result<Option<ArchiveEntry>> {
        let mut overrides = None::<Overrides>;
        while let Some(header) = self.next_header()? {
            let flag = header.as_old().linkflag[0];
            if !b"LKxg".contains(&flag) {
                let mut overrides = overrides.unwrap_or_default();
                let name = overrides.sparse_name.take().or(overrides.name.take());
                let name = name.unwrap_or_else(|| header.path_bytes().into());
                let entry = self.entry(&header, &name, overrides);
                return entry.within(|| format!("entry {}", quoted(name))).map(Some);
            }
            let size = unsigned(&header.as_old().size)?;
            if size > MAX_EXTENSION {
                refuse!("a long name or pax header has {size} bytes; the most is {MAX_EXTENSION}");
            }
            let mut text = Vec::new();
            self.start_data(size);
            self.copy(size, &mut text)?;
            match flag {
                b'L' => overrides.get_or_insert_default().name = Some(before_nul(&text).into()),
                b'K' => overrides.get_or_insert_default().link = Some(before_nul(&text).into()),
                b'x' => overrides.get_or_insert_default().read_pax(&text)?,
                // Container tools ignore global headers.
                _ => {}
            }
        }
        if overrides.is_some() { Err(truncated()) } else { Ok(None) }
    }

    /// Passes on the next `length` bytes of the current entry's data.
    pub fn copy(&mut self, mut length: u64, to: &mut impl Write) -> Result<()> {
        self.unread = self.unread.checked_sub(length).ok_or_else(|| corrupt("sparse map"))?;
        while length > 0 {
            let held = self.source.fill_buf()?;
            let count = held.len().min(length.try_into().unwrap_or(usize::MAX));
            if count == 0 {
                return Err(truncated());
            }
            to.write_all(&held[..count])?;
            self.source.consume(count);
            length -= count as u64;
        }
        Ok(())
    }

    fn start_data(&mut self, size: u64) {
        self.unread = size;
        self.padding = size.wrapping_neg() % RECORD;
    }

    fn next_header(&mut self) -> Result<Option<Header>> {
        self.copy(self.unread, &mut io::sink())?;
        // Some tools stop at the last byte of data, with neither padding nor an end mark.
        io::copy(&mut (&mut self.source).take(self.padding), &mut io::sink())?;
        if self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut header = Header::new_old();
        self.read_record(header.as_mut_bytes())?;
        let bytes = header.as_bytes();
        if bytes == &[0; 512] {
            // One zeroed record amid others must not hide the rest of the layer.
            let ends = self.source.fill_buf()?.iter().take(512).all(|&byte| byte == 0);
            return if ends { Ok(None) } else { Err(corrupt("header")) };
        }
        let summed = bytes[..148].iter().chain(b"        ").chain(&bytes[156..]);
        if number(&header.as_old().cksum)? != summed.map(|&byte| i64::from(byte)).sum::<i64>() {
            return Err(corrupt("header"));
        }
        Ok(Some(header))
    }

    fn read_record(&mut self, record: &mut [u8; 512]) -> Result<()> {
        self.start_data(RECORD);
        self.copy(RECORD, &mut &mut record[..])
    }

    fn entry(
        &mut self,
        header: &Header,
        name: &[u8],
        mut overrides: Overrides,
    ) -> Result<ArchiveEntry> {
        let fields = header.as_old();
        let mode = u32::try_from(number(&fields.mode)? & 0o7777).unwrap_or_default();
        let mtime = overrides.mtime.unwrap_or(TimeSpec::new(number(&fields.mtime)?, 0));
        let link = overrides.link.take();
        let link = || link.unwrap_or_else(|| before_nul(&fields.linkname).into());
        let kind = match fields.linkflag[0] {
            0 if name.ends_with(b"/") => Kind::Directory,
            0 | b'0' | b'7' | b'S' => self.file(header, overrides)?,
            b'1' => Kind::HardLink(link()),
            b'2' => Kind::Symlink(link()),
            b'3' | b'4' | b'6' => Kind::Special,
            b'5' => Kind::Directory,
            other => refuse!("its tar type {} is unknown; build the image again", quoted([other])),
        };
        Ok(ArchiveEntry { name: name.into(), mode, mtime, kind })
    }

    fn file(&mut self, header: &Header, mut overrides: Overrides) -> Result<Kind> {
        let stored = overrides.stored_size.map_or_else(|| unsigned(&header.as_old().size), Ok)?;
        if header.entry_type().is_gnu_sparse() {
            self.read_gnu_map(header, &mut overrides)?;
        }
        self.start_data(stored);
        let Some(size) = overrides.sparse_size else {
            return Ok(Kind::File {
                size: stored,
                extents: vec![Extent { offset: 0, length: stored }],
            });
        };
        if overrides.map_leads_data {
            for _ in 0..self.read_line()?.saturating_mul(2) {
                overrides.add_to_map(self.read_line()?)?;
            }
            self.copy((stored - self.unread).wrapping_neg() % RECORD, &mut io::sink())?;
        }
        let mut extents = Vec::new();
        let mut end = 0;
        let mut total = 0;
        for pair in overrides.map.chunks(2) {
            match *pair {
                [offset, length] if (end..=size).contains(&offset) && length <= size - offset => {
                    end = offset + length;
                    total += length;
                    extents.push(Extent { offset, length });
                }
                _ => return Err(corrupt("sparse map")),
            }
        }
        if total == self.unread {
            Ok(Kind::File { size, extents })
        } else {
            Err(corrupt("sparse map"))
        }
    }

    /// GNU's own form of a sparse file's map: in the header, and in records before the data.
    fn read_gnu_map(&mut self, header: &Header, overrides: &mut Overrides) -> Result<()> {
        let gnu = header.as_gnu().ok_or_else(|| corrupt("sparse map"))?;
        overrides.sparse_size = Some(unsigned(&gnu.realsize)?);
        let mut add = |slots: &[GnuSparseHeader]| {
            slots.iter().take_while(|slot| slot.offset[0] != 0).try_for_each(|slot| {
                overrides.add_to_map(unsigned(&slot.offset)?)?;
                overrides.add_to_map(unsigned(&slot.numbytes)?)
            })
        };
        add(&gnu.sparse)?;
        let mut more = gnu.is_extended();
        let mut record = GnuExtSparseHeader::new();
        while more {
            self.read_record(record.as_mut_bytes())?;
            add(&record.sparse)?;
            more = record.is_extended();
        }
        Ok(())
    }

    /// One number of a map that leads a file's data.
    fn read_line(&mut self) -> Result<u64> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") && line.len() <= 20 {
            self.copy(1, &mut line)?;
        }
        decimal(line.strip_suffix(b"\n").unwrap_or_default())
    }
}

impl Overrides {
    fn read_pax(&mut self, mut text: &[u8]) -> Result<()> {
        while !text.is_empty() {
            let (key, value) = take_pax_record(&mut text).ok_or_else(|| corrupt("pax header"))?;
            match key {
                _ if value.is_empty() => {}
                b"path" => self.name = Some(value.into()),
                b"linkpath" => self.link = Some(value.into()),
                b"size" => self.stored_size = Some(decimal(value)?),
                b"mtime" => self.mtime = Some(pax_time(value).ok_or_else(|| corrupt("time"))?),
                b"GNU.sparse.name" => self.sparse_name = Some(value.into()),
                b"GNU.sparse.size" | b"GNU.sparse.realsize" => {
                    self.sparse_size = Some(decimal(value)?)
                }
                b"GNU.sparse.major" => self.map_leads_data = value == b"1",
                b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                    value
                        .split(|&it| it == b',')
                        .try_for_each(|it| self.add_to_map(decimal(it)?))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_to_map(&mut self, number: u64) -> Result<()> {
        if self.map.len() == 2 * MAX_EXTENTS {
            refuse!("a sparse file has more than {MAX_EXTENTS} parts; store it whole");
        }
        self.map.push(number);
        Ok(())
    }
}

/// Takes `LENGTH KEY=VALUE\n` off the front. The value may hold any byte.
fn take_pax_record<'a>(text: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let space = text.iter().position(|&it| it == b' ')?;
    let record = text.split_off(..usize::try_from(decimal(&text[..space]).ok()?).ok()?)?;
    let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = pair.iter().position(|&it| it == b'=')?;
    Some((&pair[..equals], &pair[equals + 1..]))
}

fn pax_time(value: &[u8]) -> Option<TimeSpec> {
    let text = str::from_utf8(value).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let seconds: i64 = whole.parse().ok()?;
    let nanoseconds = i64::from(format!("{fraction:0<9.9}").parse::<u32>().ok()?);
    Some(if whole.starts_with('-') && nanoseconds > 0 {
        TimeSpec::new(seconds.checked_sub(1)?, 1_000_000_000 - nanoseconds)
    } else {
        TimeSpec::new(seconds, nanoseconds)
    })
}

/// A header's field: octal, blank for 0, or after a set top bit binary in two's complement.
fn number(field: &[u8]) -> Result<i64> {
    let value = match field {
        [first @ 0x80..=0xff, rest @ ..] => {
            let top = i64::from((first << 1).cast_signed() >> 1);
            rest.iter().try_fold(top, |sum, &byte| Some(sum.checked_mul(256)? + i64::from(byte)))
        }
        _ => match str::from_utf8(field).map(|text| text.trim_matches([' ', '\0'])) {
            Ok("") => Some(0),
            text => text.ok().and_then(|text| i64::from_str_radix(text, 8).ok()),
        },
    };
    value.ok_or_else(|| corrupt("header"))
}

fn unsigned(field: &[u8]) -> Result<u64> {
    number(field)?.try_into().map_err(|_| corrupt("header"))
}

/// No more than a file's offset can be.
fn decimal(text: &[u8]) -> Result<u64> {
    let value = str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok());
    value.and_then(|value| value.try_into().ok()).ok_or_else(|| corrupt("number"))
}

fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn corrupt(part: &str) -> Failure {
    Failure::BadImage(format!("the tar archive has a corrupt {part}; build the image again"))
}

fn truncated() -> Failure {
    Failure::BadImage("the tar archive is truncated; build the image again".into())
}
