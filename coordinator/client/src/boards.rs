//! What the nodes' boards say of one check-in.
//!
//! A file counts only if the server says that the node's own login wrote it. Whatever is missing or in
//! doubt withholds green.

use std::time::Duration;

use anyhow::Result;
use ocx_protocol::board::{self, Check, Index};
use ocx_protocol::pipeline::{self, Pipeline};
use ocx_protocol::state::State;
use serde::de::DeserializeOwned;

use crate::site::Site;
use crate::site::files::Listed;
use crate::site::tags::Tagged;
use crate::terminal::one_line;
use crate::trust::Trust;

/// How often to start again because a node wrote its board while it was being read.
const READINGS: usize = 8;

/// The boards' part in a verdict.
#[derive(Default)]
pub struct Boards {
    /// Each node's check of the check-in.
    pub checks: Vec<Check>,
    /// For each node whose verdict is due and not to be had, a sentence that says why.
    pub missing: Vec<String>,
}

/// Why a board's file does not count.
enum Doubt {
    Changed,
    Unreadable,
    WrittenBy(String),
}

/// What a node knows of a check-in before its board says it.
#[derive(Clone, Debug, PartialEq)]
pub struct Own {
    /// The node's name, and the branches that it checks.
    pub index: Index,
    pub check: Option<Check>,
}

/// Reads the board of `only`, or those of all nodes. `own` stands in for one of them.
pub async fn read(
    trust: &Trust<'_>,
    tagged: &Tagged,
    only: Option<&str>,
    own: Option<&Own>,
) -> Result<Boards> {
    let own = own.filter(|own| only.is_none_or(|only| only == own.index.node));
    let mut readings = 1..READINGS;
    let (found, doubted) = loop {
        let files = trust.site.unversioned().await?;
        let mut found = Vec::new();
        let mut doubted = Vec::new();
        found.extend(own.map(|own| (own.index.clone(), own.check.clone())));
        let others = nodes(&files).filter(|node| own.is_none_or(|own| own.index.node != *node));
        for node in others.filter(|node| only.is_none_or(|only| only == *node)) {
            match read_one(trust, &files, node, tagged).await? {
                Ok((index, check)) => found.push((index, check)),
                Err(doubt) => doubted.push((node.to_owned(), doubt)),
            }
        }
        let has_changed = doubted.iter().any(|(_, doubt)| matches!(doubt, Doubt::Changed));
        if !has_changed || readings.next().is_none() {
            found.sort_by(|a, b| a.0.node.cmp(&b.0.node));
            break (found, doubted);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    };

    let checkin = &tagged.checkin;
    let mut boards = Boards::default();
    let mut unexplained: Vec<_> = tagged.nodes_that_tagged("failed").collect();
    unexplained.retain(|node| only.is_none_or(|only| only == *node));
    let mut absent = Vec::new();
    for (node, doubt) in &doubted {
        unexplained.retain(|it| it != node);
        absent.push(doubt.explain(node, trust.site));
    }
    for (index, check) in found {
        let node = &index.node;
        unexplained.retain(|it| it != node);
        let mut taggers =
            ["passed", "failed"].into_iter().flat_map(|it| tagged.nodes_that_tagged(it));
        if let Some(check) = check {
            // A node that can no longer write its board still tags.
            if check.verdict == State::Passed
                && tagged.nodes_that_tagged("failed").any(|it| it == node)
            {
                boards.missing.push(format!(
                    "The board of {node} says that {checkin:.10} passed, but it has the tag \
                     {node}-failed. The board is out of date, or the tag is false and should be \
                     cancelled."
                ));
            }
            boards.checks.push(check);
        } else if taggers.any(|it| it == node) {
            boards.missing.push(format!(
                "The check of {checkin:.10} has left the board of {node}, or has not reached it. A \
                 tag proves nothing, so to check it again, post: @{node} check {checkin:.16}"
            ));
        } else if covers(&index, &tagged.branch) {
            absent.push(format!(
                "{node} checks {}, and its board has no check of {checkin:.10}. The node has not seen \
                 it yet, or passed it over for a newer check-in or for [skip ci]. To have it \
                 checked, post: @{node} check {checkin:.16}",
                one_line(&tagged.branch, 64)
            ));
        }
    }
    absent.extend(unexplained.into_iter().map(|node| {
        let node = one_line(node, 64);
        format!("{checkin:.10} has the tag {node}-failed, and {node} has no board to say more.")
    }));
    if !absent.is_empty() && (!boards.checks.is_empty() || has_jobs(trust, tagged).await?) {
        boards.missing.extend(absent);
    }
    Ok(boards)
}

/// The nodes that seem to have a board among `files`.
pub fn nodes(files: &[Listed]) -> impl Iterator<Item = &str> {
    files.iter().filter_map(|file| board::node_of_index(&file.name))
}

async fn read_one(
    trust: &Trust<'_>,
    files: &[Listed],
    node: &str,
    tagged: &Tagged,
) -> Result<Result<(Index, Option<Check>), Doubt>> {
    let mut index: Index = match load(trust, files, node, board::INDEX).await? {
        Ok(index) => index,
        Err(doubt) => return Ok(Err(doubt)),
    };
    index.node = node.to_owned();
    let Some(entry) = index.checks.iter().find(|entry| entry.checkin == tagged.checkin) else {
        return Ok(Ok((index, None)));
    };
    Ok(load::<Check>(trust, files, node, &entry.json).await?.and_then(|mut check| {
        check.node = node.to_owned();
        (check.checkin == tagged.checkin).then_some((index, Some(check))).ok_or(Doubt::Changed)
    }))
}

async fn load<T: DeserializeOwned>(
    trust: &Trust<'_>,
    files: &[Listed],
    node: &str,
    name: &str,
) -> Result<Result<T, Doubt>> {
    let name = board::directory(node) + name;
    let Some(file) = files.iter().find(|file| file.name == name) else {
        return Ok(Err(Doubt::Changed));
    };
    if !trust.is_login_of(node, &file.user).await? {
        return Ok(Err(Doubt::WrittenBy(file.user.clone())));
    }
    let text = trust.site.read_listed(file).await?.ok_or(Doubt::Changed);
    Ok(text.and_then(|text| serde_json::from_str(&text).map_err(|_| Doubt::Unreadable)))
}

/// A glob that cannot be read may match.
fn covers(index: &Index, branch: &str) -> bool {
    let matches = |glob: globset::Glob| glob.compile_matcher().is_match(branch);
    index.covers.iter().any(|glob| globset::Glob::new(glob).map_or(true, matches))
}

/// Whether a node has anything to check. A file that is wrong gets a check too, which fails.
async fn has_jobs(trust: &Trust<'_>, tagged: &Tagged) -> Result<bool> {
    let file = trust.site.file_in(&tagged.checkin, pipeline::FILE).await?;
    let applies = |file: Pipeline| file.jobs.iter().any(|job| job.runs_on_branch(&tagged.branch));
    Ok(file.is_some_and(|text| Pipeline::parse(&text).map_or(true, applies)))
}

impl Doubt {
    fn explain(&self, node: &str, site: &Site) -> String {
        match self {
            Self::Changed => format!("The board of {node} is being written; try again."),
            Self::Unreadable => format!("The board of {node} cannot be read."),
            Self::WrittenBy(login) => format!(
                "Ignored the board of {node}, which {:?} wrote.{}",
                one_line(login, 64),
                site.advice(
                    " If you know that to be the login of that node, say so with ocx2 login \
                     --node-login."
                )
            ),
        }
    }
}
