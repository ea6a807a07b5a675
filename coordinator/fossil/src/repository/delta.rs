//! Fossil's deltas. One gives the size of its result, then instructions that each copy a range of
//! the source or insert bytes of their own, then a checksum.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};

use anyhow::{Result, bail, ensure};

const DIGITS: &[u8; 64] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~";

/// Reads the size of the result, with which a delta begins.
pub fn size(delta: &mut impl BufRead) -> Result<u64> {
    let (size, b'\n') = number(delta)? else { bail!("a delta does not begin with its size") };
    Ok(size)
}

/// Carries out the rest of a delta, which writes exactly `size` bytes or fails. `before` is told the
/// length of each instruction, and can refuse it. The checksum is left to the artifact's hash.
pub fn apply(
    delta: &mut impl BufRead,
    size: u64,
    source: &mut (impl Read + Seek),
    result: &mut impl Write,
    mut before: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    let mut left = size;
    loop {
        let (length, instruction) = number(delta)?;
        if instruction == b';' {
            ensure!(left == 0, "a delta gives less than its size");
            return Ok(());
        }
        ensure!(length <= left, "a delta gives more than its size");
        left -= length;
        before(length)?;
        let written = match instruction {
            b':' => io::copy(&mut delta.take(length), result)?,
            b'@' => {
                let (offset, b',') = number(delta)? else { bail!("a delta's copy has no end") };
                source.seek(SeekFrom::Start(offset))?;
                io::copy(&mut source.take(length), result)?
            }
            _ => bail!("a delta has an unknown instruction"),
        };
        ensure!(written == length, "a delta asks for bytes that are not there");
    }
}

/// A number in base 64, and the byte that ends it. Six digits hold any that Fossil writes.
fn number(delta: &mut impl BufRead) -> Result<(u64, u8)> {
    let mut number = 0;
    for byte in delta.bytes().take(7) {
        let byte = byte?;
        match DIGITS.binary_search(&byte) {
            Ok(digit) => number = number * 64 + digit as u64,
            Err(_) => return Ok((number, byte)),
        }
    }
    bail!("a delta has a number that does not end")
}
