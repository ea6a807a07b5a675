//! How much a check-in may ask of a node, and the error for one that asks more.

pub const MAX_MANIFEST: u64 = 32 << 20;
/// The most files, links and directories in a tree.
pub const MAX_ENTRIES: usize = 250_000;
/// The most bytes in a tree's files.
pub const MAX_TREE: u64 = 16 << 30;
/// The longest path, and the longest target of a link. This is Linux's limit.
pub const MAX_PATH: usize = 4095;
/// The longest name in a path. This is Linux's too.
pub const MAX_NAME: usize = 255;
/// The largest file in `.fossil-settings` that is read.
pub const MAX_SETTING: usize = 1 << 20;
/// The most deltas between an artifact and one that is stored whole.
pub const MAX_CHAIN: usize = 100_000;

/// A check-in cannot be read or written out by its own fault, so no node would do better.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadTree(String);

impl BadTree {
    pub(super) fn new(why: impl Into<String>) -> Self {
        Self(why.into())
    }

    /// A fault of the file at `path`. `why` finishes the sentence that its name begins.
    pub fn at(path: &[u8], why: &str) -> Self {
        Self(format!("{} {why}", shown(path)))
    }

    pub(super) fn too_many() -> Self {
        Self(format!("the check-in has more than {MAX_ENTRIES} files and directories"))
    }
}

/// A pusher's file name, fit for a message.
pub fn shown(path: &[u8]) -> String {
    ocx_protocol::quoted(&String::from_utf8_lossy(path))
}
