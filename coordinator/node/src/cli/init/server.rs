//! What `init` does on the server: the node's login, the users that runs work under, and the menu.

use anyhow::{Context, Result, anyhow, bail, ensure};
use secrecy::SecretString;

use super::menu;
use super::request::ProcessUser;
use crate::adunit;
use crate::cli::password::password_hint;
use ocx_core::config::ProjectConfig;
use ocx_fossil::http::Http;
use ocx_fossil::site::Site;
use ocx_fossil::sync::{Sync, stored_password};
use ocx_fossil::users::{NODE_MARK, Users};
use ocx_fossil::web::Web;
use ocx_fossil::{BadCertificate, Fault};

/// A server that answers as Fossil does.
#[derive(Debug)]
pub struct Server<'a> {
    project: &'a ProjectConfig,
    http: Http,
    pub code: String,
}

/// An admin's or the node's session there.
pub struct Session<'a> {
    pub site: Site,
    sync: Sync,
    project: &'a ProjectConfig,
    users: Users,
}

impl<'a> Server<'a> {
    /// Tries the address, before anyone is asked for a password.
    pub async fn connect(project: &'a ProjectConfig, http: Http) -> Result<Self> {
        let url = &project.url;
        let sync = Sync::connect(http.clone(), "nobody", &SecretString::default()).await;
        let sync = sync.map_err(|fault| match &fault {
            Fault::Unreachable { certificate: Some(BadCertificate::UnknownIssuer), .. } => {
                anyhow!("{fault}; give --ca-file the certificate of the authority that signed it, or the server's own if it is self-signed")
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

    /// The node's own session, if this is its password.
    pub async fn try_node_password(&self, password: &SecretString) -> Result<Option<Session<'a>>> {
        // It may be another server's, so try a signature first: that gives nothing away.
        let login = &self.project.login;
        match Sync::connect(self.http.clone(), login, password).await?.pull(&[]).await {
            Err(Fault::Password { .. }) => Ok(None),
            Ok(_) | Err(Fault::Unauthorized { .. } | Fault::Refused { .. }) => {
                self.log_in(login, password).await.map(Some)
            }
            Err(fault) => Err(fault.into()),
        }
    }

    /// Logs in as someone who must hold admin.
    pub async fn log_in(&self, login: &str, password: &SecretString) -> Result<Session<'a>> {
        let web = match Web::log_in_by_any_name(self.http.clone(), login, password).await {
            Err(fault @ Fault::Password { .. }) => bail!("{fault}{}", password_hint(password)),
            web => web?,
        };
        let login = web.login();
        let users = match web.users().await {
            Err(Fault::NotAdmin { url, .. }) if self.project.login != login => {
                bail!("{login:?} does not hold admin on {url}; use a login that has `a` or `s`")
            }
            users => users?,
        };
        let sync = Sync::connect(self.http.clone(), login, password).await?;
        Ok(Session { site: Site::of_node(web), sync, project: self.project, users })
    }
}

impl Session<'_> {
    /// A login that exists, and whose password this host does not hold, is someone else's.
    pub fn validate_login_is_free(&self) -> Result<()> {
        let ProjectConfig { url, login, password_file, .. } = self.project;
        ensure!(
            !self.users.is_node(login),
            "{login:?} is already a node's login on {url}; give this node a --name of its own. If \
             it is this node's and the password is lost, set a new one at {url}/setup_ulist, put \
             it in {} and run this again",
            password_file.display()
        );
        ensure!(
            !self.users.0.contains_key(login.as_str()),
            "{login:?} is someone's login on {url}, and a node needs one to itself; give another \
             --name, or keep the name and give --login"
        );
        Ok(())
    }

    /// Refuses names that no run could work under.
    pub fn validate_process_users(&self, users: &[String]) -> Result<()> {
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

    /// Refuses a login that is nobody's yet, since anyone might take it.
    pub fn validate_askers(&self, logins: &[String]) -> Result<()> {
        for login in logins {
            ensure!(
                self.users.0.contains_key(login),
                "{} has no login {login:?} to ask for the agent; capitals count. Nothing has changed",
                self.project.url
            );
        }
        Ok(())
    }

    pub async fn make_node_login(&self, password: &SecretString) -> Result<()> {
        let login = &self.project.login;
        let stored = stored_password(self.sync.project_code(), login, password);
        self.make(login, &[("pw", &stored), ("cap", "a"), ("info", NODE_MARK)]).await
    }

    /// Makes a process user unless the server has it, and says which.
    pub async fn provide_process_user(&self, user: &str) -> Result<ProcessUser> {
        if !self.users.0.contains_key(user) {
            self.make(user, &[("pw", ""), ("cap", "gio"), ("info", "Works in OCX runs")]).await?;
            return Ok(ProcessUser::Made);
        }
        Ok(ProcessUser::Kept { may_push: self.users.holds(user, 'i') })
    }

    /// Gives the node's login `y`, and says whether it lacked that.
    pub async fn let_node_write_files(&self) -> Result<bool> {
        let login = &self.project.login;
        if self.users.holds(login, 'y') {
            return Ok(false);
        }
        let own = self.users.0.get(login.as_str()).context("the server lacks the node's login")?;
        let capabilities = format!("{}y", own.capabilities);
        self.sync.set_user(login, &[("cap", &capabilities)], crate::clock::date() / 1000).await?;
        Ok(true)
    }

    /// Adds the board of `node` to the main menu, and says whether it was missing there.
    pub async fn add_board_to_menu(&self, node: &str) -> Result<bool> {
        let now = crate::clock::date() / 1000;
        Ok(self.sync.edit_skin("mainmenu", now, |old| menu::with_board(old, node)).await?)
    }

    /// Has Fossil's pages load the script of `node`, and says whether they did not.
    pub async fn install_script(&self, node: &str) -> Result<bool> {
        adunit::install(&self.sync, &self.project.url, node, crate::clock::date() / 1000).await
    }

    async fn make(&self, login: &str, fields: &[(&str, &str)]) -> Result<()> {
        // A server keeps the later of two rows, so one this old changes no login that has been made
        // since the list was read.
        let a_day_ago = crate::clock::date() / 1000 - 86_400;
        let made = self.sync.offer_user(login, fields, a_day_ago).await?;
        made.map_err(|_| anyhow!("{} did not make {login:?}; run this again", self.project.url))
    }
}
