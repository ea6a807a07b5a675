//! One message from a Fossil client. A card that is not known to be harmless refuses it.

use std::io::{self, BufRead, Read};

use anyhow::{Result, bail, ensure};
use ocx_protocol::quoted;

use super::parts::Unfit;
use crate::artifact::is_hash;

/// The longest card. The longest that a client needs names two hashes.
const MAX_CARD: u64 = 1024;
/// The most artifacts that are asked of the server at once. A client asks again for the rest.
const MAX_WANTED: usize = 2000;

/// What a message asks to be sent.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PushRequest {
    pub pulls: bool,
    /// The artifacts that it asks for.
    pub wanted: Vec<String>,
}

/// What takes the artifacts that a message names or holds.
pub trait Receiver {
    /// The client has this artifact.
    fn offered(&mut self, hash: &str) -> Result<()>;
    /// Here are `size` bytes of it, which are a delta if it has a `source`. They need not be read.
    fn sent(
        &mut self,
        hash: &str,
        source: Option<&str>,
        size: u64,
        bytes: &mut dyn Read,
    ) -> Result<()>;
}

/// Reads a whole message. An error that is [`Unfit`] is the client's.
pub fn read(mut message: impl BufRead, receiver: &mut impl Receiver) -> Result<PushRequest> {
    let mut request = PushRequest::default();
    let mut line = Vec::new();
    let refused = |what: &str| Unfit(format!("it holds {what}, and only check-ins are passed on"));
    while (&mut message).take(MAX_CARD).read_until(b'\n', &mut line)? > 0 {
        let card = String::from_utf8_lossy(&line).into_owned();
        let malformed = || Unfit(format!("it has the malformed card {}", quoted(card.trim_end())));
        ensure!(line.ends_with(b"\n"), malformed());
        line.clear();
        match Vec::from_iter(card.split_ascii_whitespace())[..] {
            ["file", hash, ref source @ .., size] => {
                let are_hashes = is_hash(hash) && source.iter().all(|it| is_hash(it));
                ensure!(are_hashes && source.len() < 2, malformed());
                let size = size.parse().map_err(|_| malformed())?;
                let mut bytes = (&mut message).take(size);
                receiver.sent(hash, source.first().copied(), size, &mut bytes)?;
                io::copy(&mut bytes, &mut io::sink())?;
                ensure!(bytes.limit() == 0, malformed());
            }
            ["igot", hash] | ["igot", hash, "0"] if is_hash(hash) => receiver.offered(hash)?,
            ["gimme", hash] if is_hash(hash) => {
                if request.wanted.len() < MAX_WANTED {
                    request.wanted.push(hash.to_owned());
                }
            }
            ["pull", ..] => request.pulls = true,
            ["igot", _, _] | ["private"] | ["pragma", "send-private"] => {
                bail!(refused("private content"))
            }
            ["config", ..] => bail!(refused("configuration")),
            ["uvfile" | "uvigot" | "uvgimme", ..] | ["pragma", "uv-hash", ..] => {
                bail!(refused("unversioned files"))
            }
            ["clone", ..] => bail!(Unfit("it is a clone; use the one that the run has".into())),
            // None of these reaches the server. One pragma would lock a check-in against people.
            [] | ["push" | "login" | "cookie" | "reqconfig" | "pragma", ..] => {}
            _ if card.starts_with('#') => {}
            _ => bail!(malformed()),
        }
    }
    Ok(request)
}
