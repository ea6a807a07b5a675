//! The tag that tells the server that a deployment has begun. A store from a backup reads it back, and
//! so repeats none.

use ocx_fossil::Login;
use ocx_fossil::artifact::{AddedTag, escape, seal};

use super::facts::{Deployed, Outcome};

/// No node's name has a colon.
fn name(node: &str) -> String {
    format!("ocx-{node}:began")
}

pub(super) fn tag(begun: &Deployed, node: &str, login: &Login, date: i64) -> Vec<u8> {
    let value = serde_json::json!([begun.job, begun.lane]).to_string();
    let card = format!("T +{} {} {}", name(node), begun.checkin, escape(&value));
    seal(date, &format!("{card}\nU {}\n", escape(login)))
}

/// The deployment that a tag of `node` tells of, if it is such a tag.
pub fn read(tag: &AddedTag, node: &str) -> Option<Deployed> {
    if tag.name != name(node) {
        return None;
    }
    let (job, lane) = serde_json::from_str(&tag.value).ok()?;
    Some(Deployed { job, lane, checkin: tag.target.as_str().into(), outcome: Outcome::Forgotten })
}
