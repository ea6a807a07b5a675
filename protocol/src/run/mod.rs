//! The `run` message. Its doc comments are also the descriptions in the JSON Schema.

mod defaults;
mod message;
mod parse;
mod process;
mod sandbox;
mod step;
mod strings;
mod validate;

pub(crate) use validate::Stage;
pub use validate::is_plain_name;

pub use message::{Limits, Run};
pub use parse::from_json;
pub(crate) use parse::read;
pub use process::{Deliveries, Keep, Process, When};
pub use sandbox::{File, Network, Sandbox};
pub use step::Step;
pub(crate) use strings::Role;

pub use crate::hosts::is_host_and_port;
