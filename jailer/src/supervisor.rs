//! The supervisor: serves one connection, and stays outside the jail, as root, until it has ended.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags};
use nix::sched::CloneFlags;
use nix::sys::signal::Signal::{SIGALRM, SIGKILL};
use nix::sys::signal::{SigSet, kill};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, alarm, close, getpid};
use ocx_protocol::wire::{Jail, Limit, MAX_PACKET, Reply, Request, Signal, Status, VERSION};

use crate::cgroup::Cgroup;
use crate::channel::{Channel, decode, first_event, first_ready, readable};
use crate::check::{self, Plan};
use crate::error::{Fault, REQUEST, Refusal, Step, quote};
use crate::host::Host;
use crate::ids::{Ids, send_namespaces};
use crate::log::log;
use crate::{init, sources, sys};

/// How long a peer may take to send its request.
const PATIENCE: Duration = Duration::from_secs(10);
/// Seconds past a jail's deadline after which a supervisor that is stuck dies, and the jail with it.
const GRACE: u32 = 5;

/// Answers one request, and writes its one audit line before the peer hears of the outcome.
pub fn serve(host: &Host, peer: &Channel) {
    let mut audit = Audit::default();
    let reply = answer(host, peer, &mut audit).unwrap_or_else(|reply| reply);
    audit.write_once(&reply);
    // Exiting would free the slot too, but a peer that has heard `Ended` must find it free.
    lock(host, libc::F_UNLCK, 0, 0);
    peer.send_last(&reply);
}

fn answer(host: &Host, peer: &Channel, audit: &mut Audit) -> Result<Reply, Reply> {
    let caller = getsockopt(&peer.0, sockopt::PeerCredentials).step("identify the peer")?;
    audit.who = format!("peer_uid={} peer_pid={}", caller.uid(), caller.pid());
    let (found, wanted) = (caller.uid(), host.policy.coordinator_user.0);
    if found != wanted.as_raw() {
        REQUEST.refuse(format!(
            "the jailer was called by uid {found}, and serves only its coordinator_user, uid \
             {wanted}; ask the operator to run the node as that user"
        ))?;
    }
    if first_ready(&[peer.0.as_fd()], Some(Instant::now() + PATIENCE))?.is_none() {
        REQUEST.refuse(format!("nothing came within {PATIENCE:?}; send on connecting"))?;
    }
    let (request, fds) = receive(peer)?;
    let ids = Ids::new(&host.policy, caller.gid());
    let (Request::Check(jail) | Request::Run(jail)) = &request;
    let stdio = match request {
        Request::Check(_) => {
            audit.describe("check", jail);
            if !fds.is_empty() {
                REQUEST.refuse("a Check came with descriptors; send none")?;
            }
            check::plan(host, ids, jail, false)?;
            return Ok(Reply::Allowed);
        }
        Request::Run(_) => {
            audit.describe(&format!("run host_id={}", ids.host_uid), jail);
            three_pipes(fds)?
        }
    };
    let plan = check::plan(host, ids, jail, true)?;
    if !(0..host.policy.max_jails.get()).any(|slot| lock(host, libc::F_WRLCK, slot, 1)) {
        return Ok(Reply::Busy);
    }
    let deadline = Instant::now() + Duration::from_secs(plan.seconds.into());
    // The peer can make a read wait: Linux closes any socket that came along, and that may linger.
    SigSet::from(SIGALRM).thread_unblock().step("unblock the alarm")?;
    alarm::set(plan.seconds.saturating_add(GRACE));
    let cgroup = host.cgroups.as_ref().map(|cgroups| cgroups.make(plan.budget));
    let cgroup = cgroup.transpose().step("make the jail's cgroup")?;
    let (init, control) = start(host, plan, cgroup.as_ref(), stdio)?;
    let outcome = send_namespaces(jail, ids, &control)
        .and_then(|()| watch(peer, &control, cgroup.as_ref(), deadline, audit));
    // Linux lets the first process of a pid namespace be reaped only when all the others are gone.
    let _ = kill(init, SIGKILL);
    alarm::cancel();
    sys::wait(init, 0);
    let exceeded = cgroup.and_then(|cgroup| cgroup.exceeded());
    if let Some(cgroups) = &host.cgroups {
        cgroups.remove(getpid());
    }
    // A command that was refused a fork may have exited before `watch` heard of it.
    Ok(match (outcome, exceeded) {
        (Ok(Reply::Ended { status, limit }), _) => {
            Reply::Ended { status, limit: limit.or(exceeded) }
        }
        (_, Some(Limit::Memory)) => Reply::Failed {
            why: "the jail ran out of memory before its command started; raise that limit".into(),
        },
        (outcome, _) => outcome?,
    })
}

fn receive(peer: &Channel) -> Result<(Request, Vec<OwnedFd>), Refusal> {
    let mut packet = vec![0; MAX_PACKET];
    let (length, fds) = sys::receive(peer.0.as_fd(), &mut packet).or_else(|cause| {
        REQUEST.refuse(format!("it cannot be read ({cause}); send at most three descriptors"))
    })?;
    let Some(packet) = packet.get(..length) else {
        return REQUEST.refuse(format!("it has {length} bytes; send at most {MAX_PACKET}"));
    };
    let Some((version, rest)) = packet.split_first_chunk() else {
        return REQUEST.refuse(format!("it has {length} bytes, too few to hold a version"));
    };
    match (u32::from_le_bytes(*version), rest) {
        (VERSION, rest) if let Some(request) = decode(rest) => Ok((request, fds)),
        (VERSION, _) => REQUEST.refuse("it is malformed, or followed by other bytes"),
        (version, _) => REQUEST.refuse(format!(
            "it has version {version} and this jailer speaks version {VERSION}; ask the operator \
             to install ocx-node and ocx-jailer from one release"
        )),
    }
}

