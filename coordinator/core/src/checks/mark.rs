//! The tag and the colour that a verdict puts on its check-in.

use std::collections::BTreeMap;

use ocx_fossil::artifact::{escape, seal};
use ocx_fossil::mark::{read_old, tag};
use ocx_fossil::{About, Checkin, Leaf, Login};
use ocx_protocol::state::State;

use super::state::Check;

/// The colour of a check-in that has failed. It is translucent, so that a dark skin's white text stays
/// readable on it.
const RED: &str = "#ff202048";

/// Notes whether the check-in's colour is this node's to change. It is not if the check-in has one of its
/// own, or another node has failed it. A colour that is set or cancelled would also end its branch's for
/// later check-ins.
pub(super) fn note_colour(check: &mut Check, about: &About, node: &str) {
    let is_red = about.colour.as_deref() == Some(RED);
    check.keeps_colour = if is_red {
        about.failed_on.iter().any(|other| other != node)
    } else {
        about.colour.is_some()
    };
    // The last node to pass takes the red back, whichever set it.
    check.is_coloured |= is_red && check.marked == Some(State::Failed);
}

/// The artifact that brings the check-in's tag and colour in line with the check's verdict, if they
/// are not. Only a pass takes a failure back.
pub(super) fn mark(check: &mut Check, node: &str, login: &Login, date: i64) -> Option<Vec<u8>> {
    let wanted = match check.verdict() {
        verdict @ (State::Passed | State::Failed) => Some(verdict),
        _ => check.marked.filter(|marked| *marked == State::Failed),
    };
    let before = std::mem::replace(&mut check.marked, wanted);
    if before == wanted {
        return None;
    }
    let checkin = &check.checkin;
    let is_red = wanted == Some(State::Failed);
    let mut cards = match wanted {
        Some(verdict) => vec![verdict_card(node, checkin, verdict)],
        None => vec![format!("T -{} {checkin}\n", tag(node))],
    };
    if !check.keeps_colour && check.is_coloured != is_red {
        check.is_coloured = is_red;
        if is_red {
            cards.push(format!("T +bgcolor {checkin} {RED}\n"));
        } else {
            cards.push(format!("T -bgcolor {checkin}\n"));
        }
    }
    // Of two artifacts about one tag, Fossil goes by the later.
    check.last_date = date.max(check.last_date + 1);
    Some(artifact(cards, login, check.last_date))
}

fn verdict_card(node: &str, checkin: &Checkin, verdict: State) -> String {
    format!("T +{} {checkin} {verdict}\n", tag(node))
}

fn artifact(mut cards: Vec<String>, login: &Login, date: i64) -> Vec<u8> {
    cards.sort();
    seal(date, &format!("{}U {}\n", cards.concat(), escape(login)))
}

/// How many check-ins' old marks one artifact replaces. That is about 100 kB.
pub const MAX_REPLACED: usize = 500;

/// The symbolic tags with which release 0.1.0 marked one check-in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OldMark {
    pub checkin: Checkin,
    tags: Vec<String>,
    /// What the new mark is to say.
    pub verdict: Option<State>,
}

impl OldMark {
    /// The marks of `node`. Of two on one check-in, the failure counts.
    pub fn among<'a>(tags: impl Iterator<Item = &'a Leaf>, node: &str) -> Vec<Self> {
        let mut marks: BTreeMap<&str, Self> = BTreeMap::new();
        for Leaf { branch: name, checkin } in tags {
            let Some((_, word)) = read_old(name).filter(|(of, _)| *of == node) else { continue };
            let mark = marks.entry(checkin).or_default();
            mark.checkin = checkin.clone();
            mark.tags.push(name.clone());
            if word == State::Failed.name() {
                mark.verdict = Some(State::Failed);
            } else {
                mark.verdict.get_or_insert(State::Passed);
            }
        }
        marks.into_values().collect()
    }
}

/// The artifact that cancels these marks and puts new ones in their place. Colours stay as they are.
pub fn replace(old: &[OldMark], node: &str, login: &Login, date: i64) -> Vec<u8> {
    let mut cards = Vec::new();
    for OldMark { checkin, tags, verdict } in old {
        cards.extend(tags.iter().map(|name| format!("T -sym-{name} {checkin}\n")));
        cards.extend(verdict.map(|verdict| verdict_card(node, checkin, verdict)));
    }
    artifact(cards, login, date)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cards(bytes: &[u8]) -> String {
        let lines = str::from_utf8(bytes).unwrap().lines();
        Vec::from_iter(lines.filter_map(|line| line.strip_prefix("T "))).join(", ")
    }

    #[test]
    fn the_last_node_to_pass_takes_the_red_back() {
        for (failed_on, tags, expected) in [
            (&["a"][..], &[][..], "+ocx-a c passed, -bgcolor c"),
            (&["a"], &["qa-failed"], "+ocx-a c passed, -bgcolor c"),
            (&["a", "b"], &[], "+ocx-a c passed"),
        ] {
            let about = About {
                colour: Some(RED.into()),
                failed_on: failed_on.iter().map(|node| node.to_string()).collect(),
                tags: tags.iter().map(|name: &&str| name.to_string()).collect(),
                ..About::default()
            };
            let mut check = Check {
                checkin: "c".into(),
                fault: Some((State::Passed, String::new())),
                marked: Some(State::Failed),
                ..Check::default()
            };
            note_colour(&mut check, &about, "a");
            assert_eq!(cards(&mark(&mut check, "a", &"a".into(), 1).unwrap()), expected);
        }
    }

    #[test]
    fn only_the_nodes_own_old_marks_are_replaced() {
        let tags = [("a-passed", "x"), ("a-failed", "y"), ("a-passed", "y"), ("b-a-failed", "z")];
        let tags =
            tags.map(|(name, checkin)| Leaf { branch: name.into(), checkin: checkin.into() });
        let bytes = replace(&OldMark::among(tags.iter(), "a"), "a", &"login".into(), 1);
        assert_eq!(
            cards(&bytes),
            "+ocx-a x passed, +ocx-a y failed, -sym-a-failed y, -sym-a-passed x, -sym-a-passed y"
        );
    }
}
