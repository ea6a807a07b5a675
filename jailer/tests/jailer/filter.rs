//! The compiled filter, for both architectures. Call numbers are this build's in either case.

#[path = "../../src/seccomp.rs"]
mod seccomp;

use seccompiler::{TargetArch, sock_filter};

const ARCHITECTURES: [(TargetArch, u32); 2] =
    [(TargetArch::x86_64, 0xc000_003e), (TargetArch::aarch64, 0xc000_00b7)];
const I386: u32 = 0x4000_0003;

/// Runs classic BPF on a call whose arguments are all zero.
fn verdict(program: &[sock_filter], architecture: u32, call: i64) -> u32 {
    let mut next = 0;
    let mut register = 0;
    loop {
        let sock_filter { code, jt, jf, k } = program[next];
        let branch = |taken| usize::from(if taken { jt } else { jf });
        next += 1;
        match code {
            0x20 if k == 0 => register = call.try_into().unwrap(),
            0x20 if k == 4 => register = architecture,
            0x20 => register = 0,
            0x54 => register &= k,
            0x05 => next += k as usize,
            0x15 => next += branch(register == k),
            0x35 => next += branch(register >= k),
            0x45 => next += branch(register & k != 0),
            0x06 => return k,
            _ => panic!("unknown instruction {code:#x}"),
        }
    }
}

#[test]
fn the_filter_compiles_for_both_architectures() {
    assert!(ARCHITECTURES.iter().any(|(target, _)| *target == seccomp::NATIVE));
    let error = |number: i32| libc::SECCOMP_RET_ERRNO | number.cast_unsigned();
    for (target, own) in ARCHITECTURES {
        let program = seccomp::filter(target, 1000, 1000).unwrap();
        assert_eq!(verdict(&program, own, libc::SYS_read), libc::SECCOMP_RET_ALLOW);
        assert_eq!(verdict(&program, own, libc::SYS_clone), libc::SECCOMP_RET_ALLOW);
        // The kernel would refuse these to a jail too, so a probe cannot tell who did.
        for call in [
            libc::SYS_pivot_root,
            libc::SYS_move_mount,
            libc::SYS_fsopen,
            libc::SYS_fsmount,
            libc::SYS_fspick,
            libc::SYS_init_module,
            libc::SYS_finit_module,
            libc::SYS_delete_module,
            libc::SYS_kexec_load,
            libc::SYS_kexec_file_load,
        ] {
            assert_eq!(verdict(&program, own, call), error(libc::EPERM));
        }
        assert_eq!(verdict(&program, own, libc::SYS_clone3), error(libc::ENOSYS));
        assert_eq!(verdict(&program, I386, libc::SYS_read), libc::SECCOMP_RET_KILL_PROCESS);
        // Few kernels have x32 built in, so only here can the filter's own answer be seen.
        assert_eq!(verdict(&program, own, 0x4000_0000 | libc::SYS_read), error(libc::ENOSYS));
    }
}
