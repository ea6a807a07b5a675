//! Reading a `run` message.

use super::{Run, Stage};
use crate::{Refusal, json};

/// Reads and checks one whole message, with its `ocx` and `kind` and without a fence.
pub fn from_json(text: &str) -> Result<Run, Refusal> {
    read(text.trim_start_matches('\u{feff}'), 1)
}

pub(crate) fn read(text: &str, first_line: u32) -> Result<Run, Refusal> {
    json::read(text, first_line, "run", |fields| {
        let mut run: Run = json::from_tree(fields)?;
        run.validate(Stage::Written)?;
        Ok(run)
    })
}
