//! What a release left on disk works with today's binaries. `tests/released/README.md` says more.

mod freeze;
mod freeze_checks;
mod open;
mod open_checks;
mod state;
mod thaw;
mod upgrade;

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use ocx_tests::pool::Pooled;
use ocx_tests::{Lab, Order, Site, Value, json};

/// A store holds its workspaces' paths, so a release is frozen and opened at one and the same place.
const PLACE: &str = "/srv";

// In the frozen files, these stand for addresses that differ in each lab.
const SERVER: &str = "https://code.example.org/demo";
const WEB: &str = "listen = \"127.0.0.1:8470\"";
const METRICS: &str = "listen = \"127.0.0.1:9464\"";

// The objectives of the frozen runs, by which they are found again.
const ENDED: &str = "An ended run.";
const SESSION: &str = "An idle session.";
const UNSENT: &str = "A run whose end is not sent.";
const OUTLIVING: &str = "A run that ended while the node was down.";
const QUEUED: &str = "A queued run.";

/// The command whose answer is still owed.
const COMMAND: &str = "@lab-1 check queued";

/// What the file `token` holds: a secret, a key and the token of the web page.
const TOKEN: &str = "a-stand-in-token-0123456789";

fn frozen(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("released").join(release)
}

/// An address as a lab has it, and what stands for it in the frozen configuration.
struct Address {
    in_lab: String,
    frozen: &'static str,
}

fn addresses(pooled: &Pooled, web: &Site, metrics: &Site) -> Vec<Address> {
    let address = |in_lab, frozen| Address { in_lab, frozen };
    vec![
        address(pooled.lab.server.url(), SERVER),
        address(web.listen(), WEB),
        address(metrics.listen(), METRICS),
        address(format!("'{}'", pooled.listens_at()), "'127.0.0.1:8471'"),
        address(format!("'{}'", pooled.relay.address), "'ci.example.org:8471'"),
        address(format!("'{}'", pooled.arm.url()), "'https://arm.example.org:4646'"),
        address(format!("'{}'", pooled.x86.url()), "'https://x86.example.org:4646'"),
    ]
}

/// A posted run that prints how many such runs its cache has seen.
fn counting_in_a_cache() -> Order {
    let cache = json!({"step": "cache", "name": "rounds", "at": "/cache"});
    let order = Order::shell("echo >> /cache/rounds; wc -l < /cache/rounds");
    order.in_checkout_of("trunk").adding("workspace", cache)
}

/// What the board has in `name`, if that is JSON.
fn on_board(lab: &Lab, name: &str) -> Option<Value> {
    lab.user("carol").reads(&format!("uv/ocx/lab-1/{name}")).parse().ok()
}

/// The board's record of the check of `checkin`.
fn check_of(lab: &Lab, checkin: &str) -> Option<Value> {
    let index = on_board(lab, "index.json")?;
    let entry = index["checks"].as_array()?.iter().find(|entry| entry["checkin"] == checkin)?;
    on_board(lab, entry["json"].as_str()?).filter(|check| check["checkin"] == checkin)
}

/// Each job of such a record with its verdict, as in `build passed, test failed`.
fn verdicts(check: &Value) -> String {
    let jobs = check["jobs"].as_array().unwrap().iter();
    let mut jobs = Vec::from_iter(jobs.map(|job| format!("{} {}", job["name"], job["verdict"])));
    jobs.sort();
    jobs.join(", ").replace('"', "")
}

/// Waits until the board gives the jobs of `checkin` these [`verdicts`]. Gives its record.
#[track_caller]
fn shown(lab: &Lab, checkin: &str, expected: &str) -> Value {
    let mut last = String::new();
    lab.wait_for(&format!("the board to show {expected:?}"), || {
        // Each look costs Fossil two processes.
        std::thread::sleep(std::time::Duration::from_millis(100));
        let check = check_of(lab, checkin)?;
        if verdicts(&check) != last {
            last = verdicts(&check);
            println!("{checkin:.10}: {last}");
        }
        (last == expected).then_some(check)
    })
}

/// The verdict with which the node has marked a check-in. The tests here read marks only through this.
fn mark_of(lab: &Lab, checkin: &str) -> Option<String> {
    let sql = format!(
        "SELECT value FROM tagxref JOIN tag USING(tagid) JOIN blob USING(rid)
         WHERE uuid = '{checkin}' AND tagtype = 1 AND tagname = 'ocx-lab-1'"
    );
    lab.server.query(&sql).pop()
}

#[track_caller]
fn wait_for_mark(lab: &Lab, checkin: &str, verdict: &str) {
    lab.wait_for(&format!("{checkin} to be marked as {verdict}"), || {
        (mark_of(lab, checkin)? == verdict).then_some(())
    });
}

/// The full log of a job in the board's record of a check.
#[track_caller]
fn log_of(lab: &Lab, check: &Value, job: &str) -> String {
    lab.node().operator(&["logs", job_of(check, job)["run"].as_str().unwrap()])
}

#[track_caller]
fn job_of<'a>(check: &'a Value, name: &str) -> &'a Value {
    let found = check["jobs"].as_array().unwrap().iter().find(|job| job["name"] == name);
    found.unwrap_or_else(|| panic!("no job {name} in {check:#}"))
}

/// Waits until a run of the pooled `job` holds on the host of `arm`, and gives its home there.
#[track_caller]
fn holding_in_pool(pooled: &Pooled, job: &str) -> PathBuf {
    pooled.lab.wait_for(&format!("{job} to hold"), || {
        let runs = crate::pipelines::runs_of(&pooled.lab, job);
        let run = runs.iter().rfind(|run| run["phase"] == "running")?;
        let jobs = pooled.hosts[0].state.join("work/.workers/.jobs");
        let home = jobs.join(run["id"].as_str()?).join("home");
        home.join("holding").exists().then_some(home)
    })
}

/// Shows the lab's directory at [`PLACE`] too. The thread must have mounts of its own.
fn show_in_place(lab: &Lab) {
    mount(Some(lab.dir()), PLACE, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
}

/// A variable that only `tests/run MODE` sets. Without it, the test says that it is skipped.
fn set_by(mode: &str, variable: &str) -> Option<String> {
    let value = env::var(variable).ok();
    if value.is_none() {
        // Not eprintln, which the test runner would hide.
        let why = format!("SKIPPED: a test that needs {variable}: tests/run {mode}\n");
        io::stderr().write_all(why.as_bytes()).unwrap();
    }
    value
}
