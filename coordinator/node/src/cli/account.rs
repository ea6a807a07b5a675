//! The user of this host that the node runs as.

use std::ffi::CString;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::prctl;
use nix::unistd::{self, Gid, Uid, User};

use ocx_core::config::Config;

/// The user that the package makes.
const PACKAGED: &str = "ocx";

/// A user who is not root, with or without an entry in the user database.
#[derive(Clone, Debug)]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    pub name: Option<String>,
}

impl Account {
    /// The one `named`, by name or uid. Else the caller; or for root the owner of the state
    /// directory, then that of the jailer's socket, then the package's user.
    pub fn find(named: Option<&str>, config: &Config) -> Result<Self> {
        let caller = unistd::geteuid();
        let mut owners = [&config.state, &config.jailer].into_iter().flat_map(|it| it.metadata());
        let uid = match (named, owners.find(|it| it.uid() != 0)) {
            (Some(named), _) => uid_of(named)?,
            (None, _) if !caller.is_root() => caller,
            (None, Some(found)) => found.uid().into(),
            (None, None) => uid_of(PACKAGED)?,
        };
        ensure!(!uid.is_root(), "a node does not run as root; give --owner an ordinary user");
        ensure!(caller.is_root() || caller == uid, "only root can act for another user; use sudo");
        Self::with_uid(uid, config)
    }

    fn with_uid(uid: Uid, config: &Config) -> Result<Self> {
        let caller = unistd::geteuid();
        let user = User::from_uid(uid)?;
        let state = config.state.metadata().ok().filter(|it| it.uid() == uid.as_raw());
        let gid = match &user {
            _ if caller == uid => unistd::getegid(),
            Some(user) => user.gid,
            None => state.map_or(uid.as_raw(), |it| it.gid()).into(),
        };
        Ok(Self { uid, gid, name: user.map(|user| user.name) })
    }

    /// Gives up root for good, if the caller is root, and takes this user's ids and groups.
    pub fn assume(&self) -> Result<()> {
        let Self { uid, gid, .. } = *self;
        let assume = || {
            self.take_groups()?;
            unistd::setresgid(gid, gid, gid)?;
            unistd::setresuid(uid, uid, uid)?;
            // What was read as root stays hidden from this user's other processes.
            anyhow::Ok(prctl::set_dumpable(false)?)
        };
        if unistd::geteuid().is_root() {
            assume().with_context(|| format!("cannot become the user {self}"))?;
        }
        Ok(())
    }

    /// Does `work` on the file at `path`. If a directory on the way is this user's, who could then
    /// make the path lead anywhere, root does it with this user's rights.
    pub fn guard<T>(&self, path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_theirs = |dir: &Path| dir.metadata().is_ok_and(|it| it.uid() == self.uid.as_raw());
        let resolved = path.ancestors().flat_map(Path::canonicalize).collect::<Vec<_>>();
        let mut directories =
            resolved.iter().flat_map(|it| it.ancestors()).filter(|it| it.is_dir());
        if !unistd::geteuid().is_root() || !directories.any(is_theirs) {
            return work();
        }
        let gid = unistd::getegid();
        let groups = unistd::getgroups()?;
        self.take_groups()?;
        unistd::setegid(self.gid)?;
        unistd::seteuid(self.uid)?;
        let result = work();
        unistd::seteuid(unistd::ROOT)?;
        unistd::setegid(gid)?;
        unistd::setgroups(&groups)?;
        result.with_context(|| format!("as {self}, who owns a directory above that file"))
    }

    fn take_groups(&self) -> Result<()> {
        match &self.name {
            Some(name) => Ok(unistd::initgroups(&CString::new(name.as_str())?, self.gid)?),
            None => Ok(unistd::setgroups(&[])?),
        }
    }
}

/// Gives up root before a command talks to a running node, whose user controls every answer, and
/// every path in the state directory.
pub fn become_the_nodes_user(config: &Config) -> Result<()> {
    if !unistd::geteuid().is_root() {
        return Ok(());
    }
    // The directory may be root's, and open to the node through its group.
    let socket = config.paths().control();
    let owner = match config.state.metadata() {
        Ok(state) if state.uid() != 0 => state.uid(),
        _ => socket.symlink_metadata().map(|it| it.uid()).map_err(|error| {
            anyhow!("the node is not running: nothing answers at {} ({error})", socket.display())
        })?,
    };
    ensure!(owner != 0, "{} is root's, and a node does not run as root", socket.display());
    Account::with_uid(owner.into(), config)?.assume()
}

/// The name or else the uid, as `chown` takes it.
impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name.clone().unwrap_or_else(|| self.uid.to_string()))
    }
}

fn uid_of(name: &str) -> Result<Uid> {
    let found = User::from_name(name)?.map(|user| user.uid);
    found.or_else(|| name.parse::<u32>().ok().map(Uid::from)).ok_or_else(|| {
        anyhow!(
            "this host has no user {name:?} for the node to run as; name another with --owner, or \
             make it: useradd --system --user-group --home-dir /nonexistent --shell \
             /usr/sbin/nologin {name}"
        )
    })
}
