//! Printing what `init` has done.

/// Like `println!`, but a reader that has left does not stop the work half-way.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($words)*);
    }};
}

pub(super) use say;
