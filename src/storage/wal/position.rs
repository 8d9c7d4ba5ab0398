//! Positions in the WAL.

use std::fmt;

use super::record;
use crate::storage::shared::IO_BLOCK;

pub const SEGMENT_SIZE: u64 = 16 << 20;

/// A byte position in the WAL. A page holds the end of the last record that changed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn segment(self) -> u64 {
        self.0 / SEGMENT_SIZE
    }

    pub(super) fn segment_end(self) -> Self {
        Self((self.segment() + 1) * SEGMENT_SIZE)
    }

    /// Whether a record fits here, and either fills the segment or leaves room for another record.
    pub(super) fn has_room_for(self, length: usize) -> bool {
        let room = (self.segment_end().0 - self.0) as usize;
        length == room || length + record::MIN_SIZE <= room
    }

    pub(super) fn block_start(self) -> u64 {
        self.0 - self.0 % IO_BLOCK as u64
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:08X}", self.0 >> 32, self.0 as u32)
    }
}

/// A place between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WalPosition {
    pub lsn: Lsn,
    pub previous_crc: u32,
}
