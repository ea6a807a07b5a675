//! Pools on a real Nomad, with three hosts. `tests/run fleet` installs it and runs these.

mod kills;
mod partitions;
mod placing;
mod setting_up;
mod twice;

use std::fs;

use ocx_tests::fleet::{Fleet, FleetSetup, Member};
use ocx_tests::{Lab, Process, Value, json};

use crate::pipelines::{HOLD, after, runs_of, verdict, with_ci};

/// A fleet whose node has CI, and the pool `any` of all three hosts.
fn fleet() -> FleetSetup {
    Fleet::around(with_ci(Lab::setup(), "")).pool("any", "")
}

/// Commits this `ocx.toml` on a new branch.
fn commit(fleet: &Fleet, branch: &str, file: &str) -> String {
    fleet.lab.user("bob").commits(after(&fleet.lab.trunk, file).branch(branch))
}

/// Commits a job of this name that prints, waits for [`Held::release`], and prints again.
fn commit_a_hold(fleet: &Fleet, job: &str, pool: &str) -> String {
    let run = format!("echo before; {HOLD}; echo after");
    commit(fleet, job, &format!("[job.{job}]\npool = '{pool}'\nrun = '{run}'\n"))
}

/// A run of such a job, which is waiting.
struct Held<'a> {
    fleet: &'a Fleet,
    run: String,
    member: &'a Member,
}

impl<'a> Held<'a> {
    /// Waits for the job's first run to hold, or with `attempt` 2 for its second.
    #[track_caller]
    fn wait_for(fleet: &'a Fleet, job: &str, attempt: usize) -> Self {
        fleet.lab.wait_for(&format!("run {attempt} of {job} to hold"), || {
            let run = runs_of(&fleet.lab, job).get(attempt - 1)?["id"].as_str()?.to_owned();
            let holds = |it: &&Member| it.workspace(&run).join("home/holding").exists();
            let member = fleet.members.iter().find(holds)?;
            Some(Self { fleet, run, member })
        })
    }

    /// Nomad itself ends a worker whose start it has not heard of by the time that it misses the host.
    fn wait_until_nomad_knows(&self) {
        self.fleet.lab.wait_for("Nomad to hear of the start", || {
            let all = self.fleet.nomad.get(&format!("job/{}/allocations", self.id()));
            (all[0]["ClientStatus"] == "running").then_some(())
        });
    }

    fn release(&self) {
        fs::write(self.member.workspace(&self.run).join("home/released"), "").unwrap();
    }

    /// Requires that this very run gives `checkin` its verdict, with its whole log.
    #[track_caller]
    fn assert_passes(&self, checkin: &str) {
        let lab = &self.fleet.lab;
        assert_eq!(verdict(lab, checkin), "passed");
        let job = shown(self.fleet, checkin, "passed").remove(0);
        assert_eq!([&job["run"], &job["host"]], [&self.run, &self.member.host.name]);
        assert_eq!(lab.node().operator(&["logs", &self.run]), "before\nafter\n");
    }

    fn worker(&self) -> Process {
        let argument = format!("--run={}", self.run);
        self.fleet.processes().into_iter().find(|it| it.has_argument(&argument)).unwrap()
    }

    /// The processes of its step.
    fn jail(&self) -> Vec<Process> {
        let mut all = self.member.host.jailer.process().descendants();
        all.retain(|it| !it.mounts_of(&self.member.workspace(&self.run)).is_empty());
        all
    }

    /// Its job's id in Nomad.
    fn id(&self) -> String {
        format!("ocx-{:.32}", self.run)
    }
}

/// The check of `checkin` as the board has it now.
fn on_the_board(fleet: &Fleet, checkin: &str) -> Option<Value> {
    let read = |name: &str| {
        fleet.lab.user("carol").reads(&format!("uv/ocx/lab-1/{name}")).parse::<Value>().ok()
    };
    let index = read("index.json")?;
    let entry = index["checks"].as_array()?.iter().find(|it| it["checkin"] == checkin)?;
    read(entry["json"].as_str()?).filter(|check| check["checkin"] == checkin)
}

