//! `ocx2 create`: from a pattern and arguments to a posted run.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ocx_fossil::site::trust::Trust;
use ocx_inside::terminal::{one_line, print, tell};
use ocx_protocol::pattern::Pattern;
use ocx_protocol::run::Run;
use ocx_protocol::short_hash;
use serde_json::json;

use crate::account::Account;
use crate::arguments::assignment;
use crate::history::History;
use crate::patterns::{self, Name, Stored};
use crate::post::Place;
use crate::watch;

#[derive(Debug, clap::Args)]
pub struct Create {
    /// The pattern in the wiki page run/NAME; with @HASH, that version, without being asked
    #[arg(value_name = "NAME[@HASH]", required_unless_present = "file")]
    pattern: Option<Name>,
    /// Take a pattern, a run or a whole post from this file instead; "-" is standard input
    #[arg(short, long, conflicts_with = "pattern")]
    file: Option<PathBuf>,
    /// The node that is to run it
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The branch, tag or check-in to check out
    #[arg(long, value_name = "VERSION")]
    of: Option<String>,
    /// What the run is for, in words
    #[arg(long, value_name = "TEXT")]
    objective: Option<String>,
    /// Set any field, as in limits.wall=5m; a PATH that ends in [] adds to a list
    #[arg(long, value_name = "PATH=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Leave out a field of the pattern
    #[arg(long, value_name = "PATH")]
    unset: Vec<String>,
    #[command(flatten)]
    place: Place,
    /// Print the post, and send nothing
    #[arg(short = 'n', long, conflicts_with = "wait")]
    dry_run: bool,
    /// Follow the run, print its logs and exit with its code
    #[arg(short, long)]
    pub wait: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The command to run in place of the pattern's
    #[arg(last = true)]
    command: Vec<String>,
}

impl Create {
    pub async fn run(self, server: Option<&str>) -> Result<ExitCode> {
        let (site, run) = if let Some(name) = &self.pattern {
            let site = self.place.site(server).await?;
            let stored = Stored::fetch(&site, name).await?;
            let run = self.fill_in(stored.pattern.clone())?;
            if self.dry_run {
                return self.dry_run(&run);
            }
            stored.have_accepted(&mut Account::of(&site)?, name)?;
            (site, run)
        } else {
            let file = self.file.as_deref().context("give a pattern or --file")?;
            let run = self.fill_in(patterns::read_file(file)?)?;
            if self.dry_run {
                return self.dry_run(&run);
            }
            (self.place.site(server).await?, run)
        };
        let text = run.to_post();
        let (thread, mut post) = self.place.post(&site, &title(&run), &text).await?;
        post.text = text;
        if self.wait {
            return watch::follow(History::new(thread, post, run), &Trust::new(&site), self.json)
                .await;
        }
        let id = &post.hash;
        let address = site.address(&thread, &post.hash);
        tell(format_args!("Run {} for {}: {address}", short_hash(id), run.node));
        if self.json {
            print(json!({"run": id, "node": run.node, "url": address}))?;
        } else {
            print(id)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn fill_in(&self, mut pattern: Pattern) -> Result<Run> {
        for path in &self.unset {
            pattern.unset(path).context("--unset")?;
        }
        for (field, value) in [("node", &self.node), ("objective", &self.objective)] {
            if let Some(value) = value {
                pattern.set(field, json!(value))?;
            }
        }
        if let Some(of) = &self.of {
            pattern.set_checkout(of).context("--of")?;
        }
        if !self.command.is_empty() {
            pattern.set("process.command", json!(self.command))?;
        }
        for (path, value) in &self.set {
            pattern.set_typed(path, value).context("--set")?;
        }
        for (field, option) in [
            ("/node", "--node NAME"),
            ("/objective", "--objective TEXT"),
            ("/process/user", "--set process.user=NAME"),
            ("/process/command", "-- COMMAND"),
        ] {
            let name = field[1..].replace('/', ".");
            ensure!(
                pattern.fields().pointer(field).is_some(),
                "the run has no {name}; add {option}"
            );
        }
        pattern.to_run().context("a node would refuse this run")
    }

    fn dry_run(&self, run: &Run) -> Result<ExitCode> {
        print(if self.json { run.to_json() } else { run.to_post() }.trim_end())?;
        Ok(ExitCode::SUCCESS)
    }
}

fn title(run: &Run) -> String {
    let objective = one_line(&run.objective, 90);
    match run.checkout_of() {
        Some(of) => format!("{} ({})", objective.trim_end_matches('.'), one_line(of, 30)),
        None => objective,
    }
}
