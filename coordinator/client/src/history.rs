//! The runs in a thread, and what its later posts say about each.

use anyhow::{Result, bail};
use ocx_protocol::order::{nodes_named, orders_for};
use ocx_protocol::report::{Kept, Reason, Report, Stream, logs_in, preparing_in, reports_in};
use ocx_protocol::run::Run;
use ocx_protocol::short_hash;
use ocx_protocol::state::State;

use super::reference::Reference;
use super::site::{Conversation, Post};
use super::terminal::one_line;
use super::trust::Trust;
use ocx_fossil::artifact::Thread;

/// Each node in a post costs a pass over all of it.
const MAX_NODES: usize = 64;

/// Names one run on the command line.
#[derive(Debug, clap::Args)]
pub struct Which {
    /// The run's id or its start; or the address or id of its post, thread or ticket
    pub run: Reference,
    /// The node, if the post holds runs for several
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

impl Which {
    /// The run in the post that was named, else the thread's only run, else its only live one.
    pub async fn find(&self, trust: &Trust<'_>) -> Result<(History, Conversation)> {
        let prefix = &self.run.prefix;
        let conversation = trust.site.find(prefix).await?;
        let mut histories = History::posted_in(&conversation);
        histories.retain(|history| self.node.as_ref().is_none_or(|node| *node == history.node));
        prefer(&mut histories, |history| history.post.is(prefix));
        for history in &mut histories {
            history.read_reports(&conversation, trust).await?;
        }
        // A report gives the whole of a hash that the page has cut short.
        prefer(&mut histories, |history| history.post.is(prefix));
        prefer(&mut histories, |history| history.end().is_none());
        let line = |it: &History| {
            format!("\n  {}  {}  {}", short_hash(&it.post.hash), one_line(&it.node, 40), it.state())
        };
        match (histories.len(), &self.node) {
            (0, None) => bail!("there is no run in the thread of {prefix}"),
            (0, Some(node)) => bail!("there is no run for {node} in the thread of {prefix}"),
            (1, _) => Ok((histories.remove(0), conversation)),
            _ => bail!(
                "{prefix} could mean any of these runs; give one's id, or --node:{}",
                histories.iter().map(line).collect::<String>()
            ),
        }
    }
}

fn prefer(histories: &mut Vec<History>, preferred: impl Fn(&History) -> bool) {
    if histories.iter().any(&preferred) {
        histories.retain(preferred);
    }
}

/// What one post adds to a history.
pub enum Event {
    Report(Report),
    /// The first `run` step has begun.
    Preparing,
    Log {
        turn: Option<u64>,
        stream: Stream,
        kept: Kept,
    },
    /// A report or log that does not count, since the node did not post it.
    Imitation,
    /// Words, from the node or from anyone.
    Words,
}

/// One run on one node.
#[derive(Clone, Debug)]
pub struct History {
    pub thread: Thread,
    /// The post that holds it, whose hash is its id.
    pub post: Post,
    pub node: String,
    /// `None` if it is not valid.
    pub run: Option<Run>,
    /// The date of its last post that holds a report, or else of its own.
    pub last_date: String,
    /// The node's reports so far.
    reports: Vec<Report>,
    /// Whether the node's last word is that the steps have begun.
    is_preparing: bool,
}

impl History {
    /// A run that has just been posted.
    pub fn new(thread: Thread, post: Post, run: Run) -> Self {
        Self {
            thread,
            last_date: post.date.clone(),
            post,
            node: run.node.clone(),
            run: Some(run),
            reports: Vec::new(),
            is_preparing: false,
        }
    }

    /// Every run in `conversation`, oldest first, with nothing read yet.
    pub fn posted_in(conversation: &Conversation) -> Vec<Self> {
        let mut histories = Vec::new();
        for post in &conversation.posts {
            for node in nodes_named(&post.text).into_iter().take(MAX_NODES) {
                let Some(run) = orders_for(&post.text, &node).run else { continue };
                let (thread, post) = (conversation.thread.clone(), post.clone());
                let (run, reports) = (run.ok(), Vec::new());
                let (last_date, is_preparing) = (post.date.clone(), false);
                histories.push(Self { thread, post, node, run, last_date, reports, is_preparing });
            }
        }
        histories
    }

