//! Writes man pages and shell completions from the programs' own definitions, for
//! `packaging/build-deb`. It is an example so that the programs do not carry the generators.
//!
//!     ocx-jailer --help | cargo run -p ocx-node --example manuals -- SHARE_DIRECTORY

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::roff::{Roff, bold, roman};

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("name a directory")?);
    let below = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    for mut command in [ocx_node::cli::Cli::command(), ocx_client::cli::Cli::command()] {
        let name = command.get_name().to_owned();
        clap_mangen::generate_to(command.clone(), below("man/man1")?)?;
        for (shell, directory, file) in [
            (Shell::Bash, "bash-completion/completions", name.clone()),
            (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
            (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        ] {
            let mut file = fs::File::create(below(directory)?.join(file))?;
            clap_complete::generate(shell, &mut command, &name, &mut file);
        }
    }
    let usage = std::io::read_to_string(std::io::stdin())?;
    let page = jailer_page(&usage).context("standard input is not the jailer's usage text")?;
    Ok(fs::write(below("man/man8")?.join("ocx-jailer.8"), page)?)
}

/// The jailer links no clap. Its usage text has three paragraphs: synopsis, purpose and options.
fn jailer_page(usage: &str) -> Option<String> {
    let mut paragraphs = usage.strip_prefix("Usage: ")?.split("\n\n");
    let synopsis = paragraphs.next()?;
    let purpose = paragraphs.next()?;
    let options = paragraphs.next()?;
    let mut page = Roff::new();
    page.control("TH", ["ocx-jailer", "8", " ", concat!("ocx-jailer ", env!("CARGO_PKG_VERSION"))]);
    page.control("SH", ["NAME"]).text([roman(format!("ocx-jailer - {purpose}"))]);
    page.control("SH", ["SYNOPSIS"]).text([roman(synopsis)]);
    page.control("SH", ["OPTIONS"]);
    for line in options.lines() {
        let (option, meaning) = line.trim().split_once("  ")?;
        page.control("TP", []).text([bold(option)]).text([roman(meaning.trim())]);
    }
    page.control("SH", ["SEE ALSO"]);
    page.text([roman("ocx-node(1), /etc/ocx/jailer.toml, /usr/share/doc/ocx/jailer.md")]);
    Some(page.render())
}
