//! `ocx-node doctor --user`: what one login may make this node do, by the rules that the node uses.

use std::io::Write;

use anyhow::{Context, Result, ensure};

use crate::node::Link;
use ocx_core::authority::{Authority, Origin};
use ocx_core::config::{Config, UserConfig};
use ocx_fossil::pages::Receipt;

/// Prints the rights of `login` in each project. It is an error if no server knows that login.
pub async fn show(config: &Config, login: &str) -> Result<()> {
    let mut known = false;
    for (name, project) in &config.project {
        let link = Link::open(project).await.with_context(|| format!("project.{name}"))?;
        let users = link.web.users().await?;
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
    let receipt = Receipt { sender: login.to_owned(), time: 0, only_a_post: true };
    if authority.origin(login, &receipt) != Origin::Person(login) {
        return vec!["may order nothing: it is a node's, a mirror's or a run's login".into()];
    }
    if login.contains(char::is_whitespace) {
        return vec!["may order nothing: a login with white space in it has no receipts".into()];
    }
    let mut rights = Vec::new();
    for (name, user) in &authority.project.user {
        let starts = authority.check_run(login, name, true).is_ok();
        let steers = authority.hears(name, &["*".to_owned()], login);
        let may = |right| if right { "may" } else { "may not" };
        rights.push(format!("{} start runs as {name}", may(starts)));
        rights.push(format!("{} steer sessions of {name}", may(steers)));
        if starts || steers {
            let reach = reach(user, &authority.sync_letters(name));
            rights.extend(reach.iter().map(|it| format!("  and so can use {it}")));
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

/// What a run of `user`, who holds these sync letters, can be given.
fn reach(user: &UserConfig, letters: &str) -> Vec<String> {
    let mut reach = vec!["a copy of the repository".to_owned()];
    if user.network {
        reach.push("the host's network, with its loopback".into());
    }
    reach.extend(user.allow_hosts.iter().map(|host| format!("connections to {host}")));
    reach.extend(letters.contains('i').then(|| "a login that may push".into()));
    reach.extend(user.secrets.keys().map(|name| format!("the secret {name}")));
    for (name, service) in &user.service {
        reach.push(format!("the service {name} at {}, but not its key", service.url));
    }
    reach.extend(user.homes.iter().map(|home| format!("a copy of {}", home.display())));
    reach
}
