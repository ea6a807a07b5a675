//! The socket through which a run with `push_branches` syncs. To its Fossil, this is the server.
//!
//! A connection is one `fossil` command, and speaks as [`ocx_inside::sync`] describes. Messages and replies
//! are held in nameless files.

mod session;

use std::io::{Seek, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use ocx_fossil::artifact::escape;
use ocx_fossil::push::MAX_BLOB;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use self::session::Session;
pub use self::session::Syncs;
use crate::tasks::accept;

/// How long a client may take to send a message. The run's next `fossil` waits meanwhile.
const PATIENCE: Duration = Duration::from_secs(60);
/// The largest message: a client fills one to a quarter of a megabyte, and then adds one more file.
const MAX_MESSAGE: u64 = 2 * MAX_BLOB;

impl Syncs<'_> {
    /// Serves one connection after another, until it is dropped.
    pub async fn serve(&self, listener: &UnixListener) {
        loop {
            let stream = accept(listener).await;
            if let Err(error) = self.connection(stream).await {
                tracing::warn!("a sync has broken off: {error:#}");
            }
        }
    }

    async fn connection(&self, mut stream: UnixStream) -> Result<()> {
        let mut session = Session::open(self).await?;
        while let Ok(Ok(length)) = timeout(PATIENCE, stream.read_u32()).await {
            let mut message = tokio::fs::File::from_std(tempfile::tempfile_in(&session.directory)?);
            let mut body = (&mut stream).take(length.into());
            let is_small = u64::from(length) <= MAX_MESSAGE;
            let mut kept = (&mut body).take(MAX_MESSAGE);
            timeout(PATIENCE, tokio::io::copy(&mut kept, &mut message)).await??;
            timeout(PATIENCE, tokio::io::copy(&mut body, &mut tokio::io::sink())).await??;
            ensure!(body.limit() == 0, "the client has hung up");

            let mut reply = tempfile::tempfile_in(&session.directory)?;
            if let Err(error) = session.answer(message.into_std().await, is_small, &mut reply).await
            {
                reply.set_len(0).and_then(|()| reply.rewind())?;
                writeln!(reply, "error {}", escape(&session.explain(error).await?))?;
            }
            let length = u32::try_from(reply.stream_position()?)?;
            reply.rewind()?;
            stream.write_u32(length).await?;
            tokio::io::copy(&mut tokio::fs::File::from_std(reply), &mut stream).await?;
        }
        session.close().await
    }
}
