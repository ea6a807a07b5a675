//! Which run the floor ends.

use ocx_tests::{End, Lab, Order, Run, on_a_small_disk};

use super::with_floor;

/// The largest run that a listing shows. It has a small deleted file of its own.
fn bystander(lab: &Lab) -> Run<'_> {
    let script = "head -c 4M /dev/zero > file; exec 3> scratch; rm scratch; echo note >&3
                  hold; echo spared";
    lab.admin().posts_run(Order::shell(script)).holding()
}

#[track_caller]
fn assert_is_ended(lab: &Lab, script: &str) {
    let offender = lab.admin().posts_run(Order::shell(&format!("{script}; sleep 600")));
    assert_eq!(offender.wait_for_end(), End::Budget("disk".into()));
}

#[track_caller]
fn assert_is_spared(lab: &Lab, bystander: &Run) {
    lab.settle();
    bystander.release();
    assert_eq!(bystander.output(), "spared\n");
}

fn only_the_offender_is_ended(script: &str) {
    on_a_small_disk(with_floor("16MiB"), |lab, disk| {
        disk.limit_inodes(4000);
        let bystander = bystander(lab);
        assert_is_ended(lab, script);
        assert_is_spared(lab, &bystander);
    });
}

#[test]
fn a_run_that_has_filled_a_deleted_file() {
    only_the_offender_is_ended("exec 3> file; rm file; head -c 14M /dev/zero >&3");
}

#[test]
fn a_run_that_goes_on_writing_to_a_deleted_file_deep_in_its_workspace() {
    only_the_offender_is_ended(
        "mkdir -p a/b; exec 3> a/b/file; rm a/b/file; head -c 8M /dev/zero >&3
         while :; do head -c 64K /dev/zero >&3; sleep 0.03; done",
    );
}

#[test]
fn a_run_that_writes_in_a_directory_that_it_has_locked() {
    only_the_offender_is_ended("mkdir d; exec 3> d/file; chmod 0 d; head -c 14M /dev/zero >&3");
}

#[test]
fn a_run_that_fills_the_disk_beside_a_larger_one_that_is_still() {
    on_a_small_disk(with_floor("12MiB"), |lab, _| {
        let script = "head -c 14M /dev/zero > file; sleep 1; hold; echo spared";
        let larger = lab.admin().posts_run(Order::shell(script)).holding();
        assert_is_ended(lab, "head -c 8M /dev/zero > file");
        assert_is_spared(lab, &larger);
    });
}

#[test]
fn a_run_that_uses_up_the_inodes() {
    only_the_offender_is_ended("seq 5000 | xargs touch 2> /dev/null");
}

#[test]
fn a_run_that_fills_the_disk_while_a_sweep_does_not_end() {
    on_a_small_disk(with_floor("16MiB"), |lab, disk| {
        let old = lab.admin().posts_run(Order::shell("true"));
        old.wait_for_end();
        let bystander = bystander(lab);
        let Some(pit) = disk.tar_pit(&old.workspace()) else { return };
        assert_is_ended(lab, "head -c 20M /dev/zero > file");
        assert!(
            old.workspace().exists() && lab.node().complaints_about("cannot delete").is_empty()
        );

        drop(pit);
        assert_is_spared(lab, &bystander);
    });
}

#[test]
fn no_run_is_ended_for_room_that_another_program_has_taken() {
    on_a_small_disk(with_floor("16MiB"), |lab, disk| {
        let bystander = bystander(lab);
        disk.fill(6 << 20);
        lab.node().wait_for_complaint_about("min_free_disk");
        // Longer than the node hesitates before it ends a run.
        std::thread::sleep(std::time::Duration::from_secs(3));
        disk.free();
        assert_is_spared(lab, &bystander);
    });
}
