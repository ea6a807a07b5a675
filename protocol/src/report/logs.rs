//! Kept logs: a heading, then the output with every line indented, so that it stays text.
//!
//! The heading and the line for the gap are fixed forms, which programs read.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    markdown::{INDENT, indented, inline},
    short_hash,
};

/// One of a process's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        })
    }
}

/// The two ends of a stream, cleaned and masked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    /// Its start.
    pub head: String,
    /// How many bytes lay between the two.
    pub left_out: u64,
    /// Its end.
    pub tail: String,
}

/// What a post of [`logs`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    /// The first digits of the run's id.
    pub run: String,
    /// Which of a session's processes wrote it.
    pub turn: Option<u64>,
    /// Where the process wrote it.
    pub stream: Stream,
    /// If nothing was left out, all of it is in `head`.
    pub kept: Kept,
}

/// The post for one stream of one process. `turn` numbers the processes of a session.
pub fn logs(run: &str, turn: Option<u64>, stream: Stream, kept: &Kept) -> String {
    let Kept { head, left_out, tail } = kept;
    let turn = turn.map(|turn| format!(", turn {turn}")).unwrap_or_default();
    let heading = format!("**{stream}** of run {}{turn}:\n", inline(short_hash(run)));
    if *left_out == 0 {
        return heading + &indented(&format!("{head}{tail}"));
    }
    let unit = if *left_out == 1 { "byte" } else { "bytes" };
    format!("{heading}{}\n*{left_out} {unit} left out*\n{}", indented(head), indented(tail))
}

/// Reads back a post of [`logs`]. Anyone can type one, so check who posted it.
pub fn logs_in(text: &str) -> Option<Log> {
    let mut lines = text.lines();
    let (name, about) =
        lines.next()?.strip_prefix("**")?.strip_suffix(':')?.split_once("** of run ")?;
    let stream = [Stream::Stdout, Stream::Stderr].into_iter().find(|it| it.to_string() == name)?;
    let (run, turn) = match about.split_once(", turn ") {
        Some((run, turn)) => (run, Some(turn.parse().ok()?)),
        None => (about, None),
    };
    let mut head = Vec::new();
    let mut left_out = 0;
    let mut tail = Vec::new();
    for line in lines {
        if let Some(output) = line.strip_prefix(INDENT) {
            let end = if left_out == 0 { &mut head } else { &mut tail };
            end.push(output);
        } else if let Some(gap) =
            line.strip_prefix('*').and_then(|it| it.strip_suffix(" left out*"))
        {
            left_out = gap.split(' ').next()?.parse().ok()?;
        }
    }
    let kept = Kept { head: head.join("\n"), left_out, tail: tail.join("\n") };
    Some(Log { run: run.into(), turn, stream, kept })
}
