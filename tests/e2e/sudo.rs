//! A command that is run as root gives root up before it talks to a server or to a node.

use std::fs::{self, Permissions};
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use ocx_tests::{Lab, Order, Said, Server, wait_for};

use crate::init::{as_admin, bare, init};

/// Relays connections to `server`, and reports the uid that made each one's socket.
fn proxy_to(server: SocketAddr) -> (SocketAddr, Receiver<u32>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (report, owners) = channel();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            report.send(owner_of_peer(&client)).unwrap();
            let server = TcpStream::connect(server).unwrap();
            let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut from, mut to) in [(client, server), back] {
                thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(Shutdown::Write)
                });
            }
        }
    });
    (address, owners)
}

fn owner_of_peer(stream: &TcpStream) -> u32 {
    let ends = [stream.peer_addr(), stream.local_addr()];
    let ends = ends.map(|end| format!("0100007F:{:04X}", end.unwrap().port())).join(" ");
    // One reading of the table can miss a row while other sockets come and go.
    wait_for("the socket's row", || {
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        let row = table.lines().find(|row| row.contains(&ends))?;
        row.split_whitespace().nth(7)?.parse().ok()
    })
}

/// The real, effective, saved and file system uids of a process, then its gids, then its groups.
fn ids_of(pid: u32) -> Vec<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let lines = status.lines().filter_map(|line| line.split_once(':'));
    let lines = lines.filter(|(name, _)| ["Uid", "Gid", "Groups"].contains(name));
    lines.flat_map(|(_, ids)| ids.split_whitespace()).map(|id| id.parse().unwrap()).collect()
}

#[track_caller]
fn assert_not_root(pid: u32, uid: u32) {
    let ids = ids_of(pid);
    assert!(ids[..4] == [uid; 4] && !ids.contains(&0), "{ids:?}");
}

