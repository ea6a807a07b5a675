//! One `fossil` command's messages. Its pulls are asked of the real server anew, under the run's login.
//! What it pushes is gathered, and goes on only if the whole of it is allowed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ocx_core::forum::pushes::Refused;
use ocx_core::ids::RunId;
use ocx_core::run::record::Record;
use ocx_core::secret::Secret;
use ocx_fossil::Fault;
use ocx_fossil::artifact::escape;
use ocx_fossil::push::{Push, Stage, Survey, Surveyor, Unfit, request};
use ocx_fossil::sync::{BATCH, Sync};

use crate::config::Current;
use crate::keeper::mask::Masker;
use crate::project::logins::Account;
use crate::project::{Link, Mirror, Projects};
use crate::store::{Handle, Tx};
use crate::tasks::blocking;

/// The most refused artifacts that are remembered for one run.
const MAX_REMEMBERED: usize = 100_000;

pub struct Syncs<'a> {
    pub config: &'a Current,
    pub store: &'a Handle,
    pub projects: &'a Projects,
    pub secret: Secret,
    pub id: &'a RunId,
    pub masker: Masker,
}

pub struct Session<'a> {
    syncs: &'a Syncs<'a>,
    run: Record,
    mirror: Rc<Mirror>,
    /// The run's directory, which no jail sees.
    pub directory: PathBuf,
    /// The push that is under way.
    gathered: Option<Gathered>,
    /// The size of the last push that was looked at.
    gathered_bytes: u64,
}

struct Gathered {
    stage: Stage,
    surveyor: Surveyor,
    /// What has been refused before, and stays in the clone.
    refused: BTreeSet<String>,
    /// How many blobs had come when more were last asked for.
    asked_at: Option<usize>,
}

const INCOMPLETE: &str =
    "it broke off, or lacks a file or a parent; nothing of it has been passed on";

/// A refusal, on its way to the client and the thread.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(Refused);

/// Makes an [`Unfit`] push a refused one.
fn refusal(error: anyhow::Error) -> anyhow::Error {
    error.downcast().map_or_else(|error| error, |Unfit(why)| Refusal(why.into()).into())
}

impl<'a> Session<'a> {
    pub async fn open(syncs: &'a Syncs<'a>) -> Result<Self> {
        let run = syncs.store.record(syncs.id).await;
        let directory = syncs.config.get().paths().run(syncs.id);
        crate::tree::make_private(&directory)?;
        let mirror = syncs.projects.mirror(&run.project)?;
        Ok(Self { syncs, run, mirror, directory, gathered: None, gathered_bytes: 0 })
    }

    /// A client that lacks what it is asked for hangs up, and takes the push for done.
    pub async fn close(mut self) -> Result<()> {
        if self.gathered.is_some() {
            self.explain(Refusal(INCOMPLETE.to_owned().into()).into()).await?;
        }
        Ok(())
    }

    /// Writes the reply to one message, of which only the start is there unless it `is_small`.
    pub async fn answer(
        &mut self,
        mut message: File,
        is_small: bool,
        reply: &mut File,
    ) -> Result<()> {
        let mut gathered = self.gathered.take().map_or_else(|| self.begin(), Ok)?;
        let (gathered, request) = blocking(move || {
            message.rewind()?;
            let request = request::read(BufReader::new(message), &mut gathered.stage);
            Ok((gathered, request))
        })
        .await?;
        // The rest of a message that was cut follows a file which is too large, and has been noted.
        let request = match request {
            Err(_) if !is_small => Default::default(),
            request => request.map_err(refusal)?,
        };
        if gathered.stage.names().iter().any(|it| gathered.refused.contains(it))
            && gathered.asked_at.is_none()
        {
            writeln!(
                reply,
                "message {}",
                escape("What was refused before stays in this clone alone.\n")
            )?;
        }
        if !gathered.stage.names().is_empty() {
            let (gathered, lacks) = self.advance(gathered).await?;
            for hash in &lacks {
                writeln!(reply, "gimme {hash}")?;
            }
            self.gathered = (!lacks.is_empty()).then_some(gathered);
        }
        if request.pulls {
            self.server().await?.pull_into(&request.wanted, reply).await?;
        }
        Ok(())
    }

