//! The real programs, in jails with no network, against the scripted model. `tests/run agents`
//! installs them and runs these.

use std::path::Path;
use std::process::Command;

use ocx_tests::{End, Lab, Upstream, succeed};

use super::model::{self, FOLLOW_UP, TOKENS};
use super::{KEY, ask_on_a_ticket, assert_the_story, lab_with};

/// A lab whose jails see the programs below `/usr/local`.
fn lab_running(program: &str, model: &Upstream) -> Lab {
    let lab = lab_with(program, model);
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/agents/.");
    let local = lab.dir().join("stand-ins/local");
    let copy = |how: &str| {
        let mut command = Command::new("cp");
        command.args(["-af", how]).arg(&installed).arg(&local);
        command
    };
    if !copy("--link").output().unwrap().status.success() {
        succeed(&mut copy("--reflink=auto"));
    }
    lab
}

fn goes_through_the_story(program: &str) {
    let model = model::start();
    let lab = lab_running(program, &model);
    let run = ask_on_a_ticket(&lab);
    assert_the_story(&lab, &run, &format!("{program}-1"));

    lab.user("bob").replies(&run.post, FOLLOW_UP);
    run.wait_until_it_says("It was 2100.");
    lab.node().wait_for_phase(run.id(), "idle");
    lab.user("carol").replies(&run.post, "@lab-1 stop");
    assert_eq!(run.wait_for_end(), End::Stopped("carol".into()));
    assert_eq!(run.story(), ["started", "ended"]);
    let requests = model.requests();
    assert!(requests[0].contains("please fix this"));
    assert!(requests.iter().all(|it| it.contains(KEY) && !it.contains("the year 2400")));
    assert_eq!(requests.len(), 7);
    assert_eq!(run.wait_for_message("ended")["tokens"]["total"], 7 * TOKENS);
}

fn ends_at_its_budget(program: &str) {
    let model = model::start();
    let lab = lab_running(program, &model);
    lab.node().edit_config("max_tokens = 10000000", &format!("max_tokens = {TOKENS}"));
    let run = ask_on_a_ticket(&lab);
    assert_eq!(run.wait_for_end(), End::Budget("max_tokens".into()));
    assert_eq!(model.requests().len(), 1);
}

#[test]
#[ignore = "needs the program: tests/run agents"]
fn claude_code_goes_through_the_story() {
    goes_through_the_story("claude");
}

#[test]
#[ignore = "needs the program: tests/run agents"]
fn codex_goes_through_the_story() {
    goes_through_the_story("codex");
}

#[test]
#[ignore = "needs the program: tests/run agents"]
fn claude_code_ends_at_its_budget() {
    ends_at_its_budget("claude");
}

#[test]
#[ignore = "needs the program: tests/run agents"]
fn codex_ends_at_its_budget() {
    ends_at_its_budget("codex");
}
