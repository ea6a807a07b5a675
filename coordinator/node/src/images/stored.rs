//! The images on the node's disk, and deleting those that are least recently used.
//!
//! Each is a directory `KEY.MILLIS` that holds `root/` and `image.json`. It gets that name only when it
//! is whole and on the disk, and loses it before any of it is deleted. So no crash leaves half of one.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use ocx_core::config::Config;
use ocx_core::jail::image::Root;
use ocx_core::jail::image::setup::Recipe;
use ocx_fossil::artifact::hash_of;
use ocx_protocol::image::Reference;
use ocx_protocol::unpacker::About;
use serde::{Deserialize, Serialize};

use super::tools;
use crate::config::Current;
use crate::locks::{self, Mode};
use crate::store::Handle;
use crate::tasks::blocking;
use crate::tree::{self, Usage};

/// Describes an image. Its date is that of the image's last use.
const DESCRIPTION: &str = "image.json";
/// Has a file for each tag, which holds a [`Tag`] and is dated at its last lookup.
const TAGS: &str = ".tags";
/// An image on its way out.
const DOOMED: &str = ".old";

/// An image will never serve, however often it is tried. Whoever named it is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadImage(pub String);

/// One image. Later releases read this, so a field is only ever added, with a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    /// The name of its directory.
    #[serde(skip)]
    pub directory: String,
    /// The name that it was first asked for by.
    pub name: String,
    /// The digest of the registry's image.
    pub digest: String,
    /// What has been done to that.
    pub recipe: Option<Recipe>,
    /// When it was made, in Unix milliseconds.
    pub made: i64,
    pub bytes: u64,
    pub files: u64,
    pub about: About,
}

/// What a tag means.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tag {
    pub digest: String,
    /// Why the last lookup has failed, if the digest is from an earlier one.
    pub failure: Option<String>,
}

impl Tag {
    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }
}

/// A line of `ocx-node images`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub digest: String,
    /// `stored`, `downloading` or `unpacking`.
    pub state: String,
    /// What it takes on the disk so far.
    pub bytes: u64,
    /// While it is pulled, the size of the whole download.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download: Option<u64>,
    pub in_use: bool,
    /// In Unix milliseconds.
    pub last_used: Option<i64>,
    pub recipe: Option<Recipe>,
}

#[derive(Debug)]
pub struct Images {
    config: Current,
    store: Handle,
    /// What tells the other workers of a host that this one's job uses an image.
    uses: RefCell<Vec<locks::Lock>>,
    /// The pulls that are under way, by their keys.
    pub(super) pulls: RefCell<BTreeMap<String, Listed>>,
    /// Whether they may take more than `max_size`.
    may_be_over: Cell<bool>,
}

/// While this is held, nobody else looks for, makes or deletes the image of its key. After that, only
/// a live run's record, or [`Images::hold`], keeps an image from being deleted.
#[derive(Debug)]
pub struct Lock {
    pub key: String,
    _guard: locks::Lock,
}

/// The repository counts too: whoever may have one must not get another's image by its digest.
fn key(image: &Reference, recipe: Option<&Recipe>) -> String {
    format!(
        "{:.32}",
        hash_of(serde_json::json!([image.to_string(), recipe]).to_string().as_bytes())
    )
}

impl Stored {
    pub fn usage(&self) -> Usage {
        Usage { bytes: self.bytes, files: self.files }
    }

    pub fn age(&self) -> Duration {
        Duration::from_millis((crate::clock::date() - self.made).unsigned_abs())
    }

    fn key(&self) -> &str {
        self.directory.split('.').next().unwrap_or_default()
    }

    fn read(images: &Path, directory: String) -> Option<(SystemTime, Self)> {
        let file = images.join(&directory).join(DESCRIPTION);
        let stored: Self = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
        Some((file.metadata().ok()?.modified().ok()?, Self { directory, ..stored }))
    }
}

impl Images {
    pub fn new(config: Current, store: Handle) -> Self {
        Self {
            config,
            store,
            uses: Default::default(),
            pulls: Default::default(),
            may_be_over: true.into(),
        }
    }

    /// Waits for whoever is looking this tag up, or making this image.
    pub async fn lock(&self, image: &Reference, recipe: Option<&Recipe>) -> Result<Lock> {
        let key = key(image, recipe);
        Ok(Lock { _guard: locks::Lock::take(&self.config.get(), &key, Mode::Alone).await?, key })
    }

