//! System calls that nix lacks or cannot make safe. All of the jailer's `unsafe` is here.
//!
//! Three facts hold for the whole program, and the comments below rely on them:
//! - It has one thread whenever it forks: the only other is joined in `mounts::template`.
//! - It handles no signal: `shed_inheritance` removes even the Rust runtime's handlers.
//! - A forked child never returns into its parent's frames: `fork` ends it with `_exit`.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;

use libc::{c_int, c_long, syscall};
use nix::sched::CloneFlags;
use nix::sys::socket::{self, AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType};
use nix::unistd::Pid;
use nix::{Result, errno::Errno};
use ocx_protocol::wire::Status;

/// Makes a system call with each argument widened to a register, so that 0 is a null pointer.
macro_rules! call {
    ($number:expr $(, $argument:expr)*) => {
        Errno::result(syscall($number $(, c_long::from($argument))*))
    };
}

/// Takes ownership of what a system call returned.
///
/// # Safety
/// `result` is an error, or a descriptor that has no owner yet.
unsafe fn own(result: c_long) -> Result<OwnedFd> {
    let fd = RawFd::try_from(Errno::result(result)?).map_err(|_| Errno::EBADF)?;
    // SAFETY: it is no error, so by the caller's promise it is open and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Resets every signal but SIGPIPE, and closes every descriptor above 2 but those `kept`, which it
/// returns if they are open. Call it once, before anything that stays open has been opened.
pub fn shed_inheritance(kept: &[RawFd]) -> Result<Vec<OwnedFd>> {
    for signal in (1..=64).filter(|&signal| signal != libc::SIGPIPE) {
        // SAFETY: the kernel reads a sigaction of 32 bytes on both architectures. All zero, that is
        // SIG_DFL, which runs no code of ours. (libc's wrapper would pass over signals 32 and 33.)
        unsafe { syscall(libc::SYS_rt_sigaction, signal, [0u64; 4].as_ptr(), 0usize, 8usize) };
    }
    close_all_but(kept)?;
    // SAFETY: F_SETFD takes a number, and succeeds only if the descriptor is open. Then it was
    // inherited, because nothing in this process has kept a descriptor yet, and has no owner.
    let take = |&fd: &RawFd| unsafe {
        (libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) == 0).then(|| own(fd.into()))
    };
    kept.iter().map_while(take).collect()
}

/// Rust ignores SIGPIPE, and a program would inherit that.
pub fn restore_sigpipe() {
    // SAFETY: SIG_DFL runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

/// Closes every descriptor above 2 but those `kept`. Call it only at start or in a forked child,
/// with any other descriptor's owner in a frame of the parent's.
pub fn close_all_but(kept: &[RawFd]) -> Result<()> {
    let mut ends = [kept, &[2, RawFd::MAX]].concat();
    ends.sort_unstable();
    for [low, high] in ends.array_windows().filter(|[low, high]| high - low > 1) {
        // SAFETY: it takes no pointer. What it closes has no owner, or one that this process never
        // uses or drops, since it does not return to its parent's frames.
        unsafe { call!(libc::SYS_close_range, low + 1, high - 1, 0) }?;
    }
    Ok(())
}

/// Runs `child` in a copy of this process, born in new `namespaces` and in `cgroup`. The parent
/// drops it unrun.
pub fn fork(namespaces: CloneFlags, cgroup: Option<&File>, child: impl FnOnce()) -> Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // struct clone_args: flags first, the exit signal fifth, the cgroup last, no stack.
    let mut arguments = [0u64; 11];
    arguments[0] = namespaces.bits().cast_unsigned().into();
    arguments[4] = libc::SIGCHLD.cast_unsigned().into();
    if let Some(cgroup) = cgroup {
        arguments[0] |= CLONE_INTO_CGROUP;
        arguments[10] = cgroup.as_raw_fd().cast_unsigned().into();
    }
    // SAFETY: the kernel only reads `arguments`, whose size is given. Callers pass only CLONE_NEW*
    // flags, so the child gets its own memory, as after fork; with one thread, no lock in it is
    // held. The thread id that libc has cached goes stale, which matters only between threads.
    let pid = unsafe { syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) };
    if Errno::result(pid)? == 0 {
        let panicked = catch_unwind(AssertUnwindSafe(child)).is_err();
        // SAFETY: it takes a number, and ends the process without running the parent's destructors.
        unsafe { libc::_exit(panicked.into()) }
    }
    Ok(Pid::from_raw(pid.try_into().map_err(|_| Errno::ESRCH)?))
}

