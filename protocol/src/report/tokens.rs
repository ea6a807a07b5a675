//! What a run has used of its services' models.

use std::fmt;
use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize, Serializer};

/// A count of tokens. Each token is in one field only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Tokens {
    /// What the models read, from their caches too.
    pub input: u64,
    /// What they wrote, reasoning included.
    pub output: u64,
    /// What was charged for replies whose usage could not be read.
    pub estimated: u64,
}

impl Tokens {
    /// As a reply has reported them.
    pub fn reported(input: u64, output: u64) -> Self {
        Self { input, output, estimated: 0 }
    }

    /// For a reply that has reported none.
    pub fn estimate(estimated: u64) -> Self {
        Self { estimated, ..Self::default() }
    }

    /// What counts against a cap.
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output).saturating_add(self.estimated)
    }

    /// Each field, by its name.
    pub fn by_kind(self) -> impl Iterator<Item = (&'static str, u64)> {
        [("input", self.input), ("output", self.output), ("estimated", self.estimated)].into_iter()
    }
}

/// With a `total` beside the fields.
impl Serialize for Tokens {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.by_kind().chain([("total", self.total())]))
    }
}

impl Add for Tokens {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            estimated: self.estimated.saturating_add(other.estimated),
        }
    }
}

impl Sum for Tokens {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Self::add)
    }
}

/// As people read it: `1,250 tokens (1,200 input, 50 output)`.
impl fmt::Display for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = self.by_kind().filter(|(_, count)| *count > 0);
        let kinds: Vec<_> = kinds.map(|(kind, it)| format!("{} {kind}", grouped(it))).collect();
        match self.total() {
            0 => write!(f, "no tokens"),
            1 => write!(f, "1 token ({})", kinds.join(", ")),
            total => write!(f, "{} tokens ({})", grouped(total), kinds.join(", ")),
        }
    }
}

fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}
