//! `ocx-node doctor`: each check passes on a sound node, and fails with its fix on a broken one.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ocx_tests::{Lab, Order, Said, files_below, fossil};

const SERVICE: &str = r#"url = "https://model.test"
header = "x-api-key"
key_file = "model.key"
ca_file = "/nonexistent/ca.pem""#;

fn idle() -> Lab {
    Lab::setup().start_all_but_nodes()
}

/// As under sudo.
pub fn doctor(lab: &Lab) -> Said {
    Said::by(lab.node().command(0).arg("doctor"))
}

/// In a mount namespace of its own, in which `text` stands in for the sysctl `name`.
fn doctor_with_sysctl(lab: &Lab, name: &str, text: &str) -> Said {
    let node = lab.node();
    let stand_in = lab.dir().join("sysctl");
    fs::write(&stand_in, text).unwrap();
    set_mode(&stand_in, 0o644);
    let script = r#"mount -n --bind "$0" "/proc/sys/$1" && exec "$2" --config "$3" doctor"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "--propagation", "private", "sh", "-c", script]);
    Said::by(command.arg(stand_in).arg(name).arg(node.release.join("ocx-node")).arg(&node.config))
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn edit(file: &Path, from: &str, to: &str) {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains(from), "no {from:?} in {text}");
    fs::write(file, text.replace(from, to)).unwrap();
}

/// Requires a line that starts with `start` and holds `words`, and the exit code that goes with it.
#[track_caller]
pub fn assert_line(said: &Said, start: &str, words: &[&str]) {
    let line = said.text.lines().find(|line| line.starts_with(&format!("{start}: ")));
    let line = line.unwrap_or_else(|| panic!("no {start:?} in:\n{}", said.text));
    assert!(words.iter().all(|word| line.contains(word)), "{line}");
    assert_eq!(line.contains(". Fix: "), !start.starts_with("ok"), "{line}");
    assert_eq!(said.code, Some(start.starts_with("FAIL").into()), "{}", said.text);
}

#[test]
fn a_sound_node_passes_as_root_and_as_its_user_and_nothing_is_left() {
    let lab = idle();
    for uid in [0, lab.node().uid] {
        let said = Said::by(lab.node().command(uid).arg("doctor"));

        for check in ["kernel", "jailer", "id mapping", "demo receipts", "demo mirror"] {
            assert_line(&said, &format!("ok    {check}"), &[]);
        }
        assert_line(&said, "ok    cc in a jail", &["built"]);
        assert_line(&said, "warn  limits", &["memory", "inactive"]);
        assert_line(&said, "warn  demo DNS and certificates in a jail", &["policy"]);
        assert_line(&said, "warn  node", &["not running"]);
        assert_eq!(files_below(&lab.node().state), [] as [&Path; 0]);
    }
    let syncs = lab.server.front.requests().iter().filter(|it| it.contains("/xfer")).count();
    assert_eq!(syncs, 6);
}

#[test]
fn a_running_node_and_its_run_are_not_disturbed() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("hold; echo done")).holding();

    assert_line(&doctor(&lab), "ok    node", &["1 of 4"]);
    let owner = |file: &Path| file.symlink_metadata().ok().map(|it| it.uid());
    assert!(files_below(&lab.node().state).iter().all(|file| owner(file) != Some(0)));
    run.release();
    assert_eq!(run.output(), "done\n");

    lab.node().operator(&["drain"]);
    assert_line(&doctor(&lab), "warn  node", &["drain --resume"]);
}

#[test]
fn an_interrupted_doctor_leaves_nothing() {
    let lab = idle();
    lab.stand_in("/usr/local/bin/touch", "#!/bin/sh\n: >\"$1\"; exec sleep 600\n", 0o755);
    let mut doctor = lab
        .node()
        .command(0)
        .arg("doctor")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    lab.wait_for("a trial jail", || {
        files_below(&lab.node().state).into_iter().find(|file| file.ends_with("made"))
    });
    kill(Pid::from_raw(doctor.id().cast_signed()), Signal::SIGINT).unwrap();

    assert_eq!(doctor.wait().unwrap().code(), Some(1));
    assert_eq!(files_below(&lab.node().state), [] as [&Path; 0]);
}