    fn begin(&self) -> Result<Gathered> {
        let config = self.syncs.config.get();
        let user = config.project.get(&self.run.project).and_then(|it| it.user.get(&self.run.user));
        let user = user.context("its user is no longer configured")?;
        let max = user.max_push.0;
        let pushed = &self.run.pushed;
        let refused = match std::fs::read_to_string(self.refused_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text?,
        };
        Ok(Gathered {
            stage: Stage::new(&self.directory, max.saturating_sub(pushed.bytes))?,
            surveyor: Surveyor::new(
                u64::from(user.max_push_checkins).saturating_sub(pushed.checkins),
            ),
            refused: refused.lines().map(str::to_owned).collect(),
            asked_at: None,
        })
    }

    fn refused_file(&self) -> PathBuf {
        self.directory.join("refused")
    }

    /// Passes the push on if it is whole and allowed. Otherwise gives what to ask the client for.
    async fn advance(&mut self, gathered: Gathered) -> Result<(Gathered, Vec<String>)> {
        if let Some(refused) = self.run.pushed.exhausted() {
            return Err(Refusal(refused).into());
        }
        let (mut gathered, mut survey) = self.survey(gathered).await?;
        let is_empty = |push: &Push| push.checkins.is_empty() && push.strays.is_empty();
        // The clone may have pulled what the mirror has not, and a person may just have begun a branch.
        let needs_news = match &survey {
            Ok(Survey::Whole(push)) => !is_empty(push),
            Ok(Survey::Lacks(_)) => gathered.asked_at.is_none(),
            Err(_) => false,
        };
        if needs_news {
            let offered = async |link: &Link| Ok(link.sync.pull(&[]).await?.offered);
            let offered = self.mirror.project.with_link(offered).await?;
            self.mirror.catch_up(&Vec::from_iter(offered.lines().map(str::to_owned))).await?;
            let (returned, anew) = self.survey(gathered).await?;
            gathered = returned;
            survey = anew;
        }
        self.gathered_bytes = gathered.stage.bytes();
        let come = Some(gathered.stage.count_of_blobs());
        let refused = match survey {
            Ok(Survey::Whole(push)) if is_empty(&push) => return Ok((gathered, Vec::new())),
            Ok(Survey::Whole(push)) => match self.pass_on(&gathered.stage, push).await? {
                Ok(()) => return Ok((gathered, Vec::new())),
                Err(refused) => refused,
            },
            Ok(Survey::Lacks(_)) if gathered.asked_at == come => INCOMPLETE.to_owned().into(),
            Ok(Survey::Lacks(lacks)) => {
                return Ok((Gathered { asked_at: come, ..gathered }, lacks));
            }
            Err(Unfit(why)) => why.into(),
        };
        self.remember(gathered, &refused).await?;
        Err(Refusal(refused).into())
    }

    async fn survey(&self, mut gathered: Gathered) -> Result<(Gathered, Result<Survey, Unfit>)> {
        let survey = move |db: &rusqlite::Connection, _: &_| {
            let Gathered { stage, surveyor, refused, .. } = &mut gathered;
            let survey = match surveyor.survey(stage, db, refused) {
                Ok(survey) => Ok(survey),
                Err(error) => Err(error.downcast()?),
            };
            Ok((gathered, survey))
        };
        self.mirror.read(survey).await
    }

    /// A clone offers all that it has in each push. What is at fault is not asked for again, so that a
    /// later push can succeed.
    async fn remember(
        &self,
        Gathered { stage, mut refused, .. }: Gathered,
        why: &Refused,
    ) -> Result<()> {
        let names =
            Vec::from_iter(stage.names().iter().filter(|it| !why.innocent.contains(it)).cloned());
        let file = self.refused_file();
        self.mirror
            .read(move |db, _| {
                let new = ocx_fossil::repository::lacking(db, &names)?.into_iter();
                refused.extend(new.take(MAX_REMEMBERED.saturating_sub(refused.len())));
                Ok(std::fs::write(file, Vec::from_iter(refused).join("\n"))?)
            })
            .await
    }

