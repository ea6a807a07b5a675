//! What the running jailer says of itself: the risks in its policy, and whether it is stale.

use super::context::Doctor;
use super::report::{failure, warning};

const TITLE: &str = "jailer's own checks";

impl Doctor<'_> {
    /// Gives each of the jailer's warnings a line.
    pub fn examine_jailers_warnings(&self) {
        let problems = match crate::jailer::warnings(&self.config.jailer) {
            Ok(warnings) => warnings
                .iter()
                .map(|text| text.rsplit_once("; ").unwrap_or((text, "see its log")))
                .map(|(found, fix)| warning(found, fix))
                .collect(),
            Err(cause) => vec![failure(cause, "see the jailer's log")],
        };
        if problems.is_empty() {
            self.report.add(TITLE, Ok("it is up to date, and sees no risk in its policy".into()));
        }
        for problem in problems {
            self.report.add(TITLE, Err(problem));
        }
    }
}
