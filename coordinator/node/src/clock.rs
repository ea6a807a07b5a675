//! The two clocks: the date, and one that setting the date does not move.

use nix::time::{ClockId, clock_gettime};
use ocx_core::time::{Now, Tick, millis};

/// The date in Unix milliseconds.
pub fn date() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Milliseconds since the machine booted, sleep included.
pub fn since_boot() -> i64 {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME");
    millis(time.into())
}

/// The steady clock: time since boot, plus an anchor that is fixed once in each boot.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// The tick at which this machine booted.
    pub anchor: Tick,
}

impl Clock {
    /// Reads both clocks.
    pub fn now(self) -> Now {
        Now { tick: self.anchor + since_boot(), date: date() }
    }
}
