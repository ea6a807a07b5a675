//! The checks of a frozen release. Each is on a branch that is named for its state.

use std::fs;

use ocx_tests::{CheckIn, Image, Layer, Registry, image_input};

use super::*;
use crate::pipelines::{HOLD, after, ask, holding, post_saying, release, runs_of};

/// Leaves a check in each state in which nothing runs.
pub fn leave_ended(lab: &Lab, registry: &Registry) {
    let bob = lab.user("bob");
    let on = |branch: &str, file: &str| after(&lab.trunk, file).branch(branch);
    let check = |check_in: CheckIn, expected: &str| {
        let checkin = bob.commits(check_in);
        shown(lab, &checkin, expected);
        checkin
    };

    let file = "[job.count]\ncache = '~/cache'\nkeep = 'count.txt'
        run = 'mkdir -p ~/cache; echo >> ~/cache/runs; wc -l < ~/cache/runs | tee count.txt'
        [job.docs]\npaths = 'docs'\nrun = 'true'
        [job.each]\nmatrix.CC = ['a', 'b']\nrun = 'echo $CC'\n";
    let each = "each (CC=a) passed, each (CC=b) passed";
    let first = check(on("passed", file), &format!("count passed, docs passed, {each}"));
    let second = after(&first, file).file("README", "words\n");
    check(second, &format!("count passed, docs skipped, {each}"));

    let file = "[job.test]
        run = ['echo fine', { name = 'judge', run = 'echo it is broken; test ! -e broken' }, 'true']
        [job.blocked]\nneeds = 'test'\nrun = 'true'
        [job.lint]\nallow_failure = true\nrun = 'exit 2'\n";
    check(on("failed", file).file("broken", ""), "blocked skipped, lint failed, test failed");
    post_saying(lab, "it is broken");

    check(on("mistake", "[job.test]\nrnu = 'true'\n"), "");
    check(on("ungranted", "[job.greedy]\nsecrets = 'UNKNOWN'\nrun = 'true'\n"), "greedy failed");
    let file = "[job.guarded]\nsecrets = 'TOKEN'\nrun = 'echo with $TOKEN'\n";
    check(on("waiting", file), "guarded waiting");
    post_saying(lab, "approve");

    let file = "[job.deploy]\nsecrets = 'TOKEN'\ncache = '~/cache'\npublish = 'count.txt'
        run = 'mkdir -p ~/cache; echo >> ~/cache/runs; wc -l < ~/cache/runs | tee count.txt'\n";
    shown(lab, &lab.user("alice").commits(on("trusted", file)), "deploy passed");

    registry.push("tiny:1", &tiny_image());
    let image = registry.reference("tiny:1");
    let file = format!(
        "[job.inside]\nimage = '{image}'\nsetup = 'echo prepared > /etc/note'\nrun = 'cat /etc/note'\n"
    );
    check(on("image", &file), "inside passed");
    let file = format!("[job.pull]\nimage = '{}'\nrun = 'true'\n", registry.reference("tiny:none"));
    let checkin = check(on("error", &file), "pull error");
    lab.wait_for("the second try's end", || check_of(lab, &checkin)?["ended"].as_i64());

    let file = format!("[job.slow]\nrun = '{HOLD}'\n");
    let checkin = bob.commits(on("stopped", &file).comment("[skip ci]"));
    let asked = bob.posts("@lab-1 check stopped");
    holding(lab, "slow");
    ask(lab, "bob", Some(&asked), "@lab-1 stop");
    shown(lab, &checkin, "slow stopped");

    let file = format!("[job.flaky]\nrun = '{HOLD}; test -e ~/lucky'\n");
    let checkin = bob.commits(on("retried", &file));
    release(lab, "flaky");
    shown(lab, &checkin, "flaky failed");
    bob.replies(&post_saying(lab, "flaky"), "@lab-1 retry");
    lab.wait_for("a second run", || (runs_of(lab, "flaky").len() == 2).then_some(()));
    fs::write(holding(lab, "flaky").join("lucky"), "").unwrap();
    release(lab, "flaky");
    shown(lab, &checkin, "flaky passed");
}

/// Its busybox is not frozen, so all that is left of it is a few directories and links.
fn tiny_image() -> Image {
    let layer = Layer::default().directory("bin", 0o755).directory("etc", 0o755);
    let layer = layer.file("bin/busybox", 0o755, fs::read(image_input("busybox")).unwrap());
    let layer = layer.symlink("bin/sh", "busybox").symlink("bin/cat", "busybox");
    Image::scratch().gzip(layer).with("Env", ["PATH=/bin"])
}

/// A job of four steps, of which the second holds unless the file `quick` is committed.
pub fn four_steps() -> String {
    format!(
        "[job.build]\ncache = '~/cache'\nkeep = 'out'\nrun = [
            {{ name = 'first', run = 'mkdir -p out ~/cache; echo first | tee -a out/steps' }},
            {{ name = 'second', run = 'test -e quick || {{ {HOLD}; }}; echo second | tee -a out/steps' }},
            {{ name = 'third', run = 'echo third | tee -a out/steps' }},
            {{ name = 'count', run = 'echo >> ~/cache/runs; echo run $(wc -l < ~/cache/runs)' }},
        ]
        [job.after]\nneeds = 'build'\nrun = 'cat $OCX_NEEDS/build/out/steps'\n"
    )
}

/// Leaves a job with a cache in its second step, and gives its workspace.
pub fn leave_live(lab: &Lab) -> PathBuf {
    let bob = lab.user("bob");
    let first = bob.commits(after(&lab.trunk, &four_steps()).file("quick", "").branch("live"));
    shown(lab, &first, "after passed, build passed");
    let second = bob.commits(after(&first, &four_steps()));
    let home = holding(lab, "build");
    shown(lab, &second, "after queued, build running");
    home.parent().unwrap().to_owned()
}

/// Leaves a job running in a pool.
pub fn leave_pooled(pooled: &Pooled) {
    let lab = &pooled.lab;
    let file = format!("[job.remote]\npool = 'arm'\nrun = ['echo far away', '{HOLD}']\n");
    let checkin = lab.user("bob").commits(after(&lab.trunk, &file).branch("pooled"));
    holding_in_pool(pooled, "remote");
    shown(lab, &checkin, "remote running");
}

/// Leaves a job that a command has asked for, on a node that has no free slot.
pub fn leave_queued(lab: &Lab) {
    let bob = lab.user("bob");
    let check_in = after(&lab.trunk, "[job.patient]\nrun = 'echo at last'\n");
    let checkin = bob.commits(check_in.branch("queued").comment("[skip ci]"));
    bob.posts(COMMAND);
    shown(lab, &checkin, "patient queued");
}
