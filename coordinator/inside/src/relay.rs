//! A process's end of its run's socket. [`ocx_protocol::relay`] has what is said there.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ocx_protocol::relay::{ASKS, Answer, MAX_QUESTION, MAX_TEXT, MAY_NOT_POST, Question, Reply};
use serde::de::DeserializeOwned;

/// Why a command that has no socket is refused.
const MAY_NOT_ASK: &str = "this command cannot ask its node. Only a run's process can, and only if \
                           the run is a session, has \"posts\": true or has a clone step";

/// How long a process waits for a coordinator that is restarting.
const TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(200);

/// A question has met a fault that may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// Posts `text` through the socket, and gives the post's hash.
pub fn post(socket: &Path, text: &[u8]) -> Result<String> {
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

pub fn ask<T: DeserializeOwned>(socket: &Path, question: &Question) -> Result<T> {
    let question = serde_json::to_vec(question)?;
    let length = u32::try_from(question.len()).ok().filter(|length| *length <= MAX_QUESTION);
    let length = length.context("no branch or node has so long a name")?;
    ensure!(exists(socket), MAY_NOT_ASK);
    let mut stream =
        connect(socket).map_err(|it| Unavailable(format!("cannot reach the node: {it}")))?;
    // If either of these fails, no whole line comes.
    let _ = stream.write_all(&[&ASKS.to_be_bytes()[..], &length.to_be_bytes(), &question].concat());
    let mut line = Vec::new();
    let _ = BufReader::new(stream).read_until(b'\n', &mut line);
    ensure!(line.ends_with(b"\n"), Unavailable("the node went down before it answered".into()));
    match serde_json::from_slice(&line).context("the node's answer cannot be read")? {
        Reply::Found(found) => Ok(found),
        Reply::Refused(why) => bail!(why),
        Reply::Unavailable(why) => bail!(Unavailable(why)),
    }
}

/// The file outlasts a coordinator, and the next one replaces it within a moment.
fn exists(socket: &Path) -> bool {
    for attempt in 0..3 {
        std::thread::sleep(PAUSE * attempt);
        if socket.exists() {
            return true;
        }
    }
    false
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
