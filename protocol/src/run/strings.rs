//! One walk over every string of a run in which a `$$value$$` may stand, shared by checking and
//! expansion so that neither can miss a field.

use std::collections::BTreeMap;

use super::{File, Network, Process, Sandbox, Step};
use crate::{
    Refusal,
    refusal::{member, quoted, require},
};

/// What a string is used as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// An argument, or the value of a variable.
    Text,
    /// The content of a file.
    Content,
    /// A path at which something appears in the jail.
    Mount,
    /// Any other path.
    Path,
    /// The name of an environment variable.
    Variable,
    /// A branch, tag or hash.
    Version,
    Capability,
    /// `host:port`.
    Host,
    /// A login, or the name of a service.
    Name,
    /// The name of a cache, which becomes a directory's.
    Cache,
    /// A pattern of paths.
    Glob,
    Image,
    Package,
}

/// Called with each string's field, its role and the string, which it may replace.
pub(crate) type Visit<'a> = dyn FnMut(&str, Role, &mut String) -> Result<(), Refusal> + 'a;

impl Step {
    pub(crate) fn each_string(
        &mut self,
        field: &str,
        visit: &mut Visit<'_>,
    ) -> Result<(), Refusal> {
        match self {
            Self::Directory { at } => visit(&member(field, "at"), Role::Path, at),
            Self::Password => Ok(()),
            Self::Clone { into } => visit(&member(field, "into"), Role::Path, into),
            Self::Checkout { of, into } => {
                visit(&member(field, "of"), Role::Version, of)?;
                visit(&member(field, "into"), Role::Path, into)
            }
            Self::Cache { name, at } => {
                visit(&member(field, "name"), Role::Cache, name)?;
                visit(&member(field, "at"), Role::Mount, at)
            }
            Self::Run { command, cwd, env, network, secrets } => {
                list(&member(field, "command"), Role::Text, command, visit)?;
                if let Some(cwd) = cwd {
                    visit(&member(field, "cwd"), Role::Path, cwd)?;
                }
                map(&member(field, "env"), (Role::Variable, Role::Text), env, visit)?;
                if let Network::Allow(hosts) = network {
                    list(&format!("{field}.network.allow"), Role::Host, hosts, visit)?;
                }
                list(&member(field, "secrets"), Role::Variable, secrets, visit)
            }
        }
    }
}

impl Sandbox {
    /// This comes before the steps, whose values depend on it.
    pub(crate) fn visit_workspace_at(&mut self, visit: &mut Visit<'_>) -> Result<(), Refusal> {
        let at = self.workspace_at.as_mut();
        at.map_or(Ok(()), |at| visit("sandbox.workspace_at", Role::Mount, at))
    }

    /// Leaves out `workspace_at`.
    pub(crate) fn each_string(&mut self, visit: &mut Visit<'_>) -> Result<(), Refusal> {
        list("sandbox.capabilities", Role::Capability, &mut self.capabilities, visit)?;
        if let Network::Allow(hosts) = &mut self.network {
            list("sandbox.network.allow", Role::Host, hosts, visit)?;
        }
        list("sandbox.packages", Role::Package, &mut self.packages, visit)?;
        list("sandbox.read_only", Role::Mount, &mut self.read_only, visit)?;
        list("sandbox.read_write", Role::Mount, &mut self.read_write, visit)?;
        list("sandbox.homes", Role::Mount, &mut self.homes, visit)?;
        for (index, File { at, text }) in self.files.iter_mut().enumerate() {
            visit(&format!("sandbox.files[{index}].at"), Role::Mount, at)?;
            visit(&format!("sandbox.files[{index}].text"), Role::Content, text)?;
        }
        for (name, role, text) in [
            ("image", Role::Image, &mut self.image),
            ("setup", Role::Content, &mut self.setup),
            ("proc", Role::Mount, &mut self.proc),
            ("dev", Role::Mount, &mut self.dev),
            ("tmp", Role::Mount, &mut self.tmp),
        ] {
            if let Some(text) = text {
                visit(&member("sandbox", name), role, text)?;
            }
        }
        Ok(())
    }
}

impl Process {
    /// Leaves out `user`, which is expanded before everything else.
    pub(crate) fn each_string(&mut self, visit: &mut Visit<'_>) -> Result<(), Refusal> {
        list("process.command", Role::Text, &mut self.command, visit)?;
        visit("process.cwd", Role::Path, &mut self.cwd)?;
        map("process.env", (Role::Variable, Role::Text), &mut self.env, visit)?;
        list("process.keep.files", Role::Glob, &mut self.keep.files, visit)?;
        list("process.hears", Role::Name, &mut self.hears, visit)?;
        list("process.secrets", Role::Variable, &mut self.secrets, visit)?;
        map("process.services", (Role::Name, Role::Variable), &mut self.services, visit)
    }
}

fn list(
    field: &str,
    role: Role,
    entries: &mut [String],
    visit: &mut Visit<'_>,
) -> Result<(), Refusal> {
    (0..)
        .zip(entries)
        .try_for_each(|(index, entry)| visit(&format!("{field}[{index}]"), role, entry))
}

fn map(
    field: &str,
    (key_role, value_role): (Role, Role),
    entries: &mut BTreeMap<String, String>,
    visit: &mut Visit<'_>,
) -> Result<(), Refusal> {
    for (mut key, mut value) in std::mem::take(entries) {
        let field = member(field, &key);
        visit(&field, key_role, &mut key)?;
        visit(&field, value_role, &mut value)?;
        require(!entries.contains_key(&key), &field, || {
            format!("two names expand to {}; give it once", quoted(&key))
        })?;
        entries.insert(key, value);
    }
    Ok(())
}
