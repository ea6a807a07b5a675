//! Network namespaces around one bridge. None has a name or a default route, so nothing in them can
//! reach the machine, and they go with their last process.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::{panic, thread};

use nix::sched::{CloneFlags, setns, unshare};

use crate::host::succeed;

/// The bridge's own address, at which hosts reach the node and Nomad's server.
pub(super) const HUB: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// Does `work` on a thread whose namespace has only a loopback and the bridge.
pub(super) fn around_a_bridge(work: impl FnOnce() + Send) {
    on_a_thread(|| {
        leave();
        ip("link add name hub address 02:00:00:00:00:01 type bridge");
        ip(&format!("address add {HUB}/24 dev hub"));
        ip("link set hub up");
        work();
    });
}

/// A further namespace, with a cable to the bridge.
pub(super) struct Subnet {
    namespace: File,
    cable: String,
}

impl Subnet {
    pub fn plug_in(number: u8) -> Self {
        let namespace = on_a_thread(|| {
            leave();
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let subnet = Self { namespace, cable: format!("cable-{number}") };
        let far_end = format!("/proc/{}/fd/{}", process::id(), subnet.namespace.as_raw_fd());
        ip(&format!("link add name {} up type veth peer name eth0 netns {far_end}", subnet.cable));
        subnet.inside(|| {
            ip(&format!("address add 192.0.2.{}/24 dev eth0", 10 + number));
            ip("link set eth0 up");
        });
        subnet.join();
        subnet
    }

    /// Does `work` there. The processes and threads that it starts stay there.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_a_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        })
    }

    /// Its link stays up, so packets vanish and no connection is told.
    pub fn cut_off(&self) {
        ip(&format!("link set {} nomaster", self.cable));
    }

    pub fn join(&self) {
        ip(&format!("link set {} master hub", self.cable));
    }
}

fn leave() {
    unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace needs root: use tests/run");
    ip("link set lo up");
}

fn ip(arguments: &str) {
    succeed(Command::new("ip").args(arguments.split(' ')));
}

fn on_a_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|it| panic::resume_unwind(it))
}
