//! Init, the jail's first process: builds the jail as root, gives up root, starts the command and
//! reaps. When it exits, Linux kills everything else in the jail.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::{Pid, close, dup2_stderr, dup2_stdin, dup2_stdout, sethostname, setsid};
use ocx_protocol::wire::{HOSTNAME, Reply, Signal};

use crate::channel::{Channel, Children, first_ready};
use crate::error::{Fault, Step};
use crate::host::Host;
use crate::ids::next_namespace;
use crate::mounts::IdMaps;
use crate::validate::Plan;
use crate::{command, confine, mounts, sys};

/// To `kill`, every process in the jail but init.
const ALL: Pid = Pid::from_raw(-1);

/// Tells the supervisor `Failed`, or `Started` and then `Ended`.
pub fn run(host: &Host, mut plan: Plan, stdio: [OwnedFd; 3], parent: &Channel) {
    if let Err(fault) = enter(host, &mut plan, stdio, parent).and_then(|()| reap(&plan, parent)) {
        parent.send(&Reply::from(fault));
    }
    parent.stop_reading();
}

/// Every privileged step inside the jail, in order.
fn enter(host: &Host, plan: &mut Plan, stdio: [OwnedFd; 3], parent: &Channel) -> Result<(), Fault> {
    setsid().step("leave the jailer's session")?;
    sethostname(HOSTNAME).step("set the host name")?;
    if !plan.jail.network {
        unshare(CloneFlags::CLONE_NEWNET).step("make the jail's network namespace")?;
        sys::raise_loopback().step("bring up the loopback interface")?;
    }
    let trees = (!plan.jail.trees.is_empty()).then(|| next_namespace(parent)).transpose()?;
    let homes = (!plan.jail.homes.is_empty()).then(|| next_namespace(parent)).transpose()?;
    let proc = mounts::build(host, plan, IdMaps { trees, homes })?;
    confine::drop_privileges(host, plan, next_namespace(parent)?, proc)?;

    dup2_stdin(&stdio[0]).step("set standard input")?;
    dup2_stdout(&stdio[1]).step("set standard output")?;
    dup2_stderr(&stdio[2]).step("set standard error")?;
    drop(stdio);
    sys::close_all_but(&[parent.0.as_raw_fd()]).step("close the jailer's descriptors")?;

    // A change of ids clears this, so it comes last. If the supervisor died before it, no signal
    // will come, but its end of the channel is closed: then `reap` starts nothing.
    set_pdeathsig(SIGKILL).step("tie the jail to its supervisor")
}

/// Returns when every process has ended. The supervisor decides how long to wait for that.
fn reap(plan: &Plan, parent: &Channel) -> Result<(), Fault> {
    if parent.is_closed() {
        return Err(Fault("the supervisor has gone".into()));
    }
    let children = Children::watch()?;
    let command = command::start(plan)?;
    // Only the command holds the pipes from now on, so that closing one means what it should.
    (0..3).try_for_each(close).step("close the command's pipes")?;
    parent.send(&Reply::Started);
    let mut running = true;
    while running || kill(ALL, None).is_ok() {
        if first_ready(&[parent.0.as_fd(), children.as_fd()], None)? == Some(0) {
            let Some(Signal::Terminate) = parent.receive() else {
                return Err(Fault("the supervisor has gone".into()));
            };
            // A process that is stopped could not act on the first.
            let _ = (kill(ALL, SIGTERM), kill(ALL, SIGCONT));
        }
        for (pid, status) in children.reap() {
            if pid == command && std::mem::take(&mut running) {
                parent.send(&Reply::Ended { status, limit: None });
            }
        }
    }
    Ok(())
}
