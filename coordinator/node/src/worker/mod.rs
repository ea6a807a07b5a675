//! `ocx-node worker`: one job of a node's, on another host.
//!
//! It is a coordinator with one run, whose store is in memory. So jail, steps, masking, proxy, images
//! and caches are the node's own code. It has no Fossil login, and talks only to its node.

mod job;
mod program;
mod reports;
mod sweep;

pub use self::program::{Options, work};
pub use self::sweep::after_a_worker;
