//! Finding out what a check needs to know of its check-in, from the mirror and the server's receipts.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use ocx_core::checks::{Cause, CheckRequest, Definition, Facts, File, Target, trust};
use ocx_core::config::{CiConfig, ProjectConfig};
use ocx_core::forum::authority::Authority;
use ocx_fossil::repository::{self, FileAt};
use ocx_fossil::{Checkin, Leaf, Signed};
use ocx_protocol::pipeline::{FILE, Job, MAX_SIZE, Pipeline};
use rusqlite::Connection;

use super::link::Link;
use super::mirror::Mirror;
use super::registry::Projects;

/// How far back a job's last pass is looked for.
const MAX_ANCESTORS: usize = 200;

/// A check-in's `ocx.toml`. Only a fault of the mirror's own is an error, since that may pass.
pub fn file_of(db: &Connection, checkin: &Checkin) -> Result<File> {
    let unfit = |why: &str| File::Unfit(format!("{FILE}: {why}"));
    Ok(match repository::file_at(db, checkin, FILE, MAX_SIZE) {
        Ok(FileAt::Missing) => File::Missing,
        Ok(FileAt::Found(bytes)) => String::from_utf8(bytes).map_or_else(
            |it| {
                File::Unfit(
                    Pipeline::from_bytes(it.as_bytes())
                        .err()
                        .map(|it| it.to_string())
                        .unwrap_or_default(),
                )
            },
            File::Text,
        ),
        Ok(FileAt::TooLarge) => {
            unfit("it is over 64 KiB; move long scripts into files of their own")
        }
        Ok(FileAt::NotRegular) => unfit("it is a symbolic link; commit the file itself"),
        Err(error) if error.chain().any(|it| it.is::<rusqlite::Error>()) => return Err(error),
        Err(error) => File::Unreadable(format!("the node cannot read {FILE}: {error:#}")),
    })
}

/// The branch whose file sets schedules.
pub fn main_branch(db: &Connection, ci: Option<&CiConfig>) -> Result<String> {
    match ci.and_then(|ci| ci.main_branch.clone()) {
        Some(branch) => Ok(branch),
        None => repository::main_branch(db),
    }
}

/// The facts for `request`, or why its words lead to no check-in. `leaves` are the open ones, newest first.
pub async fn gather(
    mirror: &Mirror,
    projects: &Projects,
    request: &CheckRequest,
    leaves: &[Leaf],
) -> Result<Result<Facts, String>> {
    let config = mirror.project.config()?;
    let asked = request.clone();
    let ci = config.ci.clone();
    let (mut facts, tag) = match mirror.read(move |db, _| in_mirror(db, ci.as_ref(), &asked)).await
    {
        Ok(Ok(found)) => found,
        Ok(Err(why)) => return Ok(Err(why)),
        Err(error) if error.chain().any(|it| it.is::<rusqlite::Error>()) => return Err(error),
        // One check-in that cannot be read must not hold up every later one.
        Err(error) => return Ok(Err(format!("the node cannot read that check-in: {error:#}"))),
    };
    let head = leaves.iter().find(|leaf| leaf.branch == facts.about.branch);
    facts.is_head = head.is_some_and(|head| head.checkin == facts.checkin);
    let Some(ci) = &config.ci else { return Ok(Ok(facts)) };
    let jobs = Definition::of(ci, &facts.file).jobs;
    facts.public = public_among(projects, ci, &jobs).await;
    if jobs.iter().any(|job| trust::is_needed(job, &facts.public)) {
        // A tag can move a check-in to any branch, so whoever did that must be trusted too.
        let of_checkin = [&facts.about.signed].into_iter().chain(&facts.about.branch_set_by);
        facts.checkin_is_trusted = vouched(mirror, &config, of_checkin.collect()).await?;
        facts.tag_is_trusted =
            tag.is_some() && vouched(mirror, &config, Vec::from_iter(&tag)).await?;
    }
    if matches!(request.cause, Cause::Commit(_)) {
        facts.unchanged = unchanged(mirror, &facts.checkin, jobs).await?;
    }
    Ok(Ok(facts))
}

