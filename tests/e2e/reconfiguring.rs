//! What becomes of live runs when the configuration, or a file that it names, changes under them.

use std::fs;

use ocx_tests::{End, Lab, Order, Run, json};

use crate::builds::{remarks, with_cache, with_step};
use crate::crashes::{live_logins, trusting, with_login_and_home};

fn with_token(value: &str) -> Lab {
    let lab = Lab::setup().user("builder", "secrets.TOKEN = 'token'").start();
    lab.node().private_file("token", value);
    lab
}

fn outliving(lab: &Lab, order: Order) -> Run<'_> {
    lab.admin().posts_run(order.with("sandbox.ends_with_node", false)).holding()
}

#[test]
fn a_secret_stays_masked_after_its_file_has_changed_or_gone_and_the_node_has_restarted() {
    let lab = with_token("the-first-value");
    let order = Order::shell("hold; ocx2 post \"It is $TOKEN.\"; touch \"kept-$TOKEN\"")
        .with("process.secrets", json!(["TOKEN"]))
        .with("process.keep.files", json!(["kept-*"]))
        .with("process.posts", true);
    // The values outlast a run only if it has kept one in a file.
    let has_masks = |id: &str| lab.node().state.join("runs").join(id).join("masks").exists();
    let clean = lab.admin().posts_run(order.clone().with("process.command", json!(["true"])));
    clean.output();
    assert!(!has_masks(clean.id()));

    for next in [Some("the-second-value"), None] {
        let run = outliving(&lab, order.clone());
        lab.node().crash();
        match next {
            Some(value) => drop(lab.node().private_file("token", value)),
            None => fs::remove_file(lab.node().config.with_file_name("token")).unwrap(),
        }
        lab.node().start();
        run.release();

        run.output();
        assert_eq!(run.relayed()[0].text, "It is [masked].");
        assert!(remarks(&run).contains("kept-[masked]"), "{}", remarks(&run));
        assert!(has_masks(run.id()));
    }
}

#[test]
fn a_value_that_an_earlier_process_had_is_masked_for_a_later_one() {
    let lab = with_token("the-first-value");
    let order = Order::session("echo $TOKEN >> seen; cat seen");
    let run = lab.admin().posts_run(order.with("process.secrets", json!(["TOKEN"])));
    run.wait_for_stdout("[masked]");
    lab.node().private_file("token", "the-second-value");
    lab.user("carol").replies(&run.post, "Again.");

    run.wait_for("a second turn", || (run.kept_logs("stdout").len() == 2).then_some(()));
    assert_eq!(run.stdout(), "[masked]\n".repeat(3));
    let seen = fs::read_to_string(run.workspace().join("seen")).unwrap();
    assert_eq!(seen, "the-first-value\nthe-second-value\n");
}

#[test]
fn what_was_admitted_is_finished_on_its_own_terms() {
    let setup = Lab::setup().node("max_processes = 1\nmax_kept_files = '1MiB'\nmax_cache = '2MiB'");
    let setup = setup.table("limits.max", "wall = '3h'").user("builder", "cache_branches = ['*']");
    let lab = setup.start();
    let order = |script| with_cache(Order::shell(script).in_checkout_of("trunk"));
    let long = |script| order(script).with("limits.wall", "2h");
    let building = long("hold; echo built | tee out > /cache/note");
    let running =
        lab.admin().posts_run(building.with("process.keep.files", json!(["out"]))).holding();
    let queued = lab.admin().posts_run(long("cat /cache/note"));
    queued.wait_for_message("queued");
    for (old, new) in [("3h", "1m"), ("1MiB", "1B"), ("2MiB", "1B"), ("['*']", "[]")] {
        lab.node().edit_config(old, new);
    }
    lab.node().operator(&["reload"]);
    lab.node().operator(&["drain", "--no-wait"]);
    running.release();
    running.output();
    lab.node().operator(&["drain", "--resume"]);

    let kept = lab.node().state.join("runs").join(running.id()).join("files/tree/out");
    assert_eq!(fs::read_to_string(kept).unwrap(), "built\n");
    assert_eq!(queued.output(), "built\n");
    lab.admin().posts_run(long("true")).assert_refused(&["limits.wall"]);
}

#[test]
fn a_reload_takes_a_grant_from_a_step_that_has_not_begun() {
    let lab = Lab::setup().network().start();
    let first = "touch began; until [ -e go ]; do sleep 0.05; done";
    let order = with_step(Order::shell("true"), first, json!({}));
    let run = lab.admin().posts_run(with_step(order, "touch second", json!({"network": true})));
    let workspace = lab.node().root().join("builder").join(run.id());
    lab.wait_for("the step", || workspace.join("began").exists().then_some(()));
    lab.node().edit_config("network = true", "");
    lab.node().operator(&["reload"]);
    fs::write(workspace.join("go"), "").unwrap();

    assert!(matches!(run.wait_for_end(), End::Failed(why) if why.contains("workspace[2].network")));
    assert!(!workspace.join("second").exists());
}

fn replace_in_config(lab: &Lab, old: &str, new: &str) {
    let text = fs::read_to_string(&lab.node().config).unwrap();
    fs::write(&lab.node().config, text.replace(old, new)).unwrap();
}

#[test]
fn runs_go_on_under_a_projects_new_name() {
    let lab = trusting().node("max_processes = 2").start();
    let named =
        |order: Order| order.with("workspace.0.at", "$$root$$/$$user$$/$$project$$/$$run$$");
    let session = lab.admin().posts_run(named(Order::session("echo turn")));
    session.wait_for_stdout("turn");
    let running = outliving(&lab, named(with_login_and_home(&lab, Order::shell("hold; exit 7"))));
    let stopped = outliving(&lab, Order::shell("hold"));
    let queued = lab.admin().posts_run(named(Order::shell("echo ran").in_checkout_of("trunk")));
    queued.wait_for_message("queued");
    lab.node().crash();
    replace_in_config(&lab, "project.demo", "project.renamed");
    lab.node().start();

    lab.node().operator(&["stop", stopped.id()]);
    assert_eq!(stopped.wait_for_end(), End::Stopped("operator".into()));
    assert_eq!(queued.output(), "ran\n");
    running.release();
    assert_eq!(running.wait_for_end(), End::Exited(7));
    assert!(live_logins(&lab).is_empty());
    lab.user("carol").replies(&session.post, "Still there?");
    session.wait_for_stdout("turn\nturn");
}

#[test]
fn runs_of_a_project_that_is_gone_end_and_are_answered_if_it_comes_back() {
    let lab = Lab::start();
    let run = outliving(&lab, Order::shell("hold"));
    lab.node().crash();
    let whole = fs::read_to_string(&lab.node().config).unwrap();
    fs::write(&lab.node().config, whole.split("[project").next().unwrap()).unwrap();
    lab.node().start();
    lab.node().wait_for_phase(run.id(), "lost");
    lab.node().wait_until_nothing_runs();
    assert!(lab.node().operator(&["stop", run.id()]).contains("lost"));

    fs::write(&lab.node().config, whole).unwrap();
    lab.node().operator(&["reload"]);
    assert!(matches!(run.wait_for_end(), End::Lost(why) if why.contains("stopped serving")));
}
