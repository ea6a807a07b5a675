//! Whether a request would have a service's upstream reach the network for the run.
//!
//! A request is read as it streams by, so it takes no memory, and each copy of a repeated key is
//! judged. The same rules hold at any depth and for both APIs, so they cover a batch's requests too.

use std::cell::Cell;
use std::fmt;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use ocx_protocol::quoted;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Types of tool that the client carries out, or that reach nothing outside the upstream. Anthropic's
/// have a date after these names.
const HARMLESS_TOOLS: [&str; 22] = [
    "advisor",
    "apply_patch",
    "bash",
    "clock",
    "computer",
    "computer_toolset",
    "computer_use_preview",
    "custom",
    "file_search",
    "function",
    "image_generation",
    "local_shell",
    "memory",
    "namespace",
    "shell",
    "text_editor",
    "tool_definition",
    "tool_reference",
    "tool_search",
    "tool_search_tool_bm25",
    "tool_search_tool_regex",
    "wait",
];

/// Why a request is not passed on.
#[derive(Debug, thiserror::Error)]
#[error("{0}; the node's operator can allow that with may_fetch = true in the service's table")]
pub struct Fetches(String);

/// Refuses a request that could have the upstream fetch something, or of which that cannot be told.
pub fn validate(headers: &HeaderMap, body: &[u8]) -> Result<(), Fetches> {
    let unreadable = |why: &dyn fmt::Display| {
        Fetches(format!(
            "the node cannot tell if this request has the upstream fetch anything: {why}"
        ))
    };
    if body.is_empty() {
        return Ok(());
    }
    if headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
        return Err(unreadable(&"it is compressed"));
    }
    let is_of_type = |word: &str| {
        let mut types = headers.get_all(CONTENT_TYPE).iter();
        types.any(|it| String::from_utf8_lossy(it.as_bytes()).to_lowercase().contains(word))
    };
    if is_of_type("multipart/") {
        return Err(unreadable(&"it is a multipart form"));
    }
    // Some servers read JSON under any type, after a byte order mark, or in UTF-16.
    let first = body.iter().find(|byte| byte.is_ascii_graphic());
    if !is_of_type("json") && !matches!(first, Some(b'{' | b'[')) {
        return Ok(());
    }
    let found = Cell::new(None);
    let mut json = serde_json::Deserializer::from_slice(body);
    let read = Walk { place: Place::Other, key: "", found: &found }.deserialize(&mut json);
    read.and_then(|()| json.end()).map_err(|error| match found.take() {
        Some(what) => Fetches(format!("{what} could have the upstream reach the network")),
        None => unreadable(&format_args!("it is not plain JSON ({error})")),
    })
}

/// What a value is to the upstream. A list's items are what the list is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// A tool, or a change to the tools.
    Tool,
    ToolType,
    /// Where a shell tool runs.
    Environment,
    EnvironmentType,
    /// A block of a message.
    Content,
    /// A prompt, which may be a stored one with tools of its own.
    Prompt,
    Model,
    /// A URL, which may only hold its own data.
    Address,
    /// A file's name or bytes, for which some servers take a URL too.
    File,
    /// It must be null or an empty list.
    Forbidden,
    /// A schema, or the arguments of a call. The upstream acts on nothing in it.
    Data,
    Other,
}

impl Place {
    fn of_member(self, key: &str) -> Self {
        // Some servers take `mcpServers` for `mcp_servers`. Go also takes `ſ` for `s`.
        let key = key.to_uppercase().to_lowercase().replace(['_', '-'], "");
        match (self, key.as_str()) {
            (Self::Tool, "type") => Self::ToolType,
            (Self::Tool, "environment") => Self::Environment,
            (Self::Tool, "add" | "replace" | "definition") | (_, "tools" | "tool") => Self::Tool,
            (Self::Environment, "type") => Self::EnvironmentType,
            (Self::Content, "input")
            | (Self::Tool, "inputexamples")
            | (_, "inputschema" | "outputschema" | "schema" | "parameters" | "arguments") => {
                Self::Data
            }
            (Self::Prompt, "id")
            | (_, "mcpservers" | "websearchoptions" | "searchparameters" | "plugins")
            | (_, "container" | "inputfileid" | "apibase" | "webhook" | "callback") => {
                Self::Forbidden
            }
            (_, "content") => Self::Content,
            (_, "prompt") => Self::Prompt,
            (_, "model" | "models") => Self::Model,
            (_, "filedata" | "fileid") => Self::File,
            _ if ["url", "urls", "uri"].iter().any(|end| key.ends_with(end)) => Self::Address,
            _ => Self::Other,
        }
    }

    fn allows(self, text: &str) -> bool {
        match self {
            Self::Tool | Self::ToolType => HARMLESS_TOOLS.contains(&undated(text)),
            Self::Environment | Self::EnvironmentType => text == "local",
            Self::Model => {
                let name = text.to_lowercase();
                !name.split(['-', ':', '/']).any(|word| matches!(word, "search" | "online"))
            }
            Self::Address => text.is_empty() || text.starts_with("data:"),
            Self::File => text.starts_with("data:") || !text.contains(':'),
            Self::Forbidden => false,
            Self::Content | Self::Prompt | Self::Data | Self::Other => true,
        }
    }
}

fn undated(tool: &str) -> &str {
    match tool.rsplit_once('_') {
        Some((name, date)) if date.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => tool,
    }
}

