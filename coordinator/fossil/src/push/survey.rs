//! Finding what a push still lacks, and once it is whole, what it would add to the repository.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use rusqlite::{Connection, OptionalExtension};

use super::checkin::{self, Parsed};
use super::parts::{Base, CheckIn, Push, Stray, Unfit};
use super::sniff;
use super::stage::{MAX_BLOBS, Stage};
use crate::repository::{self, Work};

/// The most check-ins of one push.
const MAX_CHECKINS: usize = 1000;
/// The most bytes of a path that are kept for a message.
const MAX_SHOWN: usize = 200;

/// How far a push has come.
#[derive(Debug)]
pub enum Survey {
    /// The client must send these.
    Lacks(Vec<String>),
    Whole(Push),
}

#[derive(Debug)]
enum Kind {
    File,
    CheckIn(Parsed),
    Other(String),
}

/// What has been learnt of one push's blobs. Each is read once, however many rounds the push takes.
#[derive(Debug)]
pub struct Surveyor {
    max_checkins: u64,
    kinds: BTreeMap<String, Kind>,
    /// The files that its check-ins list and the repository has not, each with one of its paths.
    files: BTreeMap<String, String>,
}

impl Surveyor {
    /// For a push that may have this many check-ins.
    pub fn new(max_checkins: u64) -> Self {
        Self { max_checkins, kinds: BTreeMap::new(), files: BTreeMap::new() }
    }

    /// Looks at `stage`. Artifacts that were `refused` before count only if something new needs them.
    /// An error that is [`Unfit`] is the client's.
    pub fn survey(
        &mut self,
        stage: &mut Stage,
        db: &Connection,
        refused: &BTreeSet<String>,
    ) -> Result<Survey> {
        if let Some(excess) = &stage.excess {
            bail!(excess.clone());
        }
        let mut lacks = BTreeSet::from_iter(stage.undo_deltas(db)?);
        let mut pending = Vec::from_iter(stage.names().difference(refused).cloned());
        let mut new = BTreeSet::new();
        let mut is_waiting = false;
        let mut need = |hash: &String| {
            let is_whole = stage.whole.contains_key(hash);
            is_waiting |= !is_whole;
            if !stage.has(hash) {
                lacks.insert(hash.clone());
            }
            is_whole
        };
        while let Some(hash) = pending.pop() {
            if !is_known(db, &hash)?
                && new.insert(hash.clone())
                && need(&hash)
                && let Kind::CheckIn(Parsed { checkin, .. }) =
                    self.look_at(stage, db, &hash, true)?
            {
                pending.extend(checkin.parents.iter().chain(&checkin.baseline).cloned());
            }
        }
        for hash in Vec::from_iter(self.files.keys().cloned()) {
            if need(&hash) {
                self.look_at(stage, db, &hash, false)?;
            }
        }
        if is_waiting {
            ensure!(!lacks.is_empty(), Unfit("its deltas go round in a circle".into()));
            return Ok(Survey::Lacks(lacks.into_iter().collect()));
        }
        self.describe(stage, db, new).map(Survey::Whole)
    }

    fn look_at(
        &mut self,
        stage: &Stage,
        db: &Connection,
        hash: &str,
        may_be_checkin: bool,
    ) -> Result<&Kind> {
        if !self.kinds.contains_key(hash) {
            let open = || stage.open(hash).ok_or_else(|| anyhow::anyhow!("{hash} has not come"));
            let kind = match sniff::letters(open()?)?.map(|letters| sniff::kind(&letters)) {
                None => Kind::File,
                Some(Some(what)) => Kind::Other(what.into()),
                Some(None) if !may_be_checkin => Kind::Other(CHECKIN.into()),
                Some(None) => match checkin::read(open()?, |path, hash| {
                    self.note_file(db, path, hash)
                }) {
                    Ok(parsed) => Kind::CheckIn(parsed),
                    Err(error) if self.files.len() > MAX_BLOBS => return Err(error),
                    Err(error) => {
                        let why: Unfit = error.downcast()?;
                        Kind::Other(format!("a check-in in another form than Fossil's own ({why})"))
                    }
                },
            };
            self.kinds.insert(hash.to_owned(), kind);
        }
        Ok(&self.kinds[hash])
    }

