//! The socket on which a process posts in its run's thread, and asks questions.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::questions::Questions;
use crate::keeper::mask::Masker;
use crate::store::Handle;
use crate::tasks::accept;
use ocx_core::ids::RunId;
use ocx_protocol::relay::{ASKS, Answer, MAX_QUESTION, MAX_TEXT, MAY_NOT_POST};

/// How many of one run's connections are served at once, and how long each has to send or to take.
const CONNECTIONS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Posts<'a> {
    pub store: &'a Handle,
    pub id: &'a RunId,
    pub may_post: bool,
    pub questions: Questions<'a>,
    pub masker: Option<Masker>,
}

/// What a process has sent.
enum SocketRequest {
    Post(Vec<u8>),
    Question(Vec<u8>),
}

impl Posts<'_> {
    /// Relays posts until it is dropped.
    pub async fn serve(&self, listener: &UnixListener) {
        let connections = stream::repeat(()).then(|()| accept(listener));
        let answer = async |mut stream: UnixStream| {
            let request = timeout(TIMEOUT, read(&mut stream)).await;
            let answer = match request.context("the text did not come in time").flatten() {
                Ok(SocketRequest::Question(question)) => self.questions.answer(&question).await,
                Ok(SocketRequest::Post(text)) => answer_to(self.relay(&text).await),
                Err(error) => answer_to(Err(error)),
            };
            // A process that has hung up needs no answer.
            let _ = timeout(TIMEOUT, stream.write_all(format!("{answer}\n").as_bytes())).await;
        };
        connections.for_each_concurrent(CONNECTIONS, answer).await;
    }

    async fn relay(&self, bytes: &[u8]) -> Result<String> {
        ensure!(self.may_post, MAY_NOT_POST);
        let masker = self.masker.as_ref().context(
            "the node was upgraded during this process and the file of a secret has been written \
             since, so it cannot mask that secret",
        )?;
        let id = self.id.clone();
        let text = masker.text(&String::from_utf8_lossy(bytes));
        ensure!(!text.trim().is_empty(), "the text is empty");
        Ok(self.store.transact(move |tx| tx.relay(&id, &text)).await??)
    }
}

async fn read(stream: &mut UnixStream) -> Result<SocketRequest> {
    let mut length = stream.read_u32().await?;
    let mut most = MAX_TEXT;
    let mut kind = "post";
    let asks = length == ASKS;
    if asks {
        length = stream.read_u32().await?;
        most = MAX_QUESTION;
        kind = "question";
    }
    ensure!(length <= most, "the text has {length} bytes, and a {kind} may have {most}");
    let mut bytes = vec![0; length as usize];
    stream.read_exact(&mut bytes).await?;
    Ok(if asks { SocketRequest::Question(bytes) } else { SocketRequest::Post(bytes) })
}

fn answer_to(posted: Result<String>) -> serde_json::Value {
    serde_json::json!(posted.map_or_else(|error| Answer::Error(format!("{error:#}")), Answer::Post))
}
