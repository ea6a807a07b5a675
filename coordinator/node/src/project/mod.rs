//! Following one server: its feed, its receipts, its mirror, the node's logins there and the outbox.

pub mod feed;
mod link;
pub mod logins;
mod mirror;
pub mod outbox;
mod receipts;
mod registry;
mod served;
pub mod triggers;

pub use self::mirror::Mirror;
pub use self::registry::Projects;
pub use self::served::Project;