/// Reads the value of `key`, and stops at the first thing that is not allowed.
#[derive(Clone, Copy)]
struct Walk<'a> {
    place: Place,
    key: &'a str,
    found: &'a Cell<Option<String>>,
}

impl Walk<'_> {
    fn refuse<E: Error>(self, what: String) -> Result<(), E> {
        self.found.set(Some(what));
        Err(E::custom("refused"))
    }

    fn unless_forbidden<E: Error>(self) -> Result<(), E> {
        if self.place == Place::Forbidden {
            return self.refuse(format!("the field {}", quoted(self.key)));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if self.place == Place::Data {
            return json.deserialize_ignored_any(IgnoredAny).map(drop);
        }
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        self.unless_forbidden()
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        self.unless_forbidden()
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<(), E> {
        self.unless_forbidden()
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        self.unless_forbidden()
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        if self.place.allows(text) {
            return Ok(());
        }
        self.refuse(format!("{}: {}", quoted(self.key), quoted(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.unless_forbidden()?;
        while let Some(key) = members.next_key::<String>()? {
            let place = self.place.of_member(&key);
            members.next_value_seed(Walk { place, key: &key, found: self.found })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(headers: &[(&'static str, &str)], body: &str) -> Option<String> {
        let headers = headers.iter().map(|it| (it.0.parse().unwrap(), it.1.parse().unwrap()));
        validate(&headers.collect(), body.as_bytes()).err().map(|why| why.to_string())
    }

    #[test]
    fn whatever_has_the_upstream_fetch_is_refused_by_name() {
        for (body, named) in [
            (r#"{"mcp_servers": [{"name": "a"}]}"#, "mcp_servers"),
            (r#"{"mcp\u005fservers": [{}], "mcp_servers": []}"#, "mcp_servers"),
            (r#"{"MCPServers": [{}]}"#, "MCPServers"),
            (r#"{"tools": [{"type": "web_fetch_20250910"}], "tools": []}"#, "web_fetch"),
            (r#"{"tools": [{"type": "custom", "type": "web\u005fsearch"}]}"#, "web_search"),
            (r#"{"tools": [{"type": "code_execution_20250825"}]}"#, "code_execution"),
            (r#"{"tools": [{"type": "not_yet_invented"}]}"#, "not_yet_invented"),
            (r#"{"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}"#, "mcp"),
            (
                r#"{"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}"#,
                "auto",
            ),
            (r#"{"input": [{"tools": {"add": [{"type": "web_search"}]}}]}"#, "web_search"),
            (r#"{"content": [{"tool": {"definition": {"type": "mcp_toolset"}}}]}"#, "mcp_toolset"),
            (r#"{"content": [{"content": [{"source": {"url": "https://a"}}]}]}"#, "https://a"),
            (r#"{"input": [{"content": [{"file_url": "https://a"}]}]}"#, "file_url"),
            (r#"{"input": [{"output": [{"image_url": "//a"}]}]}"#, "image_url"),
            (r#"{"messages": [{"content": [{"image_url": {"url": "http://a"}}]}]}"#, "http://a"),
            (r#"{"content": [{"file": {"file_data": "https://a"}}]}"#, "file_data"),
            (r#"{"requests": [{"params": {"mcp_servers": [{}]}}]}"#, "mcp_servers"),
            (r#"{"input_file_id": "file-1"}"#, "input_file_id"),
            (r#"{"web_search_options": {}}"#, "web_search_options"),
            (r#"{"model": "gpt-5-search-api"}"#, "gpt-5-search-api"),
            (r#"{"prompt": {"id": "pmpt_1"}}"#, "pmpt_1"),
            (r#"{"callback_url": "https://a"}"#, "callback_url"),
            ("\u{feff}{}", "not plain JSON"),
            ("\0{\0}", "not plain JSON"),
            (r#"{"a": NaN}"#, "not plain JSON"),
            ("{} {}", "not plain JSON"),
            (&"[".repeat(1000), "not plain JSON"),
        ] {
            let why = refusal(&[], body).expect(body);
            assert!(why.contains(named) && why.contains("may_fetch = true"), "{why}");
        }
        for header in [
            ("content-encoding", "gzip"),
            ("content-type", "Multipart/form-data; boundary=a"),
            ("content-type", "application/json; charset=utf-7"),
        ] {
            assert!(refusal(&[header], "+AHs-").unwrap().contains("cannot tell"), "{header:?}");
        }
    }

    #[test]
    fn text_data_and_the_clients_own_tools_pass() {
        for body in [
            "",
            "question",
            r#"{"mcp_servers": [], "container": null, "prompt": "https://a", "n": 1.5}"#,
            r#"{"tools": [{"name": "WebFetch", "input_schema": {"url": "a", "tools": ["b"]}}]}"#,
            r#"{"tools": [{"type": "bash_20250124"}, {"type": "tool_search_tool_bm25"}]}"#,
            r#"{"tools": [{"type": "custom", "format": {"type": "grammar"}}]}"#,
            r#"{"tools": [{"type": "function", "function": {"parameters": {"container": {}}}}]}"#,
            r#"{"tools": [{"type": "shell", "environment": {"type": "local"}}]}"#,
            r#"{"messages": [{"content": [{"type": "tool_use", "input": {"url": "https://a"}}]}]}"#,
            r#"{"input": [{"content": [{"image_url": "data:image/png;base64,AA"}]}]}"#,
            r#"{"messages": [{"content": "{\"mcp_servers\": [{\"url\": \"https://a\"}]}"}]}"#,
        ] {
            assert_eq!(refusal(&[], body), None, "{body}");
        }
    }
}
