//! The ways in which a proxy between a node and its server goes wrong.

use std::io::Read;
use std::sync::{Condvar, Mutex};

use flate2::read::ZlibDecoder;

use crate::daemon::lock;
use crate::http::Message;

/// What the front does with a request, in place of passing it on faithfully.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The server gets the request, and the client no reply.
    DroppedReply,
    /// The server gets the request, and the client half of the reply's body.
    HalfAReply,
    /// The client gets 502 and a page of HTML.
    BadGateway,
    /// The connection stays open, and nothing happens.
    Stall,
    /// The client gets the reply's head, and then a byte of its body every second.
    Trickle,
    /// The client gets this head and no body.
    Answer(&'static str),
}

pub(crate) const BAD_GATEWAY: &str = "HTTP/1.0 502 Bad Gateway\r\nContent-Type: text/html\r\n\r\n\
    <html><body><h1>502 Bad Gateway</h1></body></html>\n";

/// The mishap that a test has asked for, if any.
#[derive(Default)]
pub(crate) struct Mishaps {
    plan: Mutex<Option<Plan>>,
    ended: Condvar,
}

struct Plan {
    mishap: Mishap,
    text: String,
    times: usize,
    count: usize,
}

impl Mishaps {
    pub fn plan(&self, mishap: Mishap, text: &str, times: usize) {
        *lock(&self.plan) = Some(Plan { mishap, text: text.to_owned(), times, count: 0 });
    }

    pub fn count(&self) -> usize {
        lock(&self.plan).as_ref().map_or(0, |plan| plan.count)
    }

    pub fn end(&self) {
        *lock(&self.plan) = None;
        self.ended.notify_all();
    }

    pub fn wait_for_the_end(&self) {
        drop(self.ended.wait_while(lock(&self.plan), |plan| plan.is_some()));
    }

    pub fn befalling(&self, request: &Message) -> Option<Mishap> {
        let mut plan = lock(&self.plan);
        let plan = plan.as_mut().filter(|plan| plan.count < plan.times)?;
        let hit = request.head.contains(&plan.text) || cards(request).contains(&plan.text);
        plan.count += usize::from(hit);
        hit.then_some(plan.mishap)
    }
}

/// A sync's body is a length in four bytes, and then a zlib stream. Any other has no cards.
fn cards(request: &Message) -> String {
    let mut plain = Vec::new();
    let _ = ZlibDecoder::new(request.body.get(4..).unwrap_or_default()).read_to_end(&mut plain);
    String::from_utf8_lossy(&plain).into_owned()
}
