//! When a look at a project needs a pull, and what a pull tells of the server's clock.

use std::time::Duration;

use crate::time::{Tick, millis};

/// The time between two pulls when the timeline's feed shows nothing.
pub const EVERY: Duration = Duration::from_secs(10);

/// When a project was last fetched whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pulls {
    finished: Option<Tick>,
}

impl Pulls {
    /// When a pull is due without news, if pulls are `every` apart. With `None` it is due at once.
    pub fn next(&self, every: Duration) -> Option<Tick> {
        self.finished.map(|at| at + millis(every))
    }

    /// Whether to fetch now. After a yes, the answer stays yes until [`Self::finish`]: what a broken
    /// fetch has brought must not be acted on while earlier posts are still missing.
    pub fn begin(&mut self, has_news: bool, every: Duration, now: Tick) -> bool {
        let is_due = has_news || self.next(every).is_none_or(|at| at <= now);
        if is_due {
            self.finished = None;
        }
        is_due
    }

    /// Notes that all has been fetched.
    pub fn finish(&mut self, now: Tick) {
        self.finished = Some(now);
    }
}

/// How many milliseconds the server's clock is ahead, judged by a reply stamped in whole `seconds`, to
/// a request that lasted from the date `before` to `after`. It is zero unless the clocks plainly differ.
pub fn skew(seconds: i64, before: i64, after: i64) -> i64 {
    let stamp = seconds * 1000;
    if (before - 1500..after + 500).contains(&stamp) { 0 } else { stamp + 500 - after }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_that_breaks_off_is_taken_up_at_the_next_look() {
        let mut pulls = Pulls::default();
        pulls.finish(0);
        assert!(!pulls.begin(false, EVERY, 1));
        assert!(pulls.begin(true, EVERY, 2));
        assert!(pulls.begin(false, EVERY, 3));
        pulls.finish(4);
        assert!(!pulls.begin(false, EVERY, 10_003));
        assert!(pulls.begin(false, EVERY, 10_004));
    }
}
