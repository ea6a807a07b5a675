//! The logins that a node makes on a server: its mirror's, and one for each run that may sync.
//!
//! Each password is derived from the node's secret, so none is stored and a restart knows them all.

use anyhow::{Result, anyhow};
use secrecy::SecretString;

use super::Node;
use super::project::{Link, Project};
use crate::store::Record;
use ocx_fossil::sync::stored_password;
use ocx_fossil::users::{mirror_login, run_login};

/// A login with its password.
#[derive(Debug)]
pub struct Login {
    /// The name.
    pub name: String,
    /// The password.
    pub password: SecretString,
}

impl Login {
    /// The login of a run, if it gets one.
    pub fn of_run(node: &Node, run: &Record) -> Option<Self> {
        run.has_login.then(|| Self::derive(node, &run.id, run_login(&run.user, &run.id)))
    }

    /// The login of a project's mirror.
    pub fn of_mirror(node: &Node, project: &Project) -> Result<Self> {
        Ok(Self::derive(node, &project.name, mirror_login(&project.config(node)?.login)))
    }

    fn derive(node: &Node, purpose: &str, name: String) -> Self {
        // Fossil may take a password that is all hex for an obscured one.
        let password = format!("ocx-{}", node.token(&format!("login {purpose} {name}")));
        Self { name, password: password.into() }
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
pub async fn make_for_mirror(node: &Node, project: &Project, login: &Login) -> Result<()> {
    let now = project.server_time(node).await?;
    let make = async |link: &Link| {
        let fields = [("pw", &*login.stored(link)), ("cap", "go"), ("info", "ocx-mirror")];
        Ok(link.sync.set_user(&login.name, &fields, now).await?)
    };
    project.with_link(node, make).await
}

/// Makes a run's login. The row is dated at the run's admission and its disabling later, so a request
/// that reaches the server late cannot bring the login back. The inner error is for the thread.
pub async fn make_for_run(
    node: &Node,
    project: &Project,
    run: &Record,
    login: &Login,
) -> Result<Result<()>> {
    let info = format!("ocx-run {}", run.user);
    let make = async |link: &Link| {
        let fields = [("pw", &*login.stored(link)), ("cap", &run.letters), ("info", &info)];
        Ok(link.sync.offer_user(&login.name, &fields, run.admitted / 1000).await?)
    };
    let made = project.with_link(node, make).await?;
    Ok(made.map_err(|_| {
        anyhow!("someone else has changed the login {}; post the run anew", login.name)
    }))
}

/// Disables a run's login for good. It is not deleted: the next new user would inherit its receipts.
pub async fn disable(node: &Node, project: &Project, run: &Record, login: &Login) -> Result<()> {
    let later = project.server_time(node).await?.max(run.admitted / 1000) + 1;
    let fields = [("pw", ""), ("cap", "")];
    project
        .with_link(node, async |link| Ok(link.sync.set_user(&login.name, &fields, later).await?))
        .await
}