    /// An artifact that the repository has, but not as a file, is looked at like a new one. Otherwise a
    /// check-in could turn a person's post or tag into a file, and so take its sender's word from it.
    fn note_file(&mut self, db: &Connection, path: &[u8], hash: &str) -> Result<()> {
        let sql = "SELECT 1 FROM blob JOIN mlink ON fid = rid WHERE uuid = ?1 AND size >= 0
                   UNION ALL SELECT 1 FROM shun WHERE uuid = ?1";
        if !self.files.contains_key(hash) && !db.prepare_cached(sql)?.exists([hash])? {
            let shown = String::from_utf8_lossy(&path[..path.len().min(MAX_SHOWN)]);
            self.files.insert(hash.to_owned(), shown.into_owned());
            ensure!(self.files.len() <= MAX_BLOBS, Unfit(format!("it has over {MAX_BLOBS} files")));
        }
        Ok(())
    }

    fn describe(&self, stage: &Stage, db: &Connection, new: BTreeSet<String>) -> Result<Push> {
        let mut push = Push::default();
        let mut unsorted = BTreeMap::new();
        for hash in BTreeSet::from_iter(new.iter().chain(self.files.keys())) {
            let path = self.files.get(hash).cloned();
            let mut stray = |what: &str| {
                push.strays.push(Stray {
                    hash: hash.clone(),
                    what: what.into(),
                    path: path.clone(),
                });
            };
            match (&self.kinds[hash], &path) {
                (Kind::File, Some(_)) => push.files.push(hash.clone()),
                (Kind::File, None) => stray("a file of no check-in"),
                (Kind::CheckIn(parsed), None) => drop(unsorted.insert(hash, parsed)),
                (Kind::CheckIn(_), Some(_)) => stray(CHECKIN),
                (Kind::Other(what), _) => stray(what),
            }
            push.bytes += stage.whole[hash].size;
        }
        let too_many = || Unfit(format!("it has over {MAX_CHECKINS} check-ins"));
        ensure!(unsorted.len() <= MAX_CHECKINS, too_many());
        let past_limit = || Unfit("it takes the run past its user's max_push_checkins".into());
        ensure!(unsorted.len() as u64 <= self.max_checkins, past_limit());
        for baseline in BTreeSet::from_iter(unsorted.values().flat_map(|it| &it.checkin.baseline)) {
            self.validate_baseline(db, baseline)?;
        }
        let mut pipelines = BTreeMap::new();
        // A hash cannot name what names it, so there is always one whose parents are done.
        while let Some((&hash, &parsed)) = unsorted.iter().find(|(_, Parsed { checkin, .. })| {
            checkin.parents.iter().chain(&checkin.baseline).all(|it| !unsorted.contains_key(it))
        }) {
            unsorted.remove(hash);
            let checkin = Self::place(db, hash, parsed, &mut pipelines)?;
            for parent in &checkin.parents {
                push.bases.extend(base(db, parent)?.map(|base| (parent.clone(), base)));
            }
            push.checkins.push(checkin);
        }
        let named = push.checkins.iter().flat_map(|it| &it.tags).filter(|tag| tag.name == "branch");
        let named = named.map(|tag| &tag.value).chain(push.bases.values().map(|it| &it.branch));
        for branch in BTreeSet::from_iter(named.flatten()) {
            push.starts.insert(branch.clone(), starts(db, branch)?);
        }
        Ok(push)
    }

