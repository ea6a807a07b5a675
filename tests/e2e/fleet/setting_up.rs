//! What an operator is told about a pool that is set up well, or badly.

use super::*;
use crate::doctor::{assert_line, doctor};

#[test]
#[ignore = "needs Nomad: tests/run fleet"]
fn doctor_runs_a_trial_with_or_without_a_node_and_names_what_is_wrong() {
    let only_pool = Fleet::around(with_ci(Lab::setup(), "")).pool_on("third", "host-3");
    only_pool.secured().run(|fleet| {
        let lab = &fleet.lab;
        let node = fleet.lab.node();
        assert_line(&doctor(lab), "ok    pool third", &["a trial job has passed on host-3"]);
        node.crash();
        assert_line(&doctor(lab), "ok    pool third", &["a trial job has passed on host-3"]);

        let fails_with = |old: &str, new: &str, words: &str| {
            node.edit_config(old, new);
            assert_line(&doctor(lab), "FAIL  pool third", &[words]);
            node.edit_config(new, old);
        };
        node.private_file("other-token", "00000000-0000-0000-0000-000000000000");
        fails_with("/nomad-token", "/other-token", "its Nomad does not take the node's token");
        fails_with("namespace = \"ci\"", "namespace = 'default'", "Permission denied");
        fails_with("ca_file =", "# no ca_file:", "certificate");
        fails_with("user = ''", "user = 'root'", "uid 0");
        // Only root may set a task's groups.
        fails_with("user = ''", "user = 'ocx'", "host-3 reports: fork/exec /");
        fails_with("user = ''", "node_pool = 'x'", "occurred: * job ");
        fleet.members[2].host.jailer.stop();
        assert_line(&doctor(lab), "FAIL  pool third", &["host-3", "jailer"]);
        assert_all_is_settled(fleet, 0, 0);
    });
}

#[test]
#[ignore = "needs Nomad: tests/run fleet"]
fn a_worker_that_cannot_start_or_cannot_reach_the_node_has_its_words_on_the_board() {
    let pools = fleet().pool("absent", "command = ['/usr/bin/no-ocx-node']");
    pools.pool_on("first", "host-1").secured().run(|fleet| {
        let assert_says = |pool: &str, words: &[&str]| {
            let file = format!("[job.test]\npool = '{pool}'\nrun = 'true'\n");
            let job = shown(fleet, &commit(fleet, pool, &file), "error").remove(0);
            let why = job["why"].as_str().unwrap();
            assert!(words.iter().all(|word| why.contains(word)), "{why}");
        };
        assert_says("absent", &["in the pool absent", "host-", "/usr/bin/no-ocx-node"]);

        let config = &fleet.members[0].host.config;
        let sound = fs::read_to_string(config).unwrap();
        fs::write(config, format!("no_such_key = 1\n{sound}")).unwrap();
        assert_says("first", &["host-1 reports: ocx-node: ", "no_such_key"]);
        fs::write(config, sound).unwrap();

        let node = fleet.lab.node();
        node.edit_config(
            "address = '192.0.2.1:8471'",
            "address = '192.0.2.1:1'\nlost_after = '5s'",
        );
        node.operator(&["reload"]);
        assert_says("any", &["has not reached the node at 192.0.2.1:1 for 5s", "refused"]);
        assert_all_is_settled(fleet, 6, 0);
    });
}
