//! Following one server: its feed, its receipts, its mirror, the node's logins there and the outbox.

#[allow(dead_code, reason = "no job calls it yet")]
mod export;
mod facts;
pub mod feed;
mod link;
pub mod logins;
mod mirror;
pub mod outbox;
mod receipts;
mod registry;
mod served;
pub mod triggers;

#[allow(unused_imports, reason = "no job calls it yet")]
pub use ocx_fossil::repository::BadTree;

pub use self::facts::main_branch;
pub use self::mirror::Mirror;
pub use self::registry::Projects;
pub use self::served::Project;
