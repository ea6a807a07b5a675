//! The cap on what an image may grow to.

use super::failure::{Result, refuse};

/// What a file system is taken to allot at a time, and the least that an entry counts for.
pub const BLOCK: u64 = 4096;

/// Nothing is given back when a later layer deletes a file, so this bounds the work too.
pub struct Budget {
    most: u64,
    spent: u64,
}

impl Budget {
    pub fn new(most: u64) -> Self {
        Self { most, spent: 0 }
    }

    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.most {
            refuse!(
                "the image unpacks to more than {} bytes; use a smaller one, or have the node's \
                 images.max_size raised",
                self.most
            );
        }
        Ok(())
    }
}
