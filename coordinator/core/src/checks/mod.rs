//! Pipelines. A check is all the jobs of one check-in on this node, and each job that runs is a run.
//!
//! Something asks for a check ([`CheckRequest`]), the node gathers [`Facts`] about the check-in, and
//! [`Check::start`] picks the jobs. From then on [`Check::advance`] says which may run, until the check
//! has a verdict, which [`announce`] puts on the check-in and in the forum.

pub mod announce;
mod facts;
mod grants;
mod launch;
mod start;
mod state;
pub mod trust;
pub mod watch;
pub mod words;

pub use self::facts::{Asker, Cause, CheckRequest, Facts, File, Target};
pub use self::launch::{JobOrder, request};
pub use self::start::Nothing;
pub use self::state::{Check, CheckJob, Status};
