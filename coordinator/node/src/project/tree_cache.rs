//! The unpacked files of check-ins that several jobs want, on a file system that can share blocks.
//!
//! A job's file is then a clone of the cached one, which takes no disk until the job writes to it. No
//! jail sees the cache. A check-in enters it when it is asked for again, so a lone job pays nothing.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use ocx_fossil::Checkin;
use rustix::fs::ioctl_ficlone;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::tasks::blocking;
use crate::tree;

/// How many of the latest check-ins are remembered.
const RECENT: usize = 2;

/// A directory of files that are named by their hashes. It goes with its last user.
#[derive(Debug)]
pub struct CachedTree(TempDir);

impl CachedTree {
    /// Gives the empty file `into` the blocks of the artifact `hash`.
    pub fn share(&self, hash: &str, into: &File) -> io::Result<()> {
        Ok(ioctl_ficlone(into, File::open(self.0.path().join(hash))?)?)
    }
}

type Place = Rc<OnceCell<Option<Arc<CachedTree>>>>;

#[derive(Debug, Default)]
pub struct TreeCache {
    recent: RefCell<VecDeque<(Checkin, Place)>>,
    /// An earlier coordinator's trees may be half written.
    cleared: OnceCell<()>,
}

impl TreeCache {
    /// The cached files of `checkin`, if a tree in `into` is to share them. The first who needs them
    /// makes them in `directory`, with `fill`, and the others wait.
    pub async fn find(
        &self,
        checkin: &Checkin,
        directory: PathBuf,
        into: PathBuf,
        fill: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Option<Arc<CachedTree>> {
        let place = self.remember(checkin);
        let old = directory.clone();
        let clear = || blocking(move || Ok(tree::remove(&old)?));
        self.cleared.get_or_try_init(clear).await.ok()?;
        let make = async || {
            let cached = blocking(move || Ok(empty_tree(&directory, &into)?)).await?;
            if let Some(CachedTree(made)) = &cached {
                fill(made.path()).await?;
            }
            anyhow::Ok(cached.map(Arc::new))
        };
        // Each job then unpacks its own files, and meets the error itself if it is lasting.
        place?.get_or_init(async || make().await.unwrap_or_default()).await.clone()
    }

    /// Gives up every tree, since one may hold a file that is to be handed out no more.
    pub fn discard(&self) {
        for (_, place) in self.recent.take() {
            give_up(place);
        }
    }

    /// Gives the check-in's place, unless this is the first time of asking.
    fn remember(&self, checkin: &Checkin) -> Option<Place> {
        let mut recent = self.recent.borrow_mut();
        if let Some((_, place)) = recent.iter().find(|(known, _)| known == checkin) {
            return Some(place.clone());
        }
        recent.push_front((checkin.clone(), Place::default()));
        if recent.len() > RECENT
            && let Some((_, oldest)) = recent.pop_back()
        {
            give_up(oldest);
        }
        None
    }
}

fn give_up(place: Place) {
    let cached = place.get().cloned().flatten();
    drop(place);
    // Deleting its files takes time.
    if let Some(cached) = cached {
        tokio::task::spawn_blocking(move || drop(cached));
    }
}

/// Makes an empty tree in `directory`, if a file there can share its blocks with one in `into`.
fn empty_tree(directory: &Path, into: &Path) -> io::Result<Option<CachedTree>> {
    tree::make_private(directory)?;
    tree::shares_blocks(directory, into)?
        .then(|| TempDir::new_in(directory).map(CachedTree))
        .transpose()
}
