//! Every decision, as pure functions: who is obeyed, what a run may have, and what happens next.
//! This crate is part of OCX, and no interface for other programs.
#![forbid(unsafe_code)]

pub mod admission;
pub mod allowance;
pub mod authority;
pub mod backoff;
pub mod board;
pub mod budget;
pub mod checks;
pub mod command;
pub mod commands;
pub mod config;
pub mod conveniences;
pub mod echoes;
pub mod egress;
pub mod endpoints;
pub mod ids;
pub mod image;
pub mod jail;
pub mod job;
pub mod launch;
pub mod line;
pub mod loans;
pub mod logins;
pub mod losses;
pub mod machine;
pub mod orders;
pub mod paths;
pub mod plan;
pub mod pool;
pub mod posts;
pub mod pulls;
pub mod pushes;
pub mod queue;
pub mod rank;
pub mod record;
pub mod terms;
pub mod time;
pub mod tokens;
pub mod transcript;
pub mod triggers;
pub mod tunnels;
