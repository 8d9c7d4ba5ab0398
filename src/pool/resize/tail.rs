//! The memory of retired frames: giving it back before a shrink has happened, and taking it again
//! if the shrink is undone (rule 9).

use std::ops::Range;

use super::{PoolResize, Result, cut_at_multiples};
use crate::pool::MemoryError;
use crate::pool::cutoff::SLICE_FRAMES;
use crate::pool::frame::Descriptor;
use crate::pool::geometry::{FrameId, Frames};
use crate::pool::guard::Pin;
use crate::pool::participant::Active;
use crate::pool::store::PageStore;
use crate::resize::{Driver, Phase};

fn descriptors<'a>(
    active: &'a Active<'_>,
    frames: Range<u32>,
) -> impl DoubleEndedIterator<Item = &'a Descriptor> + ExactSizeIterator {
    frames.map(|frame| active.descriptor(FrameId(frame)))
}

/// Gives back each extent that begins in `slice` and has only retired frames.
pub fn release_retired(active: &Active<'_>, slice: Range<u32>) {
    let (memory, size) = (&active.0.core.memory, active.layout().live.0);
    let Some(Frames(extent_frames)) = memory.early_release_extent() else { return };
    let first = slice.start.next_multiple_of(extent_frames);
    // Adjoining extents go in one call, since each call visits every process that maps the pool.
    let mut run = first..first;
    while run.end < slice.end {
        let extent = run.end..size.min(run.end + extent_frames);
        let frames = || descriptors(active, extent.clone());
        if frames().all(|frame| frame.io().is_retired())
            && !frames().all(|frame| frame.io().is_unbacked())
        {
            frames().for_each(Descriptor::mark_unbacked);
            run.end = extent.end;
        } else {
            memory.release_pages(run);
            run = extent.end..extent.end;
        }
    }
    memory.release_pages(run);
}

/// Gives a free frame fresh memory if its own is in swap, from where the first write to it would
/// read the evicted page back in.
pub fn forget_swapped_page(
    active: &Active<'_>,
    pin: &Pin<'_>,
) -> std::result::Result<(), MemoryError> {
    active.0.core.memory.replace_if_swapped(pin.frame()).inspect_err(|_| {
        pin.descriptor().retire();
        pin.descriptor().mark_unbacked();
    })
}

/// Returns the retired frames below `size` to use. It takes no memory unless there is room for all.
pub fn restore<S: PageStore>(
    driver: &mut Driver<PoolResize<'_, S>>,
    size: Frames,
) -> Result<(), S> {
    let me = &driver.subject.handle.me;
    let is_unbacked = |frame: &&Descriptor| frame.io().is_unbacked();
    let mut missing =
        Frames(descriptors(&me.enter(), 0..size.0).filter(is_unbacked).count() as u32);
    driver.phase(Phase::Allocating, missing.bytes(), |driver| {
        // Whole extents at a time, since backing a part of one takes all of it.
        let extent = me.core.memory.early_release_extent().map_or(0, Frames::get);
        for slice in cut_at_multiples(0..size.0, extent.max(SLICE_FRAMES)) {
            let active = me.enter();
            let frames = || descriptors(&active, slice.clone());
            let unbacked = Frames(frames().filter(is_unbacked).count() as u32);
            if unbacked.0 > 0 {
                me.core.memory.back_again(slice.clone(), missing)?;
                missing.0 -= unbacked.0;
            }
            frames().filter(|frame| frame.io().is_retired()).for_each(Descriptor::reinstate);
            drop(active);
            driver.advance(unbacked.bytes())?;
        }
        Ok(())
    })
}

/// Makes free frames again of the retired ones beyond `size` whose descriptors outlast a truncation,
/// so that a later grow finds them as it finds new memory.
pub fn reset_remainder(active: &Active<'_>, size: Frames) {
    let end = active.0.core.memory.descriptors_kept_at(size).min(active.layout().mapped);
    descriptors(active, size.0..end.0).for_each(Descriptor::reinstate);
}
