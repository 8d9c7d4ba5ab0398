//! The pool's part in a resize. [`crate::resize`] has the protocol, and drives it.

mod drain;
mod losers;
mod on_demand;
mod ranking;
mod report;
mod tail;

use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

pub use self::report::{Progress, ResizeError, ResizeReport};
use super::cutoff::SLICE_FRAMES;
use super::geometry::{FrameId, Frames};
use super::handle::Handle;
use super::layout::{InFrames, Layout};
use super::reclaim::reclaim;
use super::store::PageStore;
use super::{MemoryError, table};
use crate::ipc::Roster;
use crate::resize::{
    self, Blocked, Driver, Phase, PhaseStatus, Reach, Resizable, ResizeGoal, Slice,
};

/// The longest that the resizer keeps others from a page while it waits for a lock.
const LOCK_WAIT: Duration = Duration::from_millis(1);

type Result<T, S> = std::result::Result<T, ResizeError<<S as PageStore>::Error>>;

impl<S: PageStore> Handle<S> {
    /// Grows or shrinks the pool while the other handles go on using it. A shrink keeps the warmest
    /// pages, wherever they lie. It gives the memory back as it goes, that of clean pages first.
    ///
    /// It gives up if it gets no further for `timeout`. It calls `observe` every few megabytes and
    /// while it waits; returning `Break` cancels it, unless it is as good as done. The handle must
    /// hold no guard.
    pub fn resize(
        &self,
        target: Frames,
        timeout: Duration,
        observe: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> std::result::Result<ResizeReport, ResizeError<S::Error>> {
        self.resize_to(target, timeout, observe, |_| {
            // No frame comes of this before its end, which may be far off.
            self.me.control().demand.0.suspend();
            Ok(ResizeGoal::upfront(target.bytes()))
        })
    }

    fn resize_to(
        &self,
        target: Frames,
        timeout: Duration,
        mut observe: impl FnMut(&Progress) -> ControlFlow<()>,
        goal: impl FnOnce(resize::Layout) -> Result<ResizeGoal, S>,
    ) -> Result<ResizeReport, S> {
        assert_eq!(self.pins_held(), 0, "a resize is made without guards");
        let core = &self.me.core;
        if target > core.max {
            return Err(ResizeError::AboveMaximum { target, max: core.max });
        }
        let turn = self.me.registration.take_turn(|slot| _ = reclaim(core, slot));
        let turn = turn.map_err(|pid| ResizeError::Busy { pid })?;
        let (started, from) = (Instant::now(), core.layout().size);
        let _span = tracing::info_span!("resize", %from, to = %target).entered();

        let counts = PageCounts::default();
        let resize = PoolResize { handle: self, counts: &counts, observe: &mut observe };
        Driver::new(resize, timeout).run(&turn, goal).map(|()| ResizeReport {
            from,
            to: target,
            duration: started.elapsed(),
            pages_moved: counts.moved.get(),
            pages_written: counts.written.get(),
            pages_evicted: counts.evicted.get(),
        })
    }
}

#[derive(Default)]
struct PageCounts {
    moved: Cell<u64>,
    written: Cell<u64>,
    evicted: Cell<u64>,
}

/// A pool that is being resized. Its handle is parked whenever the observer is called.
struct PoolResize<'a, S> {
    handle: &'a Handle<S>,
    counts: &'a PageCounts,
    observe: &'a mut dyn FnMut(&Progress) -> ControlFlow<()>,
}

impl<S: PageStore> Resizable for PoolResize<'_, S> {
    type Error = ResizeError<S::Error>;
    const REACH: Reach = Reach::SharedLinks;

    fn roster(&self) -> &Roster {
        &self.handle.me.core.roster
    }

    fn reclaim(&self, slot: usize) -> bool {
        reclaim(&self.handle.me.core, slot)
    }

    fn timed_out(Blocked { pid }: Blocked) -> Self::Error {
        ResizeError::TimedOut { pid }
    }

    fn grow(&self, Slice { part, whole }: Slice) -> std::result::Result<(), MemoryError> {
        let frames = |bytes: Range<u64>| Frames::holding(bytes.start)..Frames::holding(bytes.end);
        self.handle.me.core.memory.grow_towards(frames(part), frames(whole))
    }

    fn release(&self, slice: Range<u64>) {
        self.handle
            .me
            .core
            .memory
            .release(Frames::holding(slice.end), Frames::holding(slice.start));
    }

    fn truncate(&self, size: u64) -> std::result::Result<(), MemoryError> {
        tail::reset_remainder(&self.handle.me.enter(), Frames::holding(size));
        self.handle.me.core.memory.truncate(Frames::holding(size))
    }

    fn observe(&mut self, status: PhaseStatus) -> Result<(), S> {
        let core = &self.handle.me.core;
        let progress = Progress {
            phase: status.phase,
            bytes_done: status.bytes_done,
            bytes_total: status.bytes_total,
            waiting_for: status.waiting_for,
            pages_moved: self.counts.moved.get(),
            pages_written: self.counts.written.get(),
            pages_evicted: self.counts.evicted.get(),
            wants_help: core.control.loser_writes.wants_help(core.layout()),
        };
        (self.observe)(&progress).continue_value().ok_or(ResizeError::Cancelled)
    }

    fn permits(&self, size: u64) -> u32 {
        Layout::steady(Frames::holding(size), self.handle.me.core.slots.len()).permits
    }

    fn published(&self, before: resize::Layout, now: resize::Layout) {
        let control = self.handle.me.control();
        if now.allocatable > before.allocatable {
            control.hands.rewind_free(FrameId(Frames::holding(before.allocatable).0));
        }
        if now.permits > before.permits {
            control.permit_freed.notify_all();
        }
        control.demand.0.answered.notify_all();
        self.handle.safe_point();
        // Not by `live`, which an undo raises over holes: mapping those would allocate them.
        if now.allocatable > before.allocatable {
            // Otherwise a later shrink would be charged for them, just when memory is short.
            let [from, to] = [before.allocatable, now.allocatable].map(Frames::holding);
            self.handle.me.core.memory.map_ahead(from, to);
        }
    }

    fn drain(driver: &mut Driver<Self>, size: u64) -> Result<(), S> {
        drain::drain(driver, Frames::holding(size))
    }

    fn restore(driver: &mut Driver<Self>, size: u64) -> Result<(), S> {
        tail::restore(driver, Frames::holding(size))
    }

    fn rehash(driver: &mut Driver<Self>, size: u64) -> Result<(), S> {
        let slice = |resize: &mut Self| {
            let active = resize.handle.me.enter();
            let step = || table::step_towards(&active, Frames::holding(size).buckets(), LOCK_WAIT);
            // Only a first step that is blocked counts towards the timeout. A later one ends the slice.
            Ok(step().map(|moved| {
                moved && (1..SLICE_FRAMES * 8).try_fold(true, |_, _| step()).unwrap_or(true)
            }))
        };
        driver.phase(Phase::Rehashing, 0, |driver| {
            while driver.retry(slice)? {
                driver.advance(0)?;
            }
            Ok(())
        })
    }
}

/// Cuts a range of frames at each multiple of a slice.
fn slices(frames: Range<u32>) -> impl DoubleEndedIterator<Item = Range<u32>> {
    cut_at_multiples(frames, SLICE_FRAMES)
}

fn cut_at_multiples(frames: Range<u32>, step: u32) -> impl DoubleEndedIterator<Item = Range<u32>> {
    (frames.start / step..frames.end.div_ceil(step))
        .map(move |n| frames.start.max(n * step)..frames.end.min((n + 1) * step))
        .filter(|slice| !slice.is_empty())
}