#[test]
fn a_configuration_that_is_wrong_hidden_or_open_to_all_fails() {
    let lab = idle();
    let config = &lab.node().config;
    set_mode(config, 0o600);
    assert_line(&doctor(&lab), "FAIL  configuration", &["Permission denied"]);
    set_mode(config, 0o666);
    assert_line(&doctor(&lab), "FAIL  configuration", &["chmod o-w"]);
    edit(config, "poll", "pole");
    assert_line(&doctor(&lab), "FAIL  configuration", &["node.toml:", "pole"]);
}

#[test]
fn a_kernel_that_lacks_what_jails_need_fails() {
    let lab = idle();
    for (name, text, fix) in [
        ("kernel/osrelease", "5.15.0-91-generic\n", "6.1 or later"),
        ("user/max_user_namespaces", "0\n", "sysctl user.max_user_namespaces="),
        ("kernel/seccomp/actions_avail", "", "CONFIG_SECCOMP_FILTER"),
    ] {
        assert_line(&doctor_with_sysctl(&lab, name, text), "FAIL  kernel", &[fix]);
    }
}

#[test]
fn a_state_that_is_not_the_nodes_fails() {
    let lab = idle();
    fs::write(lab.node().state.join("ocx.db"), "").unwrap();
    assert_line(&doctor(&lab), "FAIL  state", &["uid 0 owns", "chown -R"]);
    fs::remove_dir_all(&lab.node().state).unwrap();
    assert_line(&doctor(&lab), "FAIL  state", &["install -d"]);
}

