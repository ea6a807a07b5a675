//! How long to wait before another attempt.

use std::ops::RangeInclusive;

/// One task's failures in a row.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and gives the milliseconds from which to draw the pause at random. They double
    /// each time, up to ten seconds.
    pub fn failed(&mut self) -> RangeInclusive<u64> {
        let longest = (100 << self.failures.min(7)).min(10_000);
        self.failures = self.failures.saturating_add(1);
        longest / 2..=longest
    }

    /// Starts again from the shortest pause.
    pub fn worked(&mut self) {
        self.failures = 0;
    }
}
