//! What people say to a node in plain words, such as `@lab-1 retry trunk`.

use serde::{Deserialize, Serialize};

use crate::fence::with_lf;
use crate::refusal::shortened;

/// A command. Its words are as they were typed, so they are other people's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// `check BRANCH [JOB...]`.
    Check {
        /// A branch, tag or check-in.
        of: String,
        /// The jobs or tables that it names.
        jobs: Vec<String>,
    },
    /// `retry [BRANCH] [JOB...]`. Only the node can tell whether the first word is a branch.
    Retry(Vec<String>),
    /// `approve CHECKIN [NAME]`, with that check-in's hash or the start of it in lower case, and the
    /// branch or tag that the approval is for.
    Approve(String, Option<String>),
    /// `stop [RUN]`, with the start of the run's id in lower case.
    Stop(Option<String>),
    /// `help`, or no word at all.
    Help,
    /// A known word with the wrong arguments, and a sentence that says what to write.
    Malformed(String),
    /// Any other word.
    Unknown(String),
}

/// The most bytes of a command's line.
const MAX_LINE: usize = 2048;
/// The fewest digits that `approve` takes: as many as Fossil's timeline shows.
const MIN_APPROVED: usize = 10;
/// The fewest digits that `stop` takes.
const MIN_STOPPED: usize = 4;

/// The words that every node knows. No operator's command has such a name.
pub const BUILT_IN: [&str; 5] = ["approve", "check", "help", "retry", "stop"];
/// The most bytes that may follow the name of an operator's command.
pub const MAX_WORDS: usize = 64 * 1024;

/// A post that may ask for one of the operator's commands. Only the node knows which there are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    /// The word after the node's name, in lower case.
    pub name: String,
    /// All the rest of the post, which may be nothing, or more than [`MAX_WORDS`].
    pub words: String,
}

/// Whether an operator's command could be called this.
pub fn is_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        && !BUILT_IN.contains(&name)
}

fn is_edge(c: char) -> bool {
    c.is_whitespace() || ".,:!?`".contains(c)
}

/// A post's first line, what follows `@node` in it, and the rest of the post.
fn said_to<'a>(text: &'a str, node: &str) -> Option<[&'a str; 3]> {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let (line, below) = text.split_at(text.find(['\n', '\r']).unwrap_or(text.len()));
    let (name, rest) =
        line.trim_start_matches('`').strip_prefix('@')?.split_at_checked(node.len())?;
    // A full stop can be part of another node's name.
    let goes_on = rest
        .trim_start_matches('.')
        .starts_with(|c: char| c.is_alphanumeric() || "-_@'’".contains(c));
    (name.eq_ignore_ascii_case(node) && !goes_on).then_some([line, rest, below])
}

/// Reads a post for which [`command_for`] gives [`Command::Unknown`] as `@node NAME words`.
pub fn named_for(text: &str, node: &str) -> Option<Named> {
    let [line, rest, below] = said_to(text, node)?;
    let rest = rest.trim_start_matches(is_edge);
    let (name, rest) = rest.split_at(rest.find(is_edge).unwrap_or(rest.len()));
    let name = name.to_ascii_lowercase();
    // `agent.json is wrong` is about a file.
    let goes_on = rest.strip_prefix('.').is_some_and(|it| it.starts_with(char::is_alphanumeric));
    if !is_name(&name) || goes_on {
        return None;
    }
    let mut rest = rest.trim_start_matches(|c: char| is_edge(c) && !c.is_whitespace());
    // People copy the line from `help`, with its backticks.
    if line[..line.len() - rest.len()].matches('`').count() % 2 == 1 {
        rest = rest.trim_end().strip_suffix('`').unwrap_or(rest);
    }
    let words = with_lf(format!("{rest}{below}").trim());
    Some(Named { name, words: if words.chars().all(is_edge) { String::new() } else { words } })
}

/// The command for `node` on the first line of a post or ticket comment, if there is one.
pub fn command_for(text: &str, node: &str) -> Option<Command> {
    let [line, rest, _] = said_to(text, node)?;
    let rest = rest.trim_matches(is_edge);
    let (verb, rest) = rest.split_at(rest.find(is_edge).unwrap_or(rest.len()));
    let is_too_long = line.len() > MAX_LINE;
    let words = if is_too_long { Vec::new() } else { words(rest.trim_start_matches(':')) };
    let malformed = |form: &str| Command::Malformed(format!("Write @{node} {form}."));
    Some(match (verb.to_lowercase().as_str(), words.as_slice()) {
        ("" | "help", _) => Command::Help,
        ("check" | "retry" | "approve" | "stop", _) if is_too_long => {
            Command::Malformed(format!("The line is over {MAX_LINE} bytes; name fewer jobs."))
        }
        ("check", [of, jobs @ ..]) => Command::Check { of: of.clone(), jobs: jobs.to_vec() },
        ("check", []) => malformed("check and then a branch, tag or check-in"),
        ("retry", _) => Command::Retry(words),
        ("approve", [hash, name @ ..]) if is_hash(hash, MIN_APPROVED) && name.len() < 2 => {
            Command::Approve(hash.to_lowercase(), name.first().cloned())
        }
        ("approve", _) => malformed(&format!(
            "approve and then at least {MIN_APPROVED} digits of one check-in's hash"
        )),
        ("stop", []) => Command::Stop(None),
        ("stop", [run]) if is_hash(run, MIN_STOPPED) => Command::Stop(Some(run.to_lowercase())),
        ("stop", _) => {
            malformed(&format!("stop, alone or with at least {MIN_STOPPED} digits of one run's id"))
        }
        _ => Command::Unknown(shortened(verb, 64)),
    })
}

fn is_hash(word: &str, fewest: usize) -> bool {
    (fewest..=64).contains(&word.len()) && word.bytes().all(|c| c.is_ascii_hexdigit())
}

/// Splits at spaces, commas and backticks. What is in double quotes is one word, and so is a
/// job's name with its combination.
fn words(mut rest: &str) -> Vec<String> {
    let is_gap = |c: char| c.is_whitespace() || ",`".contains(c);
    let is_quote = |c: char| "\"“”".contains(c);
    let mut words: Vec<String> = Vec::new();
    loop {
        rest = rest.trim_start_matches(is_gap);
        if rest.is_empty() {
            return words;
        }
        if let Some(quoted) = rest.strip_prefix(is_quote) {
            let (word, after) = quoted.split_once(is_quote).unwrap_or((quoted, ""));
            rest = after;
            if !word.is_empty() {
                words.push(word.to_owned());
            }
        } else if let (Some(length), Some(table)) = (combination_length(rest), words.last_mut()) {
            let (word, after) = rest.split_at(length);
            rest = after;
            *table = format!("{table} {word}");
        } else {
            let ends = |&(at, c): &(usize, char)| {
                is_gap(c) || at > 0 && combination_length(&rest[at..]).is_some()
            };
            let end = rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at);
            let (word, after) = rest.split_at(end);
            rest = after;
            // Fossil shows a hash in brackets, and people copy them.
            let bare = word.strip_prefix('[').and_then(|word| word.strip_suffix(']'));
            words.push(bare.filter(|bare| is_hash(bare, 4)).unwrap_or(word).to_owned());
        }
    }
}

/// If `text` starts with something like `(CC=gcc, O=2)`, its length.
fn combination_length(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('(')?;
    inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').strip_prefix('=')?;
    let mut depth = 0;
    let close = text.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    });
    Some(close.map_or(text.len(), |at| at + 1))
}