/// Waits until the board gives `checkin` this verdict, and returns its jobs.
#[track_caller]
fn shown(fleet: &Fleet, checkin: &str, verdict: &str) -> Vec<Value> {
    fleet.lab.wait_for(&format!("the board to show {checkin} as {verdict}"), || {
        let check = on_the_board(fleet, checkin).filter(|check| check["verdict"] == verdict)?;
        check["jobs"].as_array().cloned()
    })
}

/// Waits until the board shows a job of `checkin` as queued, for a reason that holds `words`.
#[track_caller]
fn wait_until_queued(fleet: &Fleet, checkin: &str, words: &str) {
    let is_it = |job: &Value| {
        job["verdict"] == "queued" && job["why"].as_str().is_some_and(|why| why.contains(words))
    };
    fleet.lab.wait_for(&format!("the board to say {words:?}"), || {
        on_the_board(fleet, checkin)?["jobs"].as_array()?.iter().any(is_it).then_some(())
    });
}

/// Waits for the end of the job's first run, and gives the reason of its error.
#[track_caller]
fn first_error(fleet: &Fleet, job: &str) -> String {
    let ended = |run: &Value| Some(run["ended"].clone()).filter(|it| !it.is_null());
    let end = fleet.lab.wait_for("the run's end", || ended(runs_of(&fleet.lab, job).first()?));
    end["why"].as_str().unwrap_or_else(|| panic!("that is no error: {end}")).to_owned()
}

/// Lets Nomad place jobs on a host, or keeps it from that.
fn set_eligible(fleet: &Fleet, host: &str, is_eligible: bool) {
    let word = if is_eligible { "eligible" } else { "ineligible" };
    let path = format!("node/{}/eligibility", fleet.nomad.id_of(host));
    fleet.nomad.put(&path, &json!({"Eligibility": word}));
}

/// Requires that the node has had so many runs, that each has ended once, that so many have had
/// their one step, none of them twice, and that nothing is left. The jailers are the witnesses.
#[track_caller]
fn assert_all_is_settled(fleet: &Fleet, runs: usize, executed: usize) {
    fleet.wait_until_nothing_is_left();
    let log = fleet.lab.node().log();
    let runs_with = |word: &str| {
        let lines = log.lines().filter(|line| line.contains(word));
        let mut ids = Vec::from_iter(lines.filter_map(|it| it.split_once("run=")?.1.get(..64)));
        ids.sort_unstable();
        ids
    };
    let admitted = runs_with(" admitted ");
    assert_eq!(admitted.len(), runs);
    assert_eq!(runs_with(" ended {"), admitted);

    let jailers = fleet.members.iter().map(|it| &it.host.jailer).chain([&fleet.lab.node().jailer]);
    let audit = String::from_iter(jailers.map(|jailer| jailer.log()));
    let is_step = |line: &&str| line.contains(r#"cwd="/workspace/src/demo""#);
    let steps_of = |run: &&str| audit.lines().filter(is_step).filter(|it| it.contains(run)).count();
    let steps = Vec::from_iter(admitted.iter().map(steps_of));
    assert!(steps.iter().all(|count| *count <= 1), "{admitted:?} have run {steps:?} times");
    assert_eq!(steps.iter().sum::<usize>(), executed);

    // A second verdict on a check-in would be one more artifact, and no more tags.
    let marks = "SELECT (SELECT count(*) FROM event WHERE type = 'g' AND user = 'lab-1'), count(*)
                 FROM tagxref JOIN tag USING(tagid) WHERE tagname = 'ocx-lab-1' AND tagtype = 1";
    let counts = fleet.lab.server.query(marks).remove(0);
    let (artifacts, tags) = counts.split_once('|').unwrap();
    assert_eq!(artifacts, tags);
}
