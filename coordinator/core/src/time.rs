//! Time as decisions see it. It is always passed in.

use std::time::Duration;

/// Milliseconds on the node's steady clock, which goes on across restarts and reboots.
pub type Tick = i64;

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// For limits and timers.
    pub tick: Tick,
    /// Unix milliseconds, for dating posts.
    pub date: i64,
}

/// A duration in milliseconds.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// The time from `from` to `to`, or zero if that is negative.
pub fn between(from: Tick, to: Tick) -> Duration {
    Duration::from_millis(to.saturating_sub(from).try_into().unwrap_or(0))
}
