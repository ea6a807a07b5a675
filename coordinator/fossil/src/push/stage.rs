//! The blobs of one push, in a file, until all have come. Memory holds only where each one is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rusqlite::Connection;

use super::parts::Unfit;
use super::request::Receiver;
use crate::repository::{self, Hashed, Stored, Work, delta};

/// The largest file or manifest. It is in memory for a moment on its way to the server.
pub const MAX_BLOB: u64 = 32 << 20;
/// The most blobs of one push.
pub(super) const MAX_BLOBS: usize = 10_000;
/// The most artifacts that a client may name. It names those that are in no cluster.
const MAX_OFFERED: usize = 50_000;
/// The most instructions in all of a push's deltas.
const MAX_INSTRUCTIONS: u64 = 1 << 20;
/// How many times its own limit a push may have unpacked from the repository, as sources of deltas.
const SOURCES: u64 = 4;

/// One push so far.
#[derive(Debug)]
pub struct Stage {
    file: File,
    scratch: PathBuf,
    end: u64,
    /// The most that its blobs may take, and what they do. A delta counts as its result.
    max: u64,
    bytes: u64,
    pub(super) whole: BTreeMap<String, Place>,
    /// Each with its source.
    deltas: BTreeMap<String, (String, Place)>,
    pub(super) offered: BTreeSet<String>,
    /// The first limit that it has passed. Its message is read to the end even so, for its names.
    pub(super) excess: Option<Unfit>,
    instructions: u64,
    borrowed: u64,
}

/// Part of a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    start: u64,
    pub size: u64,
}

/// A reader of one [`Place`], with a position of its own.
pub(super) struct Section<'a>(&'a File, Place, u64);

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, Place { start, size }, at) = self;
        let left =
            usize::try_from(size.saturating_sub(*at)).unwrap_or(usize::MAX).min(buffer.len());
        let read = file.read_at(&mut buffer[..left], start.saturating_add((*at).min(*size)))?;
        *at += read as u64;
        Ok(read)
    }
}

impl Seek for Section<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(at) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        self.2 = at;
        Ok(at)
    }
}

impl Receiver for Stage {
    fn offered(&mut self, hash: &str) -> Result<()> {
        let too_many = || Unfit(format!("it names over {MAX_OFFERED} artifacts"));
        ensure!(self.offered.len() < MAX_OFFERED, too_many());
        self.offered.insert(hash.to_owned());
        Ok(())
    }

    fn sent(
        &mut self,
        hash: &str,
        source: Option<&str>,
        size: u64,
        bytes: &mut dyn Read,
    ) -> Result<()> {
        self.offered(hash)?;
        if self.has(hash) || self.excess.is_some() {
            return Ok(());
        }
        if let Err(excess) = self.count(size) {
            self.excess = Some(excess);
            return Ok(());
        }
        let copy = |into: &mut dyn Write| Ok(io::copy(bytes, into).map(drop)?);
        let place = append(&self.file, &mut self.end, source.is_none().then_some(hash), copy)?;
        match source {
            Some(source) => drop(self.deltas.insert(hash.to_owned(), (source.to_owned(), place))),
            None => drop(self.whole.insert(hash.to_owned(), place)),
        }
        Ok(())
    }
}

