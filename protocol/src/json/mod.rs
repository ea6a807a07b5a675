//! The JSON of one message: reading it strictly, and writing it.

mod strict;
mod syntax;
mod typed;

use serde::Serialize;
use serde_json::{Map, Value};
pub(crate) use typed::from_tree;

use crate::{
    Refusal,
    fence::with_lf,
    refusal::{quoted, require, shortened, suggestion},
    sizes::MAX_MESSAGE,
    units::Size,
};

/// The value of `ocx`.
pub(crate) const VERSION: u64 = 1;

/// Reads `text`, which starts on `first_line` of its post, as a message of `kind`, and hands its
/// other fields to `build`. A refusal from either gets its line.
pub(crate) fn read<T>(
    text: &str,
    first_line: u32,
    kind: &str,
    build: impl FnOnce(&Value) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    read_tree(text, first_line, |tree| build(&unwrap_envelope(tree, kind)?.into()))
}

/// As [`read`], but hands over all that `text` holds.
pub(crate) fn read_tree<T>(
    text: &str,
    first_line: u32,
    build: impl FnOnce(Value) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let first = first_line as usize;
    let placed = |refusal: Refusal, line: usize| Refusal {
        field: if refusal.field.is_empty() {
            "message".into()
        } else {
            shortened(&refusal.field, 200)
        },
        line: line.try_into().ok(),
        ..refusal
    };
    if text.len() > MAX_MESSAGE {
        let most = Size(MAX_MESSAGE as u64);
        let problem =
            format!("is {} bytes long, over {most}; commit large data instead", text.len());
        return Err(placed(Refusal::new("", problem), first));
    }
    let text = with_lf(text);
    let tree = strict::parse(&text).map_err(|error| match error {
        strict::Error::Refused(refusal, line) => placed(refusal, first + line - 1),
        strict::Error::Syntax(error) => {
            let (problem, line) = syntax::explain(&text, first, &error);
            placed(Refusal::new("", problem), line)
        }
    })?;
    build(tree).map_err(|refusal| {
        let line = strict::line_of(&text, &refusal.field).unwrap_or(1);
        placed(refusal, first + line - 1)
    })
}

/// The line of the post that holds `field` of the message `text`.
pub(crate) fn line_of(text: &str, first_line: u32, field: &str) -> Option<u32> {
    (first_line as usize + strict::line_of(&with_lf(text), field)? - 1).try_into().ok()
}

/// Validates `ocx` and `kind`, and returns the other fields.
pub(crate) fn unwrap_envelope(tree: Value, kind: &str) -> Result<Map<String, Value>, Refusal> {
    let Value::Object(mut fields) = tree else {
        return Err(Refusal::new("", "is not a JSON object; write it in { }"));
    };
    let found = |value: &Option<Value>| match value {
        Some(value) => format!("found {}", shortened(&value.to_string(), 40)),
        None => "is missing".into(),
    };
    let version = fields.shift_remove("ocx");
    require(version == Some(VERSION.into()), "ocx", || {
        format!(
            "{}; only version {VERSION} is understood, so write \"ocx\": {VERSION}",
            found(&version)
        )
    })?;
    let named = fields.shift_remove("kind");
    require(named == Some(kind.into()), "kind", || match &named {
        Some(Value::String(name)) if name != "run" && name != "stop" => {
            format!("{} is not an order; {}", quoted(name), suggestion(name, &["run", "stop"]))
        }
        _ => format!("{}; write \"kind\": \"{kind}\"", found(&named)),
    })?;
    Ok(fields)
}

/// A whole message: `ocx`, `kind`, then `fields`.
pub(crate) fn envelope(kind: &str, fields: &impl Serialize) -> Value {
    let mut message =
        Map::from_iter([("ocx".into(), VERSION.into()), ("kind".into(), kind.into())]);
    match serde_json::to_value(fields) {
        Ok(Value::Object(fields)) => message.extend(fields),
        _ => unreachable!("every message is a struct, with strings for keys"),
    }
    message.into()
}

/// `value` as people would lay it out: on one line where that fits, else with short entries
/// sharing lines.
pub(crate) fn layout(value: &Value) -> String {
    laid_out(value, Some(0))
}

/// With no `indent`, on one line whatever its length.
fn laid_out(value: &Value, indent: Option<usize>) -> String {
    const WIDTH: usize = 88;
    let (open, close, entries): (_, _, Vec<_>) = match value {
        Value::Array(list) => ('[', ']', list.iter().map(|it| (String::new(), it)).collect()),
        Value::Object(object) => (
            '{',
            '}',
            object.iter().map(|(key, it)| (format!("{}: ", Value::from(&**key)), it)).collect(),
        ),
        scalar => return scalar.to_string(),
    };
    let written =
        |indent| entries.iter().map(move |(key, it)| format!("{key}{}", laid_out(it, indent)));
    let line = format!("{open}{}{close}", written(None).collect::<Vec<_>>().join(", "));
    let Some(indent) = indent.filter(|indent| indent + line.len() > WIDTH) else { return line };

    let is_short = |text: &str| text.len() < WIDTH / 3 && !text.contains(['[', '{']);
    let mut lines: Vec<String> = Vec::new();
    let mut after_short = false;
    for entry in written(Some(indent + 2)) {
        let short = is_short(&entry);
        match lines.last_mut() {
            Some(line) if short && after_short && line.len() + entry.len() < WIDTH - 8 => {
                *line += &format!(", {entry}");
            }
            _ => lines.push(entry),
        }
        after_short = short;
    }
    let margin = " ".repeat(indent);
    format!("{open}\n{margin}  {}\n{margin}{close}", lines.join(&format!(",\n{margin}  ")))
}
