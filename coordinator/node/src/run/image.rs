//! Getting a run its image: from the node's disk if it is there, and else from its registry and its
//! `packages` and `setup`. All of it can be done again after a crash.

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use ocx_core::jail::image::setup::Recipe;
use ocx_core::jail::image::{self, Root};
use ocx_core::jail::{self, Credentials};
use ocx_core::run::machine::Say;
use ocx_core::run::plan::Plan;
use ocx_core::run::verdict::Fault;
use ocx_protocol::image::{Reference, Version};

use super::preparing::Preparing;
use crate::images::pull::{self, Pull, Unavailable};
use crate::images::{Stored, Tag, mount_points, tools};
use crate::tasks::blocking;

/// The image that a run has got.
#[derive(Debug)]
pub struct Got {
    /// Its repository and digest.
    pub pinned: String,
    /// What to say of it.
    pub notes: Vec<String>,
}

/// One run's way to its image.
struct Getting<'a, 'r> {
    preparing: &'a mut Preparing<'r>,
    plan: &'a Plan,
    pull: Pull<'a>,
    name: Reference,
    recipe: Option<Recipe>,
    notes: Vec<String>,
    /// Whether the thread knows that this takes a while.
    has_told: bool,
}

/// Puts the image of `plan`, if it has one, in the run's record.
pub async fn get(preparing: &mut Preparing<'_>, plan: &Plan) -> Result<Option<Got>> {
    let Some(named) = plan.named_image() else { return Ok(None) };
    let written = &named.name;
    let config = preparing.runner.config.get();
    let janitor = &preparing.runner.janitor;
    // The need is only a guess, so a lack is left to show itself.
    let make_room = |need| janitor.make_room(&plan.id, need).map(drop).boxed_local();
    let pull = Pull {
        images: &janitor.images,
        config: &config,
        label: plan.id.to_string(),
        scratch: config.paths().copies(&plan.id).join(".image"),
        keeper: config.paths().step(&plan.id),
        log: Some(config.paths().log(&plan.id)),
        time: plan.terms.step_wall.0,
        stop: preparing.interrupt.clone(),
        make_room: &make_room,
        looked_up: Default::default(),
    };
    let name = written.parse()?;
    let recipe = Recipe::of(&config, plan);
    let mut getting =
        Getting { preparing, plan, pull, name, recipe, notes: Vec::new(), has_told: false };
    let stored = getting.by_name().await;
    if stored.is_err()
        && let Some(remark) = plan.network_remark(&config)
    {
        getting.say(remark).await;
    }
    let stored = stored.with_context(|| format!("image {written}"))?;
    if named.logs_in {
        let user = image::default_user(&stored.about, "");
        user.map_err(|why| Fault::asked(format!("image {written}: {why}")))?;
    }
    getting.notes.insert(0, format!("The image {written} is {}.", stored.digest));
    Ok(Some(Got { pinned: getting.name.at(&stored.digest).to_string(), notes: getting.notes }))
}

/// Gives the run's jails the places that they mount on and that its image lacks.
pub async fn mount_point(preparing: &mut Preparing<'_>, plan: &mut Plan) -> Result<()> {
    let Some(root) = preparing.run.image.clone() else { return Ok(()) };
    plan.image = Some(root.clone());
    let config = preparing.runner.config.get();
    let none = Credentials::default();
    let jail = |step| jail::for_command(&config, plan, step, &none, Default::default());
    let jails = Vec::from_iter(plan.programs().filter_map(jail).map(|wanted| wanted.jail));
    let tree = config.paths().image_root(&root.stored);
    let own = config.paths().copies(&plan.id).join(".grafts");
    let mount_points =
        blocking(move || mount_points::make(&tree, &jails, &own)).await.context("image")?;
    if !mount_points.is_empty() {
        let root = plan.image.insert(Root { mount_points, ..root }).clone();
        preparing.amend(move |run| run.image = Some(root)).await;
    }
    Ok(())
}

impl Getting<'_, '_> {
    async fn by_name(&mut self) -> Result<Stored> {
        if let Version::Digest(digest) = self.name.version().clone() {
            return self.by_digest(&digest).await;
        }
        let Tag { digest, failure } = match self.fresh_tag() {
            Some(tag) => tag,
            None => self.look_up().await?,
        };
        let note = |why| format!("That is the last that the node has of the tag, since it {why}");
        self.notes.extend(failure.map(note));
        self.by_digest(&digest).await
    }

    fn fresh_tag(&self) -> Option<Tag> {
        let (tag, age) = self.pull.images.tag(&self.name)?;
        (age < self.pull.config.images.refresh.0 || self.is_never_pulled()).then_some(tag)
    }

    fn is_never_pulled(&self) -> bool {
        self.plan.named_image().is_some_and(|image| image.is_never_pulled)
    }

    fn require_its_registry(&self) -> Result<()> {
        if self.is_never_pulled() {
            let node = &self.pull.config.name;
            let checkin = self.preparing.run.checkin.clone().unwrap_or_default();
            bail!(Fault::asked(format!(
                "it is not on this host, and the agent that made this check-in could not reach its \
                 registry; a trusted login can have it pulled with: @{node} approve {checkin:.12}"
            )));
        }
        Ok(())
    }

