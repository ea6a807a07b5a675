//! The findings, each printed as one line as soon as it is known.

use std::cell::Cell;
use std::fmt::Display;
use std::io::Write;

/// What is wrong, and what to do about it.
#[derive(Clone, Debug)]
pub struct Problem {
    fatal: bool,
    found: String,
    fix: String,
}

/// What a check found: a few words if all is well.
pub type Finding = Result<String, Problem>;

/// A problem that keeps runs from working, or makes them unsafe.
pub fn failure(found: impl Display, fix: impl Display) -> Problem {
    Problem { fatal: true, found: format!("{found:#}"), fix: fix.to_string() }
}

/// A problem that the node can work with.
pub fn warning(found: impl Display, fix: impl Display) -> Problem {
    failure(found, fix).minor()
}

impl Problem {
    /// The same, as a warning.
    pub fn minor(self) -> Self {
        Self { fatal: false, ..self }
    }
}

/// The count so far.
#[derive(Debug, Default)]
pub struct Report {
    failures: Cell<u32>,
    warnings: Cell<u32>,
}

impl Report {
    /// Prints a check's line. Returns false if it is a failure.
    pub fn add(&self, title: &str, finding: Finding) -> bool {
        match finding {
            Ok(fact) => {
                line("ok", title, &fact);
                true
            }
            Err(Problem { fatal, found, fix }) => {
                let (word, count) =
                    if fatal { ("FAIL", &self.failures) } else { ("warn", &self.warnings) };
                count.update(|count| count + 1);
                line(word, title, &format!("{}. Fix: {fix}", found.trim_end_matches('.')));
                !fatal
            }
        }
    }

    /// Prints the line of a check that later ones build on, and gives them its result.
    pub fn require<T>(&self, title: &str, result: Result<(T, String), Problem>) -> Option<T> {
        let (value, finding) = match result {
            Ok((value, fact)) => (Some(value), Ok(fact)),
            Err(problem) => (None, Err(problem)),
        };
        self.add(title, finding);
        value
    }

    /// Says that some checks wait for an earlier failure's fix.
    pub fn skip(&self, titles: &str) {
        line("skip", titles, "not checked, because of a failure above");
    }

    /// Prints the totals. Returns whether nothing failed.
    pub fn finish(&self) -> bool {
        let failures = self.failures.get();
        let warnings = self.warnings.get();
        let _ = writeln!(std::io::stdout(), "\nFailures: {failures}. Warnings: {warnings}.");
        failures == 0
    }
}

/// Servers and programs supply some of the words, so control characters go. If the reader has left,
/// the checks still clean up and set the exit code.
fn line(word: &str, title: &str, text: &str) {
    let text = text.replace(char::is_control, " ");
    let _ = writeln!(std::io::stdout(), "{word:4}  {title}: {text}");
}
