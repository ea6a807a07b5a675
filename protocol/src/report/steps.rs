//! How a `run` step ended, as a report says it.

use super::Exit;
use crate::units::Span;

/// How a `run` step ended by its own doing, and not the node's.
///
/// `ended` has no field for this, so it is written into the `why` of a `failed` run in a fixed
/// form. Only this type writes and reads that form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepEnd {
    /// With a code other than 0, or by a signal.
    Exited(Exit),
    /// After this long.
    TimedOut(Span),
    /// At this field of `limits`.
    Limit(String),
}

impl StepEnd {
    /// The `why` of a run whose step at `index` of `workspace`, which ran `program`, ended so.
    pub fn why(&self, index: usize, program: &str) -> String {
        format!("workspace[{index}] ({program}): {self}")
    }

    /// Reads it back from such a `why`.
    pub fn in_why(why: &str) -> Option<Self> {
        let (_, end) = why.strip_prefix("workspace[")?.rsplit_once("): ")?;
        let within = |before: &str, after: &str| end.strip_prefix(before)?.strip_suffix(after);
        if let Some(code) = within("exited with code ", "") {
            Some(Self::Exited(Exit::Code(code.parse().ok()?)))
        } else if let Some(signal) = within("killed by ", "") {
            Some(Self::Exited(Exit::Signal(signal.to_owned())))
        } else if let Some(time) = within("not done in ", ", the node's step_wall") {
            Some(Self::TimedOut(time.parse().ok()?))
        } else {
            Some(Self::Limit(within("reached its ", " limit")?.to_owned()))
        }
    }
}

impl std::fmt::Display for StepEnd {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(Exit::Code(code)) => write!(f, "exited with code {code}"),
            Self::Exited(Exit::Signal(signal)) => write!(f, "killed by {signal}"),
            Self::TimedOut(time) => write!(f, "not done in {time}, the node's step_wall"),
            Self::Limit(limit) => write!(f, "reached its {limit} limit"),
        }
    }
}
