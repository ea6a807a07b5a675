//! The system call filter. It denies what reaches past namespaces, or has often broken the kernel.
//!
//! A denial gives the error that programs expect of a kernel without the feature, where they have a
//! way round it, and EPERM otherwise.

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch, sock_filter,
};

/// The architecture whose call numbers `libc` gives. On any other, the jailer does not compile.
#[cfg(target_arch = "x86_64")]
pub const NATIVE: TargetArch = TargetArch::x86_64;
#[cfg(target_arch = "aarch64")]
pub const NATIVE: TargetArch = TargetArch::aarch64;

/// Calls from this number up (`open_tree_attr`, Linux 6.15) are newer than this list's review.
/// Every x32 call lies above it too.
const FIRST_UNKNOWN: u32 = 467;

/// clone3 hides its flags in memory, and libc falls back to clone. All of the host shares one pool
/// of AIO slots, and Linux has no way to bound a jail's part of it.
const ABSENT: &[i64] = &[libc::SYS_clone3, libc::SYS_io_setup];

#[rustfmt::skip]
const DENIED: &[i64] = &[
    // Mounts and other namespaces.
    libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_open_tree,
    libc::SYS_move_mount, libc::SYS_fsopen, libc::SYS_fsconfig, libc::SYS_fsmount,
    libc::SYS_fspick, libc::SYS_mount_setattr, libc::SYS_setns, libc::SYS_open_by_handle_at,
    // Keyrings, the kernel's log and whole file systems, which no namespace divides.
    libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_syslog,
    libc::SYS_fanotify_init, libc::SYS_quotactl, libc::SYS_quotactl_fd,
    // A ring does its work, making sockets included, out of this filter's sight.
    libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register,
    // New code for the kernel.
    libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_delete_module,
    libc::SYS_kexec_load, libc::SYS_kexec_file_load,
    // The usual tools of kernel exploits.
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_kcmp,
    libc::SYS_pidfd_getfd, libc::SYS_process_madvise, libc::SYS_migrate_pages, libc::SYS_move_pages,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_modify_ldt,
];

/// With these, root's programs become another user. A jail has no other, so they do nothing.
#[rustfmt::skip]
const CHANGES_OF_USER: &[i64] = &[
    libc::SYS_setuid, libc::SYS_setreuid, libc::SYS_setresuid, libc::SYS_capset,
    libc::SYS_setgid, libc::SYS_setregid, libc::SYS_setresgid, libc::SYS_setgroups,
];

/// Each with the argument that holds the new owner. The next one holds the group.
#[rustfmt::skip]
const CHOWNS: &[(i64, u8)] = &[
    (libc::SYS_fchown, 1), (libc::SYS_fchownat, 2),
    #[cfg(target_arch = "x86_64")] (libc::SYS_chown, 1),
    #[cfg(target_arch = "x86_64")] (libc::SYS_lchown, 1),
];

