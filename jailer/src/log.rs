//! The jailer's log, which also takes the audit lines.

use std::io::Write;

/// Writes to standard error in one call that a pipe keeps whole, so that lines never interleave.
pub fn log(text: &str) {
    let text = &text[..text.floor_char_boundary(libc::PIPE_BUF - 16)];
    let _ = std::io::stderr().write_all(format!("ocx-jailer: {text}\n").as_bytes());
}
