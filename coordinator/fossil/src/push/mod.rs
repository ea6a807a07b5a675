//! The server's side of a push, for a node that passes on only some of what a run sends.
//!
//! Fossil takes any blob that parses as an artifact for one, whatever it was sent as. So all of a push
//! is gathered on disk first, each blob is looked at, and only then is anything decided.

#[cfg(feature = "repository")]
pub mod checkin;
mod parts;
#[cfg(feature = "repository")]
pub mod request;
#[cfg(feature = "repository")]
pub mod sniff;
#[cfg(feature = "repository")]
mod stage;
#[cfg(feature = "repository")]
mod survey;

pub use self::parts::{Base, CheckIn, Push, Stray, Tag, Unfit};
#[cfg(feature = "repository")]
pub use self::stage::{MAX_BLOB, Stage};
#[cfg(feature = "repository")]
pub use self::survey::{Survey, Surveyor};
