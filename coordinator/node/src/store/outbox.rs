//! What the node says. An artifact's bytes are stored with the change that causes it and pushed
//! until the server has them; its hash is then fixed, so a second push adds nothing.

use anyhow::{Context, Result};
use ocx_protocol::report;

use super::{Job, Record, Tx};
use ocx_core::machine::{Event, Phase, Say};
use ocx_core::tokens::run_link;
use ocx_fossil::artifact::{self, Post};

/// About the most bytes in one push.
const MAX_PUSH: usize = 512 << 10;

impl Tx<'_> {
    /// Notes how many milliseconds the server's clock is ahead of this machine's.
    pub fn set_skew(&mut self, project: &str, skew: i64) {
        self.gates.skew.insert(project.to_owned(), skew);
    }

    /// The date on the server, in Unix milliseconds.
    pub fn server_date(&self, project: &str) -> i64 {
        self.now.date + self.gates.skew.get(project).unwrap_or(&0)
    }

    /// The oldest artifacts of the project's outbox, and the number of the last of them.
    pub fn unsent(&self, project: &str) -> Result<(Vec<Vec<u8>>, i64)> {
        let sql = "SELECT seq, bytes FROM outbox WHERE project = ? ORDER BY seq";
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query([project])?;
        let (mut artifacts, mut last, mut size) = (Vec::new(), 0, 0);
        while size < MAX_PUSH
            && let Some(row) = rows.next()?
        {
            let bytes: Vec<u8> = row.get(1)?;
            (last, size) = (row.get(0)?, size + bytes.len());
            artifacts.push(bytes);
        }
        Ok((artifacts, last))
    }

    /// Forgets what the server has taken.
    pub fn sent(&mut self, project: &str, last: i64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE project = ? AND seq <= ?", (project, last)).map(drop)
    }

    /// How many artifacts of the project wait to be pushed.
    pub fn unsent_count(&self, project: &str) -> Result<u32> {
        self.count("SELECT count(*) FROM outbox WHERE project = ?", [project])
    }

    /// Posts masked `text` for the process of a run, under its user's name. Gives the post's hash,
    /// or why there is none.
    pub fn relay(&mut self, id: &str, text: &str) -> Result<Result<String, String>> {
        let mut record = self.known(id)?;
        let (burst, per_hour) = (self.config.posts_burst, self.config.posts_per_hour);
        if !matches!(record.state.phase, Phase::Running { .. }) {
            return Ok(Err("this run has no process now".into()));
        }
        if !record.posts.take(self.now.tick, burst, per_hour) {
            return Ok(Err(format!(
                "a run may post {burst} times at once and {per_hour} times an hour; wait, and say \
                 more in fewer posts"
            )));
        }
        let user = record.user.clone();
        // Not marked as seen: other sessions of this node hear it through the feed.
        let hash = self.post_below(&mut record, &user, &report::relayed(text))?;
        self.save(&record)?;
        self.apply(id, Event::Posted)?;
        Ok(Ok(hash))
    }

    /// Posts something for a run that its state machine knows nothing of. After `ended`, nothing is said.
    pub fn say_for(&mut self, id: &str, say: &Say) -> Result<()> {
        let mut record = self.known(id)?;
        if record.is_live() {
            self.say(&mut record, say)?;
        }
        self.save(&record)
    }

    pub(super) fn say(&mut self, record: &mut Record, say: &Say) -> Result<()> {
        let (node, run) = (&self.config.name, &record.id);
        let text = match say {
            Say::Queued(why) => report::queued(node, run, why),
            Say::Started(values, notes) => report::started(node, run, values, notes),
            Say::Logs(turn, stream, kept) => report::logs(run, *turn, *stream, kept),
            Say::Note(text) | Say::Files(text) => report::note(Some(run), text),
            Say::Ended(reason, took) => report::ended(node, run, reason, *took),
        };
        let text = self.with_link_to_page(record, say, text)?;
        let hash = self.post_below(record, &self.login(&record.project)?, &text)?;
        self.see(&record.project, &hash).map(drop)
    }

    /// Adds a link where the web page has more to show than the post.
    fn with_link_to_page(&self, record: &Record, say: &Say, text: String) -> Result<String> {
        let Some(web) = &self.config.web else { return Ok(text) };
        let (label, anchor) = match say {
            Say::Started(..) => ("Live log", ""),
            Say::Files(_) => ("Download", "#files"),
            Say::Ended(..) if record.stepped || record.state.started.is_some() => ("Full log", ""),
            _ => return Ok(text),
        };
        let secret = self.value::<String>("SELECT value FROM meta WHERE name = 'secret'", [])?;
        let secret = secret.context("the store has lost the node's secret")?;
        let link = run_link(&web.base_url(), &secret, &record.id);
        Ok(report::with_link(&text, label, &(link + anchor)))
    }

    /// Answers a post that is no run of this node's.
    pub(super) fn reply_to(&mut self, project: &str, post: &Post, text: &str) -> Result<()> {
        let date = self.server_date(project).max(post.date + 1);
        let bytes = artifact::reply(&post.thread, &post.hash, &self.login(project)?, date, text);
        let hash = self.enqueue(project, &bytes)?;
        self.see(project, &hash).map(drop)
    }

    /// Fossil orders a thread by date, so each post is dated after the run and after the last one.
    fn post_below(&mut self, record: &mut Record, user: &str, text: &str) -> Result<String> {
        record.last_date = self.server_date(&record.project).max(record.last_date + 1);
        let bytes = artifact::reply(&record.thread, &record.id, user, record.last_date, text);
        self.enqueue(&record.project, &bytes)
    }

    pub(super) fn enqueue(&mut self, project: &str, bytes: &[u8]) -> Result<String> {
        self.execute("INSERT INTO outbox(project, bytes) VALUES(?, ?)", (project, bytes))?;
        self.jobs.push(Job::Push(project.to_owned()));
        Ok(artifact::hash_of(bytes))
    }

    pub(super) fn login(&self, project: &str) -> Result<String> {
        let config = self.config.project.get(project);
        Ok(config
            .with_context(|| format!("the project {project} is no longer served"))?
            .login
            .clone())
    }
}
