//! The checks of a project's named commands against its server's logins.

use ocx_core::config::CommandConfig;
use ocx_core::forum::authority::Authority;
use ocx_protocol::run::Process;

use super::report::{Finding, Report, failure, warning};

/// Checks who may ask for each command, and the user that it runs as.
pub fn examine(project: &str, authority: Authority<'_>, report: &Report) {
    for (name, command) in &authority.project.command {
        let key = format!("project.{project}.command.{name}");
        report.add(&format!("{project} askers of {name}"), logins(&key, command, authority));
    }
}

fn logins(key: &str, command: &CommandConfig, authority: Authority<'_>) -> Finding {
    let process = &command.run.process;
    let users = authority.users;
    let user = &process.user;
    if users.is_admin(user) || authority.is_node(user) {
        let fix = format!("take that from it, or name another in {}", command.pattern.display());
        return Err(failure(format!("{user} holds admin or setup, so no run may work as it"), fix));
    }
    if let Some(login) = command.asked_by.iter().find(|it| !users.0.contains_key(*it)) {
        return Err(warning(
            format!("the server has no {login}, so whoever takes that name may ask"),
            format!("correct {key}.asked_by"),
        ));
    }
    let hears =
        if process.hears == [Process::STARTERS] { &command.asked_by } else { &process.hears };
    let is_unheard = |it: &&String| process.session && !authority.hears(user, hears, it);
    if let Some(login) = command.asked_by.iter().find(is_unheard) {
        return Err(warning(
            format!("{login} may start this session, which then does not hear them"),
            format!("add them to the steered_by of {user}, and to any hears in the pattern"),
        ));
    }
    Ok(format!("admins and {:?} may ask for it, and it runs as {user}", command.asked_by))
}