/// A directory would lead out of the jail; a terminal or a socket would act outside it.
fn three_pipes(fds: Vec<OwnedFd>) -> Result<[OwnedFd; 3], Refusal> {
    let fits = |(fd, access): (&OwnedFd, OFlag)| {
        let flags = fcntl(fd, FcntlArg::F_GETFL).map(OFlag::from_bits_truncate);
        sources::kind(fd) == Ok(libc::S_IFIFO)
            && flags.is_ok_and(|flags| flags & (OFlag::O_ACCMODE | OFlag::O_PATH) == access)
    };
    let wanted = [OFlag::O_RDONLY, OFlag::O_WRONLY, OFlag::O_WRONLY];
    match <[OwnedFd; 3]>::try_from(fds) {
        Ok(stdio) if stdio.iter().zip(wanted).all(fits) => Ok(stdio),
        _ => REQUEST.refuse(
            "its descriptors are wrong; a Run needs the read end of a pipe, then two write ends",
        ),
    }
}

/// A record lock counts jails with no registry: it is not inherited, and dies with its process.
fn lock(host: &Host, kind: i32, start: u16, length: i64) -> bool {
    let l_type = kind.try_into().expect("lock types are small");
    let range = libc::flock { l_type, l_whence: 0, l_start: start.into(), l_len: length, l_pid: 0 };
    fcntl(&host.slots, FcntlArg::F_SETLK(&range)).is_ok()
}

/// Forks init. The supervisor's own copies of the sources and the pipes are closed on return.
fn start(
    host: &Host,
    plan: Plan,
    cgroup: Option<&Cgroup>,
    stdio: [OwnedFd; 3],
) -> Result<(Pid, Channel), Fault> {
    let (control, theirs) = Channel::pair()?;
    // Not CLONE_NEWUSER: these namespaces belong to the host's root, so that no capability in the
    // jail has any power over them. Init makes the network and mount namespaces itself.
    let mut namespaces = CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    namespaces |= CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWCGROUP;
    let cgroup = cgroup.map(|cgroup| &cgroup.directory);
    let init = sys::fork(namespaces, cgroup, || {
        // Holding the supervisor's end too, init would not notice its death.
        let _ = close(control.0.as_raw_fd());
        init::run(host, plan, stdio, &theirs);
    });
    Ok((init.step("make the jail's namespaces")?, control))
}

/// Relays between the peer and init until the jail must end, and returns the last reply.
fn watch(
    peer: &Channel,
    init: &Channel,
    cgroup: Option<&Cgroup>,
    deadline: Instant,
    audit: &mut Audit,
) -> Result<Reply, Fault> {
    let mut started = false;
    // The peer comes last, so that it cannot drown the others out. At the limit of memory, Linux
    // kills init with the rest.
    let mut events = vec![readable(init.0.as_fd()), readable(peer.0.as_fd())];
    let limit = loop {
        match first_event(&mut events, Some(deadline))? {
            Some(0) => match (started, init.receive()) {
                (false, Some(Reply::Started)) => {
                    started = true;
                    audit.write_once(&Reply::Started);
                    peer.send(&Reply::Started);
                    if let Some(Cgroup { pids_events, .. }) = cgroup {
                        events.insert(1, PollFd::new(pids_events.as_fd(), PollFlags::POLLPRI));
                    }
                }
                (false, Some(last @ Reply::Failed { .. }))
                | (true, Some(last @ Reply::Ended { .. })) => return Ok(last),
                _ => break None,
            },
            Some(1) if started && let Some(cgroup) = cgroup => {
                if let Some(limit) = cgroup.exceeded() {
                    break Some(limit);
                }
            }
            Some(_) => match peer.receive() {
                Some(Signal::Terminate) => init.send(&Signal::Terminate),
                Some(Signal::Kill) | None => break None,
            },
            None => break Some(Limit::Seconds),
        }
    };
    match started {
        true => Ok(Reply::Ended { status: Status::Signaled(libc::SIGKILL), limit }),
        false => Err(Fault("the jail was killed as its command was starting".into())),
    }
}

/// The audit line. It leaves out arguments, environment and file texts, which may hold secrets.
#[derive(Default)]
struct Audit {
    who: String,
    what: String,
    written: bool,
}

impl Audit {
    fn describe(&mut self, kind: &str, jail: &Jail) {
        let Jail { uid, gid, network, read_only, .. } = jail;
        let program = quote(jail.command.first().map_or("", String::as_str));
        // A long line is cut, so the greatest powers come first, and repeats cannot push them off.
        let capabilities: BTreeSet<_> = jail.capabilities.iter().collect();
        let homes: BTreeSet<_> = jail.homes.iter().map(|home| &home.source).collect();
        let trees: Vec<_> = jail.trees.iter().map(|tree| (&tree.source, tree.writable)).collect();
        self.who += &format!(" request={kind} label={}", quote(&jail.label));
        self.what = format!(
            " network={network} capabilities={capabilities:?} homes={homes:?} uid={uid} gid={gid} \
             program={program} trees={trees:?} read_only={read_only:?}"
        );
    }

    fn write_once(&mut self, reply: &Reply) {
        let outcome = match reply {
            Reply::Allowed | Reply::Started | Reply::Ended { .. } => "allowed".into(),
            Reply::Refused { field, why, .. } => format!("refused field={field} why={why:?}"),
            Reply::Failed { why } => format!("failed why={why:?}"),
            Reply::Busy => "busy".into(),
        };
        if !std::mem::replace(&mut self.written, true) {
            log(&format!("{} outcome={outcome}{}", self.who, self.what));
        }
    }
}
