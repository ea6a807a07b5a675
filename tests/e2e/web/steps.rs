//! A run with `run` steps, as its thread, its page and `ocx2` tell of it.

use std::{fs, thread, time::Duration};

use ocx_tests::{End, Order, json};

use super::Served;
use crate::builds::with_step;
use crate::client::shell::Shell;

#[test]
fn it_can_be_followed_from_its_first_step_and_its_time_counts_the_steps() {
    let Served { lab, site } = &Served::start();
    let step = "echo compiling; until [ -e go ]; do sleep 0.05; done";
    let run = lab.admin().posts_run(with_step(Order::shell("true"), step, json!({})));
    run.wait_for("its first step", || (run.story() == ["preparing"]).then_some(()));
    let text = run.answers().remove(0).text;
    let link = text.split_once("[Live log](").unwrap().1.split_once(')').unwrap().0;
    let path = format!("/{}", link.splitn(4, '/').last().unwrap());
    lab.wait_for("the step's output", || site.get(&path).text.contains("compiling").then_some(()));
    let listed = Shell::of(lab, "ada").run(&["runs", "--json"]).json();
    assert_eq!(listed[0]["state"], "preparing", "{listed}");

    thread::sleep(Duration::from_secs(1));
    fs::write(lab.node().root().join("builder").join(run.id()).join("go"), "").unwrap();
    assert_eq!(run.wait_for_end(), End::Exited(0));
    assert_eq!(run.story(), ["preparing", "started", "ended"]);
    assert!(!run.answers()[2].text.contains(" ms "), "{}", run.answers()[2].text);
    assert!(lab.node().status()["runs"][0]["millis"].as_u64().unwrap() >= 1000);
}

#[test]
fn a_step_that_fails_is_a_failure_and_only_one_that_cannot_start_is_the_nodes_error() {
    let served = Served::with(ocx_tests::Lab::setup().node("step_wall = '1s'"));
    let shell = Shell::of(&served.lab, "ada");
    for (command, words, state) in [
        (json!(["sh", "-c", "exit 2"]), "**Failed** after", "failed"),
        (json!(["sleep", "600"]), "**Over budget** after", "budget"),
        (json!(["no-such-program"]), "**Could not run** after", "error"),
    ] {
        let order =
            Order::shell("true").adding("workspace", json!({"step": "run", "command": command}));
        let run = served.lab.admin().posts_run(order);
        assert!(matches!(run.wait_for_end(), End::Failed(_)));
        let ended = run.answers().pop().unwrap().text;
        assert!(ended.starts_with(words) && ended.contains("[Full log]"), "{ended}");
        assert_eq!(shell.run(&["runs", run.id(), "--json"]).json()[0]["state"], state);
    }
    let page = served.as_operator("/").text;
    assert_eq!(page.matches("could not run").count(), 1, "{page}");
}
