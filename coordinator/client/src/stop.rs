//! `ocx2 stop`.

use anyhow::{Context, Result, ensure};
use ocx_fossil::site::Closed;
use ocx_fossil::site::trust::Trust;
use ocx_inside::terminal::{one_line, print, tell};
use ocx_protocol::{is_full_hash, order, short_hash};
use serde_json::json;

use crate::history::{History, Which};
use crate::{post, watch};

#[derive(Debug, clap::Args)]
pub struct Stop {
    #[command(flatten)]
    which: Which,
    /// Return only once the run has ended
    #[arg(short, long)]
    wait: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Stop {
    pub async fn run(self, server: Option<&str>) -> Result<()> {
        let site = self.which.run.site(server).await?;
        let trust = Trust::new(&site);
        let (mut history, conversation) = self.which.find(&trust).await?;
        let id = short_hash(&history.post.hash).to_owned();
        let node = one_line(&history.node, 64);
        let mut posted = None;
        if history.end().is_some() {
            tell(format_args!("Run {id} has already ended: {}.", history.state()));
        } else {
            let author = &history.post.author;
            ensure!(
                *author == site.login() || trust.is_admin().await?,
                "run {id} is {author}'s; only they or an admin may stop it"
            );
            let run = whole_id(&history, &trust).await?;
            let text = order::Stop { run: run.clone() }.to_post(&history.node);
            let stop = match site.reply(&conversation, &run, &text).await {
                Err(error) if error.is::<Closed>() => {
                    tell("The run's thread is closed, so the stop goes in a new one.");
                    site.start_thread(&format!("Stop run {id}"), &text).await?
                }
                stop => stop?,
            };
            post::warn_if_held(&stop);
            posted = Some(stop.hash);
            tell(format_args!("Asked {node} to stop run {id}."));
            if self.wait {
                history = history.rewound();
                watch::until_ended(&mut history, &trust, |_, _, _| {}).await?;
                tell(format_args!("Run {id} has ended: {}.", history.state()));
            }
        }
        if self.json {
            let run = &history.post.hash;
            let state = history.state().name();
            print(json!({"run": run, "node": history.node, "post": posted, "state": state}))?;
        }
        Ok(())
    }
}

async fn whole_id(history: &History, trust: &Trust<'_>) -> Result<String> {
    let hash = &history.post.hash;
    if is_full_hash(hash) {
        return Ok(hash.clone());
    }
    trust.site.raw(hash).await?.map(|post| post.hash).with_context(|| {
        format!(
            "the forum shows only the start of the id {hash}; try again once the node has answered"
        )
    })
}
