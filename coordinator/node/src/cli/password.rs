//! Advice on a password that a server refused.

use secrecy::{ExposeSecret, SecretString};

/// What may be wrong with a password that was refused. Spaces can be part of one, so none is dropped.
pub fn password_hint(password: &SecretString) -> &'static str {
    match password.expose_secret() {
        "" => " (it is empty)",
        text if text.trim() != text => " (it starts or ends with white space, which counts)",
        _ => "",
    }
}