    /// Takes in its reports from the `conversation` that holds it.
    pub async fn read_reports(
        &mut self,
        conversation: &Conversation,
        trust: &Trust<'_>,
    ) -> Result<()> {
        let id = self.post.hash.clone();
        for later in conversation.posts.iter().skip_while(|post| post.hash != id).skip(1) {
            let is_about_it = |run: &String| run.starts_with(&id);
            if later.text.contains(&id) && runs_reported_in(later).iter().any(is_about_it) {
                self.read(later, trust).await?;
            }
        }
        Ok(())
    }

    /// The same run, with nothing read yet.
    pub fn rewound(self) -> Self {
        let last_date = self.post.date.clone();
        Self { last_date, reports: Vec::new(), is_preparing: false, ..self }
    }

    /// Takes in a later post of the thread. `None` if it is about another run, or follows the end.
    pub async fn read(&mut self, post: &Post, trust: &Trust<'_>) -> Result<Option<Event>> {
        if self.end().is_some() {
            return Ok(None);
        }
        let (reports, log) = (reports_in(&post.text), logs_in(&post.text));
        let preparing = preparing_in(&post.text);
        if reports.is_empty() && log.is_none() && preparing.is_none() {
            return Ok(nodes_named(&post.text).is_empty().then_some(Event::Words));
        }
        let id = &self.post.hash;
        let report = reports.into_iter().find(|it| it.node == self.node && it.run.starts_with(id));
        let log = log.filter(|(run, ..)| run == short_hash(id));
        let preparing = preparing.filter(|it| it.node == self.node && it.run.starts_with(id));
        if report.is_none() && preparing.is_none() && (log.is_none() || self.is_another_nodes(post))
        {
            return Ok(None);
        }
        if !trust.is_from(&self.node, post).await? {
            return Ok(Some(Event::Imitation));
        }
        if let Some((_, turn, stream, kept)) = log {
            return Ok(Some(Event::Log { turn, stream, kept }));
        }
        self.is_preparing = preparing.is_some();
        if let Some(preparing) = preparing {
            self.post.hash = preparing.run;
            return Ok(Some(Event::Preparing));
        }
        Ok(report.map(|posted| {
            // The page may have shown only the start of the hash.
            self.post.hash = posted.run;
            self.reports.push(posted.report.clone());
            self.last_date.clone_from(&post.date);
            Event::Report(posted.report)
        }))
    }

    /// Logs do not name their node, and one post may hold runs for several.
    fn is_another_nodes(&self, post: &Post) -> bool {
        post.author != self.node && nodes_named(&self.post.text).contains(&post.author)
    }

    /// Why it ended, if it has.
    pub fn end(&self) -> Option<&Reason> {
        match self.reports.last()? {
            Report::Ended(reason) => Some(reason),
            _ => None,
        }
    }

    /// Whether the node has answered at all.
    pub fn is_answered(&self) -> bool {
        self.is_preparing || !self.reports.is_empty()
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        match self.reports.last() {
            Some(Report::Ended(reason)) => State::of(reason),
            Some(Report::Started { .. }) => State::Running,
            _ if self.is_preparing => State::Preparing,
            Some(Report::Queued) => State::Queued,
            None if self.post.held => State::Held,
            None => State::Posted,
        }
    }

    /// The check-in that its checkout resolved to.
    pub fn checkin(&self) -> Option<&str> {
        self.reports.iter().find_map(|report| match report {
            Report::Started { values } => values.get("checkin").map(String::as_str),
            _ => None,
        })
    }
}

/// The ids of the runs whose state `post` claims to give.
fn runs_reported_in(post: &Post) -> Vec<String> {
    let reported = reports_in(&post.text).into_iter().map(|it| it.run);
    reported.chain(preparing_in(&post.text).map(|it| it.run)).collect()
}
