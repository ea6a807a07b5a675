//! Whether a process that was ordered may still start.

use std::time::Duration;

use crate::run::machine::{Phase, State};
use crate::time::{Tick, between};

/// Why it may not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoLaunch {
    /// Its run has moved on.
    #[error("it is not running")]
    NotRunning,
    /// Its run is ending.
    #[error("it was stopped before it could start")]
    Stopped,
}

/// The time that a process gets if it starts `now`.
pub fn time_allowed(state: &State, now: Tick) -> Result<Duration, NoLaunch> {
    let Phase::Running { deadline, .. } = state.phase else { return Err(NoLaunch::NotRunning) };
    if state.ending.is_some() { Err(NoLaunch::Stopped) } else { Ok(between(now, deadline)) }
}