/// What the mirror says, with the artifact that added the tag.
fn in_mirror(
    db: &Connection,
    ci: Option<&CiConfig>,
    request: &CheckRequest,
) -> Result<Result<(Facts, Option<Signed>), String>> {
    let checkin = match &request.target {
        Target::Checkin(it) if !repository::lacking(db, &[it.to_string()])?.is_empty() => {
            return Ok(Err(format!("the server no longer has the check-in {it:.12}")));
        }
        Target::Checkin(checkin) => checkin.clone(),
        Target::Name(name) => match repository::resolve(db, name)? {
            Ok(resolved) => resolved.checkin,
            Err(why) => return Ok(Err(why.to_string())),
        },
    };
    let about = repository::about(db, &checkin)?;
    let tag = match (&request.cause, &request.target) {
        (Cause::Tag(tag), _) => Some(tag),
        (Cause::Check(_), Target::Name(name)) if about.tags.contains(name) => Some(name),
        _ => None,
    };
    let signed = tag.map(|tag| repository::tag_signed(db, tag, &checkin)).transpose()?.flatten();
    let facts = Facts {
        file: file_of(db, &checkin)?,
        is_on_main: about.branch == main_branch(db, ci)?,
        tag: tag.cloned(),
        checkin,
        about,
        ..Facts::default()
    };
    Ok(Ok((facts, signed)))
}

/// Whether the server received each of these from a trusted login.
async fn vouched(
    mirror: &Mirror,
    project: &ProjectConfig,
    artifacts: Vec<&Signed>,
) -> Result<bool> {
    let ask = async |link: &Link| {
        let mut receipts = Vec::new();
        for signed in &artifacts {
            receipts.push(link.web.receipt(&signed.hash).await?);
        }
        // This also proves that the session was an admin's, and so that the receipts are real.
        let users = link.web.users().await?;
        let authority = Authority { project, users: &users };
        let mut both = artifacts.iter().zip(&receipts);
        Ok(both.all(|(signed, receipt)| trust::vouches(authority, signed, receipt.as_ref())))
    };
    mirror.project.with_link(ask).await
}

/// The projects that `jobs` read and anyone may clone. One whose server does not answer is not known to be.
async fn public_among(projects: &Projects, ci: &CiConfig, jobs: &[Job]) -> BTreeSet<String> {
    let read: HashSet<&str> =
        jobs.iter().flat_map(|job| job.also.values()).map(|it| &*it.project).collect();
    let mut public = BTreeSet::new();
    for other in ci.also.iter().filter(|name| read.contains(name.as_str())) {
        let users =
            async { projects.get(other)?.with_link(async |it| Ok(it.web.users().await?)).await };
        if users.await.is_ok_and(|users| users.is_public()) {
            public.insert(other.to_string());
        }
    }
    public
}

/// Each job to which nothing matters that has changed since it last passed, with where that was.
async fn unchanged(
    mirror: &Mirror,
    checkin: &Checkin,
    mut jobs: Vec<Job>,
) -> Result<BTreeMap<String, Checkin>> {
    jobs.retain(Job::has_path_filter);
    if jobs.is_empty() {
        return Ok(BTreeMap::new());
    }
    let of = checkin.clone();
    let ancestors = mirror.read(move |db, _| repository::ancestors(db, &of, MAX_ANCESTORS)).await?;
    let names = jobs.iter().map(|job| job.name.clone()).collect();
    let passes = mirror.project.transact(move |tx, name| tx.last_passes(name, &ancestors, names));
    let mut passes = passes.await?;
    let checkin = checkin.clone();
    let compare = mirror.read(move |db, _| {
        let mut changes = BTreeMap::new();
        passes.retain(|(name, since)| {
            // A job runs if it cannot be told what has changed.
            let changed = changes
                .entry(since.clone())
                .or_insert_with(|| repository::changed_paths(db, since, &checkin));
            let job = jobs.iter().find(|job| job.name == *name);
            changed.as_ref().ok().zip(job).is_some_and(|(changed, job)| !job.matters(changed))
        });
        Ok(passes.into_iter().collect())
    });
    compare.await
}
