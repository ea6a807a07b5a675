//! The umask under which a tree is made.

use nix::sys::stat::{Mode, umask};

/// The mode bits that a new file or directory gets as asked, without a further call.
pub const UNMASKED: u32 = 0o755;

pub fn set() {
    umask(Mode::from_bits_truncate(0o777 & !UNMASKED));
}
