//! Writing out the dirty pages that a shrink is about to evict. That is most of a dirty shrink's
//! work, so the resizer lets other participants share it.

use std::ops::Range;

use crate::pool::cutoff::Ranking;
use crate::pool::frame::Descriptor;
use crate::pool::geometry::FrameId;
use crate::pool::handle::Handle;
use crate::pool::page::{Page, PageId, RUN_PAGES};
use crate::pool::participant::Active;
use crate::pool::store::PageStore;
use crate::pool::table;
use crate::pool::writeback::{WriteFn, room_for_runs};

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
        let mut due = dirty.into_iter().take_while(|_| writes.is_asked_for());
        due.try_for_each(|id| writer.write_run_around(id, &mut copies)).map(|()| true)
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
            self.handle.me.control().loser_writes.count(pages.len());
            Ok(())
        };
        self.handle.write_unless_busy(run, copies, write).map(drop)
    }

    fn is_dirty_loser(&self, frame: FrameId, descriptor: &Descriptor) -> bool {
        descriptor.io().is_dirty() && self.ranking.loses(frame, descriptor)
    }
}
