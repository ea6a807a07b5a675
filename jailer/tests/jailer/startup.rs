//! The command line, the policy file and the socket.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::{Signal::SIGUSR1, kill};
use nix::unistd::Pid;
use ocx_protocol::wire::{Home, Reply, Signal, Status};

use crate::lab::{JAILER, Lab, NODE, children, ended, until};

/// Runs the jailer to its end, and returns its exit code and all that it wrote.
fn jailer(lab: &Lab, arguments: &[&str]) -> (i32, String) {
    let output = lab.command(&[&[JAILER], arguments].concat()).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[track_caller]
fn assert_says(lab: &Lab, arguments: &[&str], code: i32, words: &[&str]) {
    let (found, text) = jailer(lab, arguments);
    assert!(
        found == code && words.iter().all(|words| text.contains(&lab.path(words))),
        "{found}: {text}"
    );
}

const CHECK: &[&str] = &["--policy", "@/policy.toml", "--check"];
const LISTEN: &[&str] = &["--policy", "@/policy.toml", "--listen", "@/socket"];

#[test]
fn the_command_line_explains_itself() {
    let lab = Lab::unstarted("");
    assert_says(&lab, &["--help"], 0, &["Usage: ocx-jailer --policy FILE"]);
    assert_says(&lab, &["--version"], 0, &[env!("CARGO_PKG_VERSION")]);
    assert_says(&lab, &[], 2, &["--policy is required", "Usage"]);
    assert_says(&lab, &["--policy"], 2, &["lacks its value"]);
    assert_says(&lab, &["--lisen"], 2, &["\"--lisen\" is not an option"]);
    assert_says(&lab, &CHECK[..2], 1, &["no socket"]);
    assert_says(&lab, &[LISTEN, &["--check"]].concat(), 0, &["valid"]);
    assert!(!fs::exists(lab.path("@/socket")).unwrap());
    let script =
        format!("cp {JAILER} @/jailer; setpriv --reuid={NODE} @/jailer {}", LISTEN.join(" "));
    assert!(lab.outside(&script).contains("start the jailer as root"));
}

#[test]
fn policy_errors_name_file_line_and_key() {
    for (line, words) in [
        ("netwrok = true", "unknown field `netwrok`"),
        ("network = 'yes'", "expected a boolean"),
        ("max_jails = 0", "nonzero"),
        ("homes = ['/root/../etc']", "not a plain path"),
        ("capabilities = ['CAP_FLY']", "no capability"),
        ("network = ", "network ="),
    ] {
        let key = line.split(' ').next().unwrap();
        assert_says(&Lab::unstarted(line), CHECK, 1, &["@/policy.toml, line 4", key, words]);
    }
    let lab = Lab::unstarted("");
    for (user, words) in
        [("'root'", "ordinary user"), ("'no such user'", "no user"), ("-1", "a uid")]
    {
        lab.file(
            "@/policy.toml",
            &format!("workspaces = '/w'\ncoordinator_user = {user}"),
            0,
            0o644,
        );
        assert_says(&lab, CHECK, 1, &["line 2", "coordinator_user", words]);
    }
    lab.file("@/policy.toml", "coordinator_user = 'nobody'", 0, 0o644);
    assert_says(&lab, CHECK, 1, &["missing field `workspaces`"]);
    assert_says(&lab, &["--policy", "@/absent"], 1, &["@/absent", "No such file"]);
}

#[test]
fn only_root_may_own_or_write_the_policy() {
    let lab = Lab::unstarted("");
    for (owner, mode) in [(NODE, 0o644), (0, 0o664), (0, 0o646)] {
        lab.own("@/policy.toml", owner, mode);
        let found = format!("owner uid {owner} and mode {mode:04o}");
        assert_says(&lab, LISTEN, 1, &[&found, "owned by root (uid 0) and writable by root alone"]);
    }
    lab.own("@/policy.toml", 0, 0o600);
    assert_says(&lab, CHECK, 0, &["valid"]);
}

#[test]
fn the_range_of_host_ids_must_be_free() {
    for first in [1000, u32::MAX] {
        let lab = Lab::unstarted(&format!("first_host_id = {first}"));
        assert_says(&lab, CHECK, 1, &["first_host_id", "between 65536 and"]);
    }
    let lab = Lab::unstarted("");
    lab.directory("@/etc", 0, 0o755);
    let check =
        format!("unshare -m sh -c 'mount --bind @/etc /etc; exec {JAILER} {}'", CHECK.join(" "));
    for (file, clashing, clear) in [
        ("passwd", "eve:x:2100000005:1::/:/bin/sh", "eve:x:2104194304:1::/:/bin/sh"),
        ("group", "eve:x:2104194303:", "eve:x:2099999999:"),
        ("subuid", "eve:2099999990:11", "eve:2099999990:10"),
    ] {
        lab.file(&format!("@/etc/{file}"), clashing, 0, 0o644);
        assert!(lab.outside(&check).contains(&format!("those of eve in /etc/{file}")));
        lab.file(&format!("@/etc/{file}"), clear, 0, 0o644);
        assert!(lab.outside(&check).contains("valid"));
    }
}

#[test]
fn a_stale_socket_is_replaced_and_a_live_one_is_not() {
    let mut lab = Lab::new("");
    let socket = fs::metadata(lab.path("@/socket")).unwrap();
    assert_eq!((socket.uid(), socket.mode() & 0o777), (NODE, 0o600));
    assert_says(&lab, LISTEN, 1, &["another process listens there"]);
    assert_says(&lab, &[&LISTEN[..3], &["@/policy.toml"]].concat(), 1, &["not a socket"]);

    // A jail outlives its listener, and does not keep the socket in use.
    let running = lab.run(&lab.jail("cat; echo still here"));
    until("only its supervisor is left", || lab.supervisors().len() == 1);
    lab.stop();
    lab.start(&[]);
    assert!(matches!(lab.check(&lab.jail("")), Reply::Allowed { .. }));
    assert_eq!(running.finish(), ("still here\n".into(), ended(Status::Exited(0))));
}

#[test]
fn a_jailer_that_is_told_to_retire_serves_on_until_its_last_jail_has_ended() {
    let mut lab = Lab::new("");
    let running = lab.run(&lab.jail("cat; echo still here"));
    let listener = Pid::from_raw(lab.jailer.as_ref().unwrap().id().cast_signed());
    kill(listener, SIGUSR1).unwrap();
    assert_eq!(lab.inside("echo served"), "served\n");
    assert_eq!(lab.jailer.as_mut().unwrap().try_wait().unwrap(), None);

    assert_eq!(running.finish(), ("still here\n".into(), ended(Status::Exited(0))));
    until("it has retired", || lab.jailer.as_mut().unwrap().try_wait().unwrap().is_some());
    assert!(lab.jailer.take().unwrap().wait().unwrap().success());
}

#[test]
fn a_cgroup_that_was_not_delegated_is_left_alone() {
    let lab = Lab::new("");
    assert!(lab.log().contains("warning: memory, pids and cpus cannot be limited, because "));
    let _running = lab.run(&lab.jail("cat"));
    let init = children(lab.supervisors()[0])[0];
    let cgroups = |pid| fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    assert_eq!(cgroups(init), cgroups(std::process::id()));
}

#[test]
fn the_socket_may_come_from_systemd() {
    for (kind, works) in [(libc::SOCK_SEQPACKET, true), (libc::SOCK_STREAM, false)] {
        let mut lab = Lab::unstarted("");
        lab.spawn(&[
            "@/shown/probe",
            "--activate",
            &kind.to_string(),
            "@/socket",
            JAILER,
            CHECK[0],
            CHECK[1],
        ]);
        until("the jailer has spoken", || {
            ["ready\n", "=no\n"].iter().any(|end| lab.log().ends_with(end))
        });
        if works {
            assert_eq!(lab.inside("ls /proc/$$/fd; env | grep -c LISTEN; true"), "0\n1\n2\n0\n");
        } else {
            assert!(lab.log().contains("ListenSequentialPacket"), "{}", lab.log());
        }
    }
}

fn packaged(name: &str) -> String {
    fs::read_to_string(format!("{}/../packaging/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_packaged_policy_is_valid_with_and_without_its_commented_defaults() {
    let lab = Lab::unstarted("");
    let policy = packaged("jailer.toml").replace("\"ocx\"", "\"nobody\"");
    let uncommented = ["max_", "first_", "tmp_"].iter().fold(policy.clone(), |policy, key| {
        policy.replace(&format!("\n#{key}"), &format!("\n{key}"))
    });
    assert_ne!(policy, uncommented);
    for policy in [policy, uncommented] {
        lab.file("@/policy.toml", &policy, 0, 0o644);
        assert_says(&lab, CHECK, 0, &["valid"]);
    }
}

#[test]
fn the_packaged_units_capabilities_are_enough() {
    let unit = packaged("ocx-jailer.service");
    let names = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let set = format!(
        "--bounding-set=-all,{}",
        names.replace("CAP_", "+").replace(' ', ",").to_lowercase()
    );
    let mut lab = Lab::unstarted("homes = ['@/policy.toml']\ncapabilities = ['CAP_CHOWN']");
    lab.start(&["setpriv", "--no-new-privs", &set]);
    let mut jail = lab.jail("probe read=/home read=file loopback=0; exec sleep 600");
    jail.homes.push(Home { source: lab.path("@/policy.toml"), at: "/home".into() });
    jail.files.push(lab.text("@/work/run/file", ""));
    jail.read_only.push("/usr/bin".into());
    jail.capabilities.push("CAP_CHOWN".into());
    let mut running = lab.run(&jail);
    assert_eq!(running.line(), "ok ok ok");
    running.client.signal(Signal::Kill);
    assert_eq!(running.finish().1, ended(Status::Signaled(libc::SIGKILL)));
}
