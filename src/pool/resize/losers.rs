//! Writing out the dirty pages that a shrink is about to evict. That is most of a dirty shrink's
//! work, so the resizer lets other participants share it.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::SLICE_FRAMES;
use super::ranking::{Ranking, SharedRanking};
use crate::pool::frame::Descriptor;
use crate::pool::geometry::FrameId;
use crate::pool::layout::Layout;
use crate::pool::participant::Active;
use crate::pool::writeback::{WriteFn, room_for_runs};
use crate::pool::{Handle, Page, PageId, PageStore, RUN_PAGES, table};

impl<S: PageStore> Handle<S> {
    /// Writes some of the dirty pages that a shrink is about to evict, and returns whether there may be
    /// more. A shrink needs no help, but is quicker if another handle repeats this whenever it
    /// [wants help](crate::pool::Progress::wants_help). As with a flush, the shrink waits for a write
    /// that is in flight.
    ///
    /// The handle must hold no guard.
    pub fn help_shrink(&self) -> Result<bool, S::Error> {
        assert_eq!(self.pins_held(), 0, "a shrink is helped without guards");
        let (active, writes) = (self.me.enter(), &self.me.control().loser_writes);
        let Some((ranking, slice)) = writes.take_slice(active.layout()) else { return Ok(false) };
        let writer = LoserWriter { handle: self, ranking, write: S::write };
        let dirty = writer.dirty_losers(&active, slice);
        drop(active);
        let mut copies = room_for_runs(RUN_PAGES);
        let mut due = dirty.into_iter().take_while(|_| writes.next.load(Acquire) != 0);
        due.try_for_each(|id| writer.write_run_around(id, &mut copies)).map(|()| true)
    }
}

/// What the resizer and its helpers share. Like the ranking it is advice: at worst, a helper that is
/// late writes some pages that stay.
#[derive(Default)]
#[repr(C)]
pub struct LoserWrites {
    ranking: SharedRanking,
    /// Helpers go up the tail from this frame, while the resizer comes down. Zero if none is wanted.
    next: AtomicU32,
    /// The pages written since the resizer last took the count.
    written: AtomicU64,
}

impl LoserWrites {
    /// The last resizer may have died, and a helper may have finished a write after it gave up.
    pub fn reset(&self) {
        self.next.store(0, Release);
        self.written.store(0, Relaxed);
    }

    pub fn ask_for_help(&self, ranking: Ranking) -> HelpWanted<'_> {
        self.ranking.store(ranking);
        self.next.store(ranking.target.0, Release);
        HelpWanted(self)
    }

    pub fn wants_help(&self, layout: Layout) -> bool {
        tail_of(layout).contains(&self.next.load(Acquire))
    }

    pub fn take_count(&self) -> u64 {
        self.written.swap(0, Relaxed)
    }

    fn take_slice(&self, layout: Layout) -> Option<(Ranking, Range<u32>)> {
        let tail = tail_of(layout);
        let end = |start: u32| tail.end.min(start.saturating_add(SLICE_FRAMES));
        let advance = |start| tail.contains(&start).then(|| end(start));
        let start = self.next.fetch_update(AcqRel, Acquire, advance).ok()?;
        Some((self.ranking.load(layout.allocatable), start..end(start)))
    }
}

fn tail_of(layout: Layout) -> Range<u32> {
    layout.allocatable.0..layout.live.0
}

/// Helpers are given work until this is dropped.
pub struct HelpWanted<'a>(&'a LoserWrites);

impl Drop for HelpWanted<'_> {
    fn drop(&mut self) {
        self.0.next.store(0, Release);
    }
}

pub struct LoserWriter<'a, S: PageStore> {
    pub handle: &'a Handle<S>,
    pub ranking: Ranking,
    pub write: WriteFn<S>,
}

impl<S: PageStore> LoserWriter<'_, S> {
    /// The pages of those among `frames`, sorted.
    pub fn dirty_losers(&self, active: &Active<'_>, frames: Range<u32>) -> Vec<PageId> {
        let frames = frames.map(FrameId).map(|frame| (frame, active.descriptor(frame)));
        let mut dirty: Vec<_> = frames
            .filter(|&(frame, descriptor)| self.is_dirty_loser(frame, descriptor))
            .filter_map(|(_, descriptor)| descriptor.page())
            .inspect(|&id| table::expect(active, id))
            .collect();
        dirty.sort_unstable();
        dirty
    }

    /// Writes a dirty loser together with those that adjoin it in its file, whatever their frames.
    /// Looking the neighbours up gives long runs without a sorted list of all dirty pages.
    pub fn write_run_around(&self, id: PageId, copies: &mut [Page]) -> Result<(), S::Error> {
        let active = &self.handle.me.enter();
        let is_due = |block: &u32| {
            table::probe(active, PageId { block: *block, ..id })
                .is_some_and(|frame| self.is_dirty_loser(frame, active.descriptor(frame)))
        };
        let within = RUN_PAGES as u32 - 1;
        let Some(last) = (id.block..=id.block | within).take_while(is_due).last() else {
            return Ok(());
        };
        let first = (id.block & !within..id.block).rev().take_while(is_due).last();
        let run = (first.unwrap_or(id.block)..=last).map(|block| PageId { block, ..id });
        // Counted before the frames are released, so that the shrink cannot end first.
        let write = |first, pages: &mut [Page]| {
            (self.write)(&self.handle.store, first, pages)?;
            self.handle.me.control().loser_writes.written.fetch_add(pages.len() as u64, Relaxed);
            Ok(())
        };
        self.handle.write_unless_busy(run, copies, write).map(drop)
    }

    fn is_dirty_loser(&self, frame: FrameId, descriptor: &Descriptor) -> bool {
        descriptor.io().is_dirty() && self.ranking.loses(frame, descriptor)
    }
}
