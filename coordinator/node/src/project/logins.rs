//! The logins that a node makes on a server: its mirror's, and one for each run that may sync.
//!
//! Each password is derived from the node's secret, so none is stored and a restart knows them all.

use anyhow::{Result, anyhow};
use secrecy::SecretString;

use super::link::Link;
use super::served::Project;
use ocx_core::logins::{disabled_at, made_at};
use ocx_core::record::Record;
use ocx_core::tokens::Secret;
use ocx_fossil::Login;
use ocx_fossil::sync::stored_password;
use ocx_fossil::users::{mirror_login, run_login};

/// A login with its password.
#[derive(Debug)]
pub struct Account {
    /// The name.
    pub name: Login,
    /// The password.
    pub password: SecretString,
}

impl Account {
    /// The login of a run, if it gets one.
    pub fn of_run(secret: &Secret, run: &Record) -> Option<Self> {
        run.has_login.then(|| Self::derive(secret, &run.id, run_login(&run.user, &run.id)))
    }

    /// The login of a project's mirror.
    pub fn of_mirror(project: &Project) -> Result<Self> {
        Ok(Self::derive(&project.secret, &project.name, mirror_login(&project.config()?.login)))
    }

    fn derive(secret: &Secret, purpose: &str, name: String) -> Self {
        // Fossil may take a password that is all hex for an obscured one.
        let password = format!("ocx-{}", secret.token(&format!("login {purpose} {name}")));
        Self { name: name.into(), password: password.into() }
    }

    /// The name as it stands in an address.
    pub fn in_url(&self) -> String {
        percent_encoding::utf8_percent_encode(&self.name, percent_encoding::NON_ALPHANUMERIC)
            .to_string()
    }

    fn stored(&self, link: &Link) -> String {
        stored_password(link.sync.project_code(), &self.name, &self.password)
    }
}

/// Makes the mirror's login, which can clone and pull and so is sent nobody's password hash.
pub async fn make_for_mirror(project: &Project, login: &Account) -> Result<()> {
    let now = project.server_time().await?;
    let make = async |link: &Link| {
        let fields = [("pw", &*login.stored(link)), ("cap", "go"), ("info", "ocx-mirror")];
        Ok(link.sync.set_user(&login.name, &fields, now).await?)
    };
    project.with_link(make).await
}

/// Makes a run's login. The inner error is for the thread.
pub async fn make_for_run(project: &Project, run: &Record, login: &Account) -> Result<Result<()>> {
    let info = format!("ocx-run {}", run.user);
    let make = async |link: &Link| {
        let fields = [("pw", &*login.stored(link)), ("cap", &run.letters), ("info", &info)];
        Ok(link.sync.offer_user(&login.name, &fields, made_at(run)).await?)
    };
    let made = project.with_link(make).await?;
    Ok(made.map_err(|_| {
        anyhow!("someone else has changed the login {}; post the run anew", login.name)
    }))
}

/// Disables a run's login for good. It is not deleted: the next new user would inherit its receipts.
pub async fn disable(project: &Project, run: &Record, login: &Account) -> Result<()> {
    let later = disabled_at(run, project.server_time().await?);
    let fields = [("pw", ""), ("cap", "")];
    project.with_link(async |link| Ok(link.sync.set_user(&login.name, &fields, later).await?)).await
}