    /// Keeps other workers, who cannot read this one's store, from deleting what `root` names.
    pub async fn hold(&self, root: &Root) -> Result<()> {
        let config = self.config.get();
        if !config.is_worker {
            return Ok(());
        }
        for name in [&root.stored, &root.tools] {
            let lock = locks::Lock::take(&config, name, Mode::Shared).await?;
            self.uses.borrow_mut().push(lock);
        }
        Ok(())
    }

    /// Ends every [`Self::hold`].
    pub fn release(&self) {
        self.uses.take();
    }

    /// The newest image of this key, which counts as used now.
    pub fn find(&self, lock: &Lock) -> Option<Stored> {
        let images = self.config.get().paths().images();
        let newest = names(&images).filter(|name| name.starts_with(&lock.key)).max()?;
        let (_, stored) = Stored::read(&images, newest)?;
        // Only the order of deleting depends on it.
        let _ = touch(&images.join(&stored.directory).join(DESCRIPTION));
        Some(stored)
    }

    /// Stores `made`, a directory that holds a sealed `root`, unless that is too large.
    pub async fn add(&self, lock: &Lock, made: PathBuf, stored: Stored) -> Result<Stored> {
        let config = self.config.get();
        let now = crate::clock::date();
        let directory = format!("{}.{now:015}", lock.key);
        let added = blocking(move || {
            let usage @ Usage { bytes, files } = tree::usage(&made);
            let max = config.images.max_size;
            ensure!(
                bytes <= max.0,
                BadImage(format!(
                    "it takes {bytes} bytes, and the node's images.max_size is {max}"
                ))
            );
            let stored = Stored { directory, made: now, bytes, files, ..stored };
            fs::write(made.join(DESCRIPTION), serde_json::to_vec(&stored)?)?;
            // After a power cut, an image of empty files would break every later job.
            tree::flush(&made, usage)?;
            tree::make_private(&config.paths().images())?;
            fs::rename(&made, config.paths().images().join(&stored.directory))?;
            Ok(stored)
        });
        let added = added.await;
        self.may_be_over.set(true);
        added
    }

    /// What a tag meant at its last lookup, and how long ago that was.
    pub fn tag(&self, name: &Reference) -> Option<(Tag, Duration)> {
        let file = self.config.get().paths().images().join(TAGS).join(key(name, None));
        let age = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or(Duration::MAX);
        Some((Tag::read(&file)?, age))
    }

    /// Notes what a tag means until its next lookup.
    pub fn set_tag(&self, name: &Reference, tag: &Tag) -> Result<()> {
        let tags = self.config.get().paths().images().join(TAGS);
        tree::make_private(&tags)?;
        let new = tags.join(format!(".{}", key(name, None)));
        fs::write(&new, serde_json::to_vec(tag)?)?;
        Ok(fs::rename(new, tags.join(key(name, None)))?)
    }

    /// All images, the least recently used first.
    async fn all(&self) -> Result<Vec<(SystemTime, Stored)>> {
        let images = self.config.get().paths().images();
        blocking(move || {
            // One whose description is damaged is never found, and the first to go.
            let read = |directory: String| {
                let damaged =
                    || (UNIX_EPOCH, Stored { directory: directory.clone(), ..Stored::default() });
                Stored::read(&images, directory.clone()).unwrap_or_else(damaged)
            };
            let mut all = Vec::from_iter(names(&images).map(read));
            all.sort_by_key(|(used, _)| *used);
            Ok(all)
        })
        .await
    }

    async fn in_use(&self) -> Result<Vec<Root>> {
        let live = self.store.transact(|tx| tx.live()).await?;
        Ok(live.into_iter().filter_map(|run| run.image).collect())
    }

    /// The pulls that are under way, and then the images, the last used first.
    pub async fn list(&self) -> Result<Vec<Listed>> {
        let all = self.all().await?;
        let in_use = self.in_use().await?;
        let stored = all.into_iter().rev().map(|(used, it)| Listed {
            in_use: in_use.iter().any(|root| root.stored == it.directory),
            last_used: jiff::Timestamp::try_from(used).ok().map(jiff::Timestamp::as_millisecond),
            ..it.into()
        });
        Ok(self.pulls.borrow().values().cloned().chain(stored).collect())
    }

