//! What the listener sets up once, for all jails.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use crate::cgroup::Delegated;
use crate::policy::Policy;

/// What every supervisor inherits.
pub struct Host {
    pub policy: Policy,
    /// An empty file. Each live jail's supervisor locks one byte of it.
    pub slots: OwnedFd,
    /// The mount namespace that every jail starts from.
    pub template: OwnedFd,
    /// Where the jailer's binary was when it started.
    pub program: PathBuf,
    /// Whether Landlock can keep a jail from the host's abstract sockets.
    pub has_scopes: bool,
    pub cgroups: Option<Delegated>,
}
