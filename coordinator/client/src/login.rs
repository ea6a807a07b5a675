//! `ocx2 login` and `ocx2 logout`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use secrecy::{ExposeSecret, SecretString};

use super::account::Account;
use super::{checkout, terminal};
use ocx_fossil::url::BaseUrl;
use ocx_fossil::web::Web;
use ocx_fossil::{BadCertificate, Fault};

#[derive(Debug, clap::Args)]
pub struct Login {
    /// The project's address; by default, the checkout's remote
    url: Option<String>,
    /// Your login or e-mail address; by default, the last one used there, or the one in the checkout's remote
    #[arg(short, long, value_name = "LOGIN")]
    user: Option<String>,
    /// Read the password from the first line of standard input
    #[arg(long)]
    password_stdin: bool,
    /// Trust only the certificate authorities in this PEM file, for this server
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Believe LOGIN's reports for a node that does not post under its own name
    #[arg(long, value_name = "NODE=LOGIN", value_parser = super::arguments::assignment)]
    node_login: Vec<(String, String)>,
}

impl Login {
    pub async fn run(self, server: Option<&str>) -> Result<()> {
        let (url, remotes_login): (BaseUrl, _) = match self.url.as_deref().or(server) {
            Some(url) => (url.parse().map_err(anyhow::Error::msg)?, None),
            None => match checkout::remote()? {
                Some(remote) => (remote.url, remote.login),
                None => {
                    let only = Account::choose(None).ok().map(|account| (account.url, None));
                    only.context(crate::inside::unless_inside(
                        "this is no checkout with a web remote; run: ocx2 login URL",
                    ))?
                }
            },
        };
        let stored = Account::load(&url)?;
        let known = self.user.or(stored.as_ref().map(|it| it.login.clone())).or(remotes_login);
        let login = match known {
            Some(login) => login,
            None if terminal::is_attended() => terminal::ask(&format!("Login on {url}:"))?,
            None => anyhow::bail!(crate::inside::unless_inside(format!(
                "say who you are on {url} with --user LOGIN"
            ))),
        };
        let mut account = stored.unwrap_or_else(|| Account {
            url,
            login: String::new(),
            cookie: String::new(),
            ca_file: None,
            node_logins: Default::default(),
            accepted: Default::default(),
        });
        account.login = login;
        account.node_logins.extend(self.node_login);
        if let Some(file) = self.ca_file {
            account.ca_file = Some(std::path::absolute(file)?);
        }
        let password = if self.password_stdin { read_password()? } else { ask_password(&account)? };
        renew(&mut account, &password).await?;
        terminal::tell(format_args!("Logged in to {} as {}.", account.url, account.login));
        Ok(())
    }
}

/// Starts a session, and stores it.
pub async fn renew(account: &mut Account, password: &SecretString) -> Result<()> {
    let web = Web::log_in_by_any_name(account.http()?, &account.login, password).await;
    let web = web.map_err(advise)?;
    web.login().clone_into(&mut account.login);
    web.cookie().expose_secret().clone_into(&mut account.cookie);
    account.save()
}

fn advise(fault: Fault) -> anyhow::Error {
    match &fault {
        Fault::Unreachable { certificate: Some(BadCertificate::UnknownIssuer), .. } => {
            anyhow::anyhow!(
                "{fault}; give --ca-file the certificate of its authority, or its own if it is self-signed"
            )
        }
        _ => fault.into(),
    }
}

/// Asks at the terminal, without echo.
pub fn ask_password(account: &Account) -> Result<SecretString> {
    ensure!(terminal::is_attended(), "there is no terminal to ask at; use --password-stdin");
    let prompt = format!("Password of {} on {}: ", account.login, account.url);
    Ok(rpassword::prompt_password(terminal::harmless(&prompt))?.into())
}

fn read_password() -> Result<SecretString> {
    let line = std::io::stdin().lines().next().transpose()?.filter(|line| !line.is_empty());
    Ok(line.context("standard input holds no password")?.into())
}

/// Fossil gives all of a login's sessions one cookie, so ending it there would end the browser's.
pub fn log_out(server: Option<&str>) -> Result<()> {
    let account = Account::choose(server)?;
    account.forget()?;
    terminal::tell(format_args!("Forgot {} on {}.", account.login, account.url));
    Ok(())
}
