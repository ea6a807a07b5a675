//! Why a tree was not made, and whose fault that is.

use std::io;

use nix::errno::Errno;

/// How much of an image's own text an error repeats.
const MAX_QUOTED: usize = 200;

/// One line for the user. Only the kind matters to a program.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The image will never unpack.
    #[error("{0}")]
    BadImage(String),
    /// The machine failed, as with a full disk.
    #[error("{0}")]
    Fault(String),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Fault(error.to_string())
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}

/// Returns a [`Failure::BadImage`].
macro_rules! refuse {
    ($($words:tt)*) => {
        return Err($crate::image::Failure::BadImage(format!($($words)*)))
    };
}
pub(super) use refuse;

/// Says where a failure happened.
pub trait Within<T> {
    fn within(self, place: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Into<Failure>> Within<T> for std::result::Result<T, E> {
    fn within(self, place: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|failure| match failure.into() {
            Failure::BadImage(why) => Failure::BadImage(format!("{}: {why}", place())),
            Failure::Fault(why) => Failure::Fault(format!("{}: {why}", place())),
        })
    }
}

/// Other people's text, made short and safe for one line of a terminal.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    let (shown, rest) = text.split_at(text.len().min(MAX_QUOTED));
    format!("{:?}{}", String::from_utf8_lossy(shown), if rest.is_empty() { "" } else { "..." })
}
