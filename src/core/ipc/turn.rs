//! The right to publish, which one participant has at a time.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct TurnState {
    /// One more than the holder's slot, or zero.
    holder: AtomicU32,
    /// Written only by the holder.
    is_unfinished: AtomicBool,
    ended: AtomicU64,
}

impl TurnState {
    /// The error is the slot that has the turn.
    pub fn take(&self, slot: usize) -> Result<Turn<'_>, usize> {
        let taken = self.holder.compare_exchange(0, slot as u32 + 1, AcqRel, Acquire);
        taken.map(|_| Turn(self)).map_err(|holder| holder as usize - 1)
    }

    pub fn is_held_by(&self, slot: usize) -> bool {
        self.holder.load(Acquire) == slot as u32 + 1
    }

    pub fn end(&self) {
        self.ended.fetch_add(1, AcqRel);
        self.holder.store(0, Release);
    }

    /// How many turns have ended. `None` during one, and after one that left its work unfinished.
    pub fn at_rest(&self) -> Option<u64> {
        let is_at_rest = self.holder.load(Acquire) == 0 && !self.is_unfinished.load(Acquire);
        is_at_rest.then(|| self.ended.load(Acquire))
    }
}

/// Ends when it is dropped, or when its holder's slot is taken over.
pub struct Turn<'a>(&'a TurnState);

impl Turn<'_> {
    /// Returns whether an earlier holder began work and never finished it, for a panic or its death.
    pub fn begin_work(&self) -> bool {
        self.0.is_unfinished.swap(true, Relaxed)
    }

    pub fn finish_work(&self) {
        self.0.is_unfinished.store(false, Release);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}
