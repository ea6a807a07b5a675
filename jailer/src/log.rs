//! The jailer's log, which also takes the audit lines.

use std::io::Write;

/// Writes each line to standard error in one call that a pipe keeps whole, so that lines never
/// interleave. A longer text goes on in further lines, which name this process.
pub fn log(mut text: &str) {
    let mut start = String::new();
    while !text.is_empty() {
        let (line, rest) = text.split_at(text.floor_char_boundary(libc::PIPE_BUF - 64));
        let _ = std::io::stderr().write_all(format!("ocx-jailer: {start}{line}\n").as_bytes());
        start = format!("pid={} continued: ", std::process::id());
        text = rest;
    }
}
