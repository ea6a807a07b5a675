//! Replaces a run's `$$values$$`, and checks what can be known only once they are replaced.

mod context;
mod expand;
mod places;

use std::collections::BTreeMap;

pub use context::Context;
use expand::Expander;
use serde::{Deserialize, Serialize};

use crate::{
    Refusal,
    run::{Role, Run, Stage, Step},
};

/// A run that is ready to be held against configuration. Resolving it again would expand it twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    /// The run with every value replaced, and no doubled or final slash in its paths.
    pub run: Run,
    /// Every value that the run has.
    pub values: BTreeMap<String, String>,
}

/// Expands `run`, and applies every rule that needs neither configuration nor a file system.
pub fn resolve(run: &Run, context: &Context) -> Result<Resolved, Refusal> {
    let mut run = run.clone();
    let mut expander = Expander::default();
    expander.set("root", &places::normalised(&context.root));
    expander.set("release", &places::normalised(&context.release));
    expander.set("project", &context.project);
    expander.set("run", &context.run);
    expander.set("node", &run.node);
    expander.expand("process.user", Role::Name, &mut run.process.user)?;
    run.process.validate_user()?;
    expander.set("user", &run.process.user);
    if let Some(sandbox) = &mut run.sandbox {
        sandbox.visit_workspace_at(&mut |field, role, text| expander.expand(field, role, text))?;
    }

    let shown_at = run.workspace_at().map(str::to_owned);
    for (index, step) in run.workspace.iter_mut().enumerate() {
        let field = format!("workspace[{index}]");
        step.each_string(&field, &mut |field, role, text| expander.expand(field, role, text))?;
        match step {
            Step::Directory { at } => expander.set("workspace", shown_at.as_ref().unwrap_or(at)),
            Step::Password | Step::Cache { .. } | Step::Run { .. } => {}
            Step::Clone { into } => expander.set("clone", into),
            Step::Checkout { into, .. } => {
                expander.set("tree", into);
                expander.set("checkin", context.checkin.as_ref().unwrap_or(&"0".repeat(64)));
            }
        }
    }
    let mut expand = |field: &str, role, text: &mut String| expander.expand(field, role, text);
    if let Some(sandbox) = &mut run.sandbox {
        sandbox.each_string(&mut expand)?;
    }
    run.process.each_string(&mut expand)?;

    run.validate(Stage::Expanded)?;
    places::validate(&run, context)?;
    Ok(Resolved { run, values: expander.into_values() })
}
