//! What is recorded of a heap's free space: an entry of its map, and where inserts go.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::FromZeros;

use super::page::CAPACITY;

pub const SPACE_UNIT: usize = 64;

/// One heap page's byte in the map: its free space in units, and a flag that asks for vacuum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FsmEntry(pub u8);

impl FsmEntry {
    pub const NEEDS_VACUUM: u8 = 0x80;

    pub fn new(free_space: usize, needs_vacuum: bool) -> Self {
        Self((free_space / SPACE_UNIT) as u8 | if needs_vacuum { Self::NEEDS_VACUUM } else { 0 })
    }

    pub fn needs_vacuum(self) -> bool {
        self.0 & Self::NEEDS_VACUUM != 0
    }

    pub fn without_flag(self) -> Self {
        Self(self.0 & !Self::NEEDS_VACUUM)
    }

    pub fn has_space(self, space: usize) -> bool {
        let units = space.min(CAPACITY - CAPACITY % SPACE_UNIT).div_ceil(SPACE_UNIT);
        usize::from(self.without_flag().0) >= units
    }
}

/// Where the inserts into one heap go, in shared memory.
#[derive(FromZeros)]
#[repr(C)]
pub struct InsertHints {
    /// The block that all inserts fill until it has no room.
    pub target: AtomicU32,
    /// How much of the map a search may skip. From the low end: a block (32 bits), the largest
    /// entry below that block (8 bits), and a count of rewinds.
    pub search: AtomicU64,
}

impl InsertHints {
    const REWIND: u64 = 1 << 40;

    pub fn unpack(word: u64) -> (u32, FsmEntry) {
        (word as u32, FsmEntry((word >> 32) as u8))
    }

    pub fn repack(word: u64, block: u32, largest: FsmEntry) -> u64 {
        (word - word % Self::REWIND) | u64::from(largest.0) << 32 | u64::from(block)
    }

    /// Makes the next search start no later than `block`, whose entry has just been raised.
    pub fn rewind_search(&self, block: u32) {
        let _ = self.search.try_update(Relaxed, Relaxed, |word| {
            let (from, largest) = Self::unpack(word);
            Some(Self::repack(word.wrapping_add(Self::REWIND), from.min(block), largest))
        });
    }

    pub fn reset(&self) {
        self.target.store(0, Relaxed);
        self.rewind_search(0);
    }
}
