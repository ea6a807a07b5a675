//! Makes `tests/released/NAME/` from what the binaries under test leave on disk.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};
use ocx_tests::{
    CheckIn, Mishap, Order, Run, Setup, Site, binaries, files_below, fossil, install_binaries_from,
    json, succeed, with_mounts_of_its_own,
};

use super::*;
use crate::client::shell::Shell;
use crate::triggers::{run_of, tag_of};

#[test]
#[ignore = "WRITES INTO THE CHECKOUT, SO IT RUNS ONLY ON DEMAND: tests/run freeze NAME"]
fn a_release() {
    let Some(name) = set_by("freeze NAME", "OCX_FREEZE") else { return };
    let to = frozen(&name);
    assert!(!to.exists(), "{} exists, and a frozen release never changes", to.display());
    with_mounts_of_its_own(|| {
        let (web, metrics) = (Site::reserve(), Site::reserve());
        let lab = with_most_keys().table("web", &web.listen()).table("metrics", &metrics.listen());
        let lab = lab.start_server();
        start_in_place(&lab);
        let login = log_in(&lab);
        let workspaces = leave_runs_in_every_state(&lab);

        let node = lab.node();
        let write = |name: &str, bytes: &[u8]| {
            fs::create_dir_all(to.join(name).parent().unwrap()).unwrap();
            fs::write(to.join(name), bytes).unwrap();
        };
        let write_text = |name: &str, text: String| {
            let text = text.replace(&web.listen(), WEB).replace(&metrics.listen(), METRICS);
            write(name, text.replace(&lab.server.url(), SERVER).as_bytes());
        };
        write_text("login.json", login);
        for name in ["node.toml", "jailer.toml", "pattern.json"] {
            write_text(name, fs::read_to_string(node.config.with_file_name(name)).unwrap());
        }
        write("store.sql", dump(&lab, &node.state.join("ocx.db")).as_bytes());
        lab.server.execute(
            "UPDATE user SET cexpire = julianday('9999-01-01') WHERE cookie IS NOT NULL;
             DELETE FROM config WHERE name GLOB 'baseurl:*'",
        );
        write("server.sql", dump(&lab, &lab.server.repository()).as_bytes());
        for top in workspaces.into_iter().chain([node.state.join("runs")]) {
            for file in files_below(&top).into_iter().filter(|it| it.is_file()) {
                let name = file.strip_prefix(node.state.parent().unwrap()).unwrap();
                write(name.to_str().unwrap(), &fs::read(&file).unwrap());
            }
        }
        write("request.bin", &request_to_the_jailer(&lab));
    });
}

fn with_most_keys() -> Setup {
    let node = r#"always_read_only = ["/etc/alternatives", "/etc/ld.so.cache"]
        unconfined = false
        max_processes = 1
        step_wall = "15m"
        keep_workspaces = "24h"
        keep_logs = "168h"
        max_log = "128MiB"
        max_kept_files = "512MiB"
        max_cache = "4GiB"
        min_free_disk = "256MiB"
        refusals_per_hour = 10
        posts_burst = 20
        posts_per_hour = 120
        pause_after = 8"#;
    let user = r#"started_by_capabilities = "i"
        steered_by = ["*"]
        allow_hosts = ["*.example.org:443"]
        secrets.TOKEN = "token"
        homes = ["/root/.token"]
        cache_branches = ["trunk"]"#;
    let service = r#"url = "https://api.example.org"
        header = "authorization"
        prefix = "Bearer "
        key_file = "token"
        max_requests = 1000"#;
    let policy = r#"homes = ["/root/.token"]
        capabilities = ["CAP_CHOWN"]
        max_jails = 64
        first_host_id = 2100000000
        max_seconds = 172800
        max_pids = 4096
        max_memory_bytes = 4294967296
        max_millicpus = 1024000
        tmp_bytes = 1073741824"#;
    Lab::setup()
        .network()
        .node(node)
        .policy(policy)
        .user("builder", user)
        .table("project.demo.user.builder.service.model", service)
        .table("project.demo.trigger.checks", "branches = ['trunk']\npattern = 'pattern.json'")
        .table("limits.default", "wall = '1h'")
        .table("limits.max", "wall = '24h'")
        .table("web", "url = 'https://ci.example.org'\ntoken_file = 'token'")
}

fn start_in_place(lab: &Lab) {
    let node = lab.node();
    show_in_place(lab);
    for file in [&node.config, &node.jailer.policy] {
        let text = fs::read_to_string(file).unwrap();
        fs::write(file, text.replace(lab.dir().to_str().unwrap(), PLACE)).unwrap();
    }
    let check = order(CHECK, "ls").in_checkout_of("").without("workspace.3.of");
    node.private_file("pattern.json", &check.as_pattern());
    node.private_file("token", TOKEN);
    install_binaries_from(&binaries(), &node.release);
    node.jailer.start();
    node.start();
}

