//! The forms in which programs print a secret, or part of one, by accident.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::Value;

/// A shorter form or part of a secret is too likely to be ordinary text.
const MIN_DERIVED: usize = 6;
/// A value of this length inside a secret is taken for a secret itself, whatever its name.
const MIN_TELLING: usize = 20;
const IN_NAMES_OF_SECRETS: [&str; 7] =
    ["key", "token", "secret", "pass", "pwd", "auth", "credential"];
const NOT_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The secret itself unless it is empty, and every form of it that is long enough to tell.
pub fn forms(secret: &str) -> Vec<String> {
    let secret = secret.trim_end_matches(['\r', '\n']);
    let mut values = vec![secret.to_owned()];
    values.extend(values_in(secret).into_iter().map(|(_, value)| value));
    let lines = values.iter().flat_map(|value| value.lines()).map(str::trim);
    with_encodings(secret, &values, lines)
}

/// The [`forms`] without the parts that ordinary files hold too, such as a host's or a project's name.
pub fn telling_forms(secret: &str) -> Vec<String> {
    let secret = secret.trim_end_matches(['\r', '\n']);
    let mut values = vec![secret.to_owned(), secret.trim().to_owned()];
    for (name, value) in values_in(secret) {
        if is_telling(&name, &value) {
            values.push(value);
        }
    }
    let texts = values.iter().filter(|value| structure(value).is_none());
    let lines = texts.flat_map(|text| text.lines()).map(str::trim);
    let lines = lines.filter(|line| assigned(line).is_none() && is_telling("", line));
    with_encodings(secret, &values, lines)
}

fn with_encodings<'a>(
    secret: &str,
    values: &[String],
    lines: impl Iterator<Item = &'a str>,
) -> Vec<String> {
    let mut forms = Vec::from_iter(lines.filter(|line| !is_armour(line)).map(str::to_owned));
    forms.extend(values.iter().filter(|value| !is_armour(value)).flat_map(|value| encoded(value)));
    forms.retain(|form| form.len() >= MIN_DERIVED);
    if !secret.is_empty() {
        forms.push(secret.to_owned());
    }
    forms
}

/// Whether it is the first or last line of PEM, which every program that reads PEM holds.
fn is_armour(line: &str) -> bool {
    let rest = line.strip_prefix("-----BEGIN ").or(line.strip_prefix("-----END "));
    let label = rest.and_then(|rest| rest.strip_suffix("-----"));
    label.is_some_and(|label| !label.contains("-----"))
}

fn is_telling(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let names_a_secret = IN_NAMES_OF_SECRETS.iter().any(|word| name.contains(word));
    if is_plain_address(value) {
        // `token_uri` is where to ask for a token.
        let name = name.trim_end_matches(|c: char| !c.is_alphanumeric());
        return names_a_secret && !name.ends_with("uri") && !name.ends_with("url");
    }
    names_a_secret || value.len() >= MIN_TELLING
}

/// Whether it is a URL or a mail address, with no password or query.
fn is_plain_address(value: &str) -> bool {
    if value.contains(char::is_whitespace) || value.contains(['?', '"']) {
        return false;
    }
    if value.contains("://") {
        return password_in(value).is_none();
    }
    let is_plain = value.chars().all(|c| c.is_alphanumeric() || "@.-_+".contains(c));
    is_plain && value.split_once('@').is_some_and(|(_, host)| host.contains('.'))
}

fn structure(text: &str) -> Option<Value> {
    let json = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok();
    json.filter(|json| json.is_object() || json.is_array())
}

/// The values inside JSON, or inside lines like `name = "value"`, and the passwords in addresses.
/// Each comes after its name.
fn values_in(text: &str) -> Vec<(String, String)> {
    let mut values = Vec::new();
    let mut pending = Vec::from_iter(structure(text).map(|json| (String::new(), json)));
    if pending.is_empty() {
        for line in text.lines() {
            let password = password_in(line).map(|password| ("password", password));
            for (name, value) in assigned(line).into_iter().chain(password) {
                values.push((name.to_owned(), value.to_owned()));
            }
        }
    }
    while let Some((name, value)) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields),
            Value::Array(items) => {
                pending.extend(items.into_iter().map(|item| (name.clone(), item)));
            }
            Value::Number(number) => values.push((name, number.to_string())),
            Value::String(inner) => {
                values.extend(values_in(&inner));
                values.push((name, inner));
            }
            Value::Bool(_) | Value::Null => {}
        }
    }
    values.retain(|(_, value)| value.len() >= MIN_DERIVED);
    values
}

/// The name with its sign, and the value, in a line of an environment file, INI, TOML, YAML or netrc.
fn assigned(line: &str) -> Option<(&str, &str)> {
    let splits = ["=", ": ", "password "].into_iter().filter_map(|sign| line.split_once(sign));
    let (_, rest) = splits.min_by_key(|(name, _)| name.len())?;
    // Base64 may end with one or two of these signs.
    if matches!(rest.trim(), "" | "=") {
        return None;
    }
    let value = rest.trim().trim_end_matches([',', ';']).trim_matches(['"', '\'']);
    Some((line.strip_suffix(rest)?, value))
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
    fn only_the_telling_parts_of_a_secret_count_in_files() {
        let pem = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nc2Vjb25kIGxpbmUgb2YgaXQ=\n\
                   -----END PRIVATE KEY-----\n";
        let account = format!(
            "{:#}",
            serde_json::json!({
                "type": "service_account",
                "project_id": "demo-project",
                "private_key": pem,
                "client_email": "deployer@demo-project.example.org",
                "token_uri": "https://oauth2.example.org/token",
                "apiTokens": ["short-1"],
                "other": "twenty-bytes-or-more",
            })
        );
        let env = "HOST=db.example.org\nDB_PASS=hunter22\nDB=postgres://me:in-url@db/x\n\
                   HOOK=https://example.org/a?sig=1\nmachine a login me password in-netrc";
        for (secret, part, is_masked, is_telling) in [
            (pem, "-----BEGIN PRIVATE KEY-----", false, false),
            (pem, "-----END PRIVATE KEY-----", false, false),
            (pem, "MIIEvQIBADANBgkqhkiG9w0B", true, true),
            (pem, "c2Vjb25kIGxpbmUgb2YgaXQ=", true, true),
            (&account, "-----BEGIN PRIVATE KEY-----", false, false),
            (&account, "MIIEvQIBADANBgkqhkiG9w0B", true, true),
            (&account, "service_account", true, false),
            (&account, "\"type\": \"service_account\"", true, false),
            (&account, "demo-project", true, false),
            (&account, "deployer@demo-project.example.org", true, false),
            (&account, "https://oauth2.example.org/token", true, false),
            (&account, "short-1", true, true),
            (&account, "twenty-bytes-or-more", true, true),
            (&account, &account, true, true),
            (env, "HOST=db.example.org", true, false),
            (env, "hunter22", true, true),
            (env, "in-url", true, true),
            (env, "https://example.org/a?sig=1", true, true),
            (env, "in-netrc", true, true),
            ("https://example.org/hook\n", "https://example.org/hook", true, true),
            ("abc", "abc", true, true),
        ] {
            let finds = |forms: Vec<String>| forms.iter().any(|form| part.contains(form));
            assert_eq!(finds(forms(secret)), is_masked, "{part}");
            assert_eq!(finds(telling_forms(secret)), is_telling, "{part}");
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
