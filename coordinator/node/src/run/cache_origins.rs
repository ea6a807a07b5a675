//! The check-in that each cache was saved from, and what follows from that for a run.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ocx_core::run::caching::{CacheFacts, CacheRuling, Place};
use ocx_core::run::record::Record;
use ocx_fossil::{Checkin, Leaf, repository};
use ocx_protocol::is_full_hash;
use rusqlite::Connection;

use super::remote;
use super::runner::Runner;
use crate::tree;

/// It lies beside the cache, where no run can write.
pub fn file_of(cache: &Path) -> PathBuf {
    cache.with_file_name(".origins").join(cache.file_name().unwrap_or_default())
}

/// There must be no cache meanwhile, so that no crash leaves one with another's origin.
pub fn write(cache: &Path, origin: &Checkin) -> io::Result<()> {
    let path = file_of(cache);
    let directory = path.with_file_name("");
    tree::make_private(&directory)?;
    let mut file = File::create(path)?;
    file.write_all(origin.as_bytes())?;
    file.sync_all()?;
    File::open(directory)?.sync_all()
}

fn read(cache: &Path) -> io::Result<Option<Checkin>> {
    if !cache.try_exists()? {
        return Ok(None);
    }
    match fs::read_to_string(file_of(cache)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        origin => Ok(Some(origin?.into())),
    }
}

/// What `run` may do with `cache`, whose lock must be held. A worker has no mirror, and asks its node.
pub async fn ruling(runner: &Runner, run: &Record, cache: &Path) -> CacheRuling {
    let ask = async {
        let origin = read(cache)?;
        match &runner.node {
            Some(node) => node.unless_cut_off(node.cache_ruling(origin)).await,
            None => Ok(ruling_on(runner, run, origin).await),
        }
    };
    ask.await.unwrap_or_else(unknown)
}

/// What `run` may do with a cache that was saved from `origin`, as the mirror stands now.
pub async fn ruling_on(runner: &Runner, run: &Record, origin: Option<Checkin>) -> CacheRuling {
    let own = run.checkin.clone();
    let facts = async {
        ensure!(remote::has_a_mirror(runner, run).await, "it cannot fetch the project");
        let mirror = runner.projects.mirror(&run.project)?;
        mirror.read(move |db, _| facts(db, own, origin)).await
    };
    let branches = run.terms(&runner.config.get()).cache_branches;
    facts.await.map_or_else(unknown, |facts| facts.ruling(&branches, run.branch.as_deref()))
}

fn unknown(error: anyhow::Error) -> CacheRuling {
    CacheRuling::neither(format!("the node cannot tell whether it fits the check-in: {error:#}"))
}

fn facts(db: &Connection, own: Option<Checkin>, origin: Option<Checkin>) -> Result<CacheFacts> {
    let leaves = [repository::open_leaves(db)?, repository::arriving_leaves(db)?].concat();
    let mut facts = CacheFacts {
        own: own.map(|checkin| place(db, &leaves, checkin)).transpose()?,
        origin: origin.map(|checkin| place(db, &leaves, checkin)).transpose()?,
        ..CacheFacts::default()
    };
    if let Some((own, origin)) = facts.own.as_ref().zip(facts.origin.as_ref())
        && own.branch.is_some()
        && origin.branch.is_some()
    {
        facts.follows_origin = leads_to(db, &origin.checkin, &own.checkin)?;
        facts.precedes_origin = leads_to(db, &own.checkin, &origin.checkin)?;
    }
    Ok(facts)
}

/// Of a branch's `leaves`, the newest comes first.
fn place(db: &Connection, leaves: &[Leaf], checkin: Checkin) -> Result<Place> {
    let mut place = Place { checkin, ..Place::default() };
    if is_full_hash(&place.checkin) {
        place.branch = repository::resolve(db, &place.checkin)?.ok().and_then(|found| found.branch);
    }
    if let Some(newest) = leaves.iter().find(|leaf| Some(&leaf.branch) == place.branch.as_ref()) {
        place.is_newest = newest.checkin == place.checkin;
        place.is_on_line = leads_to(db, &place.checkin, &newest.checkin)?;
    }
    Ok(place)
}

fn leads_to(db: &Connection, checkin: &Checkin, later: &Checkin) -> Result<bool> {
    Ok(checkin == later || repository::is_ancestor(db, checkin, later)?)
}