    async fn pass_on(&mut self, stage: &Stage, push: Push) -> Result<Result<(), Refused>> {
        let store = self.syncs.store;
        let id = self.run.id.clone();
        let push = Arc::new(push);
        let judged = push.clone();
        let branches = match store.transact(move |tx| tx.judge_push(&id, &judged)).await? {
            Ok(branches) => branches,
            Err(refused) => return Ok(Err(refused)),
        };
        // Said first, since a push that breaks off leaves its first check-ins on the server.
        let masked = branches.iter().map(|it| self.syncs.masker.text(it));
        let mut landed = BTreeMap::<String, bool>::new();
        for (branch, checkin) in masked.zip(&push.checkins) {
            *landed.entry(branch).or_default() |= checkin.changes_pipeline;
        }
        let tell = move |tx: &mut Tx<'_>, id: &RunId| {
            for (branch, changes_pipeline) in &landed {
                tx.amend_and_say(id, |run| ((), run.pushed.land(branch, *changes_pipeline)))?;
            }
            tx.known(id)
        };
        self.run = store.retry(&self.run.id, tell).await;
        self.send(stage, &push).await.map(Ok)
    }

    /// Files go first and parents before children, so the server never has a check-in in part.
    async fn send(&self, stage: &Stage, push: &Push) -> Result<()> {
        let server = self.server().await?;
        let mut batch = Vec::new();
        let mut size = 0;
        let files = push.files.iter().map(|hash| (hash, None));
        // A check-in without tags takes its branch from its parent. If that has not arrived, Fossil
        // counts it as trunk's.
        let checkins = push.checkins.iter().map(|checkin| {
            let parent = if checkin.tags.is_empty() { checkin.parents.first() } else { None };
            (&checkin.hash, parent)
        });
        for (hash, parent) in files.chain(checkins) {
            let bytes = stage.read(hash)?;
            if size > 0 && (size + bytes.len() > BATCH || parent.is_some()) {
                server.push_named(&std::mem::take(&mut batch)).await?;
                size = 0;
            }
            if let Some(parent) = parent {
                let arrived = server.pull(std::slice::from_ref(parent)).await?.arrived;
                let why = format!("the server has dropped {parent:.10}, so its children stay here");
                ensure!(arrived.iter().any(|(it, _)| it == parent), Refusal(why.into()));
            }
            size += bytes.len() + hash.len();
            batch.push((hash.clone(), bytes));
        }
        Ok(server.push_named(&batch).await?)
    }

    /// The server, under the run's own login.
    async fn server(&self) -> Result<Sync> {
        let login =
            Account::of_run(&self.syncs.secret, &self.run).context("the run has no login")?;
        let derive = async |link: &Link| Ok(link.sync.as_user(&login.name, &login.password));
        self.mirror.project.with_link(derive).await
    }

    /// The words for the client. A refusal goes to the thread too.
    pub async fn explain(&mut self, error: anyhow::Error) -> Result<String> {
        if let Some(Fault::Unauthorized { .. }) = error.downcast_ref() {
            return Ok(format!("{} may not do that on the server", self.run.user));
        }
        let Refusal(mut refused) = match error.downcast() {
            Ok(refusal) => refusal,
            Err(error) => {
                tracing::warn!("cannot sync for it: {error:#}");
                return Ok("the node cannot sync just now; try again. Its log says why".into());
            }
        };
        let words = refused.to_string();
        let bytes = std::mem::take(&mut self.gathered_bytes);
        refused.why = self.syncs.masker.text(&refused.why);
        let tell = move |tx: &mut Tx<'_>, id: &RunId| {
            tx.amend_and_say(id, |run| ((), run.pushed.refuse(&refused, bytes)))?;
            tx.known(id)
        };
        self.run = self.syncs.store.retry(&self.run.id, tell).await;
        Ok(words)
    }
}
