//! A server that shuns or is restored, and a node whose store is wiped or restored.

mod logins;
mod mirror;
mod store;
mod threads;
