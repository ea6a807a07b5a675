//! The coordinator.

use clap::Parser;

fn main() -> std::process::ExitCode {
    ocx_inside::program::exit("ocx-node", ocx_node::cli::Cli::parse().run())
}
