//! What a run's clone takes for `ssh`, if the node holds the run's password.
//!
//! Fossil starts `ocx2 sync-through SOCKET …` and speaks HTTP with it. This passes each message on to the
//! node, inflated, after its length in four bytes, big-endian. The answer comes back in the same form.
//! So syncing needs no network. Every check is the node's.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use flate2::bufread::ZlibDecoder;

/// The first argument.
pub const COMMAND: &str = "sync-through";

/// Plays that part; `None` if the arguments are for another.
pub fn main() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != COMMAND {
        return None;
    }
    let socket = arguments.next()?;
    Some(crate::program::exit("ocx2", relay(Path::new(&socket)).map(|()| ExitCode::SUCCESS)))
}

fn relay(socket: &Path) -> Result<()> {
    const GONE: &str = "the node has gone down; sync again";
    let mut input = io::stdin().lock();
    let mut output = io::stdout().lock();
    let mut node = crate::relay::connect(socket).context("cannot reach the node")?;
    while let Some((length, is_packed)) = head(&mut input)? {
        let mut body = (&mut input).take(length.into());
        let mut length = length.to_be_bytes();
        if is_packed {
            body.read_exact(&mut length)?;
        }
        node.write_all(&length).context(GONE)?;
        let sent = if is_packed {
            io::copy(&mut ZlibDecoder::new(&mut body), &mut node)
        } else {
            io::copy(&mut body, &mut node)
        };
        ensure!(
            sent.context(GONE)? == u64::from(u32::from_be_bytes(length)),
            "the message breaks off"
        );
        io::copy(&mut body, &mut io::sink())?;

        node.read_exact(&mut length).context(GONE)?;
        let length = u64::from(u32::from_be_bytes(length));
        // Fossil reads the head two bytes at a time, so it would wait for ever if nothing followed.
        write!(
            output,
            "HTTP/1.1 200 OK\r\nContent-Type: application/x-fossil-uncompressed\r\n\
             Content-Length: {}\r\n\r\n#\n",
            length + 2
        )?;
        ensure!(io::copy(&mut (&node).take(length), &mut output)? == length, GONE);
        output.flush()?;
    }
    Ok(())
}

/// The length of the next request's body, and whether that is compressed; `None` if there is no more.
fn head(input: &mut impl BufRead) -> Result<Option<(u32, bool)>> {
    let mut length = 0;
    let mut is_packed = false;
    for line in input.lines() {
        match line?.to_ascii_lowercase().split_once(": ") {
            Some(("content-length", value)) => length = value.parse()?,
            Some(("content-type", value)) => is_packed = value == "application/x-fossil",
            None if length > 0 => return Ok(Some((length, is_packed))),
            _ => {}
        }
    }
    Ok(None)
}
