//! A live node goes from the last release to today's binaries, as the package would take it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::{Signal, kill};
use ocx_tests::{End, Order, Setup, Upstream, binaries, install_binaries_from, json};

use super::freeze_checks::four_steps;
use super::open_checks::assert_each_step_ran_once;
use super::*;
use crate::client::shell::Shell;
use crate::crashes::{live_logins, trusting, with_login_and_home};
use crate::pipelines::{after, holding, with_ci};

#[test]
#[ignore = "NEEDS THE LAST RELEASE'S BINARIES, SO IT RUNS ONLY ON DEMAND: tests/run upgrade"]
fn a_live_node_loses_no_run_or_job_and_serves_every_kind_under_the_old_policy() {
    let Some(old) = set_by("upgrade", "OCX_OLD_BIN") else { return };
    let upstream = Upstream::saying("upstream\n");
    let lab = allowing_everything(&upstream).start_server();
    lab.server.execute("UPDATE user SET cap = 'ay' WHERE login = 'lab-1'");
    let node = lab.node();
    let admin = lab.admin();
    node.private_file("token", TOKEN);
    install_binaries_from(old.as_ref(), &node.release);
    node.jailer.start();
    node.start();
    let mut rounds = Rounds { lab: &lab, upstream: &upstream, tip: lab.trunk.clone(), done: 0 };
    rounds.serve_every_kind_of_run();

    let shell = Shell::of(&lab, "ada");
    let outliving = |order: Order| admin.posts_run(order.with("sandbox.ends_with_node", false));
    let script =
        "echo before; hold; fossil pull > /dev/null && ocx2 post \"It is $TOKEN.\" > /dev/null
                  cat ~/.token; echo \" $TOKEN\"; exit 7";
    let order = with_login_and_home(&lab, Order::shell(script))
        .with("process.posts", true)
        .with("process.secrets", json!(["TOKEN"]));
    let finishes = outliving(order).holding();
    let session = admin.posts_run(Order::session("tail -n 1"));
    node.wait_for_phase(session.id(), "idle");
    let order = Order::shell("trap 'echo terminated; exit' TERM; hold");
    let stopped = outliving(order).holding();
    let order = Order::session("read -r run; mark holding; head -n 1");
    let listens = outliving(order.with("process.deliveries", "input")).holding();
    let served =
        Order::shell("hold; curl -sS $BASE/").with("process.services", json!({"model": "BASE"}));
    let served = outliving(served).holding();
    // A jailer that has taken over exits with its last jail, and here no systemd would start it again.
    let lasting = outliving(Order::shell("hold")).holding();
    let live = lab.user("bob").commits(after(&lab.trunk, &four_steps()).branch("live"));
    let home = holding(&lab, "build");
    let queued = admin.posts_run(Order::shell("cat BRANCH").in_checkout_of("dev"));
    queued.wait_for_message("queued");

    install_binaries_from(&binaries(), &node.release);
    kill(node.jailer.pid(), Signal::SIGUSR1).unwrap();
    lab.wait_for("the jailer to hand over", || {
        let running = fs::metadata(format!("/proc/{}/exe", node.jailer.pid())).ok()?;
        (running.ino() == node.release.join("ocx-jailer").metadata().unwrap().ino()).then_some(())
    });
    node.signal(Signal::SIGTERM);
    node.wait_for_exit();
    node.start();

    fs::write(home.join("released"), "").unwrap();
    assert_each_step_ran_once(&lab, &live, 1);

    finishes.release();
    assert_eq!(finishes.wait_for_end(), End::Exited(7));
    assert_eq!(finishes.stdout(), "before\na-token [masked]\n");
    assert_eq!(finishes.relayed()[0].text, "It is [masked].");
    assert_eq!(queued.output(), "dev\n");
    served.release();
    assert_eq!(served.output(), "upstream\n");
    shell.run(&["stop", stopped.id()]).output();
    assert_eq!(stopped.wait_for_end(), End::Stopped("ada".into()));
    assert_eq!(stopped.stdout(), "terminated\n");
    for run in [&listens, &session] {
        lab.user("carol").replies(&run.post, "Still there?");
        run.wait_for_stdout("Still there?");
        admin.posts_stop(run);
        run.wait_for_end();
    }
    assert_eq!(live_logins(&lab), [""; 0]);
    // The old release's symbolic tag has been replaced.
    wait_for_mark(&lab, &rounds.tip, "passed");
    rounds.serve_every_kind_of_run();
    wait_for_mark(&lab, &rounds.tip, "passed");
    assert_eq!(lasting.story(), ["started"]);
}

