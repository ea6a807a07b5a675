//! The client.

use clap::Parser;

fn main() -> std::process::ExitCode {
    let client = || ocx_client::program::exit("ocx2", ocx_client::cli::Cli::parse().run());
    ocx_client::bridge::main()
        .or_else(ocx_client::sync::main)
        .or_else(ocx_client::image::main)
        .unwrap_or_else(client)
}
