//! A series' recent runs as bars: the height is the time taken, and the colour the result.

use maud::{Markup, html};
use ocx_protocol::report::rounded;

use super::html::{View, badge, tone};
use super::route::Query;
use crate::store::{Numbered, Series};

/// How many runs a chart shows.
pub const BARS: u32 = 24;
const STEP: u32 = 10;
const HEIGHT: u128 = 44;
/// So that a run that never started can be seen too.
const LEAST: u128 = 4;

/// The card of one series. `runs` are newest first.
pub fn card(view: &View, series: &Series, runs: &[Numbered]) -> Markup {
    let runs = || runs.iter().map(|(_, run)| run);
    let longest = runs().filter_map(|run| view.took(run)).max().unwrap_or_default();
    let passes = runs().filter(|run| tone(run) == "good");
    let mut times: Vec<_> = passes.filter_map(|run| view.took(run)).collect();
    times.sort();
    let median = times.get(times.len() / 2).copied();
    // One run that hung must not flatten all the others.
    let top = median.map_or(longest, |median| longest.min(median * 3)).as_millis().max(1);
    let judged = times.len() + runs().filter(|run| tone(run) == "bad").count();
    html! {
        article.card {
            div.spread {
                a.name href={ (view.url("?")) (Query::naming(series)) } { (series.branch) }
                @if let Some(latest) = runs().next() { (badge(latest)) }
            }
            p.faint {
                (series.project) " · "
                @if series.trigger.is_empty() { "posted runs" } @else { (series.trigger) }
            }
            svg.chart viewBox={ "0 0 " (BARS * STEP) " " (HEIGHT) } preserveAspectRatio="none"
                role="group" aria-label="Recent runs, newest first" {
                @for (run, place) in runs().zip((0..BARS).rev()) {
                    @let took = view.took(run).unwrap_or_default().as_millis();
                    @let height = (took * HEIGHT / top).clamp(LEAST, HEIGHT);
                    a href=(view.access.link(&run.id)) class=(tone(run)) {
                        title { (run.result().words()) ", " (view.duration(run)) }
                        rect.slot x=(place * STEP) width=(STEP) height=(HEIGHT) {}
                        rect x=(place * STEP + 1) y=(HEIGHT - height) width=(STEP - 2) height=(height) {}
                    }
                }
            }
            p.faint.spread {
                span { (times.len()) " of " (judged) " passed" }
                @if let Some(median) = median {
                    span { "median " (rounded(median)) }
                }
            }
        }
    }
}
