//! A project's mirror: one repository that Fossil keeps up to date, and each run gets a copy of.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ocx_protocol::report::Exit;
use rusqlite::{Connection, OpenFlags, ToSql};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::logins::{self, Login};
use super::project::Project;
use super::{Node, blocking};
use crate::keeper::client::Keeper;
use crate::keeper::{Spec, Target};
use ocx_core::machine::End;

/// What is known of a mirror.
#[derive(Debug, Default)]
pub struct Mirror {
    /// Whether its login is believed to work.
    has_login: Cell<bool>,
    /// Whether its last pull is known to have got everything.
    whole: Cell<bool>,
    /// Pulls in a row that ran out of time.
    timeouts: Cell<u32>,
    /// Pulls in a row that ended without all that the server has.
    shortfalls: Cell<u32>,
    /// Held for a clone or pull.
    writing: Mutex<()>,
    /// Closing any descriptor of a file drops the whole process's locks on it, so readers take turns.
    reading: Mutex<()>,
}

/// A project, and the means to work on its mirror.
#[derive(Clone, Copy, Debug)]
pub struct Mirroring<'a>(pub &'a Node, pub &'a Project);

impl Mirroring<'_> {
    fn home(self) -> PathBuf {
        self.0.config().paths().mirror(&self.1.name)
    }

    fn file(self) -> PathBuf {
        self.home().join("mirror.fossil")
    }

    /// Reads the mirror, with its path, while no pull can change it.
    pub async fn read<T: Send + 'static>(
        self,
        action: impl FnOnce(&Connection, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_turn, file) = (self.1.mirror.reading.lock().await, self.file());
        blocking(move || {
            // Opened for writing, SQLite rolls back what a killed pull has left half done.
            let db = Connection::open_with_flags(&file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            db.execute_batch("BEGIN")?;
            db.query_row("SELECT count(*) FROM config", [], |_| Ok(()))?;
            action(&db, &file)
        })
        .await
    }

    /// Clones the project, in place of any mirror that there is.
    async fn create(self) -> Result<()> {
        let (file, fresh) = (self.file(), self.home().join("fresh"));
        Keeper::clear(&self.home().join("keeper")).await?;
        crate::tree::remove(&fresh)?;
        crate::tree::make_private(&fresh)?;
        let new = fresh.join("mirror.fossil");
        let name = new.display().to_string();
        let time = self.0.config().step_wall.0;
        self.fossil(&["clone", "--no-open", "--admin-user", "ocx"], &[&name], time).await?;
        let _turn = self.1.mirror.reading.lock().await;
        self.1.mirror.shortfalls.set(0);
        blocking(move || {
            Connection::open(&new)?.execute_batch(
                "PRAGMA journal_mode = DELETE; PRAGMA secure_delete = ON;
                 DELETE FROM user WHERE login NOT IN ('ocx', 'anonymous', 'nobody', 'developer', 'reader');
                 UPDATE user SET pw = '';",
            )?;
            crate::tree::remove(&file)?;
            crate::tree::remove(&file.with_extension("fossil-journal"))?;
            fs::rename(new, file)?;
            Ok(crate::tree::remove(&fresh)?)
        })
        .await
    }

    /// Makes the mirror at least as new as these artifacts. Returns false if the server no longer
    /// gives one of them out.
    pub async fn catch_up(self, witnesses: &[String]) -> Result<bool> {
        let (Self(node, project), mirror) = (self, &self.1.mirror);
        let _alone = mirror.writing.lock().await;
        let exists = self.file().exists();
        if exists && mirror.whole.get() && self.lacking(witnesses).await?.is_empty() {
            return Ok(true);
        }
        mirror.whole.set(false);
        // A pull can be kept from an artifact for good, by a cluster that is private or names hundreds
        // that never come. A clone cannot.
        let said = if exists && mirror.shortfalls.get() < 3 {
            let time = Duration::from_secs(30 << mirror.timeouts.get().min(10));
            let file = self.file().display().to_string();
            self.fossil(&["pull"], &["-R", &file], time.min(node.config().step_wall.0)).await?
        } else {
            self.create().await.map(|()| "the server has more than a clone got".to_owned())?
        };
        // `fossil pull` exits 0 whatever happens. It has failed if the server has what is missing.
        let lacking = self.lacking(witnesses).await?;
        let missing = [lacking.clone(), self.phantoms().await?].concat();
        if !missing.is_empty() {
            let reply =
                project.with_link(node, async |link| Ok(link.sync.pull(&missing).await?)).await?;
            if !reply.arrived.is_empty() {
                mirror.has_login.set(false);
                mirror.shortfalls.update(|count| count + 1);
                bail!("the mirror of {} cannot pull: {said}", project.name);
            }
        }
        mirror.whole.set(true);
        mirror.shortfalls.set(0);
        Ok(lacking.is_empty())
    }

    async fn lacking(self, hashes: &[String]) -> Result<Vec<String>> {
        let sql = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM blob WHERE uuid = value AND size >= 0)";
        self.hashes(sql, serde_json::to_string(hashes)?).await
    }

    /// The latest artifacts that the mirror knows only by name.
    pub async fn phantoms(self) -> Result<Vec<String>> {
        let sql = "SELECT uuid FROM phantom JOIN blob USING(rid) WHERE uuid NOT IN (SELECT uuid FROM shun)
                   AND rid NOT IN private ORDER BY rid DESC LIMIT ?";
        if self.file().exists() { self.hashes(sql, 100).await } else { Ok(Vec::new()) }
    }

    async fn hashes(
        self,
        sql: &'static str,
        parameter: impl ToSql + Send + 'static,
    ) -> Result<Vec<String>> {
        let read = self.read(move |db, _| {
            Ok(db
                .prepare(sql)?
                .query_map([parameter], |row| row.get(0))?
                .collect::<Result<_, _>>()?)
        });
        read.await.with_context(|| {
            format!("cannot read {}; if it is damaged, delete it", self.file().display())
        })
    }

    /// Runs Fossil on the server's address, and returns its last words. The arguments go by standard
    /// input, where no other user can see the password, and `--once` keeps it out of the mirror.
    async fn fossil(self, before: &[&str], after: &[&str], time: Duration) -> Result<String> {
        let (Self(node, project), mirror) = (self, &self.1.mirror);
        let (config, login) = (project.config(node)?, Login::of_mirror(node, project)?);
        if !mirror.has_login.get() {
            logins::make_for_mirror(node, project, &login).await?;
        }
        let password = login.password.expose_secret();
        let url = config.url.with_credentials(&format!("{}:{password}", login.in_url()));
        let arguments = [before, &["--once", &url], after].concat().join("\n") + "\n";
        let home = self.home().display().to_string();
        let mut env = vec![("FOSSIL_HOME".into(), home.clone()), ("USER".into(), "ocx".into())];
        env.extend(crate::config::authorities(&config).map(|file| ("SSL_CERT_FILE".into(), file)));
        let program = crate::config::find_fossil(&node.config())?.display().to_string();
        let target = Target::Unconfined {
            command: vec![program, "--args".into(), "-".into()],
            env,
            cwd: home,
        };
        let spec = Spec::helper(target, time, vec![password.to_owned()]);
        let never = std::future::pending::<()>();
        let outcome = Keeper::once(&self.home().join("keeper"), spec, arguments, never).await?;
        mirror.has_login.set(outcome.end == End::Exited(Exit::Code(0)));
        mirror.timeouts.update(|count| if outcome.end == End::TimedOut { count + 1 } else { 0 });
        let why = match &outcome.end {
            End::Exited(Exit::Code(0)) => return Ok(outcome.last_words()),
            End::TimedOut => {
                format!("not done in {} s; if it needs longer, raise step_wall", time.as_secs())
            }
            End::Failed(why) | End::Lost(why) => why.clone(),
            End::Exited(_) | End::Limit(_) => outcome.last_words(),
        };
        bail!("the mirror of {} cannot {}: {why}", project.name, before[0])
    }
}
