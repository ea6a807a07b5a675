//! `push_branches`: a run syncs through its node, which passes on only check-ins on its own branch.

mod forged;
mod plain;

use ocx_tests::{Lab, Order, Setup};

fn setup() -> Setup {
    Lab::setup().user("builder", "push_branches = ['agent-*']")
}

fn in_checkout(of: &str, script: &str) -> Order {
    Order::shell(&format!("exec 2>&1\n{script}")).in_checkout_of(of)
}

/// Every artifact on the server that no node wrote, and whatever else a push could change there.
fn on_server(lab: &Lab) -> Vec<String> {
    lab.server.query(
        "SELECT uuid FROM blob LEFT JOIN rcvfrom USING(rcvid) LEFT JOIN user USING(uid)
         WHERE login GLOB 'builder*' OR size < 0
         UNION ALL SELECT 'private' FROM private
         UNION ALL SELECT name FROM config WHERE name GLOB 'ci-lock-*' OR value = 'forged'",
    )
}

/// The comments of the check-ins that have this name, oldest first.
fn commits_on(lab: &Lab, branch: &str) -> Vec<String> {
    lab.server.query(&format!(
        "SELECT comment FROM event JOIN tagxref ON rid = objid JOIN tag ON tag.tagid = tagxref.tagid
         WHERE tagname = 'sym-{branch}' AND tagtype > 0 ORDER BY event.mtime"
    ))
}
