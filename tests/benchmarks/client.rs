//! `ocx-bench-client SOCKET WORKSPACE [ROOT TOOLS]`: runs `/bin/true` in the jail of
//! `examples/check.md`, and exits when that has ended. `ROOT` is a stored image, to use in place of
//! the host's directories, and `TOOLS` is the copy of `ocx2` that a node mounts in it.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;

use bincode::config::legacy;
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr, connect, recv, sendmsg,
    socket,
};
use ocx_protocol::wire::{Jail, JailerRequest, Reply, Status, Tree, VERSION};

fn main() {
    let mut arguments = std::env::args().skip(1);
    let [path, workspace] = [(); 2].map(|()| arguments.next().unwrap());
    let mut jail = Jail {
        uid: 1000,
        gid: 1000,
        read_only: ["/usr", "/bin", "/lib", "/lib64"].map(String::from).into(),
        trees: vec![Tree { source: workspace.clone(), at: workspace.clone(), writable: true }],
        proc: Some("/proc".into()),
        dev: Some("/dev".into()),
        tmp: Some("/tmp".into()),
        command: vec!["/bin/true".into()],
        cwd: workspace,
        ..Jail::default()
    };
    if let (Some(root), Some(tools)) = (arguments.next(), arguments.next()) {
        let shown = |source, at: &str| Tree { source, at: at.into(), writable: false };
        jail.cwd = "/workspace".into();
        jail.trees[0].at.clone_from(&jail.cwd);
        jail.trees.extend([shown(root, "/"), shown(tools, "/.ocx")]);
        jail.read_only.clear();
    }
    let packet =
        bincode::serde::encode_to_vec((VERSION, JailerRequest::Run(jail)), legacy()).unwrap();
    let input = io::pipe().unwrap();
    let output = io::pipe().unwrap();
    let stdio = [input.0.as_raw_fd(), output.1.as_raw_fd(), output.1.as_raw_fd()];

    let jailer = socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::empty(), None).unwrap();
    let fd = jailer.as_raw_fd();
    let rights = [ControlMessage::ScmRights(&stdio)];
    connect(fd, &UnixAddr::new(path.as_str()).unwrap()).unwrap();
    sendmsg::<UnixAddr>(fd, &[IoSlice::new(&packet)], &rights, MsgFlags::empty(), None).unwrap();
    for expected in [Reply::Started, Reply::Ended { status: Status::Exited(0), limit: None }] {
        let mut packet = [0; 4096];
        let length = recv(fd, &mut packet, MsgFlags::empty()).unwrap();
        let (reply, _) = bincode::serde::decode_from_slice(&packet[..length], legacy()).unwrap();
        assert_eq!(expected, reply);
    }
}
