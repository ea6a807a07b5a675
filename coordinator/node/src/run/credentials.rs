//! The secrets that a node gives a command, read afresh for each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ocx_core::config::Config;
use ocx_core::jail::Credentials;
use ocx_core::run::plan::Plan;
use ocx_core::run::program::Program;
use ocx_core::secret::Secret;
use ocx_protocol::{Refusal, quoted};
use secrecy::ExposeSecret;

use crate::config::read_secret;

/// The longest secret, in bytes.
const MAX_SECRET: usize = 16 << 10;

/// The name and the value of each secret and service's key that the run's user has now, whether or not
/// the run asks for it. One that no run could be given is left out.
pub fn of_user(config: &Config, plan: &Plan) -> Vec<(String, String)> {
    let Some(user) = plan.user(config) else { return Vec::new() };
    let keys = user.service.iter().map(|(name, service)| (name, &service.key_file));
    let mut all = Vec::new();
    for (name, file) in user.secrets.iter().chain(keys) {
        if let Ok(secret) = read_secret(file)
            && is_usable(secret.expose_secret())
        {
            all.push((name.clone(), secret.expose_secret().to_owned()));
        }
    }
    all
}

fn is_usable(secret: &str) -> bool {
    !secret.contains('\0') && secret.len() <= MAX_SECRET
}

/// What goes into a command's jail. A refusal names no path: the operator's log does.
pub fn read(
    config: &Config,
    secret: &Secret,
    plan: &Plan,
    command: &Program,
) -> Result<Credentials, Refusal> {
    let user = plan.user(config);
    let at = &command.field;
    let read = |field: String, name: &str, file: Option<&PathBuf>| {
        let unusable = |why: &str| {
            Refusal::new(&field, format!("{} {why}; tell the node's operator", quoted(name)))
        };
        let file = file.ok_or_else(|| unusable("is not configured"))?;
        let secret = read_secret(file).map_err(|error| {
            tracing::warn!(run = %plan.id, "{error:#}");
            unusable("has a file that the node cannot read")
        })?;
        let secret = secret.expose_secret();
        if !is_usable(secret) {
            return Err(unusable("has a file that holds a NUL or is over 16 KiB"));
        }
        Ok(secret.to_owned())
    };
    let mut secrets = BTreeMap::new();
    let mut keys = Vec::new();
    for (index, name) in command.secrets.iter().enumerate() {
        let file = user.and_then(|user| user.secrets.get(name));
        secrets.insert(name.clone(), read(format!("{at}.secrets[{index}]"), name, file)?);
    }
    for name in command.services.keys() {
        let file = user.and_then(|user| Some(&user.service.get(name)?.key_file));
        keys.push(read(format!("{at}.services.{name}"), name, file)?);
    }
    Ok(Credentials { secrets, keys, token: secret.service_token(&plan.id) })
}
