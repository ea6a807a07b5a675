//! Starts the command. No privilege is left by now, and only `execve` sees the request's environment.

use std::ffi::CString;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{AccessFlags, Pid, access, chdir, execve, setsid};

use crate::error::{Fault, Step, quote};
use crate::sys;
use crate::validate::Plan;

/// Returns once the command's program has been loaded.
pub fn start(plan: &Plan) -> Result<Pid, Fault> {
    let program = &plan.jail.command[0];
    let cwd = &plan.jail.cwd;
    chdir(cwd.as_str()).map_err(|cause| {
        let cwd = quote(cwd);
        let cause = cause.desc();
        Fault(format!("cannot enter cwd {cwd}: {cause}; name a directory that the jail mounts"))
    })?;
    umask(Mode::from_bits_truncate(0o022));
    sys::restore_sigpipe();

    let path = plan.jail.env.iter().find_map(|entry| entry.strip_prefix("PATH="));
    let in_directory = |directory: &str| match directory {
        "" => CString::new(program.as_str()).ok(),
        _ => CString::new(format!("{directory}/{program}")).ok(),
    };
    let candidates: Vec<_> = if program.contains('/') {
        vec![plan.command[0].clone()]
    } else {
        path.iter().flat_map(|path| path.split(':')).filter_map(in_directory).collect()
    };
    // As a shell does, it passes over a file that it cannot run, but reports the first such.
    let mut failure = None;
    let child = sys::vfork(CloneFlags::empty(), || {
        let mut first = None;
        for file in candidates.iter().filter(|file| access(&***file, AccessFlags::F_OK).is_ok()) {
            let _ = (setsid(), SigSet::empty().thread_set_mask());
            let Err(cause) = execve(file, &plan.command, &plan.env);
            first = first.or(Some(cause));
        }
        failure = Some(first);
    });
    let child = child.step("fork the command")?;
    let why = match (failure, path) {
        (None, _) => return Ok(child),
        (Some(None), _) if program.contains('/') => "not found in the jail; mount it".into(),
        (Some(None), None) => "not found, as env has no PATH; set one, or give a full path".into(),
        (Some(None), Some(path)) => {
            format!("not found on PATH {} in the jail; mount it, or correct PATH", quote(path))
        }
        (Some(Some(Errno::ENOENT)), _) => {
            "its interpreter or loader is not found in the jail; mount that too (often /bin, /lib \
             or /lib64)"
                .into()
        }
        (Some(Some(Errno::EACCES)), _) => "permission denied; make it an executable file".into(),
        (Some(Some(Errno::ENOEXEC)), _) => "it is no program; a script needs a #! line".into(),
        (Some(Some(cause)), _) => cause.desc().to_owned(),
    };
    Err(why).step(format_args!("start the command {}", quote(program)))
}
