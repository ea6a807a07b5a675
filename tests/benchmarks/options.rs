//! What `tests/bench` has asked for and provided.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

/// A count, which `--quick` makes tiny.
pub fn scaled(count: u32) -> u32 {
    if env::args().any(|it| it == "--quick") { count.div_ceil(20).max(2) } else { count }
}

/// A peer's command. Linux may share the processors out by session, and each jail is one, so on a
/// busy machine a peer without its own would be at a disadvantage.
pub fn in_own_session(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setsid");
    command.arg("--wait").arg(program);
    command
}

/// A path that `tests/bench` has put in the environment.
pub fn given(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: use tests/bench")).into()
}
