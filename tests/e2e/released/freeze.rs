//! Makes `tests/released/NAME/` from what the binaries under test leave on disk.

use std::fs;
use std::process::Command;

use ocx_tests::pool::Worker;
use ocx_tests::{
    Mishap, Order, Registry, Run, Setup, binaries, files_below, fossil, install_binaries_from,
    json, succeed, with_mounts_of_its_own,
};

use super::*;
use crate::client::shell::Shell;

#[test]
#[ignore = "WRITES INTO THE CHECKOUT, SO IT RUNS ONLY ON DEMAND: tests/run freeze NAME"]
fn a_release() {
    let Some(name) = set_by("freeze NAME", "OCX_FREEZE") else { return };
    let to = frozen(&name);
    assert!(!to.exists(), "{} exists, and a frozen release never changes", to.display());
    with_mounts_of_its_own(|| {
        let registry = Registry::plain();
        let web = Site::reserve();
        let metrics = Site::reserve();
        let pooled = Pooled::start_engines(|setup| {
            let setup = with_most_keys(setup, &registry);
            setup.table("web", &web.listen()).table("metrics", &metrics.listen())
        });
        let lab = &pooled.lab;
        let node = lab.node();
        start_in_place(&pooled);
        let login = log_in(lab);
        freeze_checks::leave_ended(lab, &registry);
        let workspaces = leave_runs_in_every_state(&pooled);

        fs::create_dir(&to).unwrap();
        let addresses = addresses(&pooled, &web, &metrics);
        let write = |name: &str, mut text: String| {
            for address in &addresses {
                text = text.replace(&address.in_lab, address.frozen);
            }
            fs::write(to.join(name), text).unwrap();
        };
        write("login.json", login);
        for name in ["node.toml", "jailer.toml"] {
            write(name, fs::read_to_string(node.config.with_file_name(name)).unwrap());
        }
        fs::write(to.join("store.sql"), dump(lab, &node.state.join("ocx.db"))).unwrap();
        lab.server.execute(
            "UPDATE user SET cexpire = julianday('9999-01-01') WHERE cookie IS NOT NULL;
             DELETE FROM config WHERE name GLOB 'baseurl:*'; DELETE FROM accesslog",
        );
        fs::write(to.join("server.sql"), dump(lab, &lab.server.repository())).unwrap();
        let mut tops = workspaces;
        tops.extend(["runs", "work/.images", "work/.caches"].map(|name| node.state.join(name)));
        let entries = tops.iter().flat_map(|top| [vec![top.clone()], files_below(top)].concat());
        // The node copies `ocx2` for images again.
        let tools = node.root().join(".images/.tools");
        state::save(&node.state, entries.filter(|entry| !entry.starts_with(&tools)), &to);
    });
}

fn with_most_keys(setup: Setup, registry: &Registry) -> Setup {
    let node = r#"always_read_only = ["/etc/alternatives", "/etc/ld.so.cache"]
        unconfined = false
        max_processes = 2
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
        cache_branches = ["trunk", "passed", "trusted", "live"]"#;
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
    setup
        .network()
        .node(node)
        .policy(policy)
        .user("builder", user)
        .table("project.demo.user.builder.service.model", service)
        .user("builder", &format!("images = ['{}/*']", registry.host()))
        .table("project.demo.ci", "publish = 'releases/'")
        // An image's age is read from the calendar, which no test can set back.
        .table("images", "rebuild = '87000h'")
        .table("workers", "lost_after = '5s'")
        .table("limits.default", "wall = '1h'")
        .table("limits.max", "wall = '24h'")
        .table("web", "url = 'https://ci.example.org'\ntoken_file = 'token'")
}

fn start_in_place(pooled: &Pooled) {
    let lab = &pooled.lab;
    let node = lab.node();
    show_in_place(lab);
    for file in [&node.config, &node.jailer.policy] {
        let text = fs::read_to_string(file).unwrap();
        fs::write(file, text.replace(lab.dir().to_str().unwrap(), PLACE)).unwrap();
    }
    node.private_file("token", TOKEN);
    install_binaries_from(&binaries(), &node.release);
    pooled.start_jailers();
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
fn leave_runs_in_every_state(pooled: &Pooled) -> Vec<PathBuf> {
    let lab = &pooled.lab;
    let node = lab.node();
    let alice = lab.user("alice");
    let workspace = |run: &Run| node.root().join("builder").join(run.id());
    let wait_until_it_holds = |workspace: &Path| {
        lab.wait_for("`hold`", || workspace.join("holding.mark").exists().then_some(()));
    };
    let let_go = |workspace: &Path| fs::write(workspace.join("released"), "").unwrap();

    let ended = order(ENDED, "echo long ago; echo kept > kept.txt; exit 3");
    alice.posts_run(ended.with("process.keep.files", json!(["kept.txt"]))).wait_for_end();
    assert_eq!(lab.admin().posts_run(counting_in_a_cache()).output(), "1\n");

    let session = order(SESSION, "echo x >> turns; echo turn $(wc -l < turns); tail -n 1");
    let session =
        alice.posts_run(session.with("process.session", true).with("process.hears", ["*"]));
    session.wait_for_stdout("turn 1");
    node.wait_for_phase(session.id(), "idle");

    let live_job = freeze_checks::leave_live(lab);
    freeze_checks::leave_pooled(pooled);

    let unsent = alice.posts_run(order(UNSENT, "hold; echo not sent yet")).holding();
    let outliving = order(OUTLIVING, "echo before; hold; echo after $TOKEN >&2; exit 7")
        .with("sandbox.ends_with_node", false)
        .with("process.secrets", json!(["TOKEN"]));
    // Bob has had no slot yet, so he gets the next one.
    let outliving = lab.user("bob").posts_run(outliving);
    outliving.wait_for_message("queued");
    let queued = alice.posts_run(order(QUEUED, "cat BRANCH").in_checkout_of("dev"));
    queued.wait_for_message("queued");
    freeze_checks::leave_queued(lab);

    lab.server.front.misbehave(Mishap::BadGateway, "\npush ", usize::MAX);
    let_go(&workspace(&unsent));
    wait_until_it_holds(&workspace(&outliving));
    assert_eq!(crate::pipelines::runs_of(lab, "patient")[0]["phase"], "queued");
    node.crash();
    let_go(&workspace(&outliving));
    let_go(&live_job.join("home"));
    pooled.arm.workers().iter().for_each(Worker::kill);
    let jailers = pooled.hosts.each_ref().map(|host| host.jailer.process());
    lab.wait_for("every keeper and jail to go", || {
        node.workers().iter().all(|process| jailers.contains(process)).then_some(())
    });
    assert!(!unsent.has("ended") && !outliving.has("started") && !queued.has("started"));
    let copies = node.root().join(".copies").join(live_job.file_name().unwrap());
    vec![workspace(&session), workspace(&outliving), live_job, copies]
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
