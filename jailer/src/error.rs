//! The two ways to say no: the request was wrong, or the host failed.

use std::fmt::Display;
use std::path::Path;

use ocx_protocol::wire::Reply;

/// A field of a request, with the entry if it is a list.
#[derive(Clone, Copy)]
pub struct Field(pub &'static str, pub Option<usize>);

/// The packet or the connection as a whole.
pub const REQUEST: Field = Field("request", None);

/// The request is malformed, or asks for more than policy allows. Forum users read the text.
pub struct Refusal(Field, String);

/// A step failed on this host. The text names the step and the system's error.
pub struct Fault(pub String);

impl Field {
    /// Refuses this field. `why` says what was found and what to do.
    pub fn refuse<T>(self, why: impl Into<String>) -> Result<T, Refusal> {
        Err(Refusal(self, why.into()))
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal(Field(field, index), why): Refusal) -> Self {
        let index = index.and_then(|index| index.try_into().ok());
        Reply::Refused { field: field.into(), index, why }
    }
}

impl From<Fault> for Reply {
    fn from(Fault(why): Fault) -> Self {
        Reply::Failed { why }
    }
}

/// Turns any error into a [`Fault`].
pub trait Step<T> {
    /// `step` completes the sentence "cannot …".
    fn step(self, step: impl Display) -> Result<T, Fault>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Fault> {
        self.map_err(|cause| Fault(format!("cannot {step}: {cause}")))
    }
}

/// Someone else's text, fit for a message: in quotes, escaped and cut short.
pub fn quote(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(300)];
    format!("{kept:?}{}", if kept.len() < text.len() { "..." } else { "" })
}

/// A path, fit for a message.
pub fn show(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

/// Refuses what the policy's list of the same name as `field` does not hold.
pub fn unlisted<T>(field: Field, entry: &str) -> Result<T, Refusal> {
    field.refuse(format!(
        "{} is not allowed on this host; leave it out, or ask the operator to list it under `{}` \
         in the jailer's policy",
        quote(entry),
        field.0
    ))
}
