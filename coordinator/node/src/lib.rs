//! The coordinator, `ocx-node`: all the I/O around the decisions of [`ocx_core`]. This crate is part
//! of OCX, and no interface for other programs.
#![forbid(unsafe_code)]

pub mod cli;
pub mod clock;
pub mod config;
pub mod control;
pub mod jailer;
pub mod keeper;
pub mod node;
pub mod store;
pub mod tree;

/// Property tests give the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
