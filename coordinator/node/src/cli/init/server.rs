//! What `init` does on the server: the node's login, and the users that runs work under.

use anyhow::{Result, anyhow, bail, ensure};
use secrecy::{ExposeSecret, SecretString};

use super::document::Draft;
use crate::cli::password_hint;
use crate::config::read_secret;
use crate::node::Link;
use ocx_core::config::ProjectConfig;
use ocx_fossil::Fault;
use ocx_fossil::http::Http;
use ocx_fossil::sync::{Sync, stored_password};
use ocx_fossil::users::{NODE_MARK, Users};
use ocx_fossil::web::Web;

/// A server that answers as Fossil does.
#[derive(Debug)]
pub struct Server<'a> {
    project: &'a ProjectConfig,
    http: Http,
    code: String,
}

/// An admin's or the node's standing with it.
#[derive(Debug)]
pub struct Session<'a> {
    pub link: Link,
    project: &'a ProjectConfig,
    users: Users,
}

impl<'a> Server<'a> {
    /// Tries the address, before anyone is asked for a password.
    pub async fn reach(project: &'a ProjectConfig) -> Result<Self> {
        let url = &project.url;
        let http = Http::new(url.clone(), project.ca_file.as_deref())?;
        let sync = Sync::connect(http.clone(), "nobody", &SecretString::default()).await;
        let sync = sync.map_err(|fault| match &fault {
            Fault::Unreachable { cause, .. } if cause.contains("UnknownIssuer") => {
                anyhow!("{fault}; give --ca-file the certificate of the authority that signed it")
            }
            Fault::Unexpected { .. } => {
                anyhow!("{fault}; give the address that `fossil clone` takes")
            }
            _ => fault.into(),
        })?;
        ensure!(
            !Web::admits_strangers(&http).await?,
            "{url} gives admin to this host with no login, so anyone here could order runs; serve \
             it by `fossil server` without --localauth, and give `nobody` neither `a` nor `s`"
        );
        ensure!(
            Web::finds_login(&http).await?,
            "{url}/login is not Fossil's login form; give the repository's own address, with no \
             page such as /index or /forum after it"
        );
        Ok(Self { project, http, code: sync.project_code().to_owned() })
    }

    /// The node's own session, if its password file holds a password that works.
    pub async fn resume(&self) -> Result<Option<Session<'a>>> {
        let ProjectConfig { login, password_file, .. } = self.project;
        if !password_file.exists() {
            return Ok(None);
        }
        // The file may be another server's, so try a signature first: that gives nothing away.
        let password = read_secret(password_file)?;
        match Sync::connect(self.http.clone(), login, &password).await?.pull(&[]).await {
            Err(Fault::Password { .. }) => Ok(None),
            Ok(_) | Err(Fault::Refused { .. }) => self.log_in(login, &password).await.map(Some),
            Err(fault) => Err(fault.into()),
        }
    }

    /// Logs in as someone who must hold admin.
    pub async fn log_in(&self, login: &str, password: &SecretString) -> Result<Session<'a>> {
        let web = match Web::log_in(self.http.clone(), login, password).await {
            Err(fault @ Fault::Password { .. }) => bail!("{fault}{}", password_hint(password)),
            web => web?,
        };
        let users = match web.users().await {
            Err(Fault::NotAdmin { url, .. }) if login != self.project.login => {
                bail!("{login:?} does not hold admin on {url}; use a login that has `a` or `s`")
            }
            users => users?,
        };
        let sync = Sync::connect(self.http.clone(), login, password).await?;
        Ok(Session { link: Link { sync, web }, project: self.project, users })
    }

    /// A password for the node, if its file may be replaced. It starts with part of the project's
    /// code, by which a later `init` knows the file of one that broke off from anyone else's.
    pub fn new_password(&self, draft: &Draft) -> Result<SecretString> {
        let (file, start) = (&self.project.password_file, format!("ocx-{:.8}-", self.code));
        let sharers = draft.config.project.values().filter(|it| it.password_file == *file);
        let is_ours = || read_secret(file).is_ok_and(|it| it.expose_secret().starts_with(&start));
        ensure!(
            sharers.count() == 1 && (!draft.is_new || !file.exists() || is_ours()),
            "{} may be another project's password; move it away, or give --project another name",
            file.display()
        );
        let mut random = [0; 20];
        getrandom::fill(&mut random).map_err(anyhow::Error::msg)?;
        Ok((start + &hex::encode(random)).into())
    }
}

impl Session<'_> {
    /// A login that exists, and whose password this host does not hold, is someone else's.
    pub fn check_login_is_free(&self) -> Result<()> {
        let ProjectConfig { url, login, password_file, .. } = self.project;
        ensure!(
            !self.users.is_node(login),
            "{login:?} is already a node's login on {url}; give this node a --name of its own. If \
             it is this node's and the password is lost, set a new one at {url}/setup_ulist, put \
             it in {} and run this again",
            password_file.display()
        );
        ensure!(
            !self.users.0.contains_key(login),
            "{login:?} is someone's login on {url}, and a node needs one to itself; give another \
             --name, or keep the name and give --login"
        );
        Ok(())
    }

    /// Refuses names that no run could work under.
    pub fn check_process_users(&self, users: &[String]) -> Result<()> {
        for user in users {
            ensure!(
                !["nobody", "anonymous", "reader", "developer"].contains(&user.as_str()),
                "{user:?} is one of Fossil's groups, not a user; give --user another name"
            );
            ensure!(
                !self.users.is_admin(user),
                "{user:?} holds admin or setup on {}, so no run may work under that name; give \
                 --user another",
                self.project.url
            );
        }
        Ok(())
    }

    /// Makes the node's login.
    pub async fn make_node_login(&self, password: &SecretString) -> Result<()> {
        let login = &self.project.login;
        let stored = stored_password(self.link.sync.project_code(), login, password);
        self.make(login, &[("pw", &stored), ("cap", "a"), ("info", NODE_MARK)]).await
    }

    /// Makes a process user unless the server has it, and says which.
    pub async fn provide_process_user(&self, user: &str) -> Result<String> {
        if !self.users.0.contains_key(user) {
            self.make(user, &[("pw", ""), ("cap", "gio"), ("info", "Works in OCX runs")]).await?;
            return Ok(format!(
                "Made the user {user}, who may clone and push and has no password."
            ));
        }
        let pushes = if self.users.holds(user, 'i') { "may" } else { "may not" };
        Ok(format!("Kept the user {user}, whose runs {pushes} push."))
    }

    async fn make(&self, login: &str, fields: &[(&str, &str)]) -> Result<()> {
        // A server keeps the later of two rows, so one this old changes no login that has been made
        // since the list was read.
        let a_day_ago = crate::clock::date() / 1000 - 86_400;
        let made = self.link.sync.offer_user(login, fields, a_day_ago).await?;
        made.map_err(|_| anyhow!("{} did not make {login:?}; run this again", self.project.url))
    }
}
