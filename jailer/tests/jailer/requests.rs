//! What a compromised coordinator, or a stranger, might send.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use ocx_protocol::wire::{Home, Jail, JailerRequest, Limits, MAX_PACKET, Reply};

use crate::lab::{Lab, NODE, assert_refused, packet, until};

#[test]
fn malformed_packets_are_refused() {
    let lab = Lab::new("");
    let good = packet(JailerRequest::Preflight(lab.jail("")));
    let claim = |length: u64| [&good[..8], &length.to_le_bytes()].concat();
    for (bad, words) in [
        ([&[1, 0, 0, 0], &good[4..]].concat(), "version 1"),
        ([&good[..], &[0]].concat(), "followed by other bytes"),
        ([&good[..4], &[9, 0, 0, 0], &good[8..]].concat(), "malformed"),
        (claim(u64::MAX), "malformed"),
        (claim(1 << 40), "malformed"),
        (vec![], "too few"),
        (vec![1; MAX_PACKET + 1], "131073 bytes"),
    ] {
        assert_refused(&lab.connect().ask(&bad, &[]), "request", words);
    }
    for length in 1..good.len() {
        assert_refused(&lab.connect().ask(&good[..length], &[]), "request", "");
    }
    let mut largest = lab.jail("");
    largest.label.push_str(&"x".repeat(MAX_PACKET - good.len()));
    assert!(matches!(lab.check(&largest), Reply::Allowed { .. }));
}

#[test]
fn no_change_of_one_byte_goes_unanswered() {
    let lab = Lab::new("");
    let good = packet(JailerRequest::Preflight(lab.jail("")));
    for index in 0..good.len() {
        let mut changed = good.clone();
        changed[index] ^= [0x01, 0x80, 0xff][index % 3];
        let reply = lab.connect().ask(&changed, &[]);
        assert!(
            matches!(reply, Reply::Allowed { .. } | Reply::Refused { .. }),
            "{index}: {reply:?}"
        );
    }
}

#[test]
fn only_three_pipes_will_do() {
    let lab = Lab::new("");
    let run = packet(JailerRequest::Run(lab.jail("")));
    let (reader, writer) = std::io::pipe().unwrap();
    let directory = File::open(lab.path("@")).unwrap();
    let socket = UnixStream::pair().unwrap().0;
    let file = File::create(lab.path("@/file")).unwrap();
    let r = reader.as_raw_fd();
    let w = writer.as_raw_fd();
    let directory = directory.as_raw_fd();
    let socket = socket.as_raw_fd();
    let file = file.as_raw_fd();
    let wrong: [&[i32]; 8] = [
        &[],
        &[r, w],
        &[r, w, w, w],
        &[r; 200],
        &[w, r, r],
        &[directory, w, w],
        &[r, socket, w],
        &[r, w, file],
    ];
    for fds in wrong {
        assert_refused(&lab.connect().ask(&run, fds), "request", "descriptors");
    }
    let check = packet(JailerRequest::Preflight(lab.jail("")));
    assert_refused(&lab.connect().ask(&check, &[r, w, w]), "request", "descriptors");
    assert_eq!(lab.connect().ask(&run, &[r, w, w]), Reply::Started);
}

#[test]
fn only_the_coordinator_is_served() {
    let lab = Lab::new("");
    assert_eq!(lab.connect_as(NODE + 1).err(), Some(Errno::EACCES));
    lab.own("@/socket", NODE, 0o666);
    for stranger in [0, NODE + 1] {
        let reply = lab
            .connect_as(stranger)
            .unwrap()
            .ask(&packet(JailerRequest::Preflight(lab.jail(""))), &[]);
        assert_refused(&reply, "request", &format!("called by uid {stranger},"));
    }
    assert!(matches!(lab.check(&lab.jail("")), Reply::Allowed { .. }));
}

