//! The settings of a project that shape its checkouts and commits. A clone copies them once, and no
//! pull brings a change.

use std::collections::BTreeMap;

/// Their names. None of them can name a command.
pub const NAMES: [&str; 12] = [
    "binary-glob",
    "clean-glob",
    "crlf-glob",
    "crnl-glob",
    "dotfiles",
    "empty-dirs",
    "encoding-glob",
    "forbid-delta-manifests",
    "ignore-glob",
    "keep-glob",
    "manifest",
    "mv-rm-files",
];

/// The value of each that a server has set.
pub type Settings = BTreeMap<&'static str, String>;

/// The settings of a project's skin that are read.
pub const OF_SKIN: [&str; 4] =
    ["mainmenu", "adunit", "adunit-omit-if-admin", "adunit-omit-if-user"];

/// Each of those that a server has set, with when that was in Unix seconds.
pub type Skin = BTreeMap<&'static str, (String, i64)>;