/// Runs `child` in a new process that borrows this one's memory, and waits until it has exited or
/// executed a program. This copies no page table, and lets `child` leave an error behind.
pub fn vfork(flags: CloneFlags, mut child: impl FnMut()) -> Result<Pid> {
    let flags = flags | CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    let mut stack = vec![0; 64 * 1024];
    let child = Box::new(move || {
        child();
        0
    });
    // SAFETY: CLONE_VFORK suspends our only thread for as long as the child uses this memory, and
    // no signal handler can run in either, so nothing is used concurrently and `stack` outlives
    // the use. Both callers' children make a few system calls, with no recursion, far within it.
    unsafe { nix::sched::clone(child, &mut stack, flags, Some(libc::SIGCHLD)) }
}

/// Reaps a child. Unlike nix's, this can report a real-time signal.
pub fn wait(child: Pid, flags: c_int) -> Option<(Pid, Status)> {
    let mut status = 0;
    // SAFETY: the kernel writes one int to `status`, which outlives the call.
    let pid = unsafe { libc::waitpid(child.as_raw(), &raw mut status, flags) };
    let status = if libc::WIFSIGNALED(status) {
        Status::Signaled(libc::WTERMSIG(status))
    } else {
        Status::Exited(libc::WEXITSTATUS(status))
    };
    (pid > 0).then_some((Pid::from_raw(pid), status))
}