/// Adds to the end of `file`, and checks that what was written has the `name`.
fn append(
    mut file: &File,
    end: &mut u64,
    name: Option<&str>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<Place> {
    let start = file.seek(SeekFrom::Start(*end))?;
    let mut hashed = Hashed::new(name.unwrap_or_default(), BufWriter::new(file));
    write(&mut hashed)?;
    hashed.flush()?;
    let found = hashed.finish();
    if let Some(name) = name.filter(|name| *name != found) {
        bail!(Unfit(format!("what it sends as {name:.10} has another hash")));
    }
    *end = file.stream_position()?;
    Ok(Place { start, size: *end - start })
}

impl Stage {
    /// A push of up to `max` bytes, held in nameless files in `scratch`.
    pub fn new(scratch: &Path, max: u64) -> io::Result<Self> {
        let file = tempfile::tempfile_in(scratch)?;
        let scratch = scratch.to_owned();
        Ok(Self {
            file,
            scratch,
            end: 0,
            max,
            bytes: 0,
            whole: Default::default(),
            deltas: Default::default(),
            offered: Default::default(),
            excess: Default::default(),
            instructions: 0,
            borrowed: 0,
        })
    }

    /// Every artifact that the client has named or sent.
    pub fn names(&self) -> &BTreeSet<String> {
        &self.offered
    }

    /// What its blobs take.
    pub fn bytes(&self) -> u64 {
        self.bytes.min(self.max)
    }

    /// How many blobs have come.
    pub fn count_of_blobs(&self) -> usize {
        self.whole.len() + self.deltas.len()
    }

    /// The bytes of a blob that has come whole.
    pub fn read(&self, hash: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(hash).ok_or(io::ErrorKind::NotFound)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn open(&self, hash: &str) -> Option<BufReader<Section<'_>>> {
        Some(BufReader::new(Section(&self.file, *self.whole.get(hash)?, 0)))
    }

    pub(super) fn has(&self, hash: &str) -> bool {
        self.whole.contains_key(hash) || self.deltas.contains_key(hash)
    }

    fn count(&mut self, size: u64) -> Result<(), Unfit> {
        self.bytes = self.bytes.saturating_add(size);
        Err(Unfit(match size {
            _ if size > MAX_BLOB => format!("it has a file of over {} MiB", MAX_BLOB >> 20),
            _ if self.bytes > self.max => "it takes the run past its user's max_push".into(),
            _ if self.count_of_blobs() >= MAX_BLOBS => format!("it has over {MAX_BLOBS} files"),
            _ => return Ok(()),
        }))
    }

    /// Makes each delta whole whose source is here or in `db`. Returns the sources that are in neither.
    pub(super) fn undo_deltas(&mut self, db: &Connection) -> Result<Vec<String>> {
        let mut by_source: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (hash, (source, _)) in &self.deltas {
            by_source.entry(source.clone()).or_default().push(hash.clone());
        }
        let sources = Vec::from_iter(by_source.keys().cloned());
        let lacking = BTreeSet::from_iter(repository::lacking(db, &sources)?);
        let is_ready = |it: &String| self.whole.contains_key(it) || !lacking.contains(it);
        let mut ready = Vec::from_iter(sources.into_iter().filter(is_ready));
        while let Some(source) = ready.pop() {
            let Some(hashes) = by_source.remove(&source) else { continue };
            let (file, place) = match self.whole.get(&source) {
                Some(place) => (self.file.try_clone()?, *place),
                None => self.borrow(db, &source)?,
            };
            for hash in hashes {
                self.undo(&hash, Section(&file, place, 0))?;
                ready.push(hash);
            }
        }
        Ok(by_source.into_keys().filter(|source| !self.has(source)).collect())
    }

    fn borrow(&mut self, db: &Connection, hash: &str) -> Result<(File, Place)> {
        let size = repository::size_of(db, hash)?;
        self.borrowed = self.borrowed.saturating_add(size);
        ensure!(self.borrowed <= self.max.max(MAX_BLOB).saturating_mul(SOURCES), too_costly());
        let file = tempfile::tempfile_in(&self.scratch)?;
        let caller = Arc::new(());
        let work = &mut Work::on_disk(self.scratch.clone(), &caller);
        Stored::fetch(db, hash, work)?.unpack(&mut &file, work)?;
        Ok((file, Place { start: 0, size }))
    }

    fn undo(&mut self, hash: &str, mut source: Section<'_>) -> Result<()> {
        let Some((_, place)) = self.deltas.remove(hash) else { return Ok(()) };
        let file = self.file.try_clone()?;
        let mut delta = BufReader::new(Section(&file, place, 0));
        let unfit = |error: anyhow::Error| {
            if error.is::<io::Error>() || error.is::<Unfit>() {
                error
            } else {
                Unfit(format!("what it sends as {hash:.10} is malformed: {error}")).into()
            }
        };
        let size = delta::size(&mut delta).map_err(unfit)?;
        self.bytes = self.bytes.saturating_sub(place.size);
        self.count(size.max(place.size))?;
        let spend = |_| {
            self.instructions += 1;
            if self.instructions <= MAX_INSTRUCTIONS { Ok(()) } else { Err(too_costly().into()) }
        };
        let apply = |mut into: &mut dyn Write| {
            delta::apply(&mut delta, size, &mut source, &mut into, spend)
        };
        let place = append(&file, &mut self.end, Some(hash), apply).map_err(unfit)?;
        self.whole.insert(hash.to_owned(), place);
        Ok(())
    }
}

fn too_costly() -> Unfit {
    Unfit("its deltas take too much work to undo".into())
}