#[test]
fn every_path_must_be_plain() {
    let lab = Lab::new("homes = ['@/policy.toml']");
    let long = format!("@/work/{}", "x".repeat(256));
    let paths =
        ["", "usr", "/usr/", "/usr//bin", "/usr/./bin", "@/work/run/../..", "/usr/\0", &long];
    for path in paths.map(|path| lab.path(path)) {
        let usual = || lab.jail("");
        let words = "is not a plain path";
        let home = |source: &str, at: &str| vec![Home { source: lab.path(source), at: at.into() }];
        for (place, jail) in [
            ("read_only[0]", Jail { read_only: vec![path.clone()], ..usual() }),
            ("trees[0]", Jail { trees: vec![lab.tree(&path, "/w", true)], ..usual() }),
            ("trees[0]", Jail { trees: vec![lab.tree("@/work/run", &path, true)], ..usual() }),
            ("homes[0]", Jail { homes: home(&path, "/h"), ..usual() }),
            ("homes[0]", Jail { homes: home("@/policy.toml", &path), ..usual() }),
            ("files[0]", Jail { files: vec![lab.text(&path, "")], ..usual() }),
            ("proc", Jail { proc: Some(path.clone()), ..usual() }),
            ("dev", Jail { dev: Some(path.clone()), ..usual() }),
            ("tmp", Jail { tmp: Some(path.clone()), ..usual() }),
            ("cwd", Jail { cwd: path.clone(), ..usual() }),
        ] {
            lab.refuses(&jail, place, words);
        }
    }
    lab.refuses(&Jail { tmp: Some("/".into()), ..lab.jail("") }, "tmp", "below \"/\"");
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    let lab = Lab::new("");
    let usual = || lab.jail("");
    let none = Limits::default();
    for (place, limits) in [
        ("limits.memory", Limits { memory: Some(1 << 30), ..none }),
        ("limits.pids", Limits { pids: Some(100), ..none }),
        ("limits.millicpus", Limits { millicpus: Some(500), ..none }),
    ] {
        lab.refuses(&Jail { limits, ..usual() }, place, "no delegated cgroup");
    }
    lab.refuses(&Jail { uid: u32::MAX, ..usual() }, "uid", "not an id");
    lab.refuses(&Jail { gid: u32::MAX, ..usual() }, "gid", "not an id");
    lab.refuses(&Jail { command: vec![], ..usual() }, "command", "no program");
    lab.refuses(&lab.jail("a\0b"), "command[2]", "NUL");
    lab.refuses(&Jail { env: vec!["A=1".into(), "=2".into()], ..usual() }, "env[1]", "NAME=value");
    let files = |count| (0..count).map(|number| lab.text(&format!("/f/{number}"), "")).collect();
    lab.refuses(&Jail { files: files(1000), ..usual() }, "request", "mounts");
    assert_eq!(lab.output(&Jail { files: files(900), ..lab.jail("ls /f | wc -l") }), "900\n");
}

#[test]
fn silent_peers_are_bounded_and_timed_out() {
    let lab = Lab::new("max_jails = 1");
    let silent: Vec<_> = (0..17).map(|_| lab.connect()).collect();
    // This one waits for a supervisor, so it is answered only after a silent peer has been.
    assert!(matches!(lab.check(&lab.jail("")), Reply::Allowed { .. }));
    assert!(lab.audit().lines().next().unwrap().contains("nothing came"), "{}", lab.log());
    for client in silent {
        assert_refused(&client.reply().unwrap(), "request", "nothing came");
    }
    until("all are reaped", || lab.supervisors().is_empty());
}

#[test]
fn each_request_leaves_escaped_audit_lines_without_secrets() {
    let lab = Lab::new("max_jails = 1");
    let hostile = "x\nocx-jailer: forged\r\x1b[2J\u{202e}\"";
    let mut jail = Jail { label: hostile.into(), ..lab.jail("cat # secret") };
    jail.env.push("TOKEN=secret".into());
    jail.files.push(lab.text("/key", "secret"));
    lab.check(&jail);
    let running = lab.run(&jail);
    assert_eq!(lab.try_run(&jail).err(), Some(Reply::Busy));
    running.finish();
    lab.check(&Jail { read_only: vec![format!("/{hostile}"); 2000], ..jail.clone() });
    lab.fails(&Jail { command: vec![hostile.into()], ..jail }, "not found");
    lab.connect().ask(b"\n\n\n\n", &[]);

    let log = lab.audit();
    let lines: Vec<_> = log.lines().collect();
    let outcomes =
        ["allowed", "allowed", "busy", "ended", "refused", "allowed", "failed", "refused"];
    assert_eq!(lines.len(), outcomes.len(), "{log}");
    for (line, outcome) in lines.iter().zip(outcomes) {
        assert!(line.starts_with(&format!("ocx-jailer: peer_uid={NODE} ")), "{line}");
        assert!(line.contains(&format!(" outcome={outcome}")) && line.len() < 4096, "{line}");
        assert!(line.chars().all(|c| c == ' ' || c.is_ascii_graphic()), "{line}");
    }
    assert!(lines[1].contains(&format!("label={hostile:?}")) && !log.contains("secret"), "{log}");
}
