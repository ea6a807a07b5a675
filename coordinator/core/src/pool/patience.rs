//! How long the node waits for a worker, which may be gone, cut off or lying.

use std::time::Duration;

use super::progress::{MAX_WORDS, tame};
use crate::config::Config;
use crate::run::machine::{End, Event, Phase};
use crate::run::record::Record;
use crate::time::{Tick, between};

/// How long a worker has to end its jail and say so. A keeper kills after five seconds.
const TO_STOP: Duration = Duration::from_secs(10);
/// How long it may go on sending its log and files after a stop.
const TO_SEND: Duration = Duration::from_secs(30);
/// How many commands, each with `step_wall`, it can take to prepare a job, and to finish one.
const TO_PREPARE: u32 = 12;
const TO_FINISH: u32 = 2;

/// What one coordinator has seen of a job's worker. A restart begins them all anew.
#[derive(Clone, Copy, Debug)]
pub struct Timers {
    /// When it last gave a sign of life, or its engine said that it has not been started.
    pub heard: Tick,
    /// When it was last known not to have claimed the job.
    pub began: Tick,
    /// Since when it can know that its job is to stop.
    pub stopped: Option<Tick>,
}

/// Why the node waits no longer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overdue {
    /// Nothing has been heard for so long that the worker has ended its own jail.
    Silent,
    /// It has been told to stop, and has not reported its end.
    NotStopped,
    /// It goes on reporting, long after any job would be over.
    Endless,
    /// Its engine says that it has ended, in these words.
    Gone(String),
}

impl Timers {
    /// Whether the worker of `run` is overdue `now`.
    pub fn overdue(&self, run: &Record, config: &Config, now: Tick) -> Option<Overdue> {
        let step_wall = run.terms.as_ref().map_or(config.step_wall, |terms| terms.step_wall).0;
        let configured = config.workers.as_ref().map(|workers| workers.lost_after);
        let lost_after = run.worker().map(|it| it.lost_after).or(configured).unwrap_or_default().0;
        let is_endless = match run.state.phase {
            Phase::Running { deadline, .. } => {
                between(deadline.max(self.began), now) > step_wall * TO_FINISH + TO_STOP
            }
            _ => between(self.began, now) > step_wall * TO_PREPARE,
        };
        // One that is cut off has not heard of the stop, and a retry must not run beside it.
        let ignores = |stopped| run.worker().is_none() || between(stopped, self.heard) > TO_SEND;
        if self.stopped.is_some_and(ignores) {
            Some(Overdue::NotStopped)
        } else if between(self.heard, now) > lost_after + TO_STOP {
            Some(Overdue::Silent)
        } else {
            is_endless.then_some(Overdue::Endless)
        }
    }
}

impl Overdue {
    /// The event that ends `run` with an error, unless it was ending anyway.
    pub fn event(&self, run: &Record) -> Event {
        let worker = match run.worker() {
            Some(worker) => format!("its worker on {}", worker.host),
            None => format!("its worker in the pool {}", run.pool().unwrap_or_default()),
        };
        let why = match self {
            Self::Silent if run.worker().is_none() => format!("{worker} never reached the node"),
            Self::Silent => format!("{worker} has lost touch with the node"),
            Self::NotStopped => format!("{worker} has not said that it has stopped"),
            Self::Endless => format!("{worker} has not finished it in time"),
            Self::Gone(why) => format!("{worker} is gone: {}", tame(why, MAX_WORDS)),
        };
        match run.state.phase {
            Phase::Running { number, .. } => Event::Finished(number, End::Lost(why).into()),
            _ => Event::NotPrepared(why),
        }
    }
}
