//! A script as it stands in the file: indented, and perhaps with here-documents.

use super::{field::Field, mistake::Mistake};
use crate::refusal::quoted;

const BLANKS: [char; 2] = [' ', '\t'];

/// The text of `field`, without the indent that its lines share.
pub fn unindented(field: &Field) -> Result<String, Mistake> {
    let text = field.text()?;
    let typed = field.as_typed();
    let Some(inside) = typed.strip_prefix("\"\"\"").or(typed.strip_prefix("'''")) else {
        return Ok(text.to_owned());
    };
    let mut lines = text.split('\n');
    let mut script = Vec::new();
    // A line that begins right after the quotes has no indent to share.
    if !inside.starts_with('\n') {
        script.extend(lines.next());
    }
    let indents = lines.clone().filter(|line| !line.trim().is_empty()).map(indent_of);
    let indent = indents.reduce(common_start).unwrap_or_default();
    script.extend(lines.map(|line| line.strip_prefix(indent).unwrap_or_default()));
    Ok(script.join("\n"))
}

fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches(BLANKS).len()]
}

fn common_start<'a>(one: &'a str, other: &'a str) -> &'a str {
    let same = one.bytes().zip(other.bytes()).take_while(|(one, other)| one == other);
    &one[..same.count()]
}

/// Refuses a here-document that never ends. A shell takes the rest of the script for its text, and
/// exits with 0.
pub fn validate(field: &Field, script: &str) -> Result<(), Mistake> {
    let mut reader = Reader::default();
    let mut lines = script.lines();
    while let Some(line) = lines.next() {
        for document in reader.documents_in(line) {
            let seems_to_end = lines.clone().any(|line| line.trim() == document.word);
            let mut after = lines.clone();
            if after.any(|line| document.ends_at(line)) {
                lines = after;
                continue;
            }
            field.require(document.is_unsure && !seems_to_end, || {
                format!(
                    "has a here-document that never ends; put {} alone on a line, indented no \
                     more than any other line of the script",
                    quoted(document.word)
                )
            })?;
        }
    }
    Ok(())
}

struct HereDocument<'a> {
    word: &'a str,
    /// Whether it began with `<<-`.
    ignores_tabs: bool,
    /// Whether it stands where `<<` may mean something else.
    is_unsure: bool,
}

impl<'a> HereDocument<'a> {
    /// The one that `rest`, which follows `<<`, begins. `None` unless its word is a plain one.
    fn read(rest: &'a str, is_unsure: bool) -> Option<Self> {
        let ignores_tabs = rest.starts_with('-');
        let rest = rest.strip_prefix('-').unwrap_or(rest).trim_start_matches(BLANKS);
        let typed = rest.split([' ', '\t', ';', '&', '|', '<', '>', ')']).next()?;
        let word = match typed.chars().next()? {
            quote @ ('"' | '\'') => typed[1..].strip_suffix(quote)?,
            '\\' => &typed[1..],
            _ => typed,
        };
        let is_plain = word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        is_plain.then_some(Self { word, ignores_tabs, is_unsure })
    }

    fn ends_at(&self, line: &str) -> bool {
        let line = if self.ignores_tabs { line.trim_start_matches('\t') } else { line };
        // Bash lets the end of a command substitution follow the word.
        line.strip_prefix(self.word)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with([')', '`']))
    }
}

/// What has begun in a script and has not yet ended.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    SingleQuotes,
    /// `$'`, in which a backslash escapes.
    DollarQuotes,
    DoubleQuotes,
    /// An expansion, a test or arithmetic, which ends with this character.
    Until(char),
}

/// Follows a script's quotes and comments, to tell which `<<` begins a here-document.
#[derive(Default)]
struct Reader {
    open: Vec<Open>,
    /// Whether it has met syntax whose end it cannot find.
    is_lost: bool,
}

impl Reader {
    fn documents_in<'a>(&mut self, line: &'a str) -> Vec<HereDocument<'a>> {
        let mut documents = Vec::new();
        let mut characters = line.char_indices();
        while let Some((at, character)) = characters.next() {
            let (before, rest) = line.split_at(at);
            match (self.open.last().copied(), character) {
                (Some(Open::SingleQuotes | Open::DollarQuotes), '\'')
                | (Some(Open::DoubleQuotes), '"') => _ = self.open.pop(),
                (Some(Open::SingleQuotes), _) => {}
                (_, '\\') => _ = characters.next(),
                (Some(Open::DollarQuotes), _) => {}
                (Some(Open::Until(end)), _) if character == end => _ = self.open.pop(),
                (_, '{') if before.ends_with('$') => self.open.push(Open::Until('}')),
                (Some(_), '`') => self.open.push(Open::Until('`')),
                (Some(Open::DoubleQuotes), '(') if before.ends_with('$') => {
                    self.open.push(Open::Until(')'));
                }
                (Some(Open::DoubleQuotes), _) => {}
                (_, '"') => self.open.push(Open::DoubleQuotes),
                (_, '\'') if before.ends_with('$') => self.open.push(Open::DollarQuotes),
                (_, '\'') => self.open.push(Open::SingleQuotes),
                (Some(Open::Until('}')), _) => {}
                (_, '[') => self.open.push(Open::Until(']')),
                (open, '(') if open.is_some() || rest.starts_with("((") => {
                    self.open.push(Open::Until(')'));
                }
                // Its patterns end with a parenthesis that closes nothing.
                (Some(Open::Until(')')), 'c') => self.is_lost |= rest.starts_with("case "),
                (_, '#') if before.is_empty() || before.ends_with([' ', '\t', ';']) => break,
                (_, '#') => self.is_lost |= before.ends_with(['(', ')', '&', '|']),
                (_, '<') if rest.starts_with("<<<") => _ = characters.nth(1),
                (open, '<') if rest.starts_with("<<") => {
                    let is_nested = open.is_some();
                    let is_quoted =
                        rest[2..].trim_start_matches([' ', '-']).starts_with(['"', '\'']);
                    match HereDocument::read(&rest[2..], is_nested || self.is_lost) {
                        Some(document) => documents.push(document),
                        None => self.is_lost |= !is_nested || is_quoted,
                    }
                }
                _ => {}
            }
        }
        // A bracket need not be closed.
        while self.open.last() == Some(&Open::Until(']')) {
            self.open.pop();
        }
        documents
    }
}