    fn validate_baseline(&self, db: &Connection, baseline: &str) -> Result<()> {
        let is_whole = match self.kinds.get(baseline) {
            Some(Kind::CheckIn(Parsed { checkin, .. })) => checkin.baseline.is_none(),
            _ if base(db, baseline)?.is_none() => false,
            _ => {
                repository::manifest_of(db, baseline, &mut Work::in_memory())?.baseline()?.is_none()
            }
        };
        let why =
            || Unfit(format!("its baseline {baseline:.10} is no check-in with a whole manifest"));
        if is_whole { Ok(()) } else { Err(why().into()) }
    }

    /// Finds what a check-in does to `ocx.toml`. `pipelines` has that file's hash for each check-in that
    /// has been looked at.
    fn place(
        db: &Connection,
        hash: &str,
        Parsed { checkin, pipeline }: &Parsed,
        pipelines: &mut BTreeMap<String, Option<String>>,
    ) -> Result<CheckIn> {
        let mut pipeline_of = |other: Option<&String>| {
            let Some(other) = other else { return anyhow::Ok(None) };
            if !pipelines.contains_key(other) && base(db, other)?.is_some() {
                let mut files =
                    repository::files_at(db, &other.as_str().into(), &mut Work::in_memory())?;
                let file = files.remove(ocx_protocol::pipeline::FILE.as_bytes());
                pipelines.insert(other.clone(), file.map(|file| file.hash));
            }
            Ok(pipelines.get(other).cloned().flatten())
        };
        let own = pipeline.clone().map_or_else(|| pipeline_of(checkin.baseline.as_ref()), Ok)?;
        let changes_pipeline = own != pipeline_of(checkin.parents.first())?;
        pipelines.insert(hash.to_owned(), own);
        Ok(CheckIn { hash: hash.to_owned(), changes_pipeline, ..checkin.clone() })
    }
}

const CHECKIN: &str = "a check-in";

/// Whether the repository has an artifact, or would not take it.
fn is_known(db: &Connection, hash: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM blob WHERE uuid = ?1 AND size >= 0
               UNION ALL SELECT 1 FROM shun WHERE uuid = ?1";
    Ok(db.prepare_cached(sql)?.exists([hash])?)
}

fn base(db: &Connection, hash: &str) -> Result<Option<Base>> {
    let sql = "SELECT rid, CAST((coalesce(omtime, mtime) - 2440587.5) * 86400000 AS INTEGER)
               FROM blob JOIN event ON objid = rid WHERE uuid = ? AND type = 'ci'";
    let found = db.prepare_cached(sql)?.query_row([hash], |row| row.try_into()).optional()?;
    let Some((rid, date)): Option<(i64, i64)> = found else { return Ok(None) };
    let sql = "SELECT CAST(substr(tagname, 5) AS BLOB) FROM tagxref JOIN tag USING(tagid)
               WHERE rid = ? AND tagtype = 2 AND tagname GLOB 'sym-*'";
    let name = |row: &rusqlite::Row<'_>| {
        Ok(String::from_utf8_lossy(&row.get::<_, Vec<u8>>(0)?).into_owned())
    };
    let names = db.prepare_cached(sql)?.query_map([rid], name)?.collect::<rusqlite::Result<_>>()?;
    Ok(Some(Base { date, branch: repository::branch_of(db, &hash.into())?, names }))
}

/// The check-ins that were given this name, as a branch or as a tag, and did not just inherit it.
fn starts(db: &Connection, name: &str) -> Result<Vec<String>> {
    let sql = "SELECT DISTINCT uuid FROM tag JOIN tagxref USING(tagid) JOIN blob USING(rid)
               WHERE tagtype > 0 AND srcid != 0
                 AND (tagname = 'sym-' || ?1 OR tagname = 'branch' AND value = ?1) LIMIT ?2";
    let mut starts = db.prepare_cached(sql)?;
    Ok(starts
        .query_map((name, u32::try_from(MAX_CHECKINS)?), |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}
