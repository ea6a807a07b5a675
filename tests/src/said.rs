//! What an operator's command printed, and how it ended.

use std::process::Command;

/// The end of a command that may fail.
#[derive(Debug)]
pub struct Said {
    pub code: Option<i32>,
    /// Its standard output, then its standard error.
    pub text: String,
}

impl Said {
    /// Runs `command` to its end.
    pub fn by(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        Self { code: output.status.code(), text }
    }

    /// Requires exit code 0, and each of `words`.
    #[track_caller]
    pub fn assert_succeeded(&self, words: &[&str]) {
        self.assert_ended(0, words);
    }

    /// Requires exit code 1, and each of `words`.
    #[track_caller]
    pub fn assert_failed(&self, words: &[&str]) {
        self.assert_ended(1, words);
    }

    #[track_caller]
    fn assert_ended(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, Some(code), "{}", self.text);
        for word in words {
            assert!(self.text.contains(word), "no {word:?} in:\n{}", self.text);
        }
    }
}
