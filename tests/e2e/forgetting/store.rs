//! A node with an older store does not run again what the server shows as started.

use ocx_tests::{Artifact, CheckIn, End, Lab, Mishap, Order};

use crate::pipelines::{self, TWO_LINES, after, ask, commit, runs_of, with_job};

fn back_up(lab: &Lab) {
    lab.node().crash();
    lab.node().back_up();
    lab.node().start();
}

fn stop(lab: &Lab) {
    lab.node().crash();
    lab.node().wait_until_nothing_runs();
}

#[test]
fn what_has_started_is_not_run_again_and_what_has_not_is_run() {
    let lab = pipelines::start(with_job(Lab::setup(), "true"));
    lab.node().operator(&["drain"]);
    let queued = lab.admin().posts_run(Order::shell("echo once"));
    queued.wait_for_message("queued");
    back_up(&lab);
    assert_eq!(queued.output(), "once\n");
    let ended = lab.admin().posts_run(Order::shell("echo once"));
    assert_eq!(ended.output(), "once\n");
    let checkin = commit(&lab, CheckIn::after(&lab.trunk).file("a", "1"), "passed");
    let cut_off = lab.admin().posts_run(Order::shell("hold")).holding();
    stop(&lab);
    let unanswered = lab.admin().posts_run(Order::shell("echo new"));
    let imitation = ended.answers()[0].text.replace(ended.id(), unanswered.id());
    lab.user("bob").pushes(&Artifact::reply(&unanswered.post, "lab-1", &imitation));

    lab.node().go_back();
    lab.server.front.misbehave(
        Mishap::BadGateway,
        &format!("/whatis/{}", ended.answers()[0].hash),
        2,
    );
    lab.node().start();
    assert_eq!(unanswered.output(), "new\n");
    assert_eq!(lab.server.front.mishaps(), 2);
    assert!(matches!(cut_off.wait_for_end(), End::Lost(why) if why.contains("backup")));
    pipelines::settle(&lab);
    commit(&lab, CheckIn::after(&checkin).file("a", "2"), "passed");
    lab.settle();
    assert_eq!(queued.story(), ["queued", "started", "stdout", "ended"]);
    assert_eq!(ended.story(), ["started", "stdout", "ended"]);
    assert_eq!(cut_off.story(), ["started", "ended"]);
    assert_eq!(runs_of(&lab, "checks").len(), 1);
}

#[test]
fn neither_a_commit_nor_a_command_gets_its_jobs_again() {
    let lab = pipelines::lab();
    back_up(&lab);
    let mut tip = lab.trunk.clone();
    for has_command in [false, true] {
        tip = commit(&lab, after(&tip, TWO_LINES), "passed");
        if has_command {
            assert!(ask(&lab, "bob", None, "@lab-1 check trunk").starts_with("**Passed**"));
        }
        stop(&lab);
        lab.node().go_back();
        lab.node().start();
        pipelines::settle(&lab);
        assert_eq!(runs_of(&lab, "test").len(), 0);
        assert!(lab.node().log().contains("the store is older"));
    }
    commit(&lab, after(&tip, TWO_LINES), "passed");
}

#[test]
fn a_session_does_not_hear_again_what_it_has_answered() {
    let lab = Lab::setup().user("builder", "steered_by = ['*']").start();
    let order = Order::session("ocx2 post Done. >/dev/null").with("process.hears", vec!["*"]);
    let session = lab.admin().posts_run(order);
    let answers = |count| {
        session.wait_for("an answer", || (session.relayed().len() == count).then_some(()));
        lab.node().wait_for_phase(session.id(), "idle");
    };
    answers(1);
    back_up(&lab);
    lab.admin().replies(&session.post, "Go on.");
    answers(2);
    stop(&lab);

    lab.node().go_back();
    lab.node().start();
    assert!(matches!(session.wait_for_end(), End::Lost(_)));
    assert_eq!(session.relayed().len(), 2);
}
