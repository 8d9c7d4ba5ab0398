//! What one participant shows the others. Only its owner writes it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use zerocopy::FromZeros;

use super::geometry::{FrameId, Frames};
use super::page::{MAX_PINS, RUN_PAGES};

/// Room for a participant's guards, and for the frames of a run that it is reading.
pub const PIN_CELLS: usize = MAX_PINS + RUN_PAGES;

/// The counts carry on from one owner to the next. All that a hit writes is in the first cache line.
#[derive(FromZeros)]
#[repr(C, align(64))]
pub struct ParticipantSlot {
    pub hits: SlotCounter,
    /// Hits and reads that were not in bulk.
    pub references: SlotCounter,
    /// A bit for each of `pins` through which the page may have been changed.
    pub changing: AtomicU32,
    /// Each is zero or a [`PinMark`]. A biased pin is always among the first `MAX_PINS`.
    pub pins: [AtomicU32; PIN_CELLS],
    pub reads: SlotCounter,
    pub writes: SlotCounter,
    pub evictions: SlotCounter,
    /// Whether it is counted in `PoolControl::admitted`.
    pub has_permit: AtomicBool,
}

impl ParticipantSlot {
    #[inline]
    pub fn pin(&self, cell: usize) -> Option<PinMark> {
        PinMark::decode(self.pins[cell].load(Acquire))
    }

    #[inline]
    pub fn set_changing(&self, cell: u8, is_changing: bool) {
        let others = u64::from(self.changing.load(Relaxed)) & !(1 << cell);
        self.changing.store((others | u64::from(is_changing) << cell) as u32, Release);
    }

    pub fn is_changing(&self, cell: u8) -> bool {
        u64::from(self.changing.load(Acquire)) >> cell & 1 != 0
    }

    pub fn has_pinned(&self, frame: FrameId) -> bool {
        (0..PIN_CELLS).filter_map(|cell| self.pin(cell)).any(|pin| pin.frame == frame)
    }

    pub fn has_biased_pin(&self, frame: FrameId) -> bool {
        let mark = PinMark { frame, kind: PinKind::Biased }.encode();
        self.pins[..MAX_PINS].iter().any(|cell| cell.load(Acquire) == mark)
    }

    pub fn stats(&self) -> Stats {
        Stats {
            hits: self.hits.get(),
            reads: self.reads.get(),
            writes: self.writes.get(),
            evictions: self.evictions.get(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinKind {
    Shared = 1,
    Exclusive = 2,
    /// Shared, but not counted in the frame's lock: the mark is all there is to it.
    Biased = 3,
}

/// A pin as others see it. It is shown only while the lock is held, so that whoever tidies up after
/// a dead process never unlocks twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinMark {
    pub frame: FrameId,
    pub kind: PinKind,
}

impl PinMark {
    const FRAME_BITS: u32 = Frames::MAX.0.ilog2();

    #[inline]
    pub fn encode(self) -> u32 {
        (self.kind as u32) << Self::FRAME_BITS | self.frame.0
    }

    #[inline]
    fn decode(word: u32) -> Option<Self> {
        let kind = match word >> Self::FRAME_BITS {
            0 => return None,
            1 => PinKind::Shared,
            2 => PinKind::Exclusive,
            _ => PinKind::Biased,
        };
        Some(Self { frame: FrameId(word % Frames::MAX.0), kind })
    }
}

/// A count with one writer, which therefore needs no atomic addition.
#[derive(FromZeros)]
#[repr(transparent)]
pub struct SlotCounter(AtomicU64);

impl SlotCounter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Returns the new count.
    #[inline]
    pub fn add(&self, amount: u64) -> u64 {
        let count = self.get() + amount;
        self.0.store(count, Relaxed);
        count
    }
}

/// What a pool has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Pages that were found cached.
    pub hits: u64,
    /// Pages read from the store.
    pub reads: u64,
    /// Pages written to the store.
    pub writes: u64,
    /// Pages dropped to make room or to shrink.
    pub evictions: u64,
}

impl Stats {
    pub(super) fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            hits: with(self.hits, other.hits),
            reads: with(self.reads, other.reads),
            writes: with(self.writes, other.writes),
            evictions: with(self.evictions, other.evictions),
        }
    }
}