    /// Others wait for the answer, and for the pull that shows whether it can be used.
    async fn look_up(&mut self) -> Result<Tag> {
        let images = self.pull.images;
        let _alone = self.wait(images.lock(&self.name, None)).await?;
        if let Some(tag) = self.fresh_tag() {
            return Ok(tag);
        }
        self.require_its_registry()?;
        let last = images.tag(&self.name).map(|(tag, _)| tag.digest);
        let tag = match (self.pull.look_up(&self.name, last.is_some()).await, last) {
            (Err(error), Some(digest)) if error.is::<Unavailable>() => {
                tracing::warn!(image = %self.name, "the last one stays in use: {error:#}");
                Tag { digest, failure: Some(format!("{error:#}")) }
            }
            (digest, last) => {
                let digest = digest?;
                if Some(&digest) != last.as_ref() {
                    self.pulled(&digest).await?;
                }
                Tag { digest, failure: None }
            }
        };
        images.set_tag(&self.name, &tag).map(|()| tag)
    }

    async fn by_digest(&mut self, digest: &str) -> Result<Stored> {
        let Some(recipe) = self.recipe.clone() else { return self.pulled(digest).await };
        let images = self.pull.images;
        if recipe.network_limit.is_some() {
            // What others have built with the whole network serves at any age, since this run could
            // not build it again.
            let unlimited = Recipe { network_limit: None, ..recipe.clone() };
            let lock = self.wait(images.lock(&self.name.at(digest), Some(&unlimited))).await?;
            if let Some(stored) = images.find(&lock) {
                return self.hold(stored).await;
            }
        }
        let lock = self.wait(images.lock(&self.name.at(digest), Some(&recipe))).await?;
        let rebuild = self.pull.config.images.rebuild.0;
        if let Some(stored) = images.find(&lock).filter(|stored| stored.age() < rebuild) {
            return self.hold(stored).await;
        }
        let base = self.pulled(digest).await?;
        let built = async {
            let (made, stored) = self.build(base, recipe).await?;
            images.add(&lock, made, stored).await
        };
        let built = built.await;
        self.pull.end().await?;
        self.hold(built?).await
    }

    /// The registry's own image.
    async fn pulled(&mut self, digest: &str) -> Result<Stored> {
        let lock = self.wait(self.pull.images.lock(&self.name.at(digest), None)).await?;
        if let Some(stored) = self.pull.images.find(&lock) {
            return self.hold(stored).await;
        }
        self.require_its_registry()?;
        self.tell_of_delay().await;
        let stored = self.pull.fetch(&lock, &self.name, digest).await?;
        self.note_removals(&stored);
        self.hold(stored).await
    }

    /// Changes a copy of `base`. Returns the directory to store.
    async fn build(
        &mut self,
        base: Stored,
        recipe: Recipe,
    ) -> Result<(std::path::PathBuf, Stored)> {
        self.tell_of_delay().await;
        let config = self.pull.config;
        let plan = self.plan;
        let made = self.pull.begin().await?;
        let from = config.paths().image_root(&base.directory);
        let copy = pull::root(&made);
        let claim = self.preparing.make_room(base.usage()).await?;
        for wanted in
            [jail::for_copy(config, plan, &from, &copy), jail::for_unlocking(config, plan, &copy)]
        {
            self.preparing.in_jail("copying it", Some(wanted)).await?;
        }
        drop(claim);
        let user = plan.user(config).context("its user is no longer configured")?;
        let of_run = Plan { image: self.preparing.run.image.clone(), ..plan.clone() };
        let setup = recipe.plan(&of_run, user, &copy);
        for step in &setup.steps {
            let key = &step.field;
            self.pull.tell(&format!("Running its {key}, once for all runs that have the same."));
            self.preparing.run_for_image(&setup, step).await?;
        }
        let sealed = self.pull.seal(&made).await?;
        let about =
            ocx_protocol::unpacker::About { env: base.about.env, user: base.about.user, ..sealed };
        let stored = Stored { recipe: Some(recipe), about, ..base };
        self.note_removals(&stored);
        Ok((made, stored))
    }

    /// Makes `stored` the run's image, so that it is not deleted.
    async fn hold(&mut self, stored: Stored) -> Result<Stored> {
        let tools = tools::provide(self.pull.config).await?;
        let about = stored.about.clone();
        let root =
            Root { stored: stored.directory.clone(), tools, about, mount_points: Vec::new() };
        if self.preparing.run.image.as_ref() != Some(&root) {
            self.pull.images.hold(&root).await?;
            self.preparing.amend(move |run| run.image = Some(root)).await;
        }
        Ok(stored)
    }

    async fn wait<T>(&self, other_run: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            done = other_run => done,
            () = self.pull.stopped() => bail!("it was stopped"),
        }
    }

    async fn tell_of_delay(&mut self) {
        if !std::mem::replace(&mut self.has_told, true) {
            self.say(format!("the node is making the image {} ready for it.", self.name)).await;
        }
    }

    async fn say(&self, words: String) {
        let note = Say::Note(words);
        self.preparing.runner.store.retry(&self.plan.id, |tx, id| tx.say_for(id, note)).await;
    }

    fn note_removals(&mut self, Stored { about, .. }: &Stored) {
        let special = about.special_files;
        let setuid = about.setuid_files;
        if special + setuid > 0 {
            self.notes.push(format!(
                "Jails have no use for devices, pipes or setuid bits: {special} such files were left \
                 out of the image, and {setuid} lost those bits."
            ));
        }
    }
}
