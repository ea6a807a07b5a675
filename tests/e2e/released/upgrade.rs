//! A live node goes from the last release to today's binaries, as the package would take it.

use std::fs;

use nix::sys::signal::Signal;
use ocx_tests::{CheckIn, End, Order, Setup, Upstream, binaries, install_binaries_from, json};

use super::*;
use crate::client::shell::Shell;
use crate::crashes::{live_logins, trusting, with_login_and_home};
use crate::triggers::{run_of, tag_of};

#[test]
#[ignore = "NEEDS THE LAST RELEASE'S BINARIES, SO IT RUNS ONLY ON DEMAND: tests/run upgrade"]
fn a_live_node_loses_no_run_and_serves_every_kind_beside_the_old_jailer_and_policy() {
    let Some(old) = set_by("upgrade", "OCX_OLD_BIN") else { return };
    let upstream = Upstream::saying("upstream\n");
    let lab = allowing_everything(&upstream).start_server();
    let (node, admin) = (lab.node(), lab.admin());
    let check = Order::shell("cat round").in_checkout_of("").without("workspace.3.of");
    node.private_file("pattern.json", &check.as_pattern());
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
    let queued = admin.posts_run(Order::shell("cat BRANCH").in_checkout_of("dev"));
    queued.wait_for_message("queued");

    install_binaries_from(&binaries(), &node.release);
    node.signal(Signal::SIGTERM);
    node.wait_for_exit();
    node.start();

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

    let jailer = || fs::read(format!("/proc/{}/exe", node.jailer.pid())).unwrap();
    assert!(jailer() == fs::read(Path::new(&old).join("ocx-jailer")).unwrap());
    rounds.serve_every_kind_of_run();

    node.jailer.stop();
    node.jailer.start();
    assert!(jailer() == fs::read(binaries().join("ocx-jailer")).unwrap());
    rounds.serve_every_kind_of_run();
}

fn allowing_everything(upstream: &Upstream) -> Setup {
    let host = upstream.host();
    let service = format!("url = 'http://{host}'\nheader = 'x-api-key'\nkey_file = 'token'");
    trusting()
        .node("unconfined = true\nmax_processes = 4")
        .policy("capabilities = ['CAP_CHOWN']")
        .user("builder", &format!("allow_hosts = ['{host}']\nsecrets.TOKEN = 'token'"))
        .user("builder", "cache_branches = ['trunk']")
        .table("project.demo.user.builder.service.model", &service)
        .table("project.demo.trigger.checks", "branches = ['trunk']\npattern = 'pattern.json'")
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
        let (lab, host) = (self.lab, self.upstream.host());
        self.done += 1;
        let round = format!("{}\n", self.done);
        self.tip = lab.user("bob").commits(CheckIn::after(&self.tip).file("round", &round));
        let check = run_of(lab, &self.tip);
        assert_eq!(check.output(), round);
        let tag = lab.wait_for("a tag", || tag_of(lab, &self.tip));
        assert_eq!(tag, format!("passed {}", check.id()));

        let (shell, fetch) = (Order::shell, format!("curl -sS http://{host}/"));
        let step = json!({"step": "run", "command": ["sh", "-c", format!("{fetch} > got")], "network": true});
        let cache = json!({"step": "cache", "name": "rounds", "at": "/cache"});
        let counting =
            shell("echo >> /cache/rounds; wc -l < /cache/rounds").in_checkout_of("trunk");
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
            (counting.adding("workspace", cache), &round),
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

#[test]
#[ignore = "NEEDS THE LAST RELEASE'S BINARIES, SO IT RUNS ONLY ON DEMAND: tests/run upgrade"]
fn after_an_upgrade_an_old_jailer_or_ocx2_leaves_the_proxy_working_and_doctor_warns() {
    let Some(old) = set_by("upgrade", "OCX_OLD_BIN") else { return };
    let upstream = Upstream::saying("web\n");
    let hosts = [&upstream.host(), "a.test:443"];
    for (program, warning) in [("ocx-jailer", "below 1024"), ("ocx2", "older than the node")] {
        let grant = format!("allow_hosts = {}", json!(hosts));
        let lab = Lab::setup().user("builder", &grant).start_server();
        let (node, mixed) = (lab.node(), tempfile::tempdir().unwrap());
        for name in ["ocx-node", "ocx-jailer", "ocx2"] {
            let from = if name == program { old.clone().into() } else { binaries() };
            fs::copy(from.join(name), mixed.path().join(name)).unwrap();
        }
        install_binaries_from(mixed.path(), &node.release);
        node.jailer.start();
        node.start();
        let script = format!("curl -sS {0}; curl -sS --noproxy '' {0}", hosts[0]);
        assert_eq!(
            lab.admin().posts_run(crate::proxy::allowing(&hosts, &script)).output(),
            "web\nweb\n"
        );
        let said = ocx_tests::Said::by(node.command(0).arg("doctor")).text;
        let warns = |line: &str| line.starts_with("warn  tunnels") && line.contains(warning);
        assert!(said.lines().any(warns), "{said}");
    }
}