/// Takes one packet and its descriptors. The length is the packet's, even if `buffer` is shorter.
pub fn receive(socket: BorrowedFd, buffer: &mut [u8]) -> Result<(usize, Vec<OwnedFd>)> {
    let mut buffers = [IoSliceMut::new(buffer)];
    let mut space = nix::cmsg_space!([RawFd; 3]);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_TRUNC;
    let packet = socket::recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    let mut fds = Vec::new();
    for message in packet.cmsgs()? {
        if let ControlMessageOwned::ScmRights(received) = message {
            // SAFETY: the kernel has just opened these for this process, and each is listed once.
            fds.extend(received.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    Ok((packet.bytes, fds))
}

/// Whether `file` has the extended attribute `name`, with the value "1".
pub fn attribute_is_one(file: &File, name: &CStr) -> bool {
    let mut value = 0u8;
    // SAFETY: `name` ends in NUL, the kernel writes at most one byte to `value`, and both outlive
    // the call.
    let length =
        unsafe { libc::fgetxattr(file.as_raw_fd(), name.as_ptr(), (&raw mut value).cast(), 1) };
    (length, value) == (1, b'1')
}

/// A detached bind mount of `source`.
pub fn copy_mount(source: &OwnedFd, submounts: bool) -> Result<OwnedFd> {
    let at = libc::AT_EMPTY_PATH | if submounts { libc::AT_RECURSIVE } else { 0 };
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | at.cast_unsigned();
    // SAFETY: the only pointer is to a static string, and the call returns a new descriptor.
    unsafe { own(syscall(libc::SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), flags)) }
}

/// A detached mount of a new file system.
pub fn new_mount(kind: &CStr, options: &[(&CStr, &str)], attributes: u64) -> Result<OwnedFd> {
    // SAFETY: `kind` ends in NUL and outlives the call, which returns a new descriptor.
    let context = unsafe { own(syscall(libc::SYS_fsopen, kind.as_ptr(), libc::FSOPEN_CLOEXEC)) }?;
    let fd = context.as_raw_fd();
    for (key, value) in options {
        let value = CString::new(*value).map_err(|_| Errno::EINVAL)?;
        let set = libc::FSCONFIG_SET_STRING;
        let key = key.as_ptr();
        let text = value.as_ptr();
        // SAFETY: both strings end in NUL and outlive the call, which copies them.
        Errno::result(unsafe { syscall(libc::SYS_fsconfig, fd, set, key, text, 0) })?;
    }
    // SAFETY: the pointers of the first call are null, as this command requires; the second takes
    // none, and returns a new descriptor.
    unsafe {
        call!(libc::SYS_fsconfig, fd, libc::FSCONFIG_CMD_CREATE, 0, 0, 0)?;
        own(syscall(libc::SYS_fsmount, fd, libc::FSMOUNT_CLOEXEC, attributes))
    }
}

/// Adds `attributes` and an id map to a mount, and cuts it off from mount propagation.
pub fn restrict(
    mount: &OwnedFd,
    attributes: u64,
    id_map: Option<&OwnedFd>,
    submounts: bool,
) -> Result<()> {
    let attr = libc::mount_attr {
        attr_set: attributes | id_map.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: id_map.map_or(0, |map| map.as_raw_fd().cast_unsigned().into()),
    };
    let at = libc::AT_EMPTY_PATH | if submounts { libc::AT_RECURSIVE } else { 0 };
    let fd = mount.as_raw_fd();
    let path = c"".as_ptr();
    let size = size_of_val(&attr);
    // SAFETY: `attr` outlives the call and `size` is its own. The kernel only reads it and `path`.
    let result = unsafe { syscall(libc::SYS_mount_setattr, fd, path, at, &raw const attr, size) };
    Errno::result(result).map(drop)
}

/// Mounts a detached `mount` on exactly the file that `place` is.
pub fn attach(mount: &OwnedFd, place: &OwnedFd) -> Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    let from = mount.as_raw_fd();
    let to = place.as_raw_fd();
    let path = c"".as_ptr();
    // SAFETY: both pointers are to a static string, which the kernel only reads.
    Errno::result(unsafe { syscall(libc::SYS_move_mount, from, path, to, path, flags) }).map(drop)
}

/// Brings up `lo` in this network namespace, with 127.0.0.2 as a second address: with 127.0.0.1
/// alone, glibc's `AI_ADDRCONFIG` finds no IPv4 and resolves nothing, not even localhost.
pub fn raise_loopback() -> Result<()> {
    let any =
        socket::socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let set = |what: libc::c_ulong, name: &[u8], value: &[u8]| {
        // struct ifreq: a name of 16 bytes, then the value.
        let mut request = [0u8; size_of::<libc::ifreq>()];
        request[..name.len()].copy_from_slice(name);
        request[16..][..value.len()].copy_from_slice(value);
        // SAFETY: both requests read one ifreq, and `request` has that size and outlives the call.
        Errno::result(unsafe { syscall(libc::SYS_ioctl, any.as_raw_fd(), what, request.as_ptr()) })
    };
    set(libc::SIOCSIFFLAGS, b"lo", &libc::IFF_UP.to_le_bytes())?;
    // struct sockaddr_in: AF_INET and no port, then the address.
    set(libc::SIOCSIFADDR, b"lo:1", &[libc::AF_INET.to_le_bytes(), [127, 0, 0, 2]].concat())
        .map(drop)
}

/// Drops all but `kept` from the bounding set, even capabilities newer than the caps crate.
pub fn limit_bounding_set(kept: u64) -> Result<()> {
    for capability in (0..64).filter(|capability| kept & (1 << capability) == 0) {
        // SAFETY: this prctl takes only numbers.
        match unsafe { call!(libc::SYS_prctl, libc::PR_CAPBSET_DROP, capability, 0, 0, 0) } {
            Err(Errno::EINVAL) => break, // past the kernel's last
            dropped => dropped?,
        };
    }
    Ok(())
}

/// Replaces the session keyring with an empty one.
pub fn join_new_keyring() -> Result<()> {
    // SAFETY: the only pointer, the keyring's name, is null, which asks for an anonymous one.
    match unsafe { call!(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0) } {
        Ok(_) | Err(Errno::ENOSYS) => Ok(()), // a kernel without keyrings has none to leak
        Err(cause) => Err(cause),
    }
}

/// Whether Landlock is enabled and has scopes, which came with its ABI 6.
pub fn landlock_has_scopes() -> bool {
    // SAFETY: with LANDLOCK_CREATE_RULESET_VERSION (1) the pointer must be null, and is.
    unsafe { syscall(libc::SYS_landlock_create_ruleset, null::<u8>(), 0usize, 1) >= 6 }
}

/// Forbids connecting to an abstract Unix socket that was made outside the jail.
pub fn scope_abstract_sockets() -> Result<()> {
    // struct landlock_ruleset_attr: no file or network rules; LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET.
    let attr: [u64; 3] = [0, 0, 1];
    let create = libc::SYS_landlock_create_ruleset;
    let size = size_of_val(&attr);
    // SAFETY: the first call only reads `attr`, whose size is given, and returns a new descriptor.
    // The second takes only numbers.
    unsafe {
        let ruleset = own(syscall(create, attr.as_ptr(), size, 0))?;
        call!(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0).map(drop)
    }
}
