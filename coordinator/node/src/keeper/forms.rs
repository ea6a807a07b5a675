//! The forms in which programs print a secret, or part of one, by accident.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::Value;

/// A shorter form or part of a secret is too likely to be ordinary text.
const MIN_DERIVED: usize = 6;
const NOT_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The secret itself unless it is empty, and every form of it that is long enough to tell.
pub fn forms(secret: &str) -> Vec<String> {
    let secret = secret.trim_end_matches(['\r', '\n']);
    let mut values = vec![secret.to_owned()];
    add_values_in(secret, &mut values);
    let lines = values.iter().flat_map(|value| value.lines()).map(|line| line.trim().to_owned());
    let mut forms: Vec<String> = lines.chain(values.iter().flat_map(|it| encoded(it))).collect();
    forms.retain(|form| form.len() >= MIN_DERIVED);
    if !secret.is_empty() {
        forms.push(secret.to_owned());
    }
    forms
}

/// The values inside JSON, or inside lines like `name = "value"`, and the passwords in addresses.
fn add_values_in(text: &str, values: &mut Vec<String>) {
    let structured = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok();
    let mut pending = Vec::from_iter(structured.filter(|it| it.is_object() || it.is_array()));
    if pending.is_empty() {
        let found = text.lines().flat_map(|line| [assigned(line), password_in(line)]).flatten();
        values.extend(found.filter(|it| it.len() >= MIN_DERIVED).map(str::to_owned));
    }
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields.into_values()),
            Value::Array(items) => pending.extend(items),
            Value::Number(number) => pending.push(number.to_string().into()),
            Value::String(inner) if inner.len() >= MIN_DERIVED => {
                add_values_in(&inner, values);
                values.push(inner);
            }
            Value::String(_) | Value::Bool(_) | Value::Null => {}
        }
    }
}

/// The value in a line of an environment file, or of INI, TOML, YAML or netrc.
fn assigned(line: &str) -> Option<&str> {
    let splits = ["=", ": ", "password "].into_iter().filter_map(|sign| line.split_once(sign));
    let (_, value) = splits.min_by_key(|(name, _)| name.len())?;
    Some(value.trim().trim_end_matches([',', ';']).trim_matches(['"', '\'']))
}

fn password_in(line: &str) -> Option<&str> {
    let authority = line.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}

/// `value` as it is, in addresses, in JSON and in base64.
fn encoded(value: &str) -> Vec<String> {
    let in_url = percent_encode(value.as_bytes(), NOT_IN_URLS).to_string();
    let in_form = form_urlencoded::byte_serialize(value.as_bytes()).collect();
    let mut forms = vec![in_url.replace("%2F", "/"), in_url.replace("%20", "+"), in_url, in_form];
    for mut form in forms.clone() {
        for (at, _) in form.clone().match_indices('%') {
            form[at..at + 3].make_ascii_lowercase();
        }
        forms.push(form);
    }
    let quoted = Value::from(value).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    // Python escapes what is not ASCII, PHP the slash as well, and Go what HTML would read.
    let in_ascii = with_escapes(in_json, |c| !c.is_ascii());
    forms.extend([in_ascii.replace('/', "\\/"), in_ascii, in_json.to_owned(), value.to_owned()]);
    forms.push(with_escapes(in_json, |c| matches!(c, '<' | '>' | '&')));
    for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        forms.push(engine.encode(value));
        // Inside longer text it may start at any of three offsets. Keep what its bytes alone decide.
        for offset in 0..3_usize {
            let encoded = engine.encode([&[0; 2][..offset], value.as_bytes()].concat());
            let own = (offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6;
            forms.extend(encoded.get(own).map(str::to_owned));
        }
    }
    forms
}

fn with_escapes(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let escape = |c: char| {
        if is_escaped(c) {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_inside_a_structure_is_a_form_and_no_name_is() {
        for secret in [
            r#"{"database": {"logins": ["the-value"], "port": 1}}"#,
            "\u{feff}{\r\n  \"database\": \"the\\u002dvalue\"\r\n}\r\n",
            r#"{"database": "{\"nested\": \"the-value\"}"}"#,
            "export database='the-value'\nB=1",
            "[section]\ndatabase = \"the-value\"",
            "database: the-value",
            "machine database login me password the-value",
            "postgres://me:the-value@database/x?a=b",
        ] {
            let forms = forms(secret);
            assert!(forms.contains(&"the-value".into()), "{secret}");
            assert!(!forms.contains(&"database".into()), "{secret}");
        }
    }

    #[test]
    fn each_way_of_escaping_json_is_a_form() {
        let forms = forms("é\"/<\n😀x");
        for escaped in [
            r#"é\"/<\n😀x"#,
            r#"\u00e9\"/<\n\ud83d\ude00x"#,
            r#"\u00e9\"\/<\n\ud83d\ude00x"#,
            r#"é\"/\u003c\n😀x"#,
        ] {
            assert!(forms.contains(&escaped.into()), "{escaped}");
        }
    }
}
