//! Positions in the WAL.

use std::fmt;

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
