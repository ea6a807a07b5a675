//! From an image's name to its stored tree: looking its tag up, downloading it and unpacking it.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use futures_util::future::LocalBoxFuture;
use ocx_core::config::Config;
use ocx_core::jail;
use ocx_core::jail::image::manifest::{self, Leads};
use ocx_core::jail::image::{self, BIN};
use ocx_core::run::machine::{End, Outcome};
use ocx_protocol::image::{Reference, Version};
use ocx_protocol::report::Exit;
use ocx_protocol::unpacker::{self, About};
use ocx_protocol::wire::{Jail, Tree};
use tokio::sync::watch;

use super::registry::{Skopeo, complaint};
use super::stored::{BadImage, Images, Listed, Lock, Stored};
use super::tools;
use crate::keeper::client::Keeper;
use crate::keeper::{Spec, Target};
use crate::tasks::blocking;
use crate::tree::{self, Usage};

/// How long a lookup may take when there is an image to fall back on.
const SHORT_LOOKUP: Duration = Duration::from_secs(10);
/// How often a download is measured, and how often that goes to the log.
const MEASURE_EVERY: Duration = Duration::from_millis(200);
const LOG_EVERY: Duration = Duration::from_secs(5);
/// The most manifests on the way to an image, with its own.
const MAX_MANIFESTS: usize = 3;
/// The usual ratio of a tree to its compressed layers.
const EXPANSION: u64 = 3;
/// Where the jail that unpacks sees the layers, and the tree.
const LAYERS: &str = "/layers";
const ROOT: &str = "/image";

/// The registry has not given what it was asked for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

/// Work on an image, for a run or for the operator.
pub struct Pull<'a> {
    pub images: &'a Images,
    pub config: &'a Config,
    /// Names its jails in the jailer's log.
    pub label: String,
    /// A directory of its own among the workspaces.
    pub scratch: PathBuf,
    /// Its keeper's directory, which no jail can be shown.
    pub keeper: PathBuf,
    /// Where to tell of its progress.
    pub log: Option<PathBuf>,
    /// The time of each of its commands.
    pub time: Duration,
    /// Becomes true if it is to end.
    pub stop: watch::Receiver<bool>,
    /// Deletes what can be spared until this much fits on the disk.
    pub make_room: &'a dyn Fn(Usage) -> LocalBoxFuture<'a, ()>,
    /// The manifest that a lookup has brought, since registries count each request for one.
    pub looked_up: Cell<Vec<u8>>,
}

/// Lists a pull until it is dropped.
struct Shown<'a>(&'a Images, &'a str);

impl Shown<'_> {
    fn set(&self, state: &str, bytes: u64, size: u64) {
        if let Some(listed) = self.0.pulls.borrow_mut().get_mut(self.1) {
            listed.state = state.to_owned();
            listed.bytes = bytes;
            listed.download = Some(size);
        }
    }
}

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.0.pulls.borrow_mut().remove(self.1);
    }
}