/// Gives the login file of someone who has accepted the pattern `job`.
fn log_in(lab: &Lab) -> String {
    let shell = Shell::new(lab);
    shell.log_in("ada", &[&lab.server.url(), "--node-login", "lab-2=lab-1"]).output();
    let job = Order::shell("echo from a pattern").without("ocx").without("kind");
    shell.feed(&["pattern", "put", "job", "-"], job.json().as_bytes()).output();
    fs::read_to_string(files_below(&shell.home.path().join(".config/ocx/servers")).remove(0))
        .unwrap()
}

fn order(objective: &str, script: &str) -> Order {
    Order::shell(script).with("objective", objective)
}

/// Leaves the node down. Gives the workspaces of the runs that have not ended.
fn leave_runs_in_every_state(lab: &Lab) -> [PathBuf; 2] {
    let (node, alice) = (lab.node(), lab.user("alice"));
    let workspace = |run: &Run| node.root().join("builder").join(run.id());
    let wait_until_it_holds = |run: &Run| {
        lab.wait_for("`hold`", || workspace(run).join("holding.mark").exists().then_some(()));
    };
    let release = |run: &Run| fs::write(workspace(run).join("released"), "").unwrap();

    let checkin = alice.commits(CheckIn::after(&lab.trunk).file("NEWS", "news\n"));
    run_of(lab, &checkin).output();
    lab.wait_for("a tag", || tag_of(lab, &checkin));

    let ended = order(ENDED, "echo long ago; echo kept > kept.txt; exit 3");
    alice.posts_run(ended.with("process.keep.files", json!(["kept.txt"]))).wait_for_end();

    let session = order(SESSION, "echo x >> turns; echo turn $(wc -l < turns); tail -n 1");
    let session = alice.posts_run(session.with("process.session", true));
    session.wait_for_stdout("turn 1");
    node.wait_for_phase(session.id(), "idle");

    let unsent = alice.posts_run(order(UNSENT, "hold; echo not sent yet")).holding();
    let outliving = order(OUTLIVING, "echo before; hold; echo after $TOKEN >&2; exit 7")
        .with("sandbox.ends_with_node", false)
        .with("process.secrets", json!(["TOKEN"]));
    let outliving = alice.posts_run(outliving);
    outliving.wait_for_message("queued");
    let queued = alice.posts_run(order(QUEUED, "cat BRANCH").in_checkout_of("dev"));
    queued.wait_for_message("queued");

    lab.server.front.misbehave(Mishap::BadGateway, "\npush ", usize::MAX);
    release(&unsent);
    wait_until_it_holds(&outliving);
    node.crash();
    release(&outliving);
    node.wait_until_nothing_runs();
    assert!(!unsent.has("ended") && !outliving.has("started") && !queued.has("started"));
    [workspace(&session), workspace(&outliving)]
}

/// The SQL statements that make this database again.
fn dump(lab: &Lab, database: &Path) -> String {
    let mut shell = Command::new(fossil());
    shell.env("FOSSIL_HOME", lab.dir()).args(["sql", "--no-repository"]);
    shell.arg(database).args([".dump", ".mode list"]);
    succeed(
        shell.arg("SELECT 'PRAGMA user_version=' || user_version || ';' FROM pragma_user_version"),
    )
}

/// Plays the jailer for one more run, and gives the packet that asks for its jail.
fn request_to_the_jailer(lab: &Lab) -> Vec<u8> {
    const RUN: [u8; 4] = 1u32.to_le_bytes();
    const ALLOWED: [u8; 4] = 0u32.to_le_bytes();
    let node = lab.node();
    lab.server.front.behave();
    node.start();
    lab.settle();
    node.jailer.stop();

    let (family, kind) = (AddressFamily::Unix, SockType::SeqPacket);
    let listener = socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, None).unwrap();
    socket::bind(listener.as_raw_fd(), &UnixAddr::new(&node.jailer.socket).unwrap()).unwrap();
    fs::set_permissions(&node.jailer.socket, fs::Permissions::from_mode(0o666)).unwrap();
    socket::listen(&listener, Backlog::MAXCONN).unwrap();
    let script = "trap 'exit 7' TERM; echo $(id -un) $GREETING > said; cat said; sleep 600 & wait";
    let order = Order::shell(script).with("process.env.GREETING", "hello");
    lab.admin().posts_run(order.with("sandbox.capabilities", json!(["CAP_CHOWN"])));
    loop {
        let peer = socket::accept4(&listener, SockFlag::SOCK_CLOEXEC).unwrap();
        let mut packet = vec![0; 1 << 17];
        let length = socket::recv(peer.as_raw_fd(), &mut packet, MsgFlags::empty()).unwrap();
        packet.truncate(length);
        if packet.get(4..8) == Some(&RUN) {
            return packet;
        }
        let _ = socket::send(peer.as_raw_fd(), &ALLOWED, MsgFlags::MSG_NOSIGNAL);
    }
}
