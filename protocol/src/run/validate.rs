//! The rules for a run's fields that types cannot express and that need no values.

use std::collections::BTreeSet;

use super::{Deliveries, Limits, Process, Role, Run, Sandbox, Step};
use crate::{
    Refusal,
    hosts::is_host_and_port,
    image::{BadName, MAX_PACKAGES, Reference, validate_package},
    refusal::{member, quoted, require},
    sizes::MAX_KEPT,
    units::{Size, Span},
};

/// Whether a run's `$$values$$` have been replaced yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The form of a string that may hold a value is left for later.
    Written,
    Expanded,
}

impl Run {
    /// Changes nothing; it takes `&mut` to share its walk over the strings with expansion.
    pub(crate) fn validate(&mut self, stage: Stage) -> Result<(), Refusal> {
        for (field, text) in [("node", &self.node), ("objective", &self.objective)] {
            require(!text.trim().is_empty(), field, || "is empty; it is required".into())?;
            validate_string(field, Role::Text, text, stage)?;
        }
        let mut visit =
            |field: &str, role, text: &mut String| validate_string(field, role, text, stage);
        validate_order(&self.workspace, self.sandbox.is_some())?;
        if let Some(sandbox) = &mut self.sandbox {
            sandbox.visit_workspace_at(&mut visit)?;
        }
        for (index, step) in self.workspace.iter_mut().enumerate() {
            step.each_string(&format!("workspace[{index}]"), &mut visit)?;
        }
        if let Some(sandbox) = &mut self.sandbox {
            for (field, id) in [("sandbox.uid", sandbox.uid), ("sandbox.gid", sandbox.gid)] {
                require(id != u32::MAX, field, || {
                    format!("{id} means no id to Linux; use a lower one")
                })?;
            }
            sandbox.each_string(&mut visit)?;
            validate_image(sandbox)?;
        }
        validate_limits(&self.limits, self.process.session)?;
        if stage == Stage::Expanded || !self.process.user.contains("$$") {
            self.process.validate_user()?;
        }
        self.process.each_string(&mut visit)?;
        validate_process(&self.process)
    }
}

impl Process {
    /// The user becomes a directory's name, and the part of a run's login before its `+`.
    pub fn validate_user(&self) -> Result<(), Refusal> {
        let user = &self.user;
        let plain = user.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c));
        require(
            plain && (1..=64).contains(&user.len()) && !user.starts_with(['.', '-']),
            "process.user",
            || {
                format!(
                    "{} cannot be a run's user; use up to 64 letters, digits and \"-_.@\", with no \".\" or \"-\" first",
                    quoted(user)
                )
            },
        )
    }
}

fn validate_string(field: &str, role: Role, text: &str, stage: Stage) -> Result<(), Refusal> {
    require(!text.contains('\0'), field, || "holds a NUL character; remove it".into())?;
    if stage == Stage::Written && text.contains("$$") {
        return Ok(());
    }
    let one_line = !text.is_empty() && !text.contains(char::is_control);
    let bad_name = |why: BadName| Refusal::new(field, why.to_string());
    let fault = match role {
        Role::Mount | Role::Path if !text.starts_with('/') => {
            "is not an absolute path; start it with / or with a value such as $$workspace$$"
        }
        Role::Mount | Role::Path if text.split('/').any(|name| name == "." || name == "..") => {
            "has a . or .. component; write the path out in full"
        }
        Role::Mount | Role::Path if !one_line || text.split('/').any(|name| name.len() > 255) => {
            "has a control character or a name over 255 bytes; choose another path"
        }
        Role::Variable if !one_line || text.contains('=') => {
            "cannot name a variable; use a name such as CFLAGS, without ="
        }
        Role::Variable if text.starts_with("OCX_") => {
            "starts with OCX_, which only the node sets; rename it"
        }
        Role::Version if !one_line || text.starts_with('-') => {
            "cannot name a check-in; give a branch, tag or hash"
        }
        Role::Capability if !is_capability(text) => {
            "is not a capability; write a name such as CAP_CHOWN"
        }
        Role::Host if !is_host_and_port(text) => {
            "is not a host and port; write \"example.org:443\" or \"*.example.org:443\""
        }
        Role::Cache if !is_plain_name(text) => {
            "cannot name a cache; use up to 64 letters, digits and \"-_.\", with a letter or digit first"
        }
        Role::Glob if !one_line || text.split('/').any(|name| name == "..") => {
            "is empty, or has a control character or a .. component; write a glob such as \"out/*.deb\""
        }
        Role::Name if !one_line => "is not a name; give one, with no control character",
        Role::Image => return text.parse::<Reference>().map(drop).map_err(bad_name),
        Role::Package => return validate_package(text).map_err(bad_name),
        _ => return Ok(()),
    };
    Err(Refusal::new(field, format!("{} {fault}", quoted(text))))
}