/// Starts `command` with root's group among its groups, as sudo does.
fn as_under_sudo(command: &Command) -> Child {
    let mut sudo = Command::new("setpriv");
    sudo.args(["--groups", "0"]).arg(command.get_program()).args(command.get_args());
    sudo.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn give_to_root_alone(file: &Path) {
    chown(file, Some(0), Some(0)).unwrap();
    fs::set_permissions(file, Permissions::from_mode(0o600)).unwrap();
}

#[test]
fn every_connection_of_init_and_doctor_is_made_by_the_nodes_user() {
    let lab = bare(Lab::setup());
    let node = lab.node();
    let (proxy, owners) = proxy_to(lab.server.front.address());
    let assert_made_by = |uid| {
        let owners: Vec<u32> = owners.try_iter().collect();
        assert!(!owners.is_empty() && owners.iter().all(|it| *it == uid), "{owners:?}");
    };
    let control = TcpStream::connect(proxy).unwrap();
    assert_eq!(owners.recv().unwrap(), 0);
    drop(control);

    let url = format!("http://{proxy}");
    as_admin(&lab, init(&lab, &url), "ada", &["--patterns"]).assert_succeeded(&["Added the wiki"]);
    assert_made_by(node.uid);
    Said::by(node.command(0).args(["doctor", "--user", "ada"])).assert_succeeded(&["may start"]);
    assert_made_by(node.uid);
    Said::by(node.command(0).arg("doctor")).assert_succeeded(&[]);
    assert_made_by(node.uid);
}

#[test]
fn while_init_waits_for_a_server_its_client_holds_nothing_of_root_and_a_second_init_is_refused() {
    let lab = bare(Lab::setup());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let mut first = as_under_sudo(&init(&lab, &format!("http://{}", silent.local_addr().unwrap())));
    let connection = wait_for("a connection", || silent.accept().ok());

    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", first.id())).unwrap();
    assert_not_root(children.trim().parse().unwrap(), lab.node().uid);
    assert_eq!(ids_of(first.id()), [0; 9], "the control");
    let second = || as_admin(&lab, init(&lab, &lab.server.url()), "ada", &[]);
    second().assert_failed(&["another `ocx-node init`"]);

    drop((connection, silent));
    assert!(!first.wait().unwrap().success());
    second().assert_succeeded(&["Made the node's login"]);
}

#[test]
fn files_that_only_root_can_read_still_serve_init_and_doctor() {
    let lab = bare(Lab::setup().https());
    let node = lab.node();
    let url = lab.server.url();
    let [ca, password] = ["private-ca.pem", "private-password"].map(|name| lab.dir().join(name));
    fs::copy(lab.dir().join("ca.pem"), &ca).unwrap();
    fs::write(&password, Server::password("ada")).unwrap();
    give_to_root_alone(&ca);
    give_to_root_alone(&password);

    let mut command = init(&lab, &url);
    command.args(["--project", "demo", "--admin", "ada", "--admin-password-file"]).arg(password);
    Said::by(&mut command).assert_failed(&["UnknownIssuer", "give --ca-file"]);
    Said::by(command.arg("--ca-file").arg(ca)).assert_succeeded(&["Made the node's login"]);
    give_to_root_alone(&node.config.with_file_name("demo.password"));
    Said::by(&mut init(&lab, &url)).assert_succeeded(&["Kept the node's login"]);
    Said::by(node.command(0).args(["doctor", "--user", "ada"])).assert_succeeded(&["may start"]);
}

#[test]
fn the_commands_for_a_running_node_ask_it_as_its_user() {
    let lab = Lab::setup().start_all_but_nodes();
    let node = lab.node();
    Said::by(node.command(0).arg("status")).assert_failed(&["not running"]);
    let socket = node.state.join("control.sock");
    let silent = UnixListener::bind(&socket).unwrap();
    silent.set_nonblocking(true).unwrap();
    chown(&socket, Some(node.uid), None).unwrap();

    for arguments in [&["status"][..], &["logs", "ab"], &["stop", "ab"], &["drain"], &["reload"]] {
        let mut command = as_under_sudo(node.command(0).args(arguments));
        let connection = wait_for("a connection", || silent.accept().ok());
        assert_not_root(command.id(), node.uid);
        drop(connection);
        command.wait().unwrap();
    }
}

#[test]
fn logs_does_not_follow_a_link_to_a_file_of_roots() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("echo hello"));
    run.wait_for_end();
    let logs = || Said::by(lab.node().command(0).args(["logs", run.id()]));
    logs().assert_succeeded(&["hello"]);

    let log = lab.node().state.join("runs").join(run.id()).join("log");
    let file = lab.dir().join("x");
    fs::write(&file, "for root").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    fs::remove_file(&log).unwrap();
    symlink(&file, &log).unwrap();
    logs().assert_succeeded(&["for root"]);
    give_to_root_alone(&file);
    logs().assert_failed(&["Permission denied"]);
}

#[test]
fn init_does_not_follow_a_link_that_the_nodes_user_could_have_put_for_its_password() {
    let lab = bare(Lab::setup());
    let node = lab.node();
    let again = || as_admin(&lab, init(&lab, &lab.server.url()), "ada", &[]);
    again().assert_succeeded(&[]);
    let [old, new] = [node.config.with_file_name("project.password"), node.state.join("password")];
    let text = fs::read_to_string(&node.config).unwrap();
    fs::write(&node.config, text.replace(old.to_str().unwrap(), new.to_str().unwrap())).unwrap();
    symlink(&old, &new).unwrap();
    again().assert_succeeded(&["Kept the node's login"]);

    give_to_root_alone(&old);
    again().assert_failed(&["cannot read", "Permission denied"]);
    fs::write(&old, "precious").unwrap();
    fs::set_permissions(&old, Permissions::from_mode(0o644)).unwrap();
    lab.server.execute("DELETE FROM user WHERE login = 'lab-1'");
    again().assert_failed(&["cannot write", "who owns a directory"]);
    assert_eq!(fs::read_to_string(&old).unwrap(), "precious");

    fs::remove_file(&new).unwrap();
    again().assert_succeeded(&["Made the node's login"]);
}
