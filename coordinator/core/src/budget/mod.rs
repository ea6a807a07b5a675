//! What a run may use of a service: what a request may cost, what its reply did cost, and the caps.
//!
//! A request's estimate is stored as a *claim* before it is sent, and what its reply reports then
//! replaces the claim. So requests under way count, and no crash makes one free.

pub mod allowance;
mod caps;
pub mod fetching;
mod meter;
mod request;
mod scanner;
#[cfg(test)]
mod tests;

pub use self::caps::{Asked, Cap, Caps, Day, Decision, Used, day};
pub use self::meter::Meter;
pub use self::request::{Closed, Estimate, MAX_REQUEST, Route, Uncountable, error_body};
