//! `ocx.toml`: a project's CI, as a file in the project.

mod job;

pub use job::{Also, Job, Script};
