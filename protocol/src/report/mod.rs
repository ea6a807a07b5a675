//! What a node writes in a run's thread, as Markdown, and how to read it back.
//!
//! Whatever these functions are given stays text: it becomes neither markup nor a message.

mod logs;
mod steps;
mod trigger;
mod words;

use std::{collections::BTreeMap, time::Duration};

pub use logs::{Kept, Stream, logs, logs_in};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use steps::{StepEnd, preparing, says_preparing};
pub use trigger::{opens_thread_of, trigger_thread};
pub use words::rounded;

use crate::{
    fence::{json_blocks, with_lf},
    is_full_hash, json,
    markdown::{self, inline},
    short_hash,
};

/// One report, and whose it is. Anyone can type one, so check who posted it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Posted {
    /// The node's name.
    pub node: String,
    /// The run's id.
    pub run: String,
    /// What happened.
    #[serde(flatten)]
    pub report: Report,
}

/// What has happened to a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Report {
    /// It has to wait.
    Queued,
    /// Its workspace is ready and its process is starting.
    Started {
        /// Every `$$value$$` that it has.
        #[serde(default)]
        values: BTreeMap<String, String>,
    },
    /// It is over.
    Ended(Reason),
}

/// Why a run ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "reason", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Reason {
    /// The process ended by itself.
    Exited(Exit),
    /// Someone ended it.
    Stopped {
        /// Their login.
        by: String,
    },
    /// It reached a limit.
    Budget {
        /// The field of `limits`.
        limit: String,
    },
    /// The message is invalid or not allowed, and nothing ran.
    Refused {
        /// The field, what was found and what to do.
        why: String,
    },
    /// A workspace step failed, or the command could not be started.
    Failed {
        /// What went wrong.
        why: String,
    },
    /// The node went down and took the process with it.
    Lost {
        /// What the node knows of it.
        why: String,
    },
}

impl Reason {
    /// The `reason` field, which `ocx-node status` also gives as an ended run's phase.
    pub fn name(&self) -> &'static str {
        self.into()
    }
}

/// How a process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "ExitField", into = "ExitField")]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// A signal, such as `SIGSEGV`, killed it.
    Signal(String),
}

/// [`Exit`] as one field among others, some of which a later version may add.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum ExitField {
    Code { exit: i32 },
    Signal { signal: String },
}

impl From<ExitField> for Exit {
    fn from(field: ExitField) -> Self {
        match field {
            ExitField::Code { exit } => Self::Code(exit),
            ExitField::Signal { signal } => Self::Signal(signal),
        }
    }
}

impl From<Exit> for ExitField {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Code(exit) => Self::Code { exit },
            Exit::Signal(signal) => Self::Signal { signal },
        }
    }
}

/// The post for a run that has to wait, because of `why`.
pub fn queued(node: &str, run: &str, why: &str) -> String {
    let words = format!("**Queued** on {}{}", inline(node), words::because(why));
    post(&words, "queued", node, run, Report::Queued)
}

/// The post for a run whose process is starting. Each of `notes` is a sentence in plain text.
pub fn started(
    node: &str,
    run: &str,
    values: &BTreeMap<String, String>,
    notes: &[String],
) -> String {
    let mut words = format!("**Started** on {}", inline(node));
    if let Some(checkin) = values.get("checkin").filter(|checkin| is_full_hash(checkin)) {
        words += &format!(" at check-in [{}](/info/{checkin})", short_hash(checkin));
    }
    words.push('.');
    for note in notes {
        words += &format!("\n\n{}", inline(note));
    }
    post(&words, "started", node, run, Report::Started { values: values.clone() })
}

/// A run's last post. `took` is the time since `started`.
pub fn ended(node: &str, run: &str, reason: &Reason, took: Option<Duration>) -> String {
    post(&words::ending(node, reason, took), "ended", node, run, Report::Ended(reason.clone()))
}

fn post(words: &str, kind: &str, node: &str, run: &str, report: Report) -> String {
    let message = json::envelope(kind, &Posted { node: node.into(), run: run.into(), report });
    markdown::post(words, &json::layout(&message))
}

/// A post of this module's with a link after its first paragraph. The label stays text.
pub fn with_link(post: &str, label: &str, url: &str) -> String {
    let (words, rest) = post.split_at(post.find("\n\n").unwrap_or(post.trim_end().len()));
    let url = url.replace('(', "%28").replace(')', "%29");
    format!("{words} [{}]({url}){rest}", inline(label))
}

/// Plain words from the node, about `run` if one is given. Each line becomes a paragraph.
pub fn note(run: Option<&str>, text: &str) -> String {
    let about = run.map(|run| format!("Run {}: ", inline(short_hash(run)))).unwrap_or_default();
    let lines = text.split(['\r', '\n']).map(markdown::escaped).filter(|line| !line.is_empty());
    format!("{about}{}\n", lines.collect::<Vec<_>>().join("\n\n"))
}

/// The reports in a post. Unknown fields are passed over, and so is whatever is not a report.
pub fn reports_in(text: &str) -> Vec<Posted> {
    messages_in(text).filter_map(|message| Posted::deserialize(message).ok()).collect()
}

fn messages_in(text: &str) -> impl Iterator<Item = Value> {
    let messages =
        json_blocks(text).into_iter().filter_map(|block| serde_json::from_str(block.text).ok());
    messages.filter(|message: &Value| message["ocx"] == json::VERSION)
}

/// Markdown from inside a run, made safe to post: a `json` block that could be taken for a message
/// is tagged `text` instead. Post the result as it is, since text put around it could open a fence.
pub fn relayed(text: &str) -> String {
    // Fossil's forms trim a post, which could turn its first line from indented text into a fence.
    let text = with_lf(text).replace('\0', "\u{fffd}");
    let mut safe = text.clone();
    let trimmed = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    for view in [text.as_str(), trimmed] {
        // A `\u` escape can spell the key.
        for block in
            json_blocks(view).iter().filter(|it| it.text.contains("ocx") || it.text.contains("\\u"))
        {
            let at = text.len() - view.len() + block.tag_at;
            safe.replace_range(at..at + "json".len(), "text");
        }
    }
    safe
}
