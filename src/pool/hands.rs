//! Where the search for a free frame, the probation ring and the clock have got to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::geometry::{FrameId, Frames};
use crate::sys::cache::Padded;

pub const FRAMES_PER_RING_CELL: u32 = 10;

#[derive(Default)]
#[repr(C)]
pub struct Hands {
    /// No frame below the low half is known to be free. The high half counts rewinds, so that a
    /// search which began before one cannot undo it.
    pub free: Padded<AtomicU64>,
    /// Both only count up, and are taken modulo the size in force.
    pub probation: Padded<AtomicU64>,
    pub clock: Padded<AtomicU64>,
}

impl Hands {
    /// Says that frames from `first` up may have become free.
    pub fn rewind_free(&self, first: FrameId) {
        let rewind =
            |hint: u64| Some(((hint >> 32) + 1) << 32 | u64::from(first.0.min(hint as u32)));
        let _ = self.free.0.fetch_update(AcqRel, Acquire, rewind);
    }

    /// Whether a miss has ever found no free frame.
    pub fn have_turned(&self) -> bool {
        self.clock.0.load(Relaxed) > 0
    }

    /// At most so many of the `allocatable` frames are free.
    pub fn free_frames(&self, allocatable: Frames) -> Frames {
        Frames(allocatable.0.saturating_sub(self.free.0.load(Acquire) as u32))
    }
}
