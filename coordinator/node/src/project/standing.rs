//! Telling a run how a check-in stands. The server is read as `ocx2` would read it, but this node's
//! own check comes from the store, which is ahead of its board.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::Result;
use ocx_client::site::Site;
use ocx_client::standing::{Asked, Own, Standing};
use ocx_core::run::loans;
use ocx_core::run::record::Record;
use ocx_fossil::Checkin;
use ocx_fossil::http::Http;
use ocx_fossil::web::Web;
use ocx_protocol::board::Index;

use super::link::Link;
use super::served::Project;
use crate::store::Awaited;

/// How long a run that waits is given the same answer, unless this node's own work has moved on.
const REREAD: Duration = Duration::from_secs(5);

/// The last answer to one process.
#[derive(Debug)]
pub struct Last {
    asked: Asked,
    branch: String,
    awaited: Awaited,
    standing: Standing,
    at: Instant,
}

/// The answer to a run that asks again, if the server need not be read for it.
pub async fn unchanged(
    project: &Project,
    run: &Record,
    asked: &Asked,
    last: Option<&Last>,
) -> Result<Option<Standing>> {
    loans::may_ask(run)?;
    let Some(last) = last.filter(|last| last.asked == *asked) else { return Ok(None) };
    let now = awaited(project, run, asked, &asked.of, &last.branch).await?;
    Ok((now == last.awaited && last.at.elapsed() < REREAD).then(|| last.standing.clone()))
}

/// Works the answer out. The server says what the name leads to, so a push that it has taken counts.
pub async fn read(
    project: &Project,
    run: &Record,
    asked: &Asked,
    last: &mut Option<Last>,
) -> Result<Standing> {
    let config = project.config()?;
    let node = project.node_config.get().name.clone();
    let found = RefCell::<(String, Awaited)>::default();
    let own = async |checkin: &str, branch: &str| {
        let awaited = awaited(project, run, asked, checkin, branch).await?;
        let mut index = Index::default();
        index.node.clone_from(&node);
        index.covers = config.ci.iter().flat_map(|ci| Vec::from(ci.branches.clone())).collect();
        index.always = config.ci.iter().flat_map(|ci| ci.always()).collect();
        let check = awaited.check.clone().filter(|_| config.ci.is_some());
        found.replace((branch.to_owned(), awaited));
        Ok(Own { index, check })
    };
    let read = async |link: &Link| {
        let http = Http::new(config.url.clone(), config.ca_file.as_deref())?;
        let web = Web::resume(http, link.web.login(), link.web.cookie().clone());
        Standing::read_as_node(&Site::of_node(config.url.clone(), web), asked, &own).await
    };
    let mut standing = project.with_link(read).await?;
    let (branch, awaited) = found.take();
    if asked.node.as_ref().is_none_or(|it| *it == node) {
        if awaited.is_behind {
            standing.expect_more();
        }
        // The drain waits for this run to end.
        if awaited.is_drained && asked.waits {
            standing.give_up(
                "The node's operator is holding new runs back, so no verdict can come now.",
            );
        }
    }
    if run.pushed.lags_on(&branch) {
        standing
            .remark("This run's last push was refused, so the server may lack its newest commit.");
    }
    let asked = Asked { of: standing.checkin.clone(), is_again: true, ..asked.clone() };
    *last = Some(Last { asked, branch, awaited, standing: standing.clone(), at: Instant::now() });
    Ok(standing)
}

async fn awaited(
    project: &Project,
    run: &Record,
    asked: &Asked,
    checkin: &str,
    branch: &str,
) -> Result<Awaited> {
    let lender = asked.waits.then(|| run.id.clone());
    let checkin = Checkin::from(checkin);
    let branch = branch.to_owned();
    project.transact(move |tx, name| tx.awaited(name, (&checkin, &branch), lender.as_ref())).await
}
