//! The secrets that a node gives a run, read afresh for each process.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ocx_protocol::{Refusal, quoted};
use secrecy::ExposeSecret;

use super::runner::Runner;
use crate::config::read_secret;
use crate::project::logins::Account;
use ocx_core::command::Command;
use ocx_core::jail::Credentials;
use ocx_core::plan::Plan;
use ocx_core::record::Record;
use ocx_fossil::sync::stored_password;

/// The longest secret, in bytes.
const MAX_SECRET: usize = 16 << 10;

impl Runner {
    /// What goes into a command's jail. A refusal names no path: the operator's log does.
    pub(super) fn credentials(
        &self,
        plan: &Plan,
        command: &Command,
    ) -> Result<Credentials, Refusal> {
        let config = self.config.get();
        let user = plan.user(&config);
        let read = |field: String, name: &str, file: Option<&std::path::PathBuf>| {
            let unusable = |why: &str| {
                Refusal::new(&field, format!("{} {why}; tell the node's operator", quoted(name)))
            };
            let secret = read_secret(file.ok_or_else(|| unusable("is not configured"))?).map_err(
                |error| {
                    tracing::warn!(run = %plan.id, "{error:#}");
                    unusable("has a file that the node cannot read")
                },
            )?;
            let secret = secret.expose_secret();
            if secret.contains('\0') || secret.len() > MAX_SECRET {
                return Err(unusable("has a file that holds a NUL or is over 16 KiB"));
            }
            Ok(secret.to_owned())
        };
        let mut secrets = BTreeMap::new();
        for (index, name) in command.secrets.iter().enumerate() {
            let file = user.and_then(|user| user.secrets.get(name));
            secrets.insert(
                name.clone(),
                read(format!("{}.secrets[{index}]", command.field()), name, file)?,
            );
        }
        for name in command.services.keys() {
            let file = user.and_then(|user| Some(&user.service.get(name)?.key_file));
            read(format!("{}.services.{name}", command.field()), name, file)?;
        }
        Ok(Credentials { secrets, token: self.secret.service_token(&plan.id) })
    }

    /// All that must not show in the run's output: its password, the secrets of each of its commands,
    /// and its services' keys, in case an upstream repeats one.
    pub(super) async fn masks(&self, run: &Record, plan: &Plan) -> Result<Vec<String>> {
        let (config, mut masks) = (self.config.get(), Vec::new());
        if let Some(Account { name, password }) = Account::of_run(&self.secret, run) {
            let mark = self.store.on_project(&run.project, |tx, name| tx.mark(name)).await?;
            let code = mark.context("the project's history is not marked")?.code;
            masks.extend([
                stored_password(&code, &name, &password),
                password.expose_secret().to_owned(),
            ]);
        }
        for (command, user) in Command::all(&plan.run).zip(plan.user(&config).into_iter().cycle()) {
            let secrets = command.secrets.iter().filter_map(|name| user.secrets.get(name));
            let keys =
                command.services.keys().filter_map(|name| Some(&user.service.get(name)?.key_file));
            for file in secrets.chain(keys) {
                let secret = read_secret(file).map_err(|_| {
                    anyhow::anyhow!("the node cannot read one of the run's secrets")
                })?;
                masks.push(secret.expose_secret().to_owned());
            }
            masks
                .extend((!command.services.is_empty()).then(|| self.secret.service_token(&run.id)));
        }
        Ok(masks)
    }
}
