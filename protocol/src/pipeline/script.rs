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
            if lines.any(|line| document.ends_at(line)) {
                continue;
            }
            return field.require(reader.is_unsure && !seems_to_end, || {
                format!(
                    "has a here-document that never ends; put {} alone on a line, indented no \
                     more than any other line of the script",
                    quoted(document.word)
                )
            });
        }
    }
    Ok(())
}

struct HereDocument<'a> {
    word: &'a str,
    /// Whether it began with `<<-`.
    ignores_tabs: bool,
}

impl<'a> HereDocument<'a> {
    /// The one that `rest`, which follows `<<`, begins. `None` unless its word is a plain one.
    fn read(rest: &'a str) -> Option<Self> {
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
        is_plain.then_some(Self { word, ignores_tabs })
    }

    fn ends_at(&self, line: &str) -> bool {
        let line = if self.ignores_tabs { line.trim_start_matches('\t') } else { line };
        // Bash lets the end of a command substitution follow the word.
        line.strip_prefix(self.word)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with([')', '`']))
    }
}

/// Follows a script's quotes and comments, to tell which `<<` begins a here-document.
#[derive(Default)]
struct Reader {
    quote: Option<char>,
    /// Whether it has met syntax that it does not follow, in which `<<` may mean something else.
    is_unsure: bool,
}

impl Reader {
    fn documents_in<'a>(&mut self, line: &'a str) -> Vec<HereDocument<'a>> {
        let mut documents = Vec::new();
        let mut characters = line.char_indices();
        while let Some((at, character)) = characters.next() {
            let (before, rest) = line.split_at(at);
            let begins = |starts: &[&str]| starts.iter().any(|start| rest.starts_with(start));
            match (self.quote, character) {
                (Some(quote), _) if character == quote => self.quote = None,
                (Some('\''), _) => {}
                (_, '\\') => _ = characters.next(),
                (Some(_), _) => self.is_unsure |= begins(&["$(", "${", "`"]),
                (None, '"' | '\'') => self.quote = Some(character),
                (None, '#') if before.is_empty() || before.ends_with([' ', '\t', ';']) => break,
                (None, '<') if begins(&["<<"]) && !before.ends_with('<') => {
                    match HereDocument::read(&rest[2..]) {
                        Some(document) => documents.push(document),
                        None => self.is_unsure = true,
                    }
                }
                (None, _) => self.is_unsure |= begins(&["((", "$'", "${", "[", "#"]),
            }
        }
        documents
    }
}
