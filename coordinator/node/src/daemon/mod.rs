//! `ocx-node serve`: the one place that knows every part, starts their tasks and hands them work.
//!
//! All tasks share one thread. The store has another, and blocking work borrows a third.

mod images;
mod node;
mod operator;
mod ports;
mod serve;
mod systemd;

pub use self::serve::serve;
