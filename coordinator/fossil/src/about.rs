//! What a repository says of a check-in.

use crate::names::Checkin;

/// A check-in's place in the project, and who claims to have put it there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct About {
    /// Its branch, which is empty if it has none or the name is endless.
    pub branch: String,
    /// The user whom its manifest names.
    pub author: String,
    /// Its manifest's comment, whatever an edit has made of it since.
    pub comment: String,
    /// Its background colour, whether its own or propagated.
    pub colour: Option<String>,
    /// Its symbolic tags that do not propagate, in order of name.
    pub tags: Vec<String>,
    /// The nodes whose marks on it say `failed`.
    pub failed_on: Vec<String>,
    pub signed: Signed,
}

/// An artifact that has given a check-in another branch or another parent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mover {
    pub moved: Checkin,
    pub signed: Signed,
}

impl Mover {
    /// One artifact can move several check-ins, each to a branch of its own.
    pub fn key(&self) -> String {
        format!("{} {}", self.signed.hash, self.moved)
    }
}

/// An artifact, and the claim that a receipt can bear out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signed {
    pub hash: String,
    /// Its `U` card.
    pub user: String,
    /// Whether a committed or attached file has these bytes. Its sender may then never have meant
    /// them as an artifact.
    pub is_also_a_file: bool,
}

/// What a check-in has under one name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum FileAt {
    #[default]
    Missing,
    /// A file that is larger than was asked for.
    TooLarge,
    /// A link or a directory.
    NotRegular,
    /// A file with these bytes.
    Found(Vec<u8>),
}
