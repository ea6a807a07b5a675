//! What a post asks of a node: a run, or stops.

use std::{collections::BTreeSet, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use crate::{
    Refusal,
    fence::{Block, json_blocks},
    is_full_hash, json, markdown,
    refusal::{quoted, require},
    run::{self, Run},
    short_hash,
    sizes::MAX_POST,
};

/// Everything in one post that is addressed to one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Orders {
    /// The run, or why it is refused. A faulty message that is not plainly a stop counts as a run.
    pub run: Option<Result<Run, Refusal>>,
    /// The stops, in the order written.
    pub stops: Vec<Result<Stop, Refusal>>,
}

impl Orders {
    /// Whether the post asks nothing of this node.
    pub fn is_empty(&self) -> bool {
        self.run.is_none() && self.stops.is_empty()
    }
}

/// An order to end a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// The run's id: 40 or 64 hex digits, in lower case.
    pub run: String,
}

/// Ends a run. Post it in that run's thread.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct StopMessage {
    /// The name of the node that has the run.
    node: String,
    /// The full hash of the post that holds the run.
    #[cfg_attr(feature = "schema", schemars(pattern(r"^[0-9a-fA-F]{40}([0-9a-fA-F]{24})?$")))]
    run: String,
}

impl Stop {
    /// A whole post that asks `node` for this stop.
    pub fn to_post(&self, node: &str) -> String {
        let message =
            json::envelope("stop", &StopMessage { node: node.into(), run: self.run.clone() });
        let words = markdown::inline(&format!("Stop run {} on {node}.", short_hash(&self.run)));
        markdown::post(&words, &json::layout(&message))
    }
}

/// The orders for `node` in the text of a post or ticket comment.
///
/// If all of a post's orders fail to name a node, every node refuses the first of them. No node can
/// leave that to another, which may be down.
pub fn orders_for(text: &str, node: &str) -> Orders {
    let (own, others): (Vec<_>, Vec<_>) = candidates(text).partition(|it| it.is_for(node));
    if own.is_empty() && !others.iter().any(Candidate::names_a_node) {
        let first = others.iter().find(|it| it.is_plainly_an_order());
        return first.map(|it| it.refused_by(node)).unwrap_or_default();
    }
    let (stops, runs): (Vec<_>, Vec<_>) = own.into_iter().partition(Candidate::is_stop);
    let read = |it: &Candidate<'_>| run::read(it.block.text, it.block.line);
    let run = match runs.as_slice() {
        [] => None,
        [only] => Some(read(only)),
        [first, second, ..] => Some(read(first).and(read(second)).and_then(|_| {
            let problem = format!(
                "this post holds {} runs for {}; post each run on its own",
                runs.len(),
                quoted(node)
            );
            Err(Refusal { line: Some(second.block.line), ..Refusal::new("message", problem) })
        })),
    };
    let stops = stops.iter().map(|it| read_stop(&it.block).map(|(_, stop)| stop)).collect();
    Orders { run, stops }
}

/// The valid stops in `text`, each with the node that it names.
pub fn stops_in(text: &str) -> Vec<(String, Stop)> {
    candidates(text).filter(Candidate::is_stop).filter_map(|it| read_stop(&it.block).ok()).collect()
}

/// The nodes that orders in `text` name, valid or not, each once.
pub fn nodes_named(text: &str) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let names = candidates(text).flat_map(|it| it.nodes).filter(|name| run::is_plain_name(name));
    names.filter(|node| seen.insert(node.clone())).collect()
}

/// Why each order in `text` that names no node is refused.
pub fn unaddressed(text: &str) -> Vec<Refusal> {
    let strays = candidates(text).filter(|it| !it.names_a_node() && it.is_plainly_an_order());
    strays.map(|it| it.fault()).collect()
}

/// The line of `text` that holds `field` of its run for `node`: for a refusal that came after parsing.
pub fn line_of(text: &str, node: &str, field: &str) -> Option<u32> {
    let Candidate { block, .. } = candidates(text).find(|it| it.is_for(node) && !it.is_stop())?;
    json::line_of(block.text, block.line, field)
}

fn read_stop(block: &Block<'_>) -> Result<(String, Stop), Refusal> {
    json::read(block.text, block.line, "stop", |fields| {
        let StopMessage { node, run } = json::from_tree(fields)?;
        require(is_full_hash(&run), "run", || {
            format!(
                "{} is not a full hash; give all 64 (or 40) hex digits of the run's post",
                quoted(&run)
            )
        })?;
        Ok((node, Stop { run: run.to_ascii_lowercase() }))
    })
}

