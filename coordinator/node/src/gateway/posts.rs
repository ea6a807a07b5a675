//! The socket on which a process posts in its run's thread.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::keeper::mask::Masker;
use crate::store::Handle;
use crate::tasks::accept;
use ocx_client::relay::{Answer, MAX_TEXT};
use ocx_core::ids::RunId;

/// How many of one run's connections are served at once, and for how long each.
const CONNECTIONS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(10);

/// One process's posts.
pub struct Posts<'a> {
    pub store: &'a Handle,
    pub id: &'a RunId,
    pub masker: Option<Masker>,
}

impl Posts<'_> {
    /// Relays posts until it is dropped.
    pub async fn serve(&self, listener: &UnixListener) {
        let connections = stream::repeat(()).then(|()| accept(listener));
        let answer = async |mut stream: UnixStream| {
            let answer = match self.relay(&mut stream).await {
                Ok(hash) => Answer::Post(hash),
                Err(error) => Answer::Error(format!("{error:#}")),
            };
            // A process that has hung up needs no answer.
            let _ = stream.write_all(format!("{}\n", serde_json::json!(answer)).as_bytes()).await;
        };
        connections.for_each_concurrent(CONNECTIONS, answer).await;
    }

    async fn relay(&self, stream: &mut UnixStream) -> Result<String> {
        let read = async {
            let length = stream.read_u32().await?;
            ensure!(
                length <= MAX_TEXT,
                "the text has {length} bytes, and a post may have {MAX_TEXT}"
            );
            let mut bytes = vec![0; length as usize];
            stream.read_exact(&mut bytes).await?;
            Ok(bytes)
        };
        let bytes = tokio::time::timeout(TIMEOUT, read)
            .await
            .context("the text did not come in time")??;
        let masker = self.masker.as_ref().context(
            "the node was upgraded during this process and the file of a secret has been written \
             since, so it cannot mask that secret",
        )?;
        let (id, text) = (self.id.clone(), masker.text(&String::from_utf8_lossy(&bytes)));
        ensure!(!text.trim().is_empty(), "the text is empty");
        Ok(self.store.transact(move |tx| tx.relay(&id, &text)).await??)
    }
}
