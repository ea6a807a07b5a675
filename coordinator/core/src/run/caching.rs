//! Whether a run may start from a cache, and whether its copy may replace it.
//!
//! A cache remembers the check-in that it was saved from: its origin. Whatever that check-in did to it
//! may show in later runs, so it serves only while that check-in is part of what the operator trusts.

use ocx_fossil::Checkin;
use ocx_protocol::pipeline::NameGlobs;
use ocx_protocol::quoted;
use serde::{Deserialize, Serialize};

/// Where a check-in is now, which may not be where it was made.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub checkin: Checkin,
    /// `None` if the server no longer has the check-in.
    pub branch: Option<String>,
    /// Whether it is that branch's newest open leaf, or an ancestor of that.
    pub is_on_line: bool,
    pub is_newest: bool,
}

#[derive(Clone, Debug, Default)]
pub struct CacheFacts {
    /// The run's check-in, if it has one.
    pub own: Option<Place>,
    /// `None` if there is no cache yet, or it is from a release that noted no origin.
    pub origin: Option<Place>,
    /// Whether the origin is the run's check-in, or an ancestor of it.
    pub follows_origin: bool,
    /// Whether the run's check-in is the origin, or an ancestor of it.
    pub precedes_origin: bool,
}

/// What a run may not do with one cache, each with why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheRuling {
    pub not_used: Option<String>,
    pub not_saved: Option<String>,
}

impl CacheRuling {
    pub fn neither(why: String) -> Self {
        Self { not_used: Some(why.clone()), not_saved: Some(why) }
    }
}

impl Place {
    fn is_on(&self, branches: &NameGlobs) -> bool {
        self.branch.as_ref().is_some_and(|branch| branches.hold(branch))
    }

    fn is_current(&self, branches: &NameGlobs) -> bool {
        self.is_on(branches) && self.is_on_line
    }
}

impl CacheFacts {
    /// `branches` are the user's `cache_branches`, and `branch` is the one that the run was started for.
    pub fn ruling(&self, branches: &NameGlobs, branch: Option<&str>) -> CacheRuling {
        let could_save = branch.is_some_and(|branch| branches.hold(branch));
        CacheRuling {
            not_used: self.why_not_used(branches, could_save),
            not_saved: self.why_not_saved(branches),
        }
    }

    /// A run that could save gets only what its own ancestors left. So all who have had a hand in a
    /// cache are on its origin's line.
    fn why_not_used(&self, branches: &NameGlobs, could_save: bool) -> Option<String> {
        let origin = self.origin.as_ref()?;
        let why = if !origin.is_on(branches) {
            "which is no longer on one of the node's cache_branches"
        } else if could_save && !self.follows_origin {
            "which is not an ancestor of this check-in"
        } else if !could_save && !origin.is_on_line {
            "which does not lead to its branch's newest check-in"
        } else {
            return None;
        };
        Some(format!("it was saved from {:.10}, {why}", origin.checkin))
    }

    fn why_not_saved(&self, branches: &NameGlobs) -> Option<String> {
        let Some(own @ Place { branch: Some(branch), .. }) = &self.own else {
            return Some("the run has no check-in on a branch".into());
        };
        if !own.is_on(branches) {
            return Some(format!("the check-in is on the branch {} by now", quoted(branch)));
        }
        if !own.is_on_line {
            return Some(format!("the check-in does not lead to the newest of {}", quoted(branch)));
        }
        let origin = self.origin.as_ref().filter(|origin| origin.is_current(branches))?;
        // Of two branches, only the newest check-in takes the cache from the other.
        let is_older = self.precedes_origin || !own.is_newest;
        if is_older && !self.follows_origin {
            return Some(format!("it was saved from {:.10}, which is newer", origin.checkin));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::UserConfig;

    /// Each check-in is named by its line, so `abc` is a child of `ab`.
    ///
    /// ```text
    /// a - ab - abc    trunk
    ///     |- abf      an older fork of trunk
    ///     |- abm      moved to mistake
    ///     |- abt      topic
    ///     `- abr - abrs    release
    /// ```
    fn place(checkin: &str) -> Place {
        let (branch, newest) = match checkin {
            "abm" => (Some("mistake"), "abm"),
            "abt" => (Some("topic"), "abt"),
            "abr" | "abrs" => (Some("release"), "abrs"),
            "shunned" => (None, ""),
            _ => (Some("trunk"), "abc"),
        };
        Place {
            checkin: checkin.into(),
            branch: branch.map(str::to_owned),
            is_on_line: newest.starts_with(checkin),
            is_newest: newest == checkin,
        }
    }

    #[test]
    fn a_cache_serves_its_origins_line_and_never_goes_back() {
        let user: UserConfig = toml::from_str("cache_branches = ['trunk', 'release']").unwrap();
        // The origin, the run's check-in, the branch that it was started for, and what it may do.
        for (origin, own, started_for, expected) in [
            ("", "abc", "trunk", "use save"),
            ("", "a", "trunk", "use save"),
            ("ab", "abc", "trunk", "use save"),
            ("abc", "abc", "trunk", "use save"),
            ("a", "ab", "trunk", "use save"),
            ("abc", "ab", "trunk", ""),
            ("ab", "abf", "trunk", "use"),
            ("abc", "abf", "trunk", ""),
            ("abf", "abc", "trunk", "save"),
            ("abm", "abc", "trunk", "save"),
            ("abm", "ab", "trunk", "save"),
            ("shunned", "abc", "trunk", "save"),
            ("ab", "abm", "trunk", "use"),
            ("abc", "abt", "topic", "use"),
            ("abf", "abt", "topic", ""),
            ("abm", "abt", "topic", ""),
            ("abm", "abm", "mistake", ""),
            ("abc", "", "", "use"),
            ("abm", "", "", ""),
            ("ab", "abr", "release", "use save"),
            ("abc", "abrs", "release", "save"),
            ("abc", "abr", "release", ""),
        ] {
            let facts = CacheFacts {
                own: (!own.is_empty()).then(|| place(own)),
                origin: (!origin.is_empty()).then(|| place(origin)),
                follows_origin: own.starts_with(origin),
                precedes_origin: origin.starts_with(own),
            };
            let branch = (!started_for.is_empty()).then_some(started_for);
            let ruling = facts.ruling(&user.cache_branches, branch);
            let found = [ruling.not_used.is_none(), ruling.not_saved.is_none()];
            let expected = [expected.contains("use"), expected.contains("save")];
            assert_eq!(found, expected, "{own} with a cache from {origin}: {ruling:?}");
        }
    }
}
