//! Says where text stops being JSON, and what the person most likely did.

/// `serde_json`'s complaint about `text`, which starts on `first_line` of its post.
pub(super) fn explain(text: &str, first_line: usize, error: &serde_json::Error) -> (String, usize) {
    let index = error.line().saturating_sub(1);
    let line = text.split('\n').nth(index).unwrap_or_default();
    let (before, rest) = line.split_at(line.floor_char_boundary(error.column().saturating_sub(1)));
    let complaint = error.to_string();
    let complaint = complaint.split(" at line ").next().unwrap_or_default();
    // A line break inside a string is reported at column 0 of the line after it.
    let (index, before) = match index.checked_sub(1) {
        Some(above) if error.column() == 0 => {
            (above, text.split('\n').nth(above).unwrap_or_default())
        }
        _ => (index, before),
    };
    let line = first_line + index;
    let column = before.chars().count() + 1;
    let cause = likely_cause(complaint, before, rest).unwrap_or(complaint);
    (format!("is not valid JSON at line {line}, column {column}: {cause}"), line)
}

fn likely_cause(complaint: &str, before: &str, rest: &str) -> Option<&'static str> {
    const CURLY: [char; 7] = ['“', '”', '„', '‘', '’', '«', '»'];
    const CURLY_QUOTES: &str = "found curly quotes; use straight ones (\")";
    let says = |words| complaint.contains(words);
    Some(match rest.chars().next().unwrap_or(' ') {
        _ if says("trailing comma") => {
            "found a trailing comma; remove the comma before this bracket"
        }
        _ if says("EOF") => "it ends too soon; close every string, [ and {",
        _ if says("escape") => {
            "found a backslash that starts no escape; write \\\\ for a backslash"
        }
        _ if says("control character") => {
            "found a line break or tab inside a string; close the string, or write \\n or \\t"
        }
        c if CURLY.contains(&c) => CURLY_QUOTES,
        '\'' => "found single quotes; use double ones (\")",
        '/' | '#' => "found a comment; JSON has none, so remove it",
        '`' | '~' => {
            "found a fence; put the closing fence on a line of its own, as long as the opening one"
        }
        c if !c.is_ascii() && !c.is_alphanumeric() => {
            "found a special character, such as a no-break space; retype it"
        }
        _ if before.contains(CURLY) => CURLY_QUOTES,
        _ if says("trailing characters") => {
            "more follows the closing }; give each message its own block"
        }
        _ if says("key must be a string") => "found a key without quotes; put it in double quotes",
        _ if says("expected `,`") => {
            "a comma or bracket is missing, or a \" inside a string lacks its \\"
        }
        _ if says("expected value") || says("expected ident") => {
            "found no value; put text in double quotes, and write true and false in lower case"
        }
        _ => return None,
    })
}
