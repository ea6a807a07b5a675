//! Carrying one request to a service whose tokens are counted, and its reply back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body, Bytes, Incoming};
use ocx_core::budget::{MAX_REQUEST, Meter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use super::forward::Reply;
use crate::store::{Claim, Handle};

/// A process that reads nothing for this long counts as having hung up. Its claim would otherwise keep
/// its user's other runs waiting.
const UNREAD: Duration = Duration::from_secs(120);

/// The body of any reply of a service.
pub type AnyBody = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

/// The memory for one service's requests, which are read whole before they are sent.
pub struct Room(Arc<Semaphore>);

/// A request's body. It counts against the service's memory until it has been sent.
pub struct Held {
    pub bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Room {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_REQUEST as usize)))
    }

    /// Reads a body once there is room for it, unless it is longer than [`MAX_REQUEST`].
    pub async fn read(&self, mut body: Incoming) -> Result<Option<Held>> {
        let most = body.size_hint().exact().unwrap_or(MAX_REQUEST.into());
        if most > MAX_REQUEST.into() {
            return Ok(None);
        }
        let mut room = self.0.clone().acquire_many_owned(most.try_into()?).await?;
        let mut bytes = Vec::with_capacity(body.size_hint().lower().try_into()?);
        while let Some(frame) = body.frame().await {
            let piece = frame?.into_data().unwrap_or_default();
            if bytes.len() + piece.len() > room.num_permits() {
                return Ok(None);
            }
            bytes.extend_from_slice(&piece);
        }
        drop(room.split(room.num_permits() - bytes.len()));
        Ok(Some(Held { bytes, _room: room }))
    }
}

/// One request's claim. However the request ends, dropping this settles it.
pub struct Account<'a> {
    pub store: &'a Handle,
    pub claim: Claim,
    pub meter: Meter,
}

impl Account<'_> {
    /// Hands the reply to `deliver` and then feeds its body, each piece as it comes. It reads to the end
    /// even if the process has hung up, since the usage comes last.
    pub async fn pass_on(mut self, reply: Reply, deliver: impl FnOnce(Response<AnyBody>)) {
        let (head, mut body) = reply.into_parts();
        self.meter.begin(head.status);
        let (pieces, mut passed) = mpsc::channel(1);
        let passed = StreamBody::new(stream::poll_fn(move |context| passed.poll_recv(context)));
        deliver(Response::from_parts(head, passed.boxed_unsync()));
        let mut pieces = Some(pieces);
        while let Some(frame) = body.frame().await {
            let is_broken = frame.is_err();
            if let Some(bytes) = frame.as_ref().ok().and_then(|frame| frame.data_ref()) {
                self.meter.feed(bytes);
            }
            if let Some(open) = &pieces
                && timeout(UNREAD, open.send(frame)).await.is_err()
            {
                pieces = None;
            }
            if is_broken {
                return;
            }
        }
        self.meter.end();
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        // If the store fails, the claim stays and is charged when the command ends.
        let claim = self.claim;
        let tokens = self.meter.charge();
        self.store.submit(move |tx| tx.settle_claim(claim, tokens));
    }
}
