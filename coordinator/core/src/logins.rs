//! The dates of the changes to a run's login, in Unix seconds on the server's clock.
//!
//! Fossil changes a user's row only for a later date. The row is dated at the run's admission and its
//! disabling later, so a request that reaches the server late cannot bring the login back.

use crate::record::Record;

/// The date with which the login is made, however often that is tried.
pub fn made_at(run: &Record) -> i64 {
    run.admitted / 1000
}

/// The date with which it is disabled, if the server's time is `now`.
pub fn disabled_at(run: &Record, now: i64) -> i64 {
    now.max(made_at(run)) + 1
}
