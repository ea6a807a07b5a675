//! Rate limits.

use serde::{Deserialize, Serialize};

use crate::time::Tick;

pub const HOUR: Tick = 3_600_000;

/// A token bucket, kept as the moment at which it is full again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance(Tick);

impl Allowance {
    /// Takes one token if there is one.
    pub fn take(&mut self, now: Tick, burst: u32, per_hour: u32) -> bool {
        let Some(cost) = HOUR.checked_div(per_hour.into()) else { return false };
        let full_at = self.0.max(now) + cost;
        let allowed = full_at - now <= cost * Tick::from(burst);
        if allowed {
            self.0 = full_at;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_hourly_rate() {
        let mut allowance = Allowance::default();
        let mut taken = |now| (0..100).filter(|_| allowance.take(now, 20, 120)).count();
        assert_eq!([taken(HOUR), taken(HOUR + 29_999), taken(HOUR + 30_000)], [20, 0, 1]);
        assert_eq!(taken(9 * HOUR), 20);
        assert!(!Allowance::default().take(HOUR, 20, 0));
    }
}