    /// Has the next [`Self::trim`] look, since a run has ended or the cap has changed.
    pub fn look_again(&self) {
        self.may_be_over.set(true);
    }

    /// Deletes images until they fit in `max_size`, or the rest are in use.
    pub async fn trim(&self) -> Result<()> {
        if self.may_be_over.replace(false) {
            self.evict(Some(self.config.get().images.max_size.0), usize::MAX).await?;
        }
        Ok(())
    }

    /// Deletes up to `most` images that are not in use, least recently used first. Once all fit in
    /// `room` bytes, only those go that have been rebuilt or are damaged. Returns what it has deleted.
    pub async fn evict(&self, room: Option<u64>, most: usize) -> Result<Vec<Listed>> {
        let config = self.config.get();
        if !config.paths().images().exists() {
            return Ok(Vec::new());
        }
        let _alone = locks::Lock::take(&config, DOOMED, Mode::Alone).await?;
        let doomed = config.paths().images().join(DOOMED);
        let remove = async || {
            let doomed = doomed.clone();
            blocking(move || Ok(tree::remove(&doomed)?)).await
        };
        remove().await?;
        let all = self.all().await?;
        let mut evicted = Vec::new();
        let mut kept = Vec::new();
        let mut total: u64 = all.iter().map(|(_, it)| it.bytes).sum();
        let mut newest: HashMap<String, i64> = HashMap::new();
        for (_, stored) in &all {
            let made = newest.entry(stored.key().to_owned()).or_insert(1);
            *made = stored.made.max(*made);
        }
        for (_, stored) in all {
            let is_useless = stored.made < newest[stored.key()];
            let is_wanted =
                evicted.len() < most && (is_useless || room.is_none_or(|room| total > room));
            let lock =
                is_wanted.then(|| locks::Lock::if_free(&config, stored.key())).transpose()?;
            if !matches!(lock, Some(Some(_)))
                || is_held(&config, &stored.directory)
                || self.in_use().await?.iter().any(|it| it.stored == stored.directory)
            {
                kept.push(stored.digest);
                continue;
            }
            fs::rename(config.paths().images().join(&stored.directory), &doomed)?;
            drop(lock);
            remove().await?;
            tracing::info!(image = stored.name, digest = stored.digest, "deleted an image");
            total -= stored.bytes;
            evicted.push(Listed::from(stored));
        }
        if !evicted.is_empty() {
            let in_use = self.in_use().await?;
            let gone = evicted.iter().map(|it| it.digest.clone()).filter(|it| !kept.contains(it));
            let gone = Vec::from_iter(gone);
            blocking(move || forget(&config, &gone, &in_use)).await?;
        }
        Ok(evicted)
    }
}

/// Deletes the tags that meant the digests which are `gone`, and old copies of `ocx2`.
fn forget(config: &Config, gone: &[String], in_use: &[Root]) -> Result<()> {
    let tags = config.paths().images().join(TAGS);
    for tag in names(&tags).map(|name| tags.join(name)) {
        if Tag::read(&tag).is_some_and(|it| gone.contains(&it.digest)) {
            fs::remove_file(tag)?;
        }
    }
    let copies = config.paths().image_tools();
    let current = tools::name(config).unwrap_or_default();
    let is_used = |it: &String| is_held(config, it) || in_use.iter().any(|root| root.tools == *it);
    let mut old = names(&copies).filter(|it| *it != current && !is_used(it));
    Ok(old.try_for_each(|name| tree::remove(&copies.join(name)))?)
}

/// Whether a worker may hold the image, or the copy of `ocx2`, in the directory of this name.
fn is_held(config: &Config, name: &str) -> bool {
    config.is_worker && !matches!(locks::Lock::if_free(config, name), Ok(Some(_)))
}

impl From<Stored> for Listed {
    fn from(Stored { name, digest, recipe, bytes, .. }: Stored) -> Self {
        Self { name, digest, recipe, bytes, state: "stored".into(), ..Self::default() }
    }
}

/// The names in one of the node's own directories, but for those that start with a dot.
fn names(directory: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|it| it.file_name().into_string().ok()).filter(|it| !it.starts_with('.'))
}

fn touch(file: &Path) -> io::Result<()> {
    File::open(file)?.set_modified(SystemTime::now())
}
