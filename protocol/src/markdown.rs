//! Writes Markdown that Fossil renders as intended, whatever the text inside it.

use crate::fence::with_lf;
use crate::refusal::shortened;

/// What stands before each line of output.
pub(crate) const INDENT: &str = "    ";
/// The most characters of foreign text in a line for people. The block below it has the rest.
const MAX_INLINE: usize = 1000;

/// `text` on one line, with nothing in it that Fossil takes for markup.
pub fn inline(text: &str) -> String {
    escaped(&shortened(text, MAX_INLINE))
}

/// As [`inline`], at any length.
pub(crate) fn escaped(text: &str) -> String {
    let words =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut line = String::new();
    // Lists, headings and rules start only here.
    let mut at_start = true;
    for c in words.collect::<Vec<_>>().join(" ").chars() {
        if "\\`*_[]<>&|~^".contains(c) || at_start && "#+-=.:)".contains(c) {
            line.push('\\');
        }
        line.push(c);
        at_start &= c.is_ascii_digit();
    }
    line
}

/// A whole post: `words`, which are Markdown already, and then `json` in a fence.
pub(crate) fn post(words: &str, json: &str) -> String {
    // Fossil ends a fence at the next three backticks, even in the middle of a line.
    format!("{words}\n\n```json\n{}\n```\n", json.replace('`', "\\u0060"))
}

/// `output` as a block that is only text.
///
/// A final newline gives a last line that is only the indent: Fossil hides it, and it reads back.
pub fn indented(output: &str) -> String {
    if output.is_empty() {
        return String::new();
    }
    let output = with_lf(output).replace('\0', "\u{fffd}");
    format!("\n{INDENT}{}\n", output.replace('\n', &format!("\n{INDENT}")))
}
