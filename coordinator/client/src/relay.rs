//! What `ocx2` and the coordinator say on a run's socket.
//!
//! To post, the process sends the length of its text in four bytes, big-endian, and then the text. It
//! gets one [`Answer`] as a line of JSON. The socket alone decides the thread and the name.
//!
//! To ask, it sends [`ASKS`] in four bytes, and then a [`Question`] as if that were a text. It gets one
//! [`Reply`] as a line of JSON. A node that knows no questions refuses that as a text that is too long.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::standing::Asked;

/// What stands before a question.
pub const ASKS: u32 = u32::MAX;
/// The longest question, in bytes.
pub const MAX_QUESTION: u32 = 4 << 10;
/// Why a run without `posts` is refused.
pub const MAY_NOT_POST: &str = "this run may not post; give it \"posts\": true in its process";
/// Why one that has no socket of its own is.
const MAY_NOT_ASK: &str = "this command cannot ask its node. Only a run's process can, and only if \
                           the run is a session, has \"posts\": true or has a clone step";

/// The longest text, in bytes.
pub const MAX_TEXT: u32 = 512 << 10;

/// How long a process waits for a coordinator that is restarting.
const TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// The post is stored, and will reach the thread under this hash.
    Post(String),
    /// Why nothing was posted.
    Error(String),
}

/// What a process may ask.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Question {
    /// Its thread, as an [`ocx_protocol::thread::Transcript`].
    Thread,
    /// How a check-in stands, as a [`crate::standing::Standing`].
    Runs(Asked),
}

/// The coordinator's reply to that.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply<T> {
    /// What was asked for.
    Found(T),
    /// Why it cannot be had.
    Refused(String),
    /// Why it cannot be had just now.
    Unavailable(String),
    /// The [`Answer`] of a node that knows no questions.
    Error(String),
}

/// A question has met a fault that may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// Posts `text` through the socket, and gives the post's hash.
pub(crate) fn post(socket: &Path, text: &[u8]) -> Result<String> {
    let length = u32::try_from(text.len()).ok().filter(|length| *length <= MAX_TEXT);
    let length = length.with_context(|| format!("the text is over {MAX_TEXT} bytes; post less"))?;
    ensure!(exists(socket), MAY_NOT_POST);
    let mut stream = connect(socket).context("cannot reach the node")?;
    stream.write_all(&[&length.to_be_bytes(), text].concat()).map_err(anyhow::Error::msg)?;
    let answer = serde_json::from_reader(BufReader::new(stream));
    match answer.context("the node went down before it answered; the post may have been made")? {
        Answer::Post(hash) => Ok(hash),
        Answer::Error(why) => bail!("nothing was posted: {why}"),
    }
}

/// Asks through the socket.
pub(crate) fn ask<T: DeserializeOwned>(socket: &Path, question: &Question) -> Result<T> {
    let question = serde_json::to_vec(question)?;
    let length = u32::try_from(question.len()).ok().filter(|length| *length <= MAX_QUESTION);
    let length = length.context("no branch, trigger or node has so long a name")?;
    ensure!(exists(socket), MAY_NOT_ASK);
    let mut stream =
        connect(socket).map_err(|it| Unavailable(format!("cannot reach the node: {it}")))?;
    // An older node hangs up early, and its answer says so. The lack of a whole line says the rest.
    let _ = stream.write_all(&[&ASKS.to_be_bytes()[..], &length.to_be_bytes(), &question].concat());
    let mut line = Vec::new();
    let _ = BufReader::new(stream).read_until(b'\n', &mut line);
    ensure!(line.ends_with(b"\n"), Unavailable("the node went down before it answered".into()));
    match serde_json::from_slice(&line).context("the node's answer cannot be read")? {
        Reply::Found(found) => Ok(found),
        Reply::Refused(why) => bail!(why),
        Reply::Unavailable(why) => bail!(Unavailable(why)),
        Reply::Error(_) => bail!(
            "the node is older than this ocx2, and only takes posts; ask its operator to upgrade \
             or restart it"
        ),
    }
}

/// The file outlasts a coordinator, and the next one replaces it within a moment.
fn exists(socket: &Path) -> bool {
    (0..3).any(|attempt| {
        std::thread::sleep(PAUSE * attempt);
        socket.exists()
    })
}

/// Waits for a coordinator that is restarting.
pub(crate) fn connect(socket: &Path) -> std::io::Result<UnixStream> {
    let began = Instant::now();
    loop {
        match crate::sockets::connect(socket) {
            Err(_) if began.elapsed() < TIMEOUT => std::thread::sleep(PAUSE),
            connected => return connected,
        }
    }
}
