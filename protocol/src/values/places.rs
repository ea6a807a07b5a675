//! Where an expanded run's paths may lie. These rules compare names, and follow no links.

use std::{collections::BTreeSet, path::Path};

use super::Context;
use crate::{
    Refusal,
    refusal::{quoted, require},
    run::{Run, Sandbox, Step},
};

/// What every jail, or one of the node's own, may need for itself.
const RESERVED: [&str; 14] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc",
    "/proc",
    "/sys",
    "/dev",
    "/run/ocx",
    crate::unpacker::TOOLS,
    "/ocx-homes",
    "/ocx-cache",
    "/ocx-copy",
];

/// `path` without doubled or final slashes.
pub(super) fn normalised(path: &str) -> String {
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, names.join("/"))
}

fn is_within(path: &str, directory: &str) -> bool {
    Path::new(path).starts_with(directory)
}

fn is_below(path: &str, directory: &str) -> bool {
    is_within(path, directory) && !is_within(directory, path)
}

/// Expects paths that are absolute and have no `.` or `..`.
pub(super) fn validate(run: &Run, context: &Context) -> Result<(), Refusal> {
    validate_workspace_at(run)?;
    let workspace = validate_steps(run, context)?;
    for (index, glob) in run.process.keep.files.iter().enumerate() {
        let whole = Path::new(&run.process.cwd).join(glob).display().to_string();
        let inside = workspace.is_some_and(|workspace| is_below(&whole, workspace));
        require(inside, &format!("process.keep.files[{index}]"), || {
            format!(
                "{} is outside this run's workspace; start it, or cwd, with $$workspace$$ or $$tree$$",
                quoted(glob)
            )
        })?;
    }
    let Some(sandbox) = &run.sandbox else { return Ok(()) };
    for (index, path) in sandbox.read_write.iter().enumerate() {
        let field = format!("sandbox.read_write[{index}]");
        require(workspace.is_some_and(|workspace| is_within(path, workspace)), &field, || {
            let first = if workspace.is_some() { "" } else { "add a directory step and " };
            format!(
                "{} is outside this run's workspace; {first}use a path under $$workspace$$",
                quoted(path)
            )
        })?;
    }
    validate_made_paths(sandbox)?;
    validate_homes(sandbox, run.process.env.get("HOME"))
}

fn validate_workspace_at(run: &Run) -> Result<(), Refusal> {
    const FIELD: &str = "sandbox.workspace_at";
    let (Some(sandbox), Some(at)) = (&run.sandbox, run.workspace_at()) else { return Ok(()) };
    let has_one = run.workspace.iter().any(|step| matches!(step, Step::Directory { .. }));
    require(has_one, FIELD, || "there is no workspace to show; add a directory step".into())?;

    let reserved = RESERVED.into_iter().filter(|it| is_within(at, it) || is_within(it, at));
    let tmp = ["/tmp"].into_iter().chain(sandbox.tmp.as_deref()).filter(|it| *it == at);
    let read_only = sandbox.read_only.iter().map(String::as_str).filter(|it| is_below(at, it));
    let caches = run.workspace.iter().filter_map(|step| match step {
        Step::Cache { at, .. } => Some(at),
        _ => None,
    });
    let files = sandbox.files.iter().map(|file| &file.at);
    let made = caches.chain(files).chain(&sandbox.proc).chain(&sandbox.dev);
    let made = made.map(String::as_str).filter(|it| is_within(at, it));
    let Some(other) = reserved.chain(tmp).chain(read_only).chain(made).next() else {
        return Ok(());
    };
    let problem = format!(
        "{} overlaps {}, which the jail needs for something else; use a path such as /workspace",
        quoted(at),
        quoted(other)
    );
    Err(Refusal::new(FIELD, problem))
}

/// Returns the workspace as jails see it, if there is one.
fn validate_steps<'a>(run: &'a Run, context: &Context) -> Result<Option<&'a str>, Refusal> {
    let mut workspace = None;
    let mut other = None;
    let mut caches: BTreeSet<&str> = BTreeSet::from(["/"]);
    for (index, step) in run.workspace.iter().enumerate() {
        match step {
            Step::Password | Step::Run { .. } => {}
            Step::Cache { name, at } => {
                require(
                    caches.insert(name) && caches.insert(at),
                    &format!("workspace[{index}]"),
                    || "has a name or path that is already taken; give each cache its own".into(),
                )?;
            }
            Step::Directory { at } => {
                let own =
                    Path::new(at).strip_prefix(Path::new(&context.root).join(&run.process.user));
                let has_id =
                    own.is_ok_and(|own| own.iter().any(|name| name == context.run.as_str()));
                require(has_id, &format!("workspace[{index}].at"), || {
                    format!(
                        "{} is not this run's own; use a path below $$root$$/$$user$$ with $$run$$ as a component",
                        quoted(at)
                    )
                })?;
                workspace = Some(run.workspace_at().unwrap_or(at));
            }
            Step::Clone { into } | Step::Checkout { into, .. } => {
                let field = format!("workspace[{index}].into");
                require(
                    workspace.is_some_and(|workspace| is_below(into, workspace)),
                    &field,
                    || {
                        format!(
                            "{} is not inside the workspace; use a path such as $$workspace$$/{}",
                            quoted(into),
                            step.name()
                        )
                    },
                )?;
                let overlaps = other
                    .replace(into)
                    .is_some_and(|it| is_within(into, it) || is_within(it, into));
                require(!overlaps, &field, || {
                    format!(
                        "{} overlaps the clone; put the clone and the tree side by side",
                        quoted(into)
                    )
                })?;
            }
        }
    }
    Ok(workspace)
}

/// Files, proc, dev and tmp each need a place of their own.
fn validate_made_paths(sandbox: &Sandbox) -> Result<(), Refusal> {
    let mounts = [("proc", &sandbox.proc), ("dev", &sandbox.dev), ("tmp", &sandbox.tmp)];
    let mounts =
        mounts.into_iter().filter_map(|(name, at)| Some((format!("sandbox.{name}"), at.as_ref()?)));
    let files = (0..)
        .zip(&sandbox.files)
        .map(|(index, file)| (format!("sandbox.files[{index}].at"), &file.at));
    let mut taken = BTreeSet::from(["/"]);
    mounts.chain(files).try_for_each(|(field, at)| {
        require(taken.insert(at), &field, || {
            format!("{} is already taken; choose another path", quoted(at))
        })
    })
}

fn validate_homes(sandbox: &Sandbox, home: Option<&String>) -> Result<(), Refusal> {
    let is_writable = |home: &String| {
        !home.split('/').any(|name| name == "." || name == "..")
            && sandbox.read_write.iter().any(|path| is_within(home, path))
    };
    require(sandbox.homes.is_empty() || home.is_some_and(is_writable), "process.env.HOME", || {
        let found = home
            .map_or("is not set".into(), |home| format!("{} is not in read_write", quoted(home)));
        format!(
            "{found}, and homes are copied there; set it to a writable path such as $$workspace$$"
        )
    })?;
    let mut names = BTreeSet::new();
    sandbox.homes.iter().enumerate().try_for_each(|(index, path)| {
        let is_new = Path::new(path).file_name().is_some_and(|name| names.insert(name));
        require(is_new, &format!("sandbox.homes[{index}]"), || {
            format!("{} has no last name of its own to be copied to; remove it", quoted(path))
        })
    })
}
