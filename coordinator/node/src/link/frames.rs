//! Messages and raw bytes on one connection, in flat memory and with a limit on every wait.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsStream;

/// The most raw bytes that are held at once.
const PIECE: usize = 32 << 10;
const STALLED: &str = "the connection has stalled";

/// One connection. After an error it is of no further use.
#[derive(Debug)]
pub struct Link {
    stream: TlsStream<TcpStream>,
    /// How long one message or piece may take.
    patience: Duration,
}

impl Link {
    pub fn new(stream: impl Into<TlsStream<TcpStream>>, patience: Duration) -> Self {
        Self { stream: stream.into(), patience }
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(message)?;
        self.write(&[&u32::try_from(json.len())?.to_be_bytes(), &json[..]].concat()).await
    }

    /// The next message, which may have `most` bytes. One that cannot be read is a `serde_json::Error`.
    pub async fn receive<T: DeserializeOwned>(&mut self, most: u32) -> Result<T> {
        let read = async {
            let length = self.stream.read_u32().await?;
            let mut json = Vec::new();
            ensure!(length <= most, "a message has {length} bytes, and may have {most}");
            (&mut self.stream).take(length.into()).read_to_end(&mut json).await?;
            ensure!(json.len() == length as usize, "the connection has ended");
            Ok(json)
        };
        Ok(serde_json::from_slice(&timeout(self.patience, read).await.context(STALLED)??)?)
    }

    pub async fn send_bytes(&mut self, file: &File, mut part: Range<u64>) -> Result<()> {
        let mut buffer = vec![0; piece(part.end - part.start)];
        while !part.is_empty() {
            let buffer = &mut buffer[..piece(part.end - part.start)];
            file.read_exact_at(buffer, part.start)?;
            self.write(buffer).await?;
            part.start += buffer.len() as u64;
        }
        Ok(())
    }

    /// Reads this many bytes, and writes them `into` something. The inner error is that of the writing,
    /// after which the rest are still read.
    pub async fn receive_bytes(
        &mut self,
        mut bytes: u64,
        mut into: impl Write,
    ) -> Result<io::Result<()>> {
        let mut buffer = vec![0; piece(bytes)];
        let mut written = Ok(());
        while bytes > 0 {
            let buffer = &mut buffer[..piece(bytes)];
            timeout(self.patience, self.stream.read_exact(buffer)).await.context(STALLED)??;
            written = written.and_then(|()| into.write_all(buffer));
            bytes -= buffer.len() as u64;
        }
        Ok(written)
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PIECE) {
            let write = async { self.stream.write_all(piece).await.and(self.stream.flush().await) };
            timeout(self.patience, write).await.context(STALLED)??;
        }
        Ok(())
    }
}

fn piece(bytes: u64) -> usize {
    usize::try_from(bytes).map_or(PIECE, |bytes| bytes.min(PIECE))
}
