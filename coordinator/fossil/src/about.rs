//! What a repository says of a check-in.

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
    /// The artifact that moved it, or the ancestor whose branch it inherits, to that branch. There
    /// is none if a check-in named the branch for itself.
    pub branch_set_by: Option<Signed>,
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
