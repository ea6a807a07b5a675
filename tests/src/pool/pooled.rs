//! A lab whose node has two pools.

use std::net::SocketAddr;
use std::thread;

use super::engine::Engine;
use super::relay::Relay;
use crate::host::install_binaries;
use crate::lab::{Lab, Setup};
use crate::port::Port;
use crate::worker_host::WorkerHost;

/// The pools `arm` and `x86`, with the hosts `arm-1` and `x86-1`. `builder` may use both.
pub struct Pooled {
    /// The engine of `arm`.
    pub arm: Engine,
    /// That of `x86`.
    pub x86: Engine,
    /// Their hosts, in that order.
    pub hosts: [WorkerHost; 2],
    /// What every worker connects through.
    pub relay: Relay,
    /// All else.
    pub lab: Lab,
    port: Port,
}

impl Pooled {
    /// Starts everything, with CI on and `alice` trusted. `change` has the last word on the setup.
    pub fn start(change: impl FnOnce(Setup) -> Setup) -> Self {
        let pooled = Self::start_engines(change);
        install_binaries(&pooled.lab.node().release);
        pooled.start_jailers();
        pooled.lab.node().start();
        pooled
    }

    /// The same, but it starts nothing of the product's.
    pub fn start_engines(change: impl FnOnce(Setup) -> Setup) -> Self {
        let arm = Engine::start();
        let x86 = Engine::start();
        let port = Port::reserve();
        let listen = port.address();
        let relay = Relay::to(port.address());
        let setup = Lab::setup()
            .table("workers", &format!("listen = '{listen}'\naddress = '{}'", relay.address))
            .table("pool.arm", &format!("nomad = '{}'", arm.url()))
            .table("pool.x86", &format!("nomad = '{}'", x86.url()))
            .table("project.demo.ci", "user = 'builder'\ntrusted = ['alice']")
            .user("builder", "pools = ['arm', 'x86']");
        let lab = change(setup).start_server();
        lab.server.execute("UPDATE user SET cap = 'ay' WHERE login = 'lab-1'");
        let hosts = [("arm-1", &arm), ("x86-1", &x86)].map(|(name, engine)| {
            let host = WorkerHost::create(&lab, name, "", "");
            engine.give_host(&host, lab.node());
            host
        });
        Self { arm, x86, hosts, relay, lab, port }
    }

    /// Starts the node's jailer, and those of the hosts.
    pub fn start_jailers(&self) {
        self.lab.node().jailer.start();
        self.hosts.iter().for_each(|host| host.jailer.start());
    }

    /// Where the node itself listens for workers.
    pub fn listens_at(&self) -> SocketAddr {
        self.port.address()
    }

    /// Waits until no engine has a job, no worker runs, and no host has anything of a job's.
    #[track_caller]
    pub fn wait_until_nothing_is_left(&self) {
        for (engine, host) in [&self.arm, &self.x86].into_iter().zip(&self.hosts) {
            self.lab.wait_for("every job to be purged", || engine.jobs().is_empty().then_some(()));
            engine.workers().iter().for_each(|worker| _ = worker.wait_for_exit());
            self.lab.wait_for("a clean host", || host.leftovers().is_empty().then_some(()));
        }
        let jailers = self.hosts.each_ref().map(|host| host.jailer.process());
        self.lab.wait_for("every keeper, sweeper and jail to go", || {
            self.lab.node().workers().iter().all(|it| jailers.contains(it)).then_some(())
        });
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for (engine, host) in [&self.arm, &self.x86].into_iter().zip(&self.hosts) {
            eprintln!(
                "──── the jailer of {}\n{}{:?}",
                host.name,
                host.jailer.log(),
                host.leftovers()
            );
            for worker in engine.workers() {
                let run = &worker.run;
                let code = worker.exit_code();
                eprintln!("──── its worker for {run:.12}, exit code {code:?}\n{}", worker.log());
            }
        }
    }
}