/// Whether `text` can go into paths, posts and tags as it is.
pub fn is_plain_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
}

fn is_capability(text: &str) -> bool {
    let name = text.strip_prefix("CAP_").unwrap_or_default();
    !name.is_empty() && name.bytes().all(|c| c.is_ascii_uppercase() || c == b'_')
}

fn validate_order(steps: &[Step], has_sandbox: bool) -> Result<(), Refusal> {
    let mut done = BTreeSet::new();
    for (index, step) in steps.iter().enumerate() {
        let field = format!("workspace[{index}]");
        let name = step.name();
        let is_jailed = matches!(step, Step::Cache { .. } | Step::Run { .. });
        require(done.insert(name) || is_jailed, &field, || {
            format!("is a second {name} step; give each step once")
        })?;
        require(has_sandbox || !is_jailed, &field, || {
            format!("a {name} step works only with jails; add a sandbox")
        })?;
        // Once a command has run in a workspace, the node itself writes nothing more there.
        require(matches!(name, "run" | "password") || !done.contains("run"), &field, || {
            format!("a {name} step cannot follow a run step; move it up")
        })?;
        let needed = match step {
            Step::Directory { .. } | Step::Password => continue,
            Step::Run { command, .. } => {
                validate_command(&member(&field, "command"), command)?;
                "directory"
            }
            Step::Clone { .. } | Step::Cache { .. } => "directory",
            Step::Checkout { .. } => "clone",
        };
        require(done.contains(needed), &field, || {
            format!("{name} needs a {needed} step; put one before it")
        })?;
    }
    Ok(())
}

fn validate_image(Sandbox { image, packages, setup, .. }: &Sandbox) -> Result<(), Refusal> {
    for (field, is_set) in
        [("sandbox.packages", !packages.is_empty()), ("sandbox.setup", setup.is_some())]
    {
        require(image.is_some() || !is_set, field, || {
            r#"changes an image, and there is none; add one, as in "image": "debian:12""#.into()
        })?;
    }
    require(packages.len() <= MAX_PACKAGES, "sandbox.packages", || {
        format!("has {} entries; the most is {MAX_PACKAGES}", packages.len())
    })
}

fn validate_limits(limits: &Limits, session: bool) -> Result<(), Refusal> {
    let Limits { wall, memory, pids, cpus, turn_wall, idle, max_turns } = *limits;
    let positive = |span: Option<Span>| span.map(|span| !span.0.is_zero());
    for (name, is_positive, needs_session) in [
        ("wall", positive(wall), false),
        ("memory", memory.map(|size| size.0 > 0), false),
        ("pids", pids.map(|count| count > 0), false),
        ("turn_wall", positive(turn_wall), true),
        ("idle", positive(idle), true),
        ("max_turns", max_turns.map(|count| count > 0), true),
    ] {
        let Some(is_positive) = is_positive else { continue };
        let field = member("limits", name);
        require(is_positive, &field, || "is zero; give more, or leave it out".into())?;
        require(session || !needs_session, &field, only_in_sessions)?;
    }
    // A cgroup's least quota is 1 ms in each period of 100 ms.
    require(cpus.is_none_or(|cpus| (0.01..=65536.0).contains(&cpus)), "limits.cpus", || {
        "is out of range; give a number of cores from 0.01 to 65536".into()
    })
}

fn validate_command(field: &str, command: &[String]) -> Result<(), Refusal> {
    require(command.first().is_some_and(|program| !program.is_empty()), field, || {
        r#"names no program; write a list such as ["make", "test"]"#.into()
    })
}

fn validate_process(process: &Process) -> Result<(), Refusal> {
    validate_command("process.command", &process.command)?;
    for (field, size) in
        [("process.keep.head", process.keep.head), ("process.keep.tail", process.keep.tail)]
    {
        require(size.0 <= MAX_KEPT, field, || {
            format!("{size} is too much to post; keep at most {}", Size(MAX_KEPT))
        })?;
    }
    require(
        process.session || process.deliveries == Deliveries::Start,
        "process.deliveries",
        only_in_sessions,
    )?;

    let mut variables: BTreeSet<_> = process.env.keys().collect();
    let secrets = (0..)
        .zip(&process.secrets)
        .map(|(index, name)| (format!("process.secrets[{index}]"), name));
    let services =
        process.services.iter().map(|(service, name)| (member("process.services", service), name));
    secrets.chain(services).try_for_each(|(field, name)| {
        require(variables.insert(name), &field, || {
            format!(
                "the variable {} is set twice; set it in only one of env, secrets and services",
                quoted(name)
            )
        })
    })
}

fn only_in_sessions() -> String {
    r#"has a meaning only in a session; remove it, or set "session": true in process"#.into()
}
