//! The operator's page: the node's state, its branches and its runs.

use anyhow::Result;
use hyper::StatusCode;
use maud::{Markup, html};
use ocx_protocol::short_hash;

use super::chart;
use super::health::Health;
use super::html::{View, badge, size};
use super::http::Response;
use super::route::Query;
use crate::control::Status;
use crate::store::{Numbered, Reader, Series};

const ROWS: u32 = 50;
const CARDS: u32 = 12;

/// All runs, or with a series in the query that one's. `before` turns to older ones.
pub fn page(
    view: &View,
    reader: &Reader,
    status: &Result<Status>,
    query: &Query,
) -> Result<Response> {
    let (chosen, before) = (query.series(), query.get::<i64>("before"));
    let below = before.unwrap_or(i64::MAX);
    let mut runs = match &chosen {
        Some(series) => reader.of_series(series, below, ROWS + 1)?,
        None => reader.ended(below, ROWS + 1)?,
    };
    let has_older = !runs.split_off(runs.len().min(ROWS as usize)).is_empty();
    let (series, (live, all_live)) = match (&chosen, before) {
        (None, None) => (reader.latest_series(CARDS)?, reader.live(ROWS)?),
        _ => (Vec::from_iter(chosen.clone()), Default::default()),
    };
    let card = |it: &Series| Ok(chart::card(view, it, &reader.of_series(it, below, chart::BARS)?));
    let cards = series.iter().map(card).collect::<Result<Vec<_>>>()?;
    let newest = view.url("?") + &chosen.as_ref().map(Query::naming).unwrap_or_default();
    let title = chosen.as_ref().map_or("Runs", |series| &series.branch);
    let body = html! {
        div #list data-part data-refresh=[before.is_none().then_some(3000)] {
            (standing(title, status))
            @if !cards.is_empty() { section.cards { @for card in &cards { (card) } } }
            @if !live.is_empty() {
                h2 { "Live" }
                (table(view, &live))
                @if all_live > ROWS { p.faint { "And " (all_live - ROWS) " more." } }
            }
            @if !runs.is_empty() {
                h2 { @if chosen.is_some() { "Runs" } @else { "Ended" } }
                (table(view, &runs))
            } @else if live.is_empty() {
                p.empty { "No runs yet. Post one in the forum, or commit to a branch that a trigger checks." }
            }
            nav.spread {
                span { @if before.is_some() { a href=(newest) { "← Newest" } } }
                @if let Some((last, _)) = runs.last().filter(|_| has_older) {
                    a rel="next" href={ (newest) "&before=" (last) } { "Older →" }
                }
            }
        }
    };
    Ok(view.page(StatusCode::OK, title, &body))
}

fn standing(title: &str, status: &Result<Status>) -> Markup {
    let health = Health::of(status);
    html! {
        div.spread {
            h1 { (title) }
            @if let Ok(status) = status {
                p.faint {
                    (status.slots_taken) " of " (status.slots) " slots taken · "
                    (size(status.free_disk)) " free"
                    @if health.draining { " · draining: new runs wait" }
                }
            }
        }
        @for trouble in &health.troubles { p.trouble { (trouble) } }
    }
}

fn table(view: &View, runs: &[Numbered]) -> Markup {
    html! {
        table.runs {
            thead { tr {
                th { "State" } th { "Run" } th { "Branch" } th { "From" }
                th.number { "Duration" } th.number { "Posted" }
            } }
            tbody {
                @for (_, run) in runs {
                    tr {
                        td { (badge(run)) }
                        td { a href=(view.access.link(&run.id)) {
                            code.faint { (short_hash(&run.id)) } " " bdi { (run.objective) }
                        } }
                        td { (run.branch.as_deref().unwrap_or("–")) }
                        td.faint {
                            @if view.config.project.len() > 1 { (run.project) " · " }
                            (run.trigger.as_deref().unwrap_or(&run.sender))
                        }
                        td.number { (view.duration(run)) }
                        td.number.faint { (view.age(run)) }
                    }
                }
            }
        }
    }
}
