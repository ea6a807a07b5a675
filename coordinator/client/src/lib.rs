//! `ocx2`, and what runs inside a jail. This crate is part of OCX, and no interface for other programs.
//!
//! [`site`] is the Fossil server as one login sees it, and `history` reads runs out of its threads.
//! Each command has a file of its own, and prints through [`terminal`].
#![forbid(unsafe_code)]

pub mod account;
mod arguments;
mod boards;
pub mod bridge;
mod check;
mod checkout;
pub mod cli;
mod create;
mod gate;
mod history;
pub mod image;
mod init;
mod inside;
mod lines;
mod login;
pub mod patterns;
mod post;
pub mod program;
mod reference;
pub mod relay;
mod retry;
mod runs;
mod search;
pub mod site;
pub mod sockets;
pub mod standing;
mod stop;
pub mod sync;
pub mod terminal;
mod thread;
mod trust;
mod unposted;
mod waiting;
mod watch;