/// The filter of a jail with these ids. Another architecture's call kills, or fails as below.
pub fn filter(arch: TargetArch, uid: u32, gid: u32) -> Result<BpfProgram, BackendError> {
    // seccompiler has no ranges and no test for any bit, and its long lists are slow to load. So
    // this part is written out. It allows nothing: a call gets an answer, or goes on to the rest.
    let mut program = vec![op(LOAD_WORD, NUMBER, 0, 0)];
    program.extend([op(JUMP_IF_AT_LEAST, FIRST_UNKNOWN, 0, 1), answer(ENOSYS)]);
    let pretended = if uid == 0 { CHANGES_OF_USER } else { &[] };
    for (calls, error) in [(ABSENT, ENOSYS), (DENIED, EPERM), (pretended, DONE)] {
        program.extend(calls.iter().flat_map(|&call| [is_call(call, 0, 1), answer(error)]));
    }
    program.extend([is_call(libc::SYS_clone, 1, 0), is_call(libc::SYS_unshare, 0, 3)]);
    program.push(op(LOAD_WORD, FIRST_ARGUMENT, 0, 0));
    program.extend([op(JUMP_IF_ANY_BIT, NEW_NAMESPACES, 0, 1), answer(EPERM)]);

    // A lease would make the host's own `open` of a shared file wait.
    let commands = [
        (libc::SYS_ioctl, vec![when(&[(1, Eq, TIOCSTI)])?, when(&[(1, Eq, TIOCLINUX)])?]),
        (libc::SYS_fcntl, vec![when(&[(1, Eq, libc::F_SETLEASE)])?, when(&[(1, Eq, F_SETDELEG)])?]),
    ];
    let other_family = when(&[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|it| (0, Ne, it)))?;
    let families = [
        (libc::SYS_socket, vec![other_family]),
        (libc::SYS_socketpair, vec![when(&[(0, Ne, AF_UNIX)])?]),
    ];
    let ip = [(0, Ne, AF_UNIX), (0, Ne, AF_NETLINK)];
    let usual = [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6];
    let protocols = vec![
        when(&[(0, Eq, AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)])?,
        when(&[&ip[..], &usual.map(|it| (2, Ne, it))].concat())?,
        // Types 4 to 15 choose SCTP, DCCP or raw packets without naming a protocol.
        when(&[(0, Ne, AF_UNIX), (1, MaskedEq(4), 4)])?,
        when(&[(0, Ne, AF_UNIX), (1, MaskedEq(8), 8)])?,
    ];
    // Linux answers EINVAL for an id that the jail lacks, which no program expects.
    let other = |at, own: u32| when(&[(at, Ne, own.cast_signed()), (at, Ne, -1)]);
    let chown = |&(call, at)| Ok((call, vec![other(at, uid)?, other(at + 1, gid)?]));
    let chowns = CHOWNS.iter().map(chown).collect::<Result<_, BackendError>>()?;

    // seccompiler gives a filter one answer, so where one allows a call, it jumps to the next.
    let allow = op(RETURN, SeccompAction::Allow.into(), 0, 0);
    for (rules, error) in [
        (commands.into(), EPERM),
        (families.into(), EAFNOSUPPORT),
        ([(libc::SYS_socket, protocols)].into(), EPROTONOSUPPORT),
        (chowns, if uid == 0 { DONE } else { EPERM }),
    ] {
        let denied = SeccompAction::Errno(error.cast_unsigned());
        let part = SeccompFilter::new(rules, SeccompAction::Allow, denied, arch)?;
        let mut part = BpfProgram::try_from(part)?;
        for (step, left) in part.iter_mut().rev().zip(0..).filter(|(step, _)| **step == allow) {
            *step = op(JUMP, left, 0, 0);
        }
        program.append(&mut part);
    }
    program.push(allow);
    Ok(program)
}

/// All of `conditions` hold. The kernel reads only the low 32 bits of these arguments, so only
/// those are compared.
fn when(conditions: &[(u8, SeccompCmpOp, i32)]) -> Result<SeccompRule, BackendError> {
    let conditions = conditions.iter().map(|(argument, op, value)| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, op.clone(), value)
    });
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}

/// One instruction. A test skips `jt` instructions if it holds, and `jf` if not.
fn op(code: u16, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code, jt, jf, k }
}

fn is_call(call: i64, jt: u8, jf: u8) -> sock_filter {
    op(JUMP_IF_EQUAL, call.try_into().expect("call numbers are small"), jt, jf)
}

fn answer(error: i32) -> sock_filter {
    op(RETURN, SeccompAction::Errno(error.cast_unsigned()).into(), 0, 0)
}

/// As an error: the call is not made, and seems to succeed.
const DONE: i32 = 0;
/// `CLONE_NEWNET`, `PID`, `USER`, `IPC`, `UTS` and `CGROUP`; `CLONE_NEWNS`; `CLONE_NEWTIME`.
const NEW_NAMESPACES: u32 = 0x7e00_0000 | 0x2_0000 | 0x80;
// These are the same on both architectures; libc gives them in types that do not fit.
const TIOCSTI: i32 = 0x5412;
const TIOCLINUX: i32 = 0x541c;
/// A kind of lease, since Linux 6.19.
const F_SETDELEG: i32 = 1040;
// Offsets in `struct seccomp_data`, and instructions of classic BPF.
const NUMBER: u32 = 0;
const FIRST_ARGUMENT: u32 = 16;
const LOAD_WORD: u16 = 0x20;
const JUMP: u16 = 0x05;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const JUMP_IF_ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;
