//! A second worker with a job's token, by hand or from Nomad.

use std::os::unix::process::CommandExt;
use std::process::Command;

use ocx_tests::Said;

use super::*;

const CLAIMED: &str = "another worker has claimed the job, and its token works once";

#[test]
#[ignore = "needs Nomad: tests/run fleet"]
fn a_job_runs_once_though_its_token_is_replayed_or_it_is_submitted_twice() {
    fleet().pool_on("first", "host-1").run(|fleet| {
        replay_the_token(fleet);
        submit_again_under_the_same_id(fleet);
        submit_a_copy_that_comes_first(fleet);
        assert_all_is_settled(fleet, 3, 3);
    });
}

fn replay_the_token(fleet: &Fleet) {
    let checkin = commit_a_hold(fleet, "replayed", "first");
    let node = fleet.lab.node();
    let held = Held::wait_for(fleet, "replayed", 1);
    let job = fleet.nomad.get(&format!("job/{}", held.id()));
    let assert_refused = |member: &Member, words: &str| {
        let task = &job["TaskGroups"][0]["Tasks"][0];
        let arguments = task["Config"]["args"].as_array().unwrap().iter().skip(2);
        let mut worker = Command::new(task["Config"]["command"].as_str().unwrap());
        worker.arg("--config").arg(&member.host.config);
        worker.args(arguments.map(|it| it.as_str().unwrap())).uid(node.uid).gid(node.uid);
        worker
            .env_clear()
            .env("OCX_WORKER_TOKEN", task["Env"]["OCX_WORKER_TOKEN"].as_str().unwrap());
        let said = Said::by(worker.current_dir("/"));
        assert!(said.code != Some(0) && said.text.contains(words), "{said:?}");
    };
    fleet.members[..2].iter().for_each(|member| assert_refused(member, CLAIMED));
    node.crash();
    node.start();
    assert_refused(&fleet.members[1], CLAIMED);

    held.release();
    held.assert_passes(&checkin);
    assert_refused(&fleet.members[1], "the job is over");
    fleet.wait_until_nothing_is_left();
}

/// A node that restarts does not know whether its request got through.
fn submit_again_under_the_same_id(fleet: &Fleet) {
    let (checkin, job) = commit_one_that_has_to_wait(fleet, "same");
    let refusals = || fleet.server_log().matches("job already exists").count();
    let before = refusals();
    fleet.lab.node().crash();
    fleet.lab.node().start();
    fleet.lab.wait_for("the second request", || (refusals() > before).then_some(()));
    set_eligible(fleet, "host-1", true);
    let held = Held::wait_for(fleet, "same", 1);

    // An operator's request does not insist that the id is new.
    fleet.nomad.put("jobs", &json!({"Job": job}));
    held.release();
    held.assert_passes(&checkin);
    fleet.wait_until_nothing_is_left();
}

fn submit_a_copy_that_comes_first(fleet: &Fleet) {
    let (checkin, mut copy) = commit_one_that_has_to_wait(fleet, "copied");
    copy["ID"] = json!("copy");
    copy["Constraints"] = json!([]);
    fleet.nomad.put("jobs", &json!({"Job": copy}));
    let held = Held::wait_for(fleet, "copied", 1);

    set_eligible(fleet, "host-1", true);
    let own = fleet.lab.wait_for("the node's own worker to end", || {
        let all = fleet.nomad.get(&format!("job/{}/allocations", held.id()));
        all[0]["ID"].as_str().filter(|_| all[0]["ClientStatus"] == "failed").map(str::to_owned)
    });
    let words =
        fleet.nomad.get(&format!("client/fs/logs/{own}?task=worker&type=stderr&plain=true"));
    assert!(words.to_string().contains(CLAIMED), "{words}");

    held.release();
    held.assert_passes(&checkin);
    fleet.nomad.delete("job/copy?purge=true");
}

/// Gives the check-in, and the job as Nomad has it. It waits until `host-1` is eligible again.
fn commit_one_that_has_to_wait(fleet: &Fleet, job: &str) -> (String, Value) {
    set_eligible(fleet, "host-1", false);
    let checkin = commit_a_hold(fleet, job, "first");
    let id = fleet.lab.wait_for("a job in Nomad", || fleet.nomad.jobs().pop());
    (checkin, fleet.nomad.get(&format!("job/{id}")))
}
