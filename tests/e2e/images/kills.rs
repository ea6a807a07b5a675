//! A kill during a pull, an unpacking or a setup leaves nothing half made in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ocx_tests::{Image, Layer, Process, Registry, RegistryFront, Upstream, files_below};

use super::*;

/// Kills the coordinator and, as systemd would, all that it started. Then starts it again.
fn crash_and_restart(lab: &Lab, meanwhile: impl FnOnce()) {
    let workers = lab.node().workers();
    lab.node().crash();
    workers.into_iter().for_each(Process::kill);
    meanwhile();
    lab.node().start();
}

/// Requires that a run which met a kill has either not run, or printed `whole`; and that the same
/// order now prints that.
#[track_caller]
fn assert_recovers(lab: &Lab, interrupted: &Run, order: &Order, whole: &str) {
    match interrupted.wait_for_end() {
        End::Failed(_) | End::Lost(_) => assert!(!interrupted.has("started")),
        _ => assert_eq!(interrupted.output(), whole),
    }
    assert_eq!(lab.admin().posts_run(order).output(), whole);
}

#[test]
fn during_a_pull() {
    let registry = Registry::plain();
    let front = RegistryFront::of(&registry);
    let image = Image::busybox();
    registry.push("small:1", &image);
    let lab = allowing(&front.upstream.host()).start();
    let order = in_image(&front.reference("small:1"), "echo whole");
    let stalled = || {
        front.stall(&image.top_layer());
        let run = lab.admin().posts_run(&order);
        run.wait_for("half a layer", || (front.stalled() > 0).then_some(()));
        assert_eq!(listed(&lab)[0]["state"], "downloading");
        run
    };

    let run = stalled();
    lab.admin().posts_stop(&run);
    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    assert_stores(&lab, 0);
    front.behave();

    let run = stalled();
    crash_and_restart(&lab, || front.behave());
    assert_recovers(&lab, &run, &order, "whole\n");
    assert_stores(&lab, 1);
}

#[test]
fn during_unpacking_which_is_done_in_a_jail() {
    let registry = Registry::plain();
    let many = (0..3000).fold(Layer::default(), |layer, n| layer.text(&format!("many/{n}"), "x"));
    registry.push("many:1", &Image::busybox().gzip(many));
    let lab = allowing(&registry.host()).start();
    let order = in_image(&registry.reference("many:1"), "ls /many | wc -l");
    // An unpacker that gets to its end unseen is only a reason to try again.
    let caught = || {
        lab.wait_for("an unpacker to be caught halfway", || {
            prune_all(&lab);
            let run = lab.admin().posts_run(&order);
            let files = || trees(&lab).iter().flat_map(|it| files_below(&it.join("many"))).count();
            let unpacker = lab.wait_for("an unpacker, or the end", || {
                let mut jailed = lab.node().jailer.process().descendants().into_iter();
                let found = jailed.rfind(|it| it.has_argument("image-unpack") && files() > 0);
                (found.is_some() || run.has("ended")).then_some(found)
            })?;
            if !unpacker.try_to_freeze() || files() >= 3000 {
                unpacker.kill();
                run.wait_for_end();
                return None;
            }
            Some((run, unpacker))
        })
    };

    let (run, unpacker) = caught();
    for kind in ["mnt", "net", "user"] {
        assert_ne!(unpacker.namespace(kind), lab.node().jailer.process().namespace(kind));
    }
    unpacker.kill();
    assert_fails(&run, &["many:1"]);
    assert_stores(&lab, 0);

    let (run, _) = caught();
    crash_and_restart(&lab, || ());
    assert_recovers(&lab, &run, &order, "3000\n");
    assert_stores(&lab, 1);
}

#[test]
fn during_setup() {
    let open = Arc::new(AtomicBool::new(false));
    let is_open = open.clone();
    let gate = Upstream::start(move |_, stream| {
        Upstream::ok(stream, if is_open.load(Ordering::SeqCst) { b"open" } else { b"shut" })
    });
    let registry = Registry::plain();
    registry.push("small:1", &Image::busybox());
    let allowed = format!("allow_hosts = [{:?}]", gate.host());
    let lab = allowing(&registry.host()).user("builder", &allowed).start();
    let setup = format!(
        "echo begun >> /made; until wget -qO- {} | grep open; do sleep 0.05; done; echo done >> /made",
        gate.host()
    );
    let order = in_image(&registry.reference("small:1"), "cat /made").with("sandbox.setup", setup);

    let run = lab.admin().posts_run(&order);
    run.wait_for("setup to begin", || gate.requests().pop());
    assert_eq!((listed(&lab).len(), trees(&lab).len()), (1, 2));
    crash_and_restart(&lab, || open.store(true, Ordering::SeqCst));
    assert_recovers(&lab, &run, &order, "begun\ndone\n");
    assert_stores(&lab, 2);
}