impl Pull<'_> {
    /// Ends when it is to end.
    pub async fn stopped(&self) {
        if self.stop.clone().wait_for(|stop| *stop).await.is_err() {
            std::future::pending().await
        }
    }

    /// The digest that `image` has now. With `has_another`, a slow registry is not waited for.
    pub async fn look_up(&self, image: &Reference, has_another: bool) -> Result<String> {
        if let Version::Digest(digest) = image.version() {
            return Ok(digest.clone());
        }
        let time = if has_another { SHORT_LOOKUP.min(self.time) } else { self.time };
        let manifest = self.manifest(image, time).await?;
        let digest = digest_of(&manifest);
        self.looked_up.replace(manifest);
        Ok(digest)
    }

    async fn manifest(&self, image: &Reference, time: Duration) -> Result<Vec<u8>> {
        let skopeo = self.skopeo(image)?;
        self.ask(&skopeo, skopeo.look_up(image), time, self.stopped()).await?;
        Ok(fs::read(skopeo.manifest())?)
    }

    /// The image for this machine that `digest` leads to, and the size of its blobs.
    async fn for_this_machine(&self, name: &Reference, digest: &str) -> Result<(Reference, u64)> {
        let mut digest = digest.to_owned();
        let mut bytes = self.looked_up.take();
        for _ in 0..MAX_MANIFESTS {
            if digest_of(&bytes) != digest {
                bytes = self.manifest(&name.at(&digest), self.time).await?;
            }
            ensure!(
                digest_of(&bytes) == digest,
                "the registry's manifest does not match its digest"
            );
            match manifest::read(&bytes, unpacker::ARCHITECTURE).map_err(BadImage)? {
                Leads::To(next) => digest = next,
                Leads::Blobs(size) => return Ok((name.at(&digest), size)),
            }
        }
        bail!(BadImage("its index leads only to other indexes".into()))
    }

    /// Downloads and stores the image that `name` means, which has this digest.
    pub async fn fetch(&self, lock: &Lock, name: &Reference, digest: &str) -> Result<Stored> {
        let state = "downloading".into();
        let listed =
            Listed { name: name.to_string(), digest: digest.into(), state, ..Listed::default() };
        self.images.pulls.borrow_mut().insert(lock.key.clone(), listed);
        let shown = Shown(self.images, &lock.key);
        self.tell(&format!("Pulling {name} ({digest})."));
        let fetched = async {
            let layers = self.scratch.join("layers");
            let made = self.begin().await?;
            let (image, size) = self.for_this_machine(name, digest).await?;
            self.validate_size(size)?;
            (self.make_room)(Usage { bytes: size.saturating_mul(1 + EXPANSION), files: 0 }).await;
            self.download(&shown, &image, size, &layers).await?;
            shown.set("unpacking", size, size);
            self.tell(&format!("Unpacking {}.", ByteSize(size)));
            let max = self.config.images.max_size.0.to_string();
            let trees = [jail::tree(&layers, LAYERS, false), jail::tree(&root(&made), ROOT, true)];
            let about = self.in_jail(&[unpacker::UNPACK, LAYERS, ROOT, &max], &trees).await?;
            // The layers are deleted before the flush, so that they need never reach the disk.
            blocking(move || Ok(tree::remove(&layers)?)).await?;
            let stored = Stored {
                name: name.to_string(),
                digest: digest.into(),
                about,
                ..Stored::default()
            };
            self.images.add(lock, made, stored).await
        };
        let fetched = fetched.await;
        self.end().await?;
        fetched
    }

    /// Makes the directory of a new image, with an empty [`root`].
    pub async fn begin(&self) -> Result<PathBuf> {
        self.end().await?;
        let made = self.scratch.join("image");
        tree::make_private(&made)?;
        tree::make_inside(&made, &root(&made))?;
        Ok(made)
    }

    /// Deletes what has not been stored.
    pub async fn end(&self) -> Result<()> {
        Keeper::clear(&self.keeper).await?;
        let left = [self.scratch.clone(), self.skopeo_home()];
        blocking(move || Ok(left.iter().try_for_each(|path| tree::remove(path))?)).await
    }

    /// Makes a tree that a setup has changed fit to be shared.
    pub async fn seal(&self, made: &Path) -> Result<About> {
        self.in_jail(&[unpacker::SEAL, ROOT], &[jail::tree(&root(made), ROOT, true)]).await
    }

    /// Adds a line to the log.
    pub fn tell(&self, line: &str) {
        let Some(log) = &self.log else { return };
        // The work does not depend on it.
        let _ = tree::make_private(&log.with_file_name(""))
            .and_then(|()| File::options().create(true).append(true).open(log))
            .and_then(|mut log| log.write_all(format!("[ocx] {line}\n").as_bytes()));
    }

    fn skopeo(&self, image: &Reference) -> Result<Skopeo> {
        Skopeo::new(self.config, image, self.skopeo_home())
    }

    fn skopeo_home(&self) -> PathBuf {
        self.keeper.with_extension("skopeo")
    }

    fn validate_size(&self, bytes: u64) -> Result<()> {
        let max = self.config.images.max_size;
        let why =
            || BadImage(format!("its layers take more than the node's images.max_size, {max}"));
        if bytes <= max.0 { Ok(()) } else { Err(why().into()) }
    }

    /// A registry can send more than the `size` that it has named.
    async fn download(
        &self,
        shown: &Shown<'_>,
        image: &Reference,
        size: u64,
        layers: &Path,
    ) -> Result<()> {
        let skopeo = self.skopeo(image)?;
        let too_much = async {
            let mut logged = Instant::now();
            while let bytes = tree::usage(layers).bytes
                && self.validate_size(bytes).is_ok()
            {
                shown.set("downloading", bytes, size);
                if logged.elapsed() >= LOG_EVERY {
                    self.tell(&format!("{} of {}.", ByteSize(bytes), ByteSize(size)));
                    logged = Instant::now();
                }
                tokio::time::sleep(MEASURE_EVERY).await;
            }
        };
        let stop = async {
            tokio::select! { () = too_much => {}, () = self.stopped() => {} }
        };
        let asked = self.ask(&skopeo, skopeo.download(image, layers), self.time, stop).await;
        self.validate_size(tree::usage(layers).bytes).and(asked)
    }

    async fn ask(
        &self,
        skopeo: &Skopeo,
        target: Target,
        time: Duration,
        stop: impl Future,
    ) -> Result<()> {
        let spec = Spec { keep: (0, 2000), ..Spec::helper(target, time, skopeo.secrets.clone()) };
        let outcome = Keeper::once(&self.keeper, spec, String::new(), stop).await?;
        let why = match &outcome.end {
            End::Exited(Exit::Code(0)) => return Ok(()),
            _ if *self.stop.borrow() => bail!("it was stopped"),
            End::Exited(Exit::Code(_)) => complaint(&outcome.last_words()),
            End::TimedOut => format!("the registry was not done in {} s", time.as_secs()),
            _ => return Err(self.failure(outcome)),
        };
        bail!(Unavailable(format!("cannot pull it: {why}")))
    }

    /// Has `ocx2` work on a tree, in a jail that has no network and nothing of the host's.
    async fn in_jail(&self, arguments: &[&str], trees: &[Tree]) -> Result<About> {
        let tools = image::tools_tree(&self.config.paths(), &tools::provide(self.config).await?);
        let command = [format!("{BIN}/ocx2")].into_iter();
        let jail = Jail {
            label: format!("{} image", self.label),
            uid: 1000,
            gid: 1000,
            trees: [trees, &[tools]].concat(),
            command: command.chain(arguments.iter().map(|&word| word.to_owned())).collect(),
            cwd: "/".into(),
            ..Jail::default()
        };
        let wanted = jail::limited(self.config.limits, Default::default(), jail, self.time);
        let target = Target::Jail(self.config.jailer.to_path_buf(), wanted.into());
        // JSON may take six bytes for one.
        let keep = (6 * 4 * unpacker::MAX_TEXT, 0);
        let spec = Spec { keep, ..Spec::helper(target, self.time, Vec::new()) };
        let outcome = Keeper::once(&self.keeper, spec, String::new(), self.stopped()).await?;
        match outcome.end {
            End::Exited(Exit::Code(0)) => serde_json::from_str(&outcome.stdout.head)
                .context("ocx2 is not of the node's release; ask the operator to install it"),
            End::Exited(Exit::Code(code)) if code == i32::from(unpacker::BAD_IMAGE) => {
                bail!(BadImage(format!("{:.1000}", outcome.last_words())))
            }
            _ => Err(self.failure(outcome)),
        }
    }

    fn failure(&self, outcome: Outcome) -> anyhow::Error {
        let words = outcome.last_words();
        match outcome.end {
            _ if *self.stop.borrow() => anyhow!("it was stopped"),
            End::Exited(Exit::Code(_)) => anyhow!("{words:.1000}"),
            End::Exited(Exit::Signal(signal)) => anyhow!("its helper was killed by {signal}"),
            End::TimedOut => anyhow!("it was not unpacked within the node's step_wall"),
            End::Limit(limit) => anyhow!("unpacking reached the node's default {limit} limit"),
            End::Failed(why) | End::Lost(why) => anyhow!(why),
        }
    }
}

/// The tree in the directory of an image.
pub fn root(made: &Path) -> PathBuf {
    made.join("root")
}

fn digest_of(manifest: &[u8]) -> String {
    format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, manifest)))
}
