//! `ocx-node images`: listing, pulling and deleting the images of a running node.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressStyle};
use ocx_core::config::Config;
use ocx_protocol::image::Reference;
use ocx_protocol::report::rounded;

use crate::control::{ControlRequest, ask};
use crate::images::Listed;

const POLL: Duration = Duration::from_millis(200);

/// The arguments of `images`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Option<ImagesCommand>,
}

#[derive(Debug, clap::Subcommand)]
enum ImagesCommand {
    /// Show the stored images, and the pulls that are under way; this is the default
    List,
    /// Look a tag up now, and store its image
    Pull {
        /// A name such as debian:12
        image: Reference,
    },
    /// Delete every image that no live run uses
    Prune,
}

/// Does the command.
pub fn run(config: &Config, options: &Options) -> Result<()> {
    let (images, total) = match options.command.as_ref().unwrap_or(&ImagesCommand::List) {
        ImagesCommand::List => (ask(config, &ControlRequest::Images)?.images, "in all"),
        ImagesCommand::Pull { image } => (pull(config, image)?, "stored"),
        ImagesCommand::Prune => (ask(config, &ControlRequest::Prune)?.images, "deleted"),
    };
    let mut out = io::stdout().lock();
    if options.json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&images)?)?);
    }
    let width = images.iter().map(|it| it.name.len()).max().unwrap_or_default();
    if !images.is_empty() {
        writeln!(out, "{:width$}  {:19}  {:>10}  {:12}  ADDED", "IMAGE", "DIGEST", "SIZE", "USED")?;
    }
    for image @ Listed { name, digest, bytes, .. } in &images {
        let size = ByteSize(*bytes).to_string();
        let used = used(image);
        let line =
            format!("{name:width$}  {digest:19.19}  {size:>10}  {used:12}  {}", added(image));
        writeln!(out, "{}", line.trim_end())?;
    }
    let count = images.len();
    let bytes = ByteSize(images.iter().map(|it| it.bytes).sum());
    Ok(writeln!(out, "{count} image{}, {bytes} {total}", if count == 1 { "" } else { "s" })?)
}

fn used(image: &Listed) -> String {
    match image.last_used {
        _ if image.in_use => "now".into(),
        Some(then) => {
            let seconds = (crate::clock::date() - then).unsigned_abs() / 1000;
            format!("{} ago", rounded(Duration::from_secs(seconds.max(1))))
        }
        None => image.state.clone(),
    }
}

fn added(image: &Listed) -> String {
    let Some(recipe) = &image.recipe else { return String::new() };
    let setup = recipe.setup.as_ref().map(|_| "a setup script");
    let all = Vec::from_iter(recipe.packages.iter().map(String::as_str).chain(setup));
    format!("{:.60} ({} of {})", all.join(", "), recipe.user, recipe.project)
}

/// Shows its progress on standard error, if that is a terminal.
fn pull(config: &Config, image: &Reference) -> Result<Vec<Listed>> {
    let name = image.to_string();
    let style =
        ProgressStyle::with_template("{spinner} {msg} {wide_bar} {bytes} of {total_bytes}")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(format!("looking {name} up"));
    let pulled = std::thread::scope(|scope| {
        let pull = scope.spawn(|| ask(config, &ControlRequest::Pull(name.clone())));
        while !pull.is_finished() && !bar.is_hidden() {
            let all = ask(config, &ControlRequest::Images).unwrap_or_default().images;
            if let Some(own) = all.iter().find(|it| it.name == name && it.last_used.is_none()) {
                bar.set_message(format!("{} {name}", own.state));
                bar.set_length(own.download.unwrap_or_default());
                bar.set_position(own.bytes);
            }
            bar.tick();
            std::thread::sleep(POLL);
        }
        pull.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    bar.finish_and_clear();
    Ok(pulled?.images)
}
