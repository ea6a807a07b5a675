//! JSON that is harmless whatever it is taken for. Fossil serves a file as HTML, Markdown or wiki text
//! to anyone who follows a link with `?mimetype=` in it.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// `value`, with no character in its strings that could start markup.
pub fn inert(value: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, Inert));
    written.map_or_else(|_| String::new(), |()| String::from_utf8_lossy(&bytes).into_owned() + "\n")
}

struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.bytes().try_for_each(|byte| match byte {
            b'<' | b'>' | b'&' | b'[' | b']' | b'$' => write!(to, "\\u{byte:04x}"),
            _ => to.write_all(&[byte]),
        })
    }
}
