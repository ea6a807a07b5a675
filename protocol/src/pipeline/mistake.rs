//! What is wrong with an `ocx.toml`, in words for the person who wrote it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The name of the file, at the top of a check-in.
pub const FILE: &str = "ocx.toml";

/// A mistake in the file. It repeats the file's text only in part, and with no control character.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mistake {
    /// The line, counted from 1.
    pub line: usize,
    /// A path such as `job.test.run`; empty if the mistake is in no key.
    pub key: String,
    /// What was found; what to do.
    pub problem: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.key.is_empty() { "" } else { ": " };
        write!(f, "{FILE}:{}: {}{colon}{}", self.line, self.key, self.problem)
    }
}

impl std::error::Error for Mistake {}
