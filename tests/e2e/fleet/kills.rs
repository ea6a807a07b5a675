//! Each process on a job's way, killed in the middle of it.

use super::*;

#[test]
#[ignore = "needs Nomad: tests/run fleet"]
fn a_job_outlives_the_node_and_nomads_server_and_client_but_not_its_worker() {
    fleet().run(|fleet| {
        kill_the_node(fleet);
        kill_the_worker(fleet);
        kill_the_client(fleet);
        kill_the_server(fleet);
        drain_the_host(fleet);
        assert_all_is_settled(fleet, 8, 8);
    });
}

fn kill_the_node(fleet: &Fleet) {
    let checkin = commit_a_hold(fleet, "node", "any");
    let node = fleet.lab.node();
    let held = Held::wait_for(fleet, "node", 1);
    node.crash();
    node.start();
    node.wait_for_phase(&held.run, "running");

    // The second time, the step ends while there is no node to tell.
    node.crash();
    held.release();
    fleet.lab.wait_for("the step's end", || held.jail().is_empty().then_some(()));
    node.start();
    held.assert_passes(&checkin);
    fleet.wait_until_nothing_is_left();
}

fn kill_the_worker(fleet: &Fleet) {
    let checkin = commit_a_hold(fleet, "worker", "any");
    let first = Held::wait_for(fleet, "worker", 1);
    first.worker().kill();

    // Nomad's word is enough, so this takes much less than `lost_after`.
    let why = first_error(fleet, "worker");
    let gone = format!("its worker on {} is gone: ", first.member.host.name);
    assert!(why.starts_with(&gone) && why.contains("Signal: 9"), "{why}");
    fleet.lab.wait_for("its jail to end", || first.jail().is_empty().then_some(()));
    let second = Held::wait_for(fleet, "worker", 2);
    second.release();
    second.assert_passes(&checkin);
    fleet.wait_until_nothing_is_left();
}

fn kill_the_client(fleet: &Fleet) {
    let checkin = commit_a_hold(fleet, "client", "any");
    let held = Held::wait_for(fleet, "client", 1);
    held.wait_until_nomad_knows();
    held.member.crash_client();
    held.member.start_client();
    held.member.wait_until_its_client_is_up();

    // The second time, it is not there to see the job end.
    held.member.crash_client();
    held.release();
    held.assert_passes(&checkin);
    held.member.start_client();
    fleet.wait_until_nothing_is_left();
}

fn kill_the_server(fleet: &Fleet) {
    let checkin = commit_a_hold(fleet, "server", "any");
    let held = Held::wait_for(fleet, "server", 1);
    fleet.crash_server();
    let later = commit(fleet, "later", "[job.later]\npool = 'any'\nrun = 'true'\n");
    wait_until_queued(fleet, &later, "the pool any is down: the node cannot reach its Nomad");
    held.release();
    held.assert_passes(&checkin);

    fleet.start_server();
    assert_eq!(verdict(&fleet.lab, &later), "passed");
}

/// With no time to finish.
fn drain_the_host(fleet: &Fleet) {
    let checkin = commit_a_hold(fleet, "drained", "any");
    let first = Held::wait_for(fleet, "drained", 1);
    let name = &first.member.host.name;
    let at_once = json!({"DrainSpec": {"Deadline": -1}});
    fleet.nomad.put(&format!("node/{}/drain", fleet.nomad.id_of(name)), &at_once);

    assert_eq!(first_error(fleet, "drained"), format!("on {name}: its worker was told to end"));
    let second = Held::wait_for(fleet, "drained", 2);
    second.release();
    second.assert_passes(&checkin);
}