#[test]
fn a_full_disk_a_missing_ocx2_and_an_old_fossil_each_fail() {
    let lab = Lab::setup().node(r#"min_free_disk = "1000TiB""#).start_all_but_nodes();
    fs::remove_file(lab.node().release.join("ocx2")).unwrap();
    let old =
        lab.stand_in("/usr/local/fossil", "#!/bin/sh\necho This is fossil version 2.9\n", 0o755);
    set_mode(&lab.dir().join("stand-ins"), 0o755);
    edit(&lab.node().config, fossil().to_str().unwrap(), old.to_str().unwrap());

    let said = doctor(&lab);
    assert_line(&said, "FAIL  disk", &["min_free_disk"]);
    assert_line(&said, "FAIL  release", &["install -D"]);
    assert_line(&said, "FAIL  fossil", &["2.9", "2.21"]);
}

#[test]
fn a_password_file_that_is_open_closed_or_empty_fails() {
    let lab = idle();
    let file = &lab.node().password_file;
    set_mode(file, 0o644);
    assert_line(&doctor(&lab), "FAIL  demo password", &["every user", "chmod 600"]);
    lab.node().set_password("");
    assert_line(&doctor(&lab), "FAIL  demo password", &["empty"]);
    lab.node().set_password("password-of-lab-1");
    chown(file, Some(0), Some(0)).unwrap();
    assert_line(&doctor(&lab), "FAIL  demo password", &["Permission denied", "chown"]);

    edit(&lab.node().config, file.to_str().unwrap(), "password");
    let said = doctor(&lab);
    assert_line(&said, "warn  demo password", &["LoadCredential"]);
    assert_line(&said, "ok    demo login", &[]);
}

#[test]
fn secrets_and_keys_are_checked_and_listed_but_never_shown() {
    let lab = Lab::setup()
        .user("builder", "secrets.TOKEN = \"password\"\nallow_hosts = [\"example.test:443\"]")
        .table("project.demo.user.builder.service.model", SERVICE)
        .table("web", "listen = \"127.0.0.1:1\"\ntoken_file = \"web.token\"")
        .start_all_but_nodes();
    let said = doctor(&lab);
    said.assert_failed(&["ok    demo secret TOKEN of builder"]);
    assert_line(&said, "FAIL  web token", &["web.token"]);
    assert_line(&said, "FAIL  demo key model of builder", &["model.key", "No such file"]);
    assert_line(&said, "FAIL  project.demo.user.builder.service.model", &["ca_file"]);

    let rights = Said::by(lab.node().command(0).args(["doctor", "--user", "alice"]));
    rights.assert_succeeded(&[
        "the secret TOKEN",
        "may push",
        "the service model",
        "example.test:443",
    ]);
    assert!(!(said.text + &rights.text).contains("password-of-"));
}

#[test]
fn a_jailer_that_is_down_or_serves_another_user_fails() {
    let lab = Lab::setup().policy("coordinator_user = 60599").start_all_but_nodes();
    assert_line(&doctor(&lab), "FAIL  jailer", &["60599", "coordinator_user"]);
    lab.node().jailer.stop();
    let said = doctor(&lab);
    assert_line(&said, "FAIL  jailer", &["ocx-jailer.socket"]);
    said.assert_failed(&["skip  trial jails", "ok    demo login"]);
}

#[test]
fn each_difference_between_policy_and_configuration_fails() {
    let lab = Lab::setup()
        .policy("workspaces = \"/var/empty\"\nread_only = [\"/usr\"]\nmax_seconds = 3600")
        .user("builder", "network = true\nhomes = [\"/root/.tool\"]")
        .start_all_but_nodes();
    let wrapper = format!("#!/bin/sh\nexec {} \"$@\"\n", fossil().display());
    let wrapper = lab.stand_in("/usr/local/own/bin/fossil", &wrapper, 0o755);
    set_mode(&lab.dir().join("stand-ins"), 0o755);
    edit(&lab.node().config, fossil().to_str().unwrap(), wrapper.to_str().unwrap());

    let said = doctor(&lab);
    assert_line(&said, "FAIL  policy workspaces", &["/var/empty", "state/work\""]);
    assert_line(&said, "FAIL  policy system", &["add \"/bin\" to read_only"]);
    assert_line(&said, "FAIL  policy always_read_only", &["/etc/alternatives"]);
    assert_line(&said, "FAIL  policy release", &[lab.node().release.to_str().unwrap()]);
    assert_line(&said, "FAIL  policy fossil", &["/own\" to read_only"]);
    assert_line(&said, "FAIL  policy homes", &["/root/.tool", "project.demo.user.builder"]);
    assert_line(&said, "FAIL  policy network", &["set network = true"]);
    assert_line(&said, "FAIL  policy time", &["limits.max.wall", "max_seconds to 86430"]);
}

#[test]
fn a_state_whose_file_system_cannot_be_id_mapped_fails() {
    let lab = Lab::setup().start_all_but_nodes();
    let node = lab.node();
    node.jailer.stop();
    // The jailer and the doctor share a ramfs, and end with their namespaces.
    let script = r#"mount -n -t ramfs none "$0" && chown "$1:$1" "$0" && mkfifo "$0/log" || exit 9
        "$2/ocx-jailer" --policy "${3%/*}/jailer.toml" --listen "$4" 2>"$0/log" &
        exec 3<"$0/log"; until [ "${line#*: ready}" != "$line" ]; do read -r line <&3 || exit 9; done
        "$2/ocx-node" --config "$3" doctor"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script]);
    command.arg(&node.state).arg(node.uid.to_string());
    let said = Said::by(command.args([&node.release, &node.config, &node.jailer.socket]));

    assert_line(&said, "FAIL  id mapping", &["id-mapped", "ext4"]);
    said.assert_failed(&["ok    jail: "]);
}

#[test]
fn programs_that_fail_in_a_jail_fail() {
    let lab = idle();
    let broken = "#!/bin/sh\necho out of order; exit 1\n";
    lab.stand_in("/usr/local/bin/cc", broken, 0o755);
    let ocx2 = lab.node().release.join("ocx2");
    fs::remove_file(&ocx2).unwrap();
    fs::write(&ocx2, "").unwrap();
    let said = doctor(&lab);
    assert_line(&said, "FAIL  cc in a jail", &["out of order"]);
    assert_line(&said, "FAIL  ocx2 in a jail", &["let every user run"]);
    fs::write(&ocx2, "#!/bin/sh\necho ocx2 0.1.0\n").unwrap();
    fs::set_permissions(&ocx2, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    assert_line(&doctor(&lab), "FAIL  ocx2 in a jail", &["0.1.0", env!("CARGO_PKG_VERSION")]);

    lab.stand_in("/usr/local/bin/true", broken, 0o755);
    assert_line(&doctor(&lab), "FAIL  jail", &["out of order"]);
}

#[test]
fn a_fossil_that_needs_more_than_its_prefix_fails_in_a_jail() {
    let lab = idle();
    let wrapper = lab.node().release.join("own/bin/fossil");
    let needed = &lab.node().config;
    let script = format!("#!/bin/sh\nls {needed:?} >/dev/null && exec {:?} \"$@\"\n", fossil());
    let source = lab.stand_in("/usr/local/wrapper", &script, 0o755);
    Said::by(Command::new("install").arg("-D").args([&source, &wrapper])).assert_succeeded(&[]);
    edit(needed, fossil().to_str().unwrap(), wrapper.to_str().unwrap());

    assert_line(&doctor(&lab), "FAIL  fossil in a jail", &["No such file"]);
}

#[test]
fn without_the_alternatives_a_jail_cannot_find_the_hosts_cc() {
    if !fs::read_link("/usr/bin/cc").is_ok_and(|it| it.starts_with("/etc/alternatives")) {
        return eprintln!("skipped: this host's cc is no alternative");
    }
    let lab = Lab::setup().node("always_read_only = []").start_all_but_nodes();
    assert_line(&doctor(&lab), "FAIL  cc in a jail", &["cannot find it", "always_read_only"]);
}

#[test]
fn dns_and_certificates_are_tried_in_a_jail_that_has_the_network() {
    let lab = Lab::setup().https().network().start_all_but_nodes();
    let said = doctor(&lab);
    assert_line(&said, "ok    demo DNS in a jail", &["localhost"]);
    assert_line(&said, "ok    demo certificates in a jail", &["ca_file"]);

    lab.stand_in("/usr/local/bin/getent", "#!/bin/sh\nexit 2\n", 0o755);
    assert_line(&doctor(&lab), "FAIL  demo DNS in a jail", &["localhost", "/etc/hosts"]);
    edit(&lab.node().config, "network = true", "");
    assert_line(&doctor(&lab), "warn  demo DNS in a jail", &["localhost"]);
}

#[test]
fn a_certificate_that_only_the_nodes_own_client_accepts_fails() {
    let lab = Lab::setup().https().network().start_all_but_nodes();
    edit(&lab.node().config, "https://localhost", "https://127.0.0.1");
    let said = doctor(&lab);
    assert_line(&said, "FAIL  demo mirror", &["by name only"]);
    assert_line(&said, "FAIL  demo certificates in a jail", &["host name"]);
    said.assert_failed(&["ok    demo login"]);

    edit(&lab.node().config, "ca_file", "#ca_file");
    assert_line(&doctor(&lab), "FAIL  demo server", &["certificate", "ca_file"]);
}

#[test]
fn a_server_that_is_down_or_treats_loopback_as_setup_fails() {
    let lab = idle();
    lab.server.stop();
    assert_line(&doctor(&lab), "FAIL  demo server", &["start the server"]);
    lab.server.start_with(&["--localauth"]);
    assert_line(&doctor(&lab), "FAIL  demo strangers", &["--localauth"]);
}

#[test]
fn a_login_with_a_wrong_password_or_without_admin_fails() {
    let lab = idle();
    lab.server.execute("UPDATE user SET cap = 'gio' WHERE login = 'lab-1'");
    assert_line(&doctor(&lab), "FAIL  demo login", &["capability `a`"]);
    lab.node().set_password("hunter2 ");
    let said = doctor(&lab);
    assert_line(
        &said,
        "FAIL  demo login",
        &[lab.node().password_file.to_str().unwrap(), "white space"],
    );
    assert!(!said.text.contains("hunter2"));
    edit(&lab.node().config, &lab.server.url(), &format!("{}/index", lab.server.url()));
    assert_line(&doctor(&lab), "FAIL  demo login", &["no page such as"]);
}

#[test]
fn users_are_compared_with_the_servers() {
    let lab = idle();
    edit(&lab.node().config, "alice", "alicia");
    assert_line(&doctor(&lab), "warn  demo users", &["alicia", "started_by"]);
    edit(&lab.node().config, "builder", "bricklayer");
    assert_line(&doctor(&lab), "warn  demo users", &["--user bricklayer"]);
    edit(&lab.node().config, "bricklayer", "ada");
    assert_line(&doctor(&lab), "FAIL  demo users", &["ada holds admin"]);
}

#[test]
fn an_old_server_a_wrong_clock_and_missing_receipts_each_fail() {
    let lab = idle();
    lab.server.front.rewrite(|text| {
        text.replace("server-version 2", "server-version 1")
            .replace("# timestamp 20", "# timestamp 21")
            .replace("Received on", "Seen on")
    });
    let said = doctor(&lab);
    assert_line(&said, "FAIL  demo version", &["Fossil 1.", "2.21"]);
    assert_line(&said, "FAIL  demo clock", &["ahead of"]);
    assert_line(&said, "FAIL  demo receipts", &["who sent"]);

    lab.server.front.rewrite(|text| text.replace("# timestamp", "#"));
    assert_line(&doctor(&lab), "FAIL  demo sync", &["/xfer"]);
}

#[test]
fn it_says_what_a_login_may_make_the_node_do() {
    let lab = Lab::setup()
        .node("unconfined = true")
        .user("builder", "network = true\nhomes = [\"/root/.tool\"]\nsteered_by = [\"bob\"]")
        .start_all_but_nodes();
    let rights = |login| Said::by(lab.node().command(0).args(["doctor", "--user", login]));

    rights("ada").assert_succeeded(&[
        "may start runs as builder",
        "any run",
        "may start runs with no",
    ]);
    rights("alice").assert_succeeded(&[
        "may start runs as builder",
        "/root/.tool",
        "may not steer",
    ]);
    rights("bob").assert_succeeded(&["may not start runs as", "may steer", "host's network"]);
    let carol = rights("carol");
    carol.assert_succeeded(&[
        "may not start runs as",
        "may not steer",
        "may not start runs with no",
    ]);
    assert!(!carol.text.contains("can use"), "{}", carol.text);
    rights("lab-1").assert_succeeded(&["may order nothing"]);
    rights("Alice").assert_failed(&["no login Alice"]);
}

#[test]
fn the_jailers_warnings_are_passed_on() {
    let lab = idle();
    let jailer = &lab.node().jailer;
    assert_line(&doctor(&lab), "ok    jailer's own checks", &["up to date"]);
    edit(&jailer.policy, "workspaces =", "capabilities = ['CAP_SYS_ADMIN']\nworkspaces =");
    assert_line(&doctor(&lab), "warn  jailer's own checks", &["stale", "policy has changed"]);
    jailer.stop();
    jailer.start();
    assert_line(&doctor(&lab), "warn  jailer's own checks", &["CAP_SYS_ADMIN", "Fix: remove it"]);
}
