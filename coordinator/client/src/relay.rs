//! What `ocx2 post` and the coordinator say on a run's socket.
//!
//! The process sends the length of its text in four bytes, big-endian, and then the text. It gets
//! one [`Answer`] as a line of JSON. The socket alone decides the thread and the name.

use std::io::{BufReader, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// The longest text, in bytes.
pub const MAX_TEXT: u32 = 512 << 10;

/// How long a process waits for a coordinator that is restarting.
const TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(200);

/// The coordinator's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// The post is stored, and will reach the thread under this hash.
    Post(String),
    /// Why nothing was posted.
    Error(String),
}

/// Posts `text` through the socket, and gives the post's hash.
pub(crate) fn post(socket: &Path, text: &[u8]) -> Result<String> {
    let length = u32::try_from(text.len()).ok().filter(|length| *length <= MAX_TEXT);
    let length = length.with_context(|| format!("the text is over {MAX_TEXT} bytes; post less"))?;
    // The file outlasts a coordinator, and the next one replaces it within a moment.
    let exists = |attempt| {
        std::thread::sleep(PAUSE * attempt);
        socket.exists()
    };
    ensure!((0..3).any(exists), "this run may not post; give it \"posts\": true in its process");
    let began = Instant::now();
    let mut stream = loop {
        match crate::sockets::connect(socket) {
            Err(_) if began.elapsed() < TIMEOUT => std::thread::sleep(PAUSE),
            connected => break connected.context("cannot reach the node")?,
        }
    };
    stream.write_all(&[&length.to_be_bytes(), text].concat()).map_err(anyhow::Error::msg)?;
    let answer = serde_json::from_reader(BufReader::new(stream));
    match answer.context("the node went down before it answered; the post may have been made")? {
        Answer::Post(hash) => Ok(hash),
        Answer::Error(why) => bail!("nothing was posted: {why}"),
    }
}
