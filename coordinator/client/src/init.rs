//! `ocx2 init`: a project's first `ocx.toml`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use ocx_inside::terminal::{print, tell};
use ocx_protocol::pipeline::FILE;

use crate::checkout;

/// A kind of project.
struct Kind {
    name: &'static str,
    /// Any one of these files gives it away.
    signs: &'static [&'static str],
    text: &'static str,
}

macro_rules! kind {
    ($name:literal, $signs:expr) => {{
        let text = include_str!(concat!("../../../examples/pipelines/", $name, ".toml"));
        Kind { name: $name, signs: &$signs, text }
    }};
}

/// The first that fits is taken. `make` is last, since any of the others may have a Makefile too.
static KINDS: [Kind; 6] = [
    kind!("cargo", ["Cargo.toml"]),
    kind!("cmake", ["CMakeLists.txt"]),
    kind!("autoconf", ["configure.ac", "configure.in", "configure"]),
    kind!("python", ["pyproject.toml", "setup.py"]),
    kind!("npm", ["package.json"]),
    kind!("make", ["GNUmakefile", "Makefile", "makefile"]),
];

#[derive(Debug, clap::Args)]
pub struct Init {
    /// The kind of project; by default it is told from the files at the top of the checkout
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(KINDS.iter().map(|it| it.name)))]
    kind: Option<String>,
    /// Print the file, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let top = checkout::top().map_or_else(std::env::current_dir, Ok)?;
        let fits = |kind: &&Kind| match &self.kind {
            Some(name) => kind.name.eq_ignore_ascii_case(name),
            None => kind.signs.iter().any(|sign| top.join(sign).is_file()),
        };
        let fitting = Vec::from_iter(KINDS.iter().filter(fits));
        let Some((kind, others)) = fitting.split_first() else {
            let names = Vec::from_iter(KINDS.iter().map(|it| it.name)).join(", ");
            bail!(
                "no file in {} tells how the project is built; run `ocx2 init KIND` with one of: {names}",
                top.display()
            );
        };
        if !self.dry_run {
            create(&top.join(FILE), kind.text)?;
        }
        print(kind.text.trim_end())?;
        if !self.dry_run {
            let path = top.join(FILE).display().to_string();
            tell(format_args!("\nWrote that to {path}, for a project built with {}.", kind.name));
            tell("See that its commands are yours, then add the file and commit it.");
        }
        for other in others {
            tell(format_args!(
                "It may also be built with {0}: see `ocx2 init -n {0}`.",
                other.name
            ));
        }
        Ok(())
    }
}

fn create(path: &Path, text: &str) -> Result<()> {
    match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(
            "{} is there already, and was left as it is; `ocx2 init -n` prints a new one",
            path.display()
        ),
        result => result.with_context(|| format!("cannot write {}", path.display())),
    }
}
