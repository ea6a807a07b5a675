//! A host that hears neither the node nor Nomad, for a while or for good.

use super::*;

#[test]
#[ignore = "needs Nomad: tests/run fleet"]
fn a_job_goes_on_through_a_partition_that_heals_though_nomad_has_missed_its_host() {
    fleet().run(|fleet| {
        let checkin = commit_a_hold(fleet, "test", "any");
        let held = Held::wait_for(fleet, "test", 1);
        held.wait_until_nomad_knows();
        held.member.cut_off();
        fleet.wait_until_nomad_calls(held.member, "disconnected");
        held.member.heal();
        fleet.wait_until_nomad_calls(held.member, "ready");

        // Only now would Nomad stop the worker, or start another.
        fleet.lab.wait_for("Nomad to take the worker back", || {
            let all = fleet.nomad.get(&format!("job/{}/allocations", held.id()));
            assert!(all[1].is_null() && all[0]["DesiredStatus"] == "run", "{all}");
            (all[0]["ClientStatus"] == "running").then_some(())
        });
        held.release();
        held.assert_passes(&checkin);
        assert_all_is_settled(fleet, 1, 1);
    });
}

#[test]
#[ignore = "needs Nomad: tests/run fleet"]
fn a_worker_that_stays_cut_off_ends_its_jail_before_the_job_runs_elsewhere() {
    // With the ten seconds that the node adds, this is longer than Nomad takes to miss a host.
    fleet().lost_after("25s").run(|fleet| {
        let checkin = commit_a_hold(fleet, "test", "any");
        let first = Held::wait_for(fleet, "test", 1);
        let name = &first.member.host.name;
        let jail = first.jail();
        assert!(!jail.is_empty());
        first.member.cut_off();

        let why = first_error(fleet, "test");
        assert_eq!(why, format!("its worker on {name} has lost touch with the node"));
        assert_eq!(first.jail(), []);
        let second = Held::wait_for(fleet, "test", 2);
        assert_ne!(&second.member.host.name, name);
        second.release();
        second.assert_passes(&checkin);
        fleet.lab.wait_for("Nomad to have no job", || fleet.nomad.jobs().is_empty().then_some(()));
        let left = first.member.host.leftovers();
        assert!(left.is_empty(), "{left:?}");

        // Nomad's own files go only when its client hears that the job has.
        first.member.heal();
        assert_all_is_settled(fleet, 2, 2);
    });
}

#[test]
#[ignore = "needs Nomad: tests/run fleet"]
fn a_job_that_nomad_gives_to_a_host_it_has_not_missed_yet_goes_to_another_or_waits() {
    fleet().pool_on("first", "host-1").run(|fleet| {
        let first = &fleet.members[0];
        let others = ["host-2", "host-3"];
        fleet.members.iter().for_each(|it| set_eligible(fleet, &it.host.name, false));
        let checkins = ["any", "first"].map(|pool| commit_a_hold(fleet, pool, pool));
        checkins.iter().for_each(|it| wait_until_queued(fleet, it, "has no host that is ready"));
        first.cut_off();
        set_eligible(fleet, &first.host.name, true);
        let is_placed = || fleet.nomad.get("allocations").get(1).map(drop);
        fleet.lab.wait_for("Nomad to give it both", is_placed);
        others.iter().for_each(|it| set_eligible(fleet, it, true));

        let moved = Held::wait_for(fleet, "any", 1);
        wait_until_queued(fleet, &checkins[1], "the pool first has no host that fits");
        first.heal();
        let stayed = Held::wait_for(fleet, "first", 1);
        for (held, checkin) in [moved, stayed].iter().zip(&checkins) {
            held.release();
            held.assert_passes(checkin);
        }
        assert_all_is_settled(fleet, 2, 2);
    });
}
