//! `ocx2 runs`: the runs in the threads and tickets that were active last, or those that
//! checked a branch.

use std::process::ExitCode;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use ocx_protocol::report::{Exit, Reason};
use ocx_protocol::run::Run;
use ocx_protocol::short_hash;
use serde_json::{Value, json};

use super::account::Account;
use super::history::History;
use super::reference::Reference;
use super::site::{Conversation, Denied, Site};
use super::terminal::{self, one_line, print, tell};
use super::trust::Trust;
use ocx_fossil::Fault;
use ocx_fossil::artifact::Thread;
use ocx_protocol::report::opens_thread_of;

/// How many forum threads are read at least, and as many tickets.
const FEWEST_THREADS: usize = 50;
const REQUESTS_AT_ONCE: usize = 4;
/// The exit codes of `--of` for a check-in that has failed a check, and for one that awaits one.
const RED: u8 = 3;
const UNCHECKED: u8 = 4;

#[derive(Debug, clap::Args)]
pub struct Runs {
    /// Only the runs in this thread or ticket: an address, or the start of an id
    #[arg(value_name = "THREAD|TICKET")]
    within: Option<Reference>,
    /// The triggers' runs of this branch's newest check-in. Exits 0 if all passed, 3 if any did not,
    /// and 4 if one is still live or there is none
    #[arg(long, value_name = "BRANCH", conflicts_with_all = ["within", "live"])]
    of: Option<String>,
    /// With --of, only this trigger's run
    #[arg(long, value_name = "NAME", requires = "of")]
    trigger: Option<String>,
    /// Only this node's runs
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only runs that have not ended
    #[arg(long)]
    live: bool,
    /// The most runs to list
    #[arg(short = 'L', long, value_name = "COUNT", default_value_t = 20)]
    limit: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Runs {
    pub async fn run(self, server: Option<&str>) -> Result<ExitCode> {
        if let Some(of) = &self.of {
            return self.of_branch(&Site::open(Account::choose(server)?).await?, of).await;
        }
        let (site, conversations);
        if let Some(reference) = &self.within {
            site = reference.site(server).await?;
            conversations = vec![site.find(&reference.prefix).await?];
        } else {
            site = Site::open(Account::choose(server)?).await?;
            conversations = recent(&site, FEWEST_THREADS.max(self.limit.into())).await?;
        }
        let trust = Trust::new(&site);
        let told = stream::iter(&conversations).map(|it| History::all_in(it, &trust));
        let told: Vec<_> = told.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let mut histories: Vec<_> = told.into_iter().flat_map(|it| it.into_iter().rev()).collect();
        histories.retain(|history| self.node.as_ref().is_none_or(|node| *node == history.node));
        histories.retain(|history| !self.live || history.end().is_none());
        histories.sort_by(|a, b| b.post.date.cmp(&a.post.date));
        histories.truncate(self.limit.into());
        self.show(&site, &histories).map(|()| ExitCode::SUCCESS)
    }

    /// A tag only leads to a run. The result is what the node said in that run's thread.
    async fn of_branch(&self, site: &Site, of: &str) -> Result<ExitCode> {
        let ((checkin, mut tags), trust) = (site.result_tags(of).await?, Trust::new(site));
        tags.retain(|tag| self.trigger.as_ref().is_none_or(|name| *name == tag.trigger));
        let (mut histories, mut unfounded) = (Vec::new(), false);
        for tag in tags {
            let mut told = match site.find(&tag.run).await {
                Ok(thread) => checks_in(&thread, &checkin, Some(&tag.trigger), &trust).await?,
                Err(error) if error.is::<Fault>() => return Err(error),
                Err(_) => Vec::new(),
            };
            told.retain(|history| history.post.is(&tag.run) && history.end().is_some());
            if told.is_empty() {
                let name = one_line(&tag.trigger, 64);
                tell(format_args!(
                    "The tag ocx-{name} leads to no run of {checkin} by that trigger that you can read."
                ));
                unfounded = true;
            }
            histories.extend(told.pop());
        }
        let wanted =
            |history: &History| self.node.as_ref().is_none_or(|node| *node == history.node);
        histories.retain(wanted);
        let red = unfounded || histories.iter().any(|history| history.state() != "passed");
        if !red && !histories.is_empty() && self.trigger.is_none() {
            // A slower trigger has left no tag yet. Its run was posted with the others, so not long ago.
            for thread in read(site, &site.recent_threads(FEWEST_THREADS).await?).await? {
                let is_counted =
                    |it: &History| histories.iter().any(|known| known.thread == it.thread);
                let newest = checks_in(&thread, &checkin, None, &trust).await?.pop();
                histories.extend(newest.filter(|it| wanted(it) && !is_counted(it) && counts(it)));
            }
        }
        self.show(site, &histories)?;
        let failed = |history: &History| history.end().is_some() && history.state() != "passed";
        Ok(if red || histories.iter().any(failed) {
            RED.into()
        } else if histories.is_empty() || histories.iter().any(|history| history.end().is_none()) {
            UNCHECKED.into()
        } else {
            ExitCode::SUCCESS
        })
    }

    fn show(&self, site: &Site, histories: &[History]) -> Result<()> {
        if self.json {
            print(histories.iter().map(|history| as_json(site, history)).collect::<Value>())?;
        } else if histories.is_empty() {
            tell("There are no such runs.");
        } else {
            let heading = ["RUN", "STATE", "NODE", "OF", "BY", "POSTED", "OBJECTIVE"];
            terminal::table(heading, histories.iter().map(row).collect())?;
        }
        Ok(())
    }
}

/// A run that was stopped has no result.
fn counts(history: &History) -> bool {
    !matches!(history.end(), Some(Reason::Stopped { .. }))
}

/// The runs of `checkin` that a node posted in `thread`, which must be `trigger`'s if one is named.
async fn checks_in(
    thread: &Conversation,
    checkin: &str,
    trigger: Option<&str>,
    trust: &Trust<'_>,
) -> Result<Vec<History>> {
    let mut checks = Vec::new();
    for history in History::all_in(thread, trust).await? {
        let (first, of) = (&thread.posts[0], history.run.as_ref().and_then(Run::checkout_of));
        if of.is_some_and(|of| of.starts_with(checkin))
            && trigger.is_none_or(|name| opens_thread_of(name, &first.text))
            && trust.is_from(&history.node, &history.post).await?
            && trust.is_from(&history.node, first).await?
        {
            checks.push(history);
        }
    }
    Ok(checks)
}

async fn read(site: &Site, threads: &[Thread]) -> Result<Vec<Conversation>> {
    let pages = stream::iter(threads).map(|thread| site.read(thread)).buffered(REQUESTS_AT_ONCE);
    Ok(pages.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// Leaves out the forum or the tickets if the login may not read them, and says so.
async fn recent(site: &Site, count: usize) -> Result<Vec<Conversation>> {
    let (mut conversations, mut denials) = (Vec::new(), 0);
    for threads in [site.recent_threads(count).await, site.recent_tickets(count).await] {
        match async { read(site, &threads?).await }.await {
            Err(error) if error.is::<Denied>() && denials == 0 => {
                tell(format_args!("Some runs may be missing: {error}"));
                denials += 1;
            }
            read => conversations.extend(read?),
        }
    }
    Ok(conversations)
}

fn row(history: &History) -> [String; 7] {
    let state = match history.end() {
        Some(Reason::Exited(Exit::Code(code))) if *code != 0 => format!("failed ({code})"),
        Some(Reason::Exited(Exit::Signal(name))) => format!("failed ({})", one_line(name, 12)),
        _ => history.state().to_owned(),
    };
    let run = history.run.as_ref();
    [
        short_hash(&history.post.hash).to_owned(),
        state,
        one_line(&history.node, 24),
        one_line(run.and_then(Run::checkout_of).unwrap_or("-"), 24),
        one_line(&history.post.author, 24),
        format!("{:.16}", history.post.date),
        one_line(run.map_or("(not valid)", |run| &run.objective), 60),
    ]
}

fn as_json(site: &Site, history: &History) -> Value {
    let run = history.run.as_ref();
    json!({
        "run": history.post.hash,
        "node": history.node,
        "state": history.state(),
        "ended": history.end(),
        "objective": run.map(|run| &run.objective),
        "of": run.and_then(Run::checkout_of),
        "checkin": history.checkin(),
        "by": history.post.author,
        "posted": history.post.date,
        "url": site.address(&history.thread, &history.post.hash),
    })
}
