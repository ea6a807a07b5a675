//! Whether a request is within its run's and its user's caps.

use crate::config::{ServiceConfig, UserConfig};

/// An estimate can be too low, so under a cap on tokens a run has at most this many at one service.
const MAX_UNDER_WAY: u64 = 8;

/// Days since 1970.
pub type Day = i64;

/// The day of a date in Unix milliseconds. It begins at midnight, UTC.
pub fn day(date: i64) -> Day {
    date.div_euclid(86_400_000)
}

/// A cap that has been reached. Its name is its key, and the `limit` of the run's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", prefix = "max_")]
pub enum Cap {
    /// The requests of one run to one service.
    Requests(u64),
    /// The tokens of one run at one service.
    Tokens(u64),
    /// The tokens of all of a user's runs.
    TokensPerDay(u64),
}

impl Cap {
    /// Its key in the configuration.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// What the process and the thread are told of a run, after "it" or "this run".
    pub fn words(self, service: &str) -> String {
        match self {
            Self::Requests(max) => {
                format!("has used its {max} requests to the service {service}, and gets no more.")
            }
            Self::Tokens(max) => {
                format!("has used its {max} tokens of the service {service}, and gets no more.")
            }
            Self::TokensPerDay(max) => format!(
                "gets no more from the service {service}: its user's runs have used their {max} \
                 tokens for today. The next day begins at 00:00 UTC."
            ),
        }
    }
}

/// The tokens that count against one cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Used {
    /// Those of replies that have ended.
    pub spent: u64,
    /// The estimates of requests that are under way.
    pub claimed: u64,
}

/// What one run has asked of one service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Asked {
    /// Its requests so far.
    pub requests: u64,
    /// Those whose replies have not ended.
    pub under_way: u64,
    pub tokens: Used,
}

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Send,
    /// Requests that are under way may use all that is left, so it waits for their replies.
    Wait,
    /// It is refused, and the run ends.
    Over(Cap),
}

/// The caps on one service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caps {
    /// `max_requests`.
    pub requests: Option<u64>,
    /// `max_tokens`.
    pub tokens: Option<u64>,
    /// `max_tokens_per_day`, if this service is counted.
    pub tokens_per_day: Option<u64>,
}

impl Caps {
    /// Those on a service of this user's.
    pub fn of(user: &UserConfig, service: &ServiceConfig) -> Self {
        Self {
            requests: service.max_requests,
            tokens: service.max_tokens,
            tokens_per_day: service.usage.and(user.max_tokens_per_day),
        }
    }

    /// Decides on the next request of a run. The request's own estimate plays no part: it is usually
    /// far too high, and would end runs that have tokens left.
    pub fn decide(self, run: Asked, today: Used) -> Decision {
        let is_crowded =
            run.under_way >= MAX_UNDER_WAY && self.tokens.or(self.tokens_per_day).is_some();
        let reached = |count: fn(Used) -> u64| {
            let at = |max: Option<u64>, used| max.filter(|max| used >= *max);
            (at(self.requests, run.requests).map(Cap::Requests))
                .or(at(self.tokens, count(run.tokens)).map(Cap::Tokens))
                .or(at(self.tokens_per_day, count(today)).map(Cap::TokensPerDay))
        };
        match (reached(|it| it.spent), reached(|it| it.spent.saturating_add(it.claimed))) {
            (Some(cap), _) => Decision::Over(cap),
            (None, Some(_)) => Decision::Wait,
            (None, None) if is_crowded => Decision::Wait,
            (None, None) => Decision::Send,
        }
    }
}
