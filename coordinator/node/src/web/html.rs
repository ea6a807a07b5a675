//! What every page has: its frame, and the same words for the same things.

use std::sync::Arc;
use std::time::Duration;

use hyper::{StatusCode, header};
use maud::{DOCTYPE, Markup, html};
use ocx_protocol::report::rounded;
use ocx_protocol::state::State;

use super::access::Access;
use super::http::{Response, plain, respond, with};
use ocx_core::config::Config;
use ocx_core::record::Record;
use ocx_core::time::{Now, between};

/// Nothing inline, and nothing from elsewhere.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// All that one request's page is made with.
#[derive(Debug)]
pub struct View {
    /// The configuration in force.
    pub config: Arc<Config>,
    /// For links.
    pub access: Arc<Access>,
    /// When it was asked for.
    pub now: Now,
    /// Whether the reader may see other runs.
    pub is_operator: bool,
}

impl View {
    /// The path of something at the top of the site.
    pub fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.access.base)
    }

    /// A whole page.
    pub fn page(&self, status: StatusCode, title: &str, body: &Markup) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · " (self.config.name) }
                    link rel="icon" href=(self.url("icon.svg"));
                    link rel="stylesheet" href=(self.url("page.css"));
                    script type="module" src=(self.url("page.js")) {}
                }
                body {
                    header {
                        a.brand href=(self.url("")) { b { "OCX" } " " (self.config.name) }
                        span #offline hidden { "The node does not answer; trying again" }
                        @if self.is_operator {
                            form method="post" action=(self.url("sign-out")) {
                                button.quiet { "Sign out" }
                            }
                        }
                    }
                    main { (body) }
                }
            }
        };
        let response = respond(status, "text/html; charset=utf-8", page.into_string());
        with(response, header::CONTENT_SECURITY_POLICY, POLICY)
    }

    /// Sends the browser to the list of runs.
    pub fn to_list(&self) -> Response {
        with(plain(StatusCode::SEE_OTHER, "See the list."), header::LOCATION, &self.url(""))
    }

    /// The one answer for a wrong key, an unknown run and an unknown address.
    pub fn not_found(&self) -> Response {
        let body = html! {
            section.narrow {
                h1 { "Nothing here" }
                p { "The link is wrong or cut short, or what it led to has been deleted." }
            }
        };
        self.page(StatusCode::NOT_FOUND, "Nothing here", &body)
    }

    /// How long a run took, or has taken so far.
    pub fn took(&self, run: &Record) -> Option<Duration> {
        run.took(self.now.tick)
    }

    /// The same in words.
    pub fn duration(&self, run: &Record) -> String {
        self.took(run).map_or_else(|| "–".into(), rounded)
    }

    /// How long ago a run was admitted.
    pub fn age(&self, run: &Record) -> Markup {
        let words = match between(run.admitted, self.now.date).as_secs() / 60 {
            0 => "just now".to_owned(),
            minutes @ ..60 => format!("{minutes} min ago"),
            minutes @ ..2880 => format!("{} h ago", minutes / 60),
            minutes => format!("{} days ago", minutes / 1440),
        };
        let date = jiff::Timestamp::from_second(run.admitted / 1000).unwrap_or_default();
        html! { time datetime=(date) title=(date) { (words) } }
    }
}

/// The class that gives a run's state its colour and its sign.
pub fn tone(run: &Record) -> &'static str {
    match run.result() {
        State::Passed => "good",
        State::Stopped => "void",
        State::Queued | State::Idle => "waiting",
        _ if run.is_live() => "busy",
        _ => "bad",
    }
}

/// A run's state.
pub fn badge(run: &Record) -> Markup {
    html! { span class={ "state " (tone(run)) } { (run.result().words()) } }
}

/// A number of bytes, roughly.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}
