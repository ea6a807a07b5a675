//! `ocx-node init`: from an address and an admin's login to a node that can serve.
//!
//! All that can be refused is checked before anything changes. Then the password file is written,
//! the login made, and the configuration replaced, in that order: wherever that breaks off, no login
//! has a password that is lost, and the configuration names no login that is missing.

/// Like `println!`, but a reader that has left does not stop the work half-way.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($words)*);
    }};
}

mod ask;
mod document;
mod files;
mod next;
mod patterns;
mod server;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::document::Draft;
use self::files::Staged;
use self::server::Server;
use super::account::Account;
use crate::config::read_secret;
use ocx_fossil::url::BaseUrl;

/// The arguments of `init`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The project's address, such as https://code.example.org/demo
    // Parsed later: clap would repeat a bad value, with any password in it.
    url: String,
    /// An admin's login on that server, used once and not stored [default: ask]
    #[arg(long, value_name = "LOGIN")]
    admin: Option<String>,
    /// A file that holds the admin's password, or - for standard input [default: ask]
    #[arg(long, value_name = "FILE", requires = "admin")]
    admin_password_file: Option<PathBuf>,
    /// What runs call this node [default: as configured, or lab-1]
    #[arg(long, value_name = "NODE")]
    name: Option<String>,
    /// The node's own login on the server [default: the node's name]
    #[arg(long)]
    login: Option<String>,
    /// The project's name on this node [default: the end of its address]
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// A name that runs may work under; repeat it for several [default: builder]
    #[arg(long, value_name = "PROCESS_USER")]
    user: Vec<String>,
    /// Add those of the shipped patterns that the wiki lacks [default: ask, on a terminal]
    #[arg(long, overrides_with = "no_patterns")]
    patterns: bool,
    /// Leave the wiki alone
    #[arg(long)]
    no_patterns: bool,
    /// The certificate of a private authority that signed the server's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The user of this host that the node runs as [default: the state's owner, or ocx]
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// Set `state`, where the node keeps everything
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Set `jailer`, the jailer's socket
    #[arg(long, value_name = "SOCKET")]
    jailer: Option<PathBuf>,
    /// Set `release`, the directory that holds ocx2
    #[arg(long, value_name = "DIR")]
    release: Option<PathBuf>,
    /// Set `fossil`, the Fossil program
    #[arg(long, value_name = "PROGRAM")]
    fossil: Option<PathBuf>,
}

/// Sets up the project at `options.url` in the configuration at `path`.
pub async fn run(path: &Path, options: &Options) -> Result<()> {
    let url: BaseUrl = options.url.parse().map_err(anyhow::Error::msg)?;
    let path = std::path::absolute(path)?;
    let draft = Draft::new(&path, &url, options)?;
    let account = Account::find(options.owner.as_deref(), &draft.config)?;
    if let Some(text) = &draft.text {
        // Only a trial: kept until the end, it would be left behind by a ^C at the prompt.
        drop(Staged::configuration(&path, text)?);
    }

    let server = Server::reach(draft.project()).await?;
    let (session, password) = match server.resume().await? {
        Some(session) => (session, None),
        None => {
            let (admin, password) = ask::admin(options, &url)?;
            let session = server.log_in(&admin, &password).await?;
            (session, Some(server.new_password(&draft)?))
        }
    };
    session.check_process_users(&draft.users)?;
    if password.is_some() {
        session.check_login_is_free()?;
    }

    files::make_state(&draft.config.state, &account)?;
    let (login, file) = (&draft.project().login, &draft.project().password_file);
    let session = match password {
        Some(password) => {
            Staged::password(file, &password, &account)?.commit()?;
            say!("Wrote {}, which only {account} can read.", file.display());
            session.make_node_login(&password).await?;
            say!("Made the node's login {login}, which holds admin.");
            server.log_in(login, &password).await?
        }
        None => {
            // Put there by hand, it may be root's. One that is configured may be so on purpose.
            if draft.is_new {
                Staged::password(file, &read_secret(file)?, &account)?.commit()?;
            }
            say!("Kept the node's login {login}: the password in {} works.", file.display());
            session
        }
    };
    for user in &draft.users {
        say!("{}", session.provide_process_user(user).await?);
    }
    match &draft.text {
        Some(text) => {
            Staged::configuration(&path, text)?.commit()?;
            say!("Wrote {}, with the project {}.", path.display(), draft.name);
        }
        None => say!("Kept {}, which has the project {}.", path.display(), draft.name),
    }
    let offered = if options.no_patterns {
        Ok(())
    } else {
        patterns::offer(&draft, session.link.web, |pages| ask::patterns(options, pages)).await
    };
    say!("{}", next::steps(&path, &draft, &account));
    offered.context("the node is set up, but the wiki lacks the patterns")
}
