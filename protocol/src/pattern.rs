//! A pattern: any of a run's fields, kept once and filled in for each run.

use serde_json::{Map, Value, json};

use crate::{
    Refusal,
    fence::json_blocks,
    json, markdown,
    refusal::{quoted, require},
    run::{self, Run, Stage},
    values::{Context, resolve},
};

/// What the name of a pattern's wiki page starts with.
pub const FOLDER: &str = "run/";

/// Fields that are valid as far as they go.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern(Value);

impl Pattern {
    /// Reads a JSON object, or Markdown with one fenced `json` block. A whole run will do.
    pub fn read(text: &str) -> Result<Self, Refusal> {
        let text = text.trim_start_matches('\u{feff}');
        let (json, first_line) = match json_blocks(text)[..] {
            [] => (text, 1),
            [block] => (block.text, block.line),
            [_, second, ..] => {
                let refusal = Refusal::new("message", "is a second json block; a pattern has one");
                return Err(Refusal { line: Some(second.line), ..refusal });
            }
        };
        json::read_tree(json, first_line, |tree| {
            let has = |key| tree.get(key).is_some();
            let is_message = has("ocx") || has("kind") || !tree.is_object();
            let pattern =
                Self(if is_message { json::unwrap_envelope(tree, "run")?.into() } else { tree });
            pattern.validate().map(|()| pattern)
        })
    }

    /// Holds it to a run's rules, with stand-ins for the required fields that it leaves open.
    fn validate(&self) -> Result<(), Refusal> {
        fn fill(object: &mut Value, defaults: Value) {
            if let (Value::Object(object), Value::Object(defaults)) = (object, defaults) {
                for (key, value) in defaults {
                    object.entry(key).or_insert(value);
                }
            }
        }
        let mut fields = self.0.clone();
        let steps = fields.get_mut("workspace").and_then(Value::as_array_mut).into_iter().flatten();
        steps
            .filter(|step| step["step"] == "checkout")
            .for_each(|it| fill(it, json!({"of": "trunk"})));
        fill(&mut fields, json!({"node": "node", "objective": "-", "process": {}}));
        fill(&mut fields["process"], json!({"user": "user", "command": ["true"]}));
        let mut run: Run = json::from_tree(&fields)?;
        run.validate(Stage::Written)?;
        rehearse(&run)
    }

    /// The fields, as a JSON object.
    pub fn fields(&self) -> &Value {
        &self.0
    }

    /// The fields, laid out for people.
    pub fn to_json(&self) -> String {
        json::layout(&self.0)
    }

    /// The wiki page for the pattern `name`, in Markdown.
    pub fn to_page(&self, name: &str) -> String {
        let words = format!("An OCX pattern. Start a run from it with: ocx2 create {name}");
        markdown::post(&markdown::inline(&words), &self.to_json())
    }

    /// Makes the `checkout` step open `of`.
    pub fn set_checkout(&mut self, of: &str) -> Result<(), Refusal> {
        let steps = self.0.get_mut("workspace").and_then(Value::as_array_mut);
        let step = steps.into_iter().flatten().find(|step| step["step"] == "checkout");
        let missing = || Refusal::new("workspace", "has no checkout step to give a check-in to");
        step.ok_or_else(missing)?["of"] = of.into();
        Ok(())
    }

    /// Sets the field at a path such as `limits.wall` or `workspace[3].of`. `[]` adds to a list.
    pub fn set(&mut self, path: &str, value: Value) -> Result<(), Refusal> {
        *self.place(path, &steps(path)?)? = value;
        Ok(())
    }

    /// As [`Pattern::set`], from a command line: `typed` is JSON, unless it is not or the field can
    /// only hold text.
    pub fn set_typed(&mut self, path: &str, typed: &str) -> Result<(), Refusal> {
        let only_text = matches!(
            steps(path)?[..],
            ["node" | "objective"]
                | ["workspace", _, "of"]
                | ["workspace", _, "command" | "env", _]
                | ["sandbox", "files", _, _]
                | ["process", "user"]
                | ["process", "command" | "env" | "hears" | "secrets" | "services", _]
        );
        let json = if only_text { None } else { serde_json::from_str(typed).ok() };
        self.set(path, json.unwrap_or_else(|| typed.into()))
    }

    /// Removes the field or list entry at a path.
    pub fn unset(&mut self, path: &str) -> Result<(), Refusal> {
        let steps = steps(path)?;
        let (last, parents) = steps.split_last().expect("a path has a step");
        let removed = match self.place(path, parents)? {
            Value::Object(object) => object.shift_remove(*last),
            Value::Array(list) => {
                last.parse().ok().filter(|at| *at < list.len()).map(|at| list.remove(at))
            }
            _ => None,
        };
        require(removed.is_some(), path, || "is not in the pattern, so it cannot be removed".into())
    }

    /// Makes what is missing on the way.
    fn place(&mut self, path: &str, steps: &[&str]) -> Result<&mut Value, Refusal> {
        steps.iter().try_fold(&mut self.0, |value, &step| {
            if value.is_null() {
                *value = if step.is_empty() { json!([]) } else { Map::new().into() };
            }
            let problem = match value {
                Value::Object(object) if !step.is_empty() => {
                    return Ok(object.entry(step).or_insert(Value::Null));
                }
                Value::Array(list) => {
                    let length = list.len();
                    if step.is_empty() {
                        list.push(Value::Null);
                    }
                    let at = if step.is_empty() { Some(length) } else { step.parse().ok() };
                    match at.and_then(|at| list.get_mut(at)) {
                        Some(entry) => return Ok(entry),
                        None => format!(
                            "the list has {length} entries, and none is {}; count from [0], or add \
                             one with []",
                            quoted(step)
                        ),
                    }
                }
                _ if step.is_empty() => "is not a list; leave out the []".into(),
                _ => format!("a single value stands above {}; set that as a whole", quoted(step)),
            };
            Err(Refusal::new(path, problem))
        })
    }

    /// The run that these fields make, if a node would read it as valid.
    pub fn to_run(&self) -> Result<Run, Refusal> {
        let message = json::layout(&json::envelope("run", &self.0));
        let run = run::from_json(&message).map_err(|refusal| Refusal { line: None, ..refusal })?;
        rehearse(&run).map(|()| run)
    }
}

/// Applies the rules that need a run's `$$values$$`, with those of a node that keeps the defaults.
pub fn rehearse(run: &Run) -> Result<(), Refusal> {
    let context = Context {
        root: "/var/lib/ocx/work".into(),
        project: "PROJECT".into(),
        run: "0".repeat(64),
        release: "/usr/lib/ocx/bin".into(),
        checkin: None,
    };
    resolve(run, &context).map(drop)
}

/// The names and indices in a path, with an empty one for `[]`.
fn steps(path: &str) -> Result<Vec<&str>, Refusal> {
    let malformed = || {
        Refusal::new(quoted(path), "is not a path; write one like limits.wall or workspace[3].of")
    };
    let mut steps = Vec::new();
    for part in path.split('.') {
        let mut pieces = part.split('[');
        steps.push(pieces.next().filter(|name| !name.is_empty()).ok_or_else(malformed)?);
        for index in pieces {
            steps.push(index.strip_suffix(']').ok_or_else(malformed)?);
        }
    }
    if steps.len() > crate::sizes::MAX_DEPTH { Err(malformed()) } else { Ok(steps) }
}
