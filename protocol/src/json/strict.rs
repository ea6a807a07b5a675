//! JSON text to a tree, refusing what `serde_json` would let through: duplicate keys, and more
//! depth or length than a message may have.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::{
    Refusal,
    refusal::member,
    sizes::{MAX_DEPTH, MAX_ENTRIES},
};

/// Why [`parse`] stopped.
pub(super) enum Error {
    /// The text is not JSON.
    Syntax(serde_json::Error),
    /// It breaks one of our rules, on this line of the text.
    Refused(Refusal, usize),
}

pub(super) fn parse(text: &str) -> Result<Value, Error> {
    walk(text, None)
}

/// The line of `text` that holds `field` or, if that is missing, the nearest field around it.
pub(super) fn line_of(text: &str, field: &str) -> Option<usize> {
    let parents = field.rmatch_indices(['.', '[']).map(|(at, _)| &field[..at]);
    // Only a key that itself holds dots gives more parents than this.
    std::iter::once(field).chain(parents).take(4).find_map(|path| match walk(text, Some(path)) {
        Err(Error::Refused(_, line)) => Some(line),
        _ => None,
    })
}

fn walk(text: &str, stop_at: Option<&str>) -> Result<Value, Error> {
    let refusal = Cell::new(None);
    let mut reader = serde_json::Deserializer::from_str(text);
    let root = Place { path: String::new(), depth: 0, stop_at, refusal: &refusal };
    let tree = root.deserialize(&mut reader).and_then(|tree| reader.end().map(|()| tree));
    tree.map_err(|error| match refusal.take() {
        Some(refusal) => Error::Refused(refusal, error.line()),
        None => Error::Syntax(error),
    })
}

/// The place of the value that is about to be read.
struct Place<'a> {
    path: String,
    depth: usize,
    /// A path at which to fail on purpose: an error is how `serde_json` tells its position.
    stop_at: Option<&'a str>,
    refusal: &'a Cell<Option<Refusal>>,
}

impl Place<'_> {
    fn child(&self, path: String) -> Self {
        Self { path, depth: self.depth + 1, ..*self }
    }

    fn refuse<T, E: de::Error>(&self, problem: String) -> Result<T, E> {
        self.refusal.set(Some(Refusal::new(&self.path, problem)));
        Err(E::custom("refused"))
    }

    fn arrive<T, E: de::Error>(&self, value: T) -> Result<T, E> {
        if self.stop_at == Some(&self.path) { self.refuse(String::new()) } else { Ok(value) }
    }

    fn validate_size<E: de::Error>(&self, entries: usize) -> Result<(), E> {
        if self.depth >= MAX_DEPTH {
            self.refuse(format!(
                "is nested more than {MAX_DEPTH} deep; no field of a message needs that"
            ))
        } else if entries > MAX_ENTRIES {
            self.refuse(format!("has more than {MAX_ENTRIES} entries; use fewer"))
        } else {
            Ok(())
        }
    }
}

impl<'de> DeserializeSeed<'de> for Place<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        self.arrive(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        self.arrive(value.into())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.arrive(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.arrive(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        self.arrive(value.into())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.arrive(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut list = self.arrive(Vec::new())?;
        loop {
            self.validate_size(list.len())?;
            match entries.next_element_seed(self.child(format!("{}[{}]", self.path, list.len())))? {
                Some(entry) => list.push(entry),
                None => return Ok(list.into()),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = self.arrive(Map::new())?;
        loop {
            self.validate_size(object.len())?;
            let Some(key) = entries.next_key::<String>()? else { return Ok(object.into()) };
            let child = self.child(member(&self.path, &key));
            if object.contains_key(&key) {
                return child.refuse("is a duplicate key; give it once".into());
            }
            object.insert(key, entries.next_value_seed(child)?);
        }
    }
}
