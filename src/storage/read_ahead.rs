//! Reading ahead of a pass over a file.

use super::buffers::BufferManager;
use super::files::FileId;
use crate::pool::Access;

/// Follows a pass that takes blocks in rising order. It reads further ahead for as long as the pass takes
/// every block, so one that stops early or skips about reads little that it does not need.
pub struct ReadAhead {
    file: FileId,
    /// The pass stops before this block.
    end: u32,
    access: Access,
    /// The first block that has not been read ahead.
    covered: u32,
    /// The block that would go on from the last one taken.
    expected: u32,
    /// How many blocks in a row the pass has taken.
    streak: u32,
}

impl ReadAhead {
    pub fn new(file: FileId, end: u32, access: Access) -> Self {
        Self { file, end, access, covered: 0, expected: 0, streak: 0 }
    }

    /// Called just before the pass locks `block`.
    #[inline]
    pub fn reach(&mut self, buffers: &BufferManager, block: u32) {
        self.streak = if block == self.expected { self.streak + 1 } else { 1 };
        self.expected = block + 1;
        if block >= self.covered && self.streak > 1 {
            let blocks = self.streak.min(self.end - block);
            self.covered =
                block + buffers.pool().read_ahead(self.file.page(block), blocks, self.access);
        }
    }
}