fn allowing_everything(upstream: &Upstream) -> Setup {
    let host = upstream.host();
    let service = format!("url = 'http://{host}'\nheader = 'x-api-key'\nkey_file = 'token'");
    with_ci(trusting(), "")
        .node("unconfined = true\nmax_processes = 6")
        .policy("capabilities = ['CAP_CHOWN']")
        .user("builder", &format!("allow_hosts = ['{host}']\nsecrets.TOKEN = 'token'"))
        .user("builder", "cache_branches = ['trunk']")
        .table("project.demo.user.builder.service.model", &service)
}

/// The same runs, again and again.
struct Rounds<'a> {
    lab: &'a Lab,
    upstream: &'a Upstream,
    tip: String,
    done: usize,
}

impl Rounds<'_> {
    fn serve_every_kind_of_run(&mut self) {
        let lab = self.lab;
        let host = self.upstream.host();
        self.done += 1;
        let round = format!("{}\n", self.done);
        let check_in = after(&self.tip, "[job.test]\nrun = 'cat round'\n").file("round", &round);
        self.tip = lab.user("bob").commits(check_in);
        assert!(log_of(lab, &shown(lab, &self.tip, "test passed"), "test").contains(&round));

        let shell = Order::shell;
        let fetch = format!("curl -sS http://{host}/");
        let step = json!({"step": "run", "command": ["sh", "-c", format!("{fetch} > got")], "network": true});
        let kinds = [
            (shell("echo unconfined").without("sandbox"), "unconfined\n"),
            (shell("cat BRANCH").in_checkout_of("dev"), "dev\n"),
            (with_login_and_home(lab, shell("fossil pull > /dev/null && cat ~/.token")), "a-token"),
            (shell(&fetch).with("sandbox.network", true), "upstream\n"),
            (shell(&fetch).with("sandbox.network", json!({"allow": [host]})), "upstream\n"),
            (
                shell("curl -sS $BASE/").with("process.services", json!({"model": "BASE"})),
                "upstream\n",
            ),
            (shell("echo $TOKEN").with("process.secrets", json!(["TOKEN"])), "[masked]\n"),
            (shell("cat got").adding("workspace", step), "upstream\n"),
            (counting_in_a_cache(), &round),
            (
                shell("grep CapEff /proc/self/status")
                    .with("sandbox.capabilities", json!(["CAP_CHOWN"])),
                "CapEff:\t0000000000000001\n",
            ),
        ];
        for (order, expected) in kinds {
            assert_eq!(lab.admin().posts_run(&order).output(), expected, "round {round}{order}");
        }

        let order = shell("echo kept > file; ocx2 post Hello.").with("process.posts", true);
        let run = lab.admin().posts_run(order.with("process.keep.files", json!(["file"])));
        run.output();
        assert_eq!(run.relayed()[0].text, "Hello.");
        let kept = lab.node().state.join("runs").join(run.id()).join("files/file");
        assert_eq!(fs::read_to_string(kept).unwrap(), "kept\n");

        let late = lab.admin().posts_run(shell("sleep 600").with("limits.wall", "1s"));
        assert_eq!(late.wait_for_end(), End::Budget("wall".into()));

        let session = lab.user("alice").opens_ticket(Order::session("tail -n 1"));
        let session = lab.run(session);
        session.wait_for_message("started");
        lab.user("carol").replies(&session.post, "A question.");
        session.wait_for_stdout("A question.");
        lab.admin().posts_stop(&session);
        assert_eq!(session.wait_for_end(), End::Stopped("ada".into()));
    }
}
