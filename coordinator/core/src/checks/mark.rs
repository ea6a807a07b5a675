//! The tag and the colour that a verdict puts on its check-in.

use ocx_fossil::artifact::{escape, seal};
use ocx_fossil::{About, Login};
use ocx_protocol::state::State;

use super::state::Check;

/// The colour of a check-in that has failed. It is translucent, so that a dark skin's white text stays
/// readable on it.
const RED: &str = "#ff202048";

/// Notes whether the check-in's colour is this node's to change. It is not if the check-in has one of its
/// own, or another node has failed it. A colour that is set or cancelled would also end its branch's for
/// later check-ins.
pub(super) fn note_colour(check: &mut Check, about: &About, node: &str) {
    let own = tag(node, State::Failed);
    let is_red = about.colour.as_deref() == Some(RED);
    check.keeps_colour = if is_red {
        about.tags.iter().any(|tag| tag.ends_with("-failed") && *tag != own)
    } else {
        about.colour.is_some()
    };
    // The last node to pass takes the red back, whichever set it.
    check.is_coloured |= is_red && check.marked == Some(State::Failed);
}

fn tag(node: &str, verdict: State) -> String {
    format!("{node}-{verdict}")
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
    let mut cards = Vec::new();
    for (sign, verdict) in [('+', wanted), ('-', before)] {
        cards.extend(verdict.map(|it| format!("T {sign}sym-{} {checkin}\n", tag(node, it))));
    }
    if !check.keeps_colour && check.is_coloured != is_red {
        check.is_coloured = is_red;
        if is_red {
            cards.push(format!("T +bgcolor {checkin} {RED}\n"));
        } else {
            cards.push(format!("T -bgcolor {checkin}\n"));
        }
    }
    cards.sort();
    // Of two artifacts about one tag, Fossil goes by the later.
    check.last_date = date.max(check.last_date + 1);
    Some(seal(check.last_date, &format!("{}U {}\n", cards.concat(), escape(login))))
}
