//! `network.allow`, for clients that know nothing of the proxy.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::{fs, io, thread};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use ocx_tests::{Order, Upstream, json, with_mounts_of_its_own};

use crate::proxy::{allowing, lab_allowing};

/// Does `test` in a network of its own, in which `names` mean its loopback.
pub fn with_names(names: &str, test: impl FnOnce() + Send) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let none = None::<&str>;
    fs::write(&file, format!("127.0.0.1 localhost {names}\n")).unwrap();
    fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    with_mounts_of_its_own(|| {
        mount(Some(file.path()), "/etc/hosts", none, MsFlags::MS_BIND, none).unwrap();
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        test();
    });
}

/// Starts a server that speaks first, and then repeats what it is sent.
fn greet_at(port: u16) {
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = writeln!(&stream, "hello").and_then(|()| io::copy(&mut &stream, &mut &stream));
        }
    });
}

fn in_bash(hosts: &[&str], script: &str) -> Order {
    allowing(hosts, script).with("process.command.0", "bash")
}

#[test]
fn any_client_reaches_each_listed_port_of_an_exact_name_and_nothing_else() {
    with_names("a.test b.wild.test", || {
        let web = Upstream::saying("web\n");
        let unlisted = Upstream::saying("no\n");
        greet_at(25);
        let talk = 25;
        let web_port = web.port;
        let other = unlisted.port;
        let listed = [
            format!("a.test:{talk}"),
            format!("a.test:{web_port}"),
            format!("*.wild.test:{web_port}"),
        ];
        let listed = listed.each_ref().map(String::as_str);
        let granted = [&format!("127.0.0.1:{talk}"), &web.host(), &unlisted.host()];
        let lab = lab_allowing(&[listed, granted.map(String::as_str)].concat());
        let script = format!(
            "exec 3<>/dev/tcp/a.test/{talk}; head -1 <&3; echo again >&3; head -1 <&3
         curl -sS --noproxy '*' a.test:{web_port}
         curl -s --noproxy '*' a.test:{other} || echo no other port
         grep -c wild /etc/hosts
         curl -sS b.wild.test:{web_port}
         grep -las 'bridge-serv[e]' /proc/[0-9]*/cmdline | wc -l"
        );
        let run = lab.admin().posts_run(in_bash(&listed, &script));
        assert_eq!(run.output(), "hello\nagain\nweb\nno other port\n0\nweb\n1\n");
        assert!(unlisted.requests().is_empty());
    });
}

#[test]
fn a_tunnel_is_under_the_proxys_rules() {
    with_names("a.test", || {
        greet_at(443);
        let lab = lab_allowing(&["a.test:443"]);
        let script = "LC_ALL=C head -1 2>&1 </dev/tcp/a.test/443; true";
        let run = lab.admin().posts_run(in_bash(&["a.test:443"], script));
        assert!((run.output() + &run.stderr()).contains("reset"), "{}", run.stdout());
        let remarks: String =
            run.remarks().iter().map(|post| post.text.replace('\\', "")).collect();
        assert!(remarks.contains("a.test:443 has only private addresses"), "{remarks}");
    });
}

#[test]
fn a_runs_own_hosts_file_gains_the_names_that_it_lacks() {
    with_names("a.test b.test", || {
        let upstream = Upstream::saying("web\n");
        let [a, b] = ["a", "b"].map(|name| format!("{name}.test:{}", upstream.port));
        let lab = lab_allowing(&[&a, &b, &upstream.host()]);
        let script = format!("cat /etc/hosts; curl -sS --noproxy '*' {a}; curl -sS {b}");
        let files = json!([{"at": "/etc/hosts", "text": "127.0.0.1 b.test # not a.test"}]);
        assert_eq!(
            lab.admin()
                .posts_run(allowing(&[&a, &b], &script).with("sandbox.files", files))
                .output(),
            "127.0.0.1 b.test # not a.test\n127.61.0.1 a.test\nweb\nweb\n"
        );
    });
}

#[test]
fn a_jobs_own_server_is_not_sent_to_the_proxy_beside_allowed_hosts_on_loopback() {
    let upstream = Upstream::saying("outside\n");
    // Outside the jail, the port of the job's server is one that is not allowed.
    let host = upstream.host();
    let own = Upstream::saying("no\n").port;
    let lab = lab_allowing(&[&host]);
    let script = format!(
        "fossil server --port {own} --localhost $(fossil info | sed -n 's/^repository: *//p') >/dev/null &
         status() {{ curl -s -o /dev/null -w '%{{http_code}}\\n' \"$@\"; }}
         until status --noproxy '*' localhost:{own} >/dev/null; do sleep 0.05; done
         for name in localhost 127.0.0.1 0.0.0.0 $(uname -n); do status $name:{own}/login; done
         status --noproxy '' localhost:{own}/login
         curl -sS {host}
         status {}/login",
        lab.server.url()
    );
    let run = lab.admin().posts_run(allowing(&[&host], &script).in_checkout_of("trunk"));
    assert_eq!(run.output(), "200\n200\n200\n200\n403\noutside\n200\n");
}
