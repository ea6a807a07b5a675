//! One run's page. It tells nothing of any other run.

use anyhow::Result;
use hyper::StatusCode;
use maud::{Markup, html};
use ocx_protocol::report::{Exit, Reason};
use ocx_protocol::short_hash;

use super::files;
use super::html::{View, badge, size};
use super::http::Response;
use super::log::{Piece, Wanted};
use super::route::Query;
use crate::store::Reader;
use ocx_core::ids::RunId;
use ocx_core::machine::Phase;
use ocx_core::record::Record;
use ocx_fossil::artifact::Thread;

/// The page, with the piece of the log that `query` asks for.
pub fn page(view: &View, reader: &Reader, id: &RunId, query: &Query) -> Result<Response> {
    // The record is read first: if it says that the run has ended, the log that follows is whole.
    let Some((run, is_swept)) = reader.run(id)? else { return Ok(view.not_found()) };
    let wanted = (query.get("from").map(Wanted::From))
        .or(query.get("to").map(Wanted::To))
        .unwrap_or(Wanted::End { after: query.get("after").unwrap_or(0) });
    let (paths, link) = (view.config.paths(), view.access.link(id));
    let piece = Piece::read(&paths.log(id), wanted, run.is_live())?;
    let kept = if run.is_live() { Vec::new() } else { files::list(&paths.files(id))? };
    let is_end = matches!(wanted, Wanted::End { .. });
    let follows = run.is_live() && is_end;
    let body = html! {
        section #summary data-part data-refresh=[run.is_live().then_some(1000)] {
            (summary(view, &run))
        }
        section {
            div.spread {
                h2 { "Log" }
                nav #pieces data-part[is_end] { @if piece.size > 0 { (pieces(&link, &piece, follows)) } }
            }
            div #log tabindex="0" data-follows[follows] data-at-end[!matches!(wanted, Wanted::From(_))]
                data-empty=(why_empty(view, &run, is_swept)) {
                @if piece.from < piece.to {
                    div.piece data-from=(piece.from) data-to=(piece.to) { (piece.lines) }
                }
                @if !piece.unfinished.0.is_empty() { div.unfinished { (piece.unfinished) } }
            }
        }
        section #files data-part {
            @if !kept.is_empty() {
                h2 { "Kept files" }
                table {
                    @for (name, bytes) in &kept {
                        tr {
                            td { a href={ (link) "/files/" (files::encoded(name)) } download { (files::shown(name)) } }
                            td.number.faint { (size(*bytes)) }
                        }
                    }
                }
            }
        }
    };
    Ok(view.page(StatusCode::OK, &format!("{} {}", run.result().words(), short_hash(id)), &body))
}

fn summary(view: &View, run: &Record) -> Markup {
    let server = view.config.project.get(&run.project).map(|project| &project.url);
    let on_server = |page: String, label: &str| {
        html! { a href=[server.map(|url| format!("{url}/{page}"))] { code { (short_hash(label)) } } }
    };
    let post = match run.thread {
        Some(Thread::Forum(_)) => format!("forumpost/{}", run.id),
        _ => run.page(),
    };
    html! {
        h1 { @if run.objective.is_empty() { "Run " (short_hash(&run.id)) } @else { (run.objective) } }
        p.outcome { (badge(run)) @if let Some(detail) = detail(run) { " " bdi { (detail) } } }
        dl {
            div { dt { "Project" } dd { (run.project) } }
            @if let Some(branch) = &run.branch { div { dt { "Branch" } dd { (branch) } } }
            @if let Some(checkin) = &run.checkin {
                div { dt { "Check-in" } dd { (on_server(format!("info/{checkin}"), checkin)) } }
            }
            div { dt { "Thread" } dd { (on_server(post, &run.id)) } }
            @match &run.trigger {
                Some(trigger) => div { dt { "Trigger" } dd { (trigger) } },
                None => div { dt { "From" } dd { (run.sender) } },
            }
            div { dt { "Posted" } dd { (view.age(run)) } }
            div { dt { "Duration" } dd { (view.duration(run)) } }
        }
    }
}

fn detail(run: &Record) -> Option<String> {
    let Phase::Ended(reason) = &run.state.phase else { return None };
    Some(match reason {
        Reason::Exited(Exit::Code(code)) => format!("exit {code}"),
        Reason::Exited(Exit::Signal(signal)) => format!("killed by {signal}"),
        Reason::Stopped { by } => format!("by {by}"),
        Reason::Budget { limit } => format!("reached its {limit} limit"),
        Reason::Refused { why } | Reason::Failed { why } | Reason::Lost { why } => why.clone(),
    })
}

fn why_empty(view: &View, run: &Record, is_swept: bool) -> String {
    if is_swept {
        format!(
            "The log and kept files are deleted: they stay for up to {}.",
            view.config.keep_logs
        )
    } else if run.is_live() {
        "No output yet.".into()
    } else {
        "No output.".into()
    }
}

/// Links to the rest of the log. While the page follows it, its script keeps `earlier` right.
fn pieces(link: &str, piece: &Piece, follows: bool) -> Markup {
    let is_last = follows || piece.to == piece.size;
    html! {
        span #earlier hidden[piece.from == 0] {
            a href={ (link) "?from=0" } { "Start" }
            a rel="prev" href={ (link) "?to=" (piece.from) } { "Earlier" }
        }
        @if !is_last {
            a rel="next" href={ (link) "?from=" (piece.to) } { "Later" }
            a href=(link) { "End" }
        }
        a href={ (link) "/log" } download { "Download " span.faint { (size(piece.size)) } }
    }
}
