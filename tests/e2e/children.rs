//! What becomes of the processes that a command starts, in a jail and without one.

use ocx_tests::{End, Lab, Order, json};

fn with_and_without_a_jail(script: &str) -> [Order; 2] {
    let order = Order::shell(script).with("process.command.0", json!("bash"));
    [order.clone(), order.without("sandbox")]
}

#[test]
fn a_child_that_relays_the_output_passes_on_its_last_lines() {
    let lab = Lab::setup().node("unconfined = true").start();
    // The relay says nothing until the command has gone, which `tee` does only now and then.
    let script = r#"exec > >(all=$(cat); sleep 0.1; echo "$all"); echo start; echo reason; exit 3"#;

    for order in with_and_without_a_jail(script) {
        let run = lab.admin().posts_run(order);
        assert_eq!(run.wait_for_end(), End::Exited(3));
        assert_eq!(run.stdout(), "start\nreason\n");
    }
}

#[test]
fn a_stop_gives_every_process_sigterm_and_time_to_tidy_up() {
    let lab = Lab::setup().node("unconfined = true").start();
    let script = r#"
        printf 'test:\n\t@./suite && echo done\n' >Makefile
        cat >suite <<'END'
#!/bin/sh
trap 'sleep 1.5; echo tidied; exit' TERM
: >"$HOME/holding.mark"
while :; do sleep 0.05; done
END
        chmod +x suite; exec make test"#;

    for order in with_and_without_a_jail(script) {
        let run = lab.admin().posts_run(order).holding();
        lab.admin().posts_stop(&run);
        assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
        assert_eq!(run.stdout(), "tidied\n");
    }
}
