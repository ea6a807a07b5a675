//! `ocx-node doctor --user`: what one login may make this node do, by the rules that the node uses.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use secrecy::SecretString;

use crate::cli::account::Account;
use crate::config::read_secret;
use ocx_core::config::{Config, ProjectConfig, UserConfig};
use ocx_core::forum::authority::{Authority, Origin};
use ocx_fossil::Fault;
use ocx_fossil::http::Http;
use ocx_fossil::pages::Receipt;
use ocx_fossil::sync::Sync;
use ocx_fossil::users::Users;
use ocx_fossil::web::Web;
use ocx_inside::program::block_on;

/// Prints the rights of `login` in each project. It is an error if no server knows that login.
pub fn show(config: &Config, login: &str, owner: Option<&str>) -> Result<()> {
    // These files may be root's alone, so they are read first. Nothing connects yet.
    let credentials = config.project.values().map(|project| {
        let password = read_secret(&project.password_file)?;
        Ok((Http::new(project.url.clone(), project.ca_file.as_deref())?, password))
    });
    let credentials = credentials.collect();
    if nix::unistd::geteuid().is_root() {
        Account::find(owner, config)?.assume()?;
    }
    block_on(print(config, credentials, login))
}

/// A project's client, and the node's password there.
type Credentials = Result<(Http, SecretString)>;

async fn list_users(project: &ProjectConfig, credentials: Credentials) -> Result<Users> {
    let (http, password) = credentials?;
    // This tells an address that is not Fossil's from a wrong password.
    Sync::connect(http.clone(), &project.login, &password).await?;
    match Web::log_in(http, &project.login, &password).await {
        Err(fault @ Fault::Password { .. }) => {
            bail!("{fault}: correct it in {}", project.password_file.display())
        }
        web => Ok(web?.users().await?),
    }
}

async fn print(config: &Config, credentials: Vec<Credentials>, login: &str) -> Result<()> {
    let mut known = false;
    for ((name, project), credentials) in config.project.iter().zip(credentials) {
        let users = list_users(project, credentials).await;
        let users = users.with_context(|| format!("project.{name}"))?;
        let mut out = std::io::stdout();
        let Some(user) = users.0.get(login) else {
            writeln!(out, "{name}: {} has no login {login}", project.url)?;
            continue;
        };
        known = true;
        writeln!(out, "{name}: {login} holds {:?} on {}, and", user.capabilities, project.url)?;
        for right in rights(config, Authority { project, users: &users }, login) {
            writeln!(out, "  {right}")?;
        }
    }
    ensure!(known, "no project of this node has a login {login:?}; capitals count");
    Ok(())
}

fn rights(config: &Config, authority: Authority, login: &str) -> Vec<String> {
    let receipt = Receipt { sender: login.into(), time: 0, only_a_post: true };
    if authority.origin(login, &receipt) != Origin::Person(login) {
        return vec!["may order nothing: it is a node's, a mirror's or a run's login".into()];
    }
    let mut rights = Vec::new();
    for (name, user) in &authority.project.user {
        let starts = authority.permit_run(login, name, true).is_ok();
        let steers = authority.hears(name, &["*".to_owned()], login);
        let may = |right| if right { "may" } else { "may not" };
        rights.push(format!("{} start runs as {name}", may(starts)));
        rights.push(format!("{} steer sessions of {name}", may(steers)));
        let commands = authority.project.command.iter().filter(|it| it.1.run.process.user == *name);
        let mut asks = false;
        for (word, _) in commands {
            let right = authority.may_use(login, word);
            rights.push(format!("{} ask for the command {word}, which runs as {name}", may(right)));
            asks |= right;
        }
        if starts || steers || asks {
            let resources = resources(user, &authority.sync_capabilities(name));
            rights.extend(resources.iter().map(|it| format!("  and so can use {it}")));
        }
    }
    let is_admin = authority.users.is_admin(login);
    rights.push(if is_admin { "may stop any run" } else { "may stop only their own runs" }.into());
    rights.push(if is_admin && config.unconfined {
        "may start runs with no sandbox, which have the node's own rights and passwords".into()
    } else {
        "may not start runs with no sandbox".into()
    });
    rights
}

/// What a run of `user`, who holds these sync capabilities, can be given.
fn resources(user: &UserConfig, capabilities: &str) -> Vec<String> {
    let mut resources = vec!["a copy of the repository".to_owned()];
    if user.network {
        resources.push("the host's network, with its loopback".into());
    }
    resources.extend(user.allow_hosts.iter().map(|host| format!("connections to {host}")));
    if capabilities.contains('i') {
        resources.push("a login that may push".into());
    }
    resources.extend(user.secrets.keys().map(|name| format!("the secret {name}")));
    for (name, service) in &user.service {
        resources.push(format!("the service {name} at {}, but not its key", service.url));
    }
    resources.extend(user.homes.iter().map(|home| format!("a copy of {}", home.display())));
    resources
}
