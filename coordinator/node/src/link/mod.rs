//! The connection between a worker and its node. [`ocx_core::pool::wire`] has its messages.

mod client;
mod frames;
pub mod tls;

pub use self::client::{Archive, Client, TurnedAway, Upload};
pub use self::frames::Link;
