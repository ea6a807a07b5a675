//! What the node serves over HTTP: its read-only page, its metrics and its health.

mod access;
mod chart;
mod files;
mod health;
mod html;
pub mod http;
mod list;
mod log;
mod metrics;
mod paint;
mod route;
mod run;
mod sign_in;
mod site;

pub use self::metrics::Metrics;
pub use self::site::Site;
