//! The tag that tells the server that a deployment has begun. A store from a backup reads it back, and
//! so repeats none. The deployment waits until the server has it.

use ocx_fossil::artifact::{AddedTag, escape, seal};
use ocx_fossil::{Checkin, Login};

use super::facts::{Deployed, Outcome};

/// No node's name has a colon.
fn name(node: &str) -> String {
    format!("ocx-{node}:began")
}

pub(super) fn tag(begun: &Deployed, node: &str, login: &Login, date: i64) -> Vec<u8> {
    let value = serde_json::json!([begun.job, begun.lane]).to_string();
    let card = card(node, &begun.checkin, &value);
    seal(date, &format!("{card}\nU {}\n", escape(login)))
}

/// What each tag about this job of this check-in holds, whatever it runs for.
pub fn sign(node: &str, checkin: &Checkin, job: &str) -> String {
    card(node, checkin, &format!("[{},", serde_json::json!(job)))
}

fn card(node: &str, checkin: &Checkin, value: &str) -> String {
    format!("T +{} {checkin} {}", name(node), escape(value))
}

/// The deployment that a tag of `node` tells of, if it is such a tag.
pub fn read(tag: &AddedTag, node: &str) -> Option<Deployed> {
    if tag.name != name(node) {
        return None;
    }
    let (job, lane) = serde_json::from_str(&tag.value).ok()?;
    Some(Deployed { job, lane, checkin: tag.target.as_str().into(), outcome: Outcome::Forgotten })
}
