//! Init gives up root, for itself and for all that it will start.

use std::os::fd::OwnedFd;

use caps::CapSet;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sched::{CloneFlags, setns};
use nix::sys::prctl::{set_dumpable, set_no_new_privs};
use nix::sys::resource::{Resource::RLIMIT_NPROC, getrlimit, setrlimit};
use nix::unistd::{setresgid, setresuid, write};

use crate::error::{Fault, Step};
use crate::host::Host;
use crate::validate::Plan;
use crate::{seccomp, sys};

/// The order matters throughout. The listener has already dropped supplementary groups.
pub fn drop_privileges(
    host: &Host,
    plan: &Plan,
    user_namespace: OwnedFd,
    proc: OwnedFd,
) -> Result<(), Fault> {
    // This limit counts by uid, and the jail's is its own. Beside a cgroup's, it would only refuse
    // forks first, unseen.
    if host.cgroups.is_none() {
        getrlimit(RLIMIT_NPROC)
            .map(|(_, hard)| hard.min(plan.budget.pids))
            .and_then(|most| setrlimit(RLIMIT_NPROC, most, most))
            .step("limit the number of processes")?;
    }

    // The private network is the jail's alone, so no port in it needs guarding.
    if !plan.jail.network {
        set(&proc, "sys/net/ipv4/ip_unprivileged_port_start", "0").step("open the low ports")?;
    }

    // This ends every capability on the host, and grants all of them in the new namespace.
    setns(user_namespace, CloneFlags::CLONE_NEWUSER).step("enter the user namespace")?;
    set(&proc, "sys/user/max_user_namespaces", "0").step("forbid further user namespaces")?;
    let kept = plan.capabilities.iter().fold(0, |mask, capability| mask | capability.bitmask());
    sys::limit_bounding_set(kept).step("limit the bounding set")?;
    let uid = plan.jail.uid.into();
    let gid = plan.jail.gid.into();
    setresgid(gid, gid, gid).step("take the jail's gid")?;
    setresuid(uid, uid, uid).step("take the jail's uid")?;
    // The old uid was not this namespace's root, so that change has dropped no capability.
    for set in [CapSet::Inheritable, CapSet::Effective, CapSet::Permitted] {
        caps::set(None, set, &plan.capabilities).step("drop capabilities")?;
    }
    for &capability in &plan.capabilities {
        caps::raise(None, CapSet::Ambient, capability).step(format_args!("keep {capability}"))?;
    }

    // Closes init's memory, descriptors and /proc/1/exe to the command, which has the same ids.
    set_dumpable(false).step("become undumpable")?;
    sys::join_new_keyring().step("leave the jailer's keyring")?;
    set_no_new_privs().step("forbid new privileges")?;
    // Abstract sockets belong to a network namespace, so a private one hides the host's already.
    if plan.jail.network && host.has_scopes {
        sys::scope_abstract_sockets().step("shut out the host's abstract sockets")?;
    }
    let filter = seccomp::filter(seccomp::NATIVE, plan.jail.uid, plan.jail.gid);
    let filter = filter.step("compile the system call filter")?;
    seccompiler::apply_filter(&filter).step("load the system call filter")
}

/// Writes a setting in the jail's own proc.
fn set(proc: &OwnedFd, name: &str, value: &str) -> nix::Result<usize> {
    // By renaming directories in a tree meanwhile, the peer can get a mount placed inside proc.
    let how = OpenHow::new().flags(OFlag::O_WRONLY).resolve(ResolveFlag::RESOLVE_NO_XDEV);
    write(openat2(proc, name, how)?, value.as_bytes())
}