/// A block that is meant as an order, before it is checked. Keys may repeat, hence the lists.
struct Candidate<'a> {
    block: Block<'a>,
    is_json: bool,
    nodes: Vec<String>,
    kinds: Vec<String>,
}

fn candidates(text: &str) -> impl Iterator<Item = Candidate<'_>> {
    let blocks = if text.len() > MAX_POST { Vec::new() } else { json_blocks(text) };
    blocks.into_iter().filter_map(Candidate::of)
}

impl<'a> Candidate<'a> {
    fn of(block: Block<'a>) -> Option<Self> {
        if let Ok(Address { has_ocx, nodes, kinds }) = serde_json::from_str(block.text) {
            let is_report =
                matches!(&kinds[..], [kind] if ["queued", "started", "ended"].contains(&&**kind));
            return (has_ocx && !is_report).then_some(Self { block, is_json: true, nodes, kinds });
        }
        let words = || words(block.text);
        let is_other_json = !block.text.trim_start().starts_with('{')
            && serde_json::from_str::<IgnoredAny>(block.text).is_ok();
        if is_other_json || !words().any(|word| word == "ocx") {
            return None;
        }
        let after = |key| {
            words().skip_while(|word| !word.eq_ignore_ascii_case(key)).nth(1).map(str::to_owned)
        };
        let nodes = Vec::from_iter(after("node"));
        let kinds = Vec::from_iter(after("kind"));
        Some(Self { block, is_json: false, nodes, kinds })
    }

    fn is_for(&self, node: &str) -> bool {
        let text = self.block.text;
        let stands_alone = |(at, _)| {
            !text[..at].ends_with(is_in_name) && !text[at + node.len()..].starts_with(is_in_name)
        };
        self.nodes.iter().any(|name| name == node)
            || !self.is_json && text.match_indices(node).any(stands_alone)
    }

    fn names_a_node(&self) -> bool {
        self.nodes.iter().any(|name| run::is_plain_name(name))
    }

    /// Broken JSON may hold the word `ocx` by chance, as a part of a path.
    fn is_plainly_an_order(&self) -> bool {
        let words = || words(self.block.text);
        self.is_json || words().zip(words().skip(1)).any(|pair| pair == ("ocx", "1"))
    }

    /// What is wrong with one that names no node.
    fn fault(&self) -> Refusal {
        let Block { text, line, .. } = self.block;
        let named = if self.is_stop() {
            read_stop(&self.block).map(|(node, _)| node)
        } else {
            run::read(text, line).map(|run| run.node)
        };
        named.map_or_else(std::convert::identity, |name| Refusal {
            line: json::line_of(text, line, "node"),
            ..Refusal::new("node", format!("{} cannot be the name of a node", quoted(&name)))
        })
    }

    fn refused_by(&self, node: &str) -> Orders {
        let mut refusal = self.fault();
        let stop = if refusal.problem.ends_with('?') { "" } else { "." };
        refusal.problem +=
            &format!("{stop} To give an order to this node, write \"node\": {}", quoted(node));
        if self.is_stop() {
            Orders { run: None, stops: vec![Err(refusal)] }
        } else {
            Orders { run: Some(Err(refusal)), stops: Vec::new() }
        }
    }

    fn is_stop(&self) -> bool {
        !self.kinds.is_empty() && self.kinds.iter().all(|kind| kind.eq_ignore_ascii_case("stop"))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_name(c)).filter(|word| !word.is_empty())
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '-' | '_' | '.')
}

/// The keys of a JSON object that say whom it is for, read without judging the rest.
#[derive(Default)]
struct Address {
    has_ocx: bool,
    nodes: Vec<String>,
    kinds: Vec<String>,
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Address {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            self.has_ocx |= key == "ocx";
            // A key in the wrong case is refused, by the node that it was meant for.
            let names = match key.to_ascii_lowercase().as_str() {
                "node" => &mut self.nodes,
                "kind" => &mut self.kinds,
                _ => {
                    entries.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            names.extend(entries.next_value_seed(IfString)?);
        }
        Ok(self)
    }
}

/// Reads a string, and passes over any other value. As a tree, a megabyte could take fifty.
struct IfString;

impl<'de> DeserializeSeed<'de> for IfString {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for IfString {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(entries).map(|_| None)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| None)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self::Value, E> {
        Ok(None)
    }
}
