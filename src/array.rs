//! A resizable segment on its own, as an array: the resize protocol at its simplest.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, slice};

use zerocopy::FromZeros;

use crate::ipc::{Registration, Roster};
use crate::resize::{Blocked, Driver, Layout, PhaseStatus, Reach, Resizable, ResizeGoal, Slice};
use crate::shmem::{
    Arena, Footprint, GrowCheck, Growth, HugePages, Memfds, MemoryError, Offer, Segment,
    SegmentStats, system_error,
};

/// How many handles may be attached at once.
const PARTICIPANTS: usize = 1024;

/// Why an array could not be made, joined or resized. Its length is unchanged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArrayError {
    /// The length asked for is above the maximum.
    #[error("the length is above the array's maximum")]
    AboveMaximum,
    /// Too many handles are attached.
    #[error("the array already has its maximum of {PARTICIPANTS} handles")]
    TooManyHandles,
    /// Another resize is under way.
    #[error("the array is already being resized")]
    Busy,
    /// Someone kept a view of the longer array for the length of the timeout.
    #[error("timed out waiting for process {pid} to drop its view")]
    TimedOut {
        /// The process that holds the view.
        pid: u32,
    },
    /// Memory or address space could not be had.
    #[error(transparent)]
    Memory(#[from] MemoryError),
}

/// An array in shared memory whose length can change while processes and threads are using it.
///
/// Its elements start as zeroes and are shared, so they are atomics or made of them. Clones, and
/// copies inherited through `fork`, are the same array.
pub struct SharedArray<T> {
    segment: Arc<Segment>,
    roster: Arc<Roster>,
    max_len: usize,
    elements: PhantomData<fn() -> T>,
}

impl<T: FromZeros + Sync> SharedArray<T> {
    /// An empty array with address space, but no memory, for `max_len` elements.
    pub fn new(max_len: usize, huge_pages: HugePages) -> Result<Self, ArrayError> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 4096 && !std::mem::needs_drop::<T>()) };
        let max_bytes = max_len.saturating_mul(size_of::<T>()) as u64;
        let maximum = |backing| Footprint::of([(backing, max_bytes)]);
        let offer = Offer::read(huge_pages, None, &GrowCheck::default(), maximum);
        let (segment, _) = offer.choose(huge_pages, max_bytes, |backing| {
            Segment::new("array", max_bytes, backing, &Memfds).map(Arc::new)
        })?;

        let mapping = Arc::clone(&segment);
        let remap =
            move |from, to| mapping.remap(<Layout>::from(from).mapped, <Layout>::from(to).mapped);
        let failed = system_error("lay out");
        let arena = Arena::with_capacity("control", PARTICIPANTS * Roster::SLOT_BYTES + 4096)?;
        let roster = Arc::new(
            Roster::new(&arena, PARTICIPANTS, None, Some(Box::new(remap))).map_err(&failed)?,
        );
        Ok(Self { segment, roster, max_len, elements: PhantomData })
    }

    /// Joins the array. Attach after `fork`: a child may drop its parent's handle and views, but must
    /// not use them.
    pub fn attach(&self) -> Result<ArrayHandle<T>, ArrayError> {
        let registration = self.roster.join().or_else(|| {
            self.roster.used_slots().for_each(|slot| drop(self.roster.inherit(slot)));
            self.roster.join()
        });
        let registration = registration.ok_or(ArrayError::TooManyHandles)?;
        Ok(ArrayHandle {
            array: self.clone(),
            registration,
            views: Cell::new(0),
            len: Cell::new(0),
        })
    }

    /// The segment's sizes, with the kernel's count of its memory.
    pub fn segment(&self) -> SegmentStats {
        self.segment.stats()
    }
}

impl<T> Clone for SharedArray<T> {
    fn clone(&self) -> Self {
        Self { segment: Arc::clone(&self.segment), roster: Arc::clone(&self.roster), ..*self }
    }
}

impl<T> fmt::Debug for SharedArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedArray").field("max_len", &self.max_len).finish_non_exhaustive()
    }
}

/// One process's or thread's way into a [`SharedArray`].
pub struct ArrayHandle<T> {
    array: SharedArray<T>,
    registration: Registration,
    /// The participant is active while this is above zero.
    views: Cell<usize>,
    len: Cell<usize>,
}

impl<T: FromZeros + Sync> ArrayHandle<T> {
    /// The elements. A shrink waits for the view to be dropped, and while it lives this handle
    /// sees no change of length.
    pub fn view(&self) -> View<'_, T> {
        self.registration.assert_not_copy();
        if self.views.replace(self.views.get() + 1) == 0
            && self.registration.unpark()
            && let Some(bulletin) = self.registration.absorb(|_| true)
        {
            self.len.set(<Layout>::from(bulletin).live as usize / size_of::<T>());
        }
        View(self)
    }

    /// Sets the length. New elements are zeroes. A shrink waits up to `timeout` for other handles'
    /// views, and has given the memory back by the time it returns.
    pub fn resize(&mut self, len: usize, timeout: Duration) -> Result<(), ArrayError> {
        let array = &self.array;
        if len > array.max_len {
            return Err(ArrayError::AboveMaximum);
        }
        let turn = self.registration.take_turn(|slot| drop(array.roster.inherit(slot)));
        let turn = turn.or(Err(ArrayError::Busy))?;
        let size = (len * size_of::<T>()) as u64;
        let resize = ArrayResize {
            handle: self,
            grow_check: GrowCheck::default(),
            started: Instant::now(),
            timeout,
        };
        Driver::new(resize, timeout).run(&turn, |_| Ok(ResizeGoal::upfront(size)))
    }
}

struct ArrayResize<'a, T> {
    handle: &'a ArrayHandle<T>,
    grow_check: GrowCheck,
    started: Instant,
    timeout: Duration,
}

impl<T: FromZeros + Sync> Resizable for ArrayResize<'_, T> {
    type Error = ArrayError;
    const REACH: Reach = Reach::OwnLayout;

    fn roster(&self) -> &Roster {
        &self.handle.array.roster
    }

    fn reclaim(&self, slot: usize) -> bool {
        self.handle.array.roster.inherit(slot).is_some()
    }

    fn timed_out(blocked: Blocked) -> ArrayError {
        ArrayError::TimedOut { pid: blocked.pid.expect("a barrier names who is behind") }
    }

    /// The timeout is for all views together, where the driver's is for each.
    fn observe(&mut self, status: PhaseStatus) -> Result<(), ArrayError> {
        let is_late = self.started.elapsed() >= self.timeout;
        status
            .waiting_for
            .filter(|_| is_late)
            .map_or(Ok(()), |pid| Err(ArrayError::TimedOut { pid }))
    }

    fn grow(&self, Slice { part, whole }: Slice) -> Result<(), MemoryError> {
        let segment = &self.handle.array.segment;
        let [start, reached, target] = [whole.start, part.start, whole.end]
            .map(|bytes| Footprint::of([(segment.backing(), bytes)]));
        self.grow_check
            .allocate(Growth { start, reached, target }, || segment.grow(part.start, part.end))
    }

    fn release(&self, slice: Range<u64>) {
        self.handle.array.segment.release(slice.end, slice.start);
    }

    fn truncate(&self, size: u64) -> Result<(), MemoryError> {
        let segment = &self.handle.array.segment;
        let _mapped = self.handle.view();
        let kept = <Layout>::from(self.roster().latest().1).mapped.min(segment.rounded(size));
        // SAFETY: the range is backed, open in this process, and beyond the end of every view.
        unsafe { segment.base().add(size as usize).write_bytes(0, (kept - size) as usize) };
        segment.set_len(size)
    }
}

/// The elements of a [`SharedArray`], which stay backed for as long as this lives.
pub struct View<'a, T>(&'a ArrayHandle<T>);

impl<T> Deref for View<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the handle has opened this many elements, and is active under a generation that
        // shows them, so no shrink gets past its barrier. They began as zeroes, which are valid.
        unsafe {
            slice::from_raw_parts(self.0.array.segment.base().cast().as_ptr(), self.0.len.get())
        }
    }
}

impl<T> Drop for View<'_, T> {
    fn drop(&mut self) {
        if self.0.views.replace(self.0.views.get() - 1) == 1 && !self.0.registration.is_copy() {
            self.0.registration.park();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn elements_that_come_back_are_zeroes() {
        let array = SharedArray::<AtomicU64>::new(1 << 30, HugePages::Off).unwrap();
        let mut handle = array.attach().unwrap();
        handle.resize(3_000_000, Duration::ZERO).unwrap();
        handle.view()[..5000].iter().for_each(|element| element.store(1, Relaxed));
        handle.resize(100, Duration::ZERO).unwrap();
        assert_eq!(array.segment().resident_size, array.segment().page_size);
        handle.resize(5000, Duration::ZERO).unwrap();
        assert_eq!(handle.view().iter().map(|element| element.load(Relaxed)).sum::<u64>(), 100);
    }

    #[test]
    fn a_view_holds_off_a_shrink_but_not_a_grow() {
        let array = SharedArray::<AtomicU64>::new(1 << 20, HugePages::Off).unwrap();
        let (mut resizer, reader) = (array.attach().unwrap(), array.attach().unwrap());
        resizer.resize(10_000, Duration::ZERO).unwrap();
        let view = reader.view();
        resizer.resize(20_000, Duration::ZERO).unwrap();
        assert!(matches!(resizer.resize(10, Duration::ZERO), Err(ArrayError::TimedOut { .. })));
        assert_eq!((view[9999].load(Relaxed), resizer.view().len()), (0, 20_000));
        drop(view);
        resizer.resize(10, Duration::ZERO).unwrap();
        assert_eq!(reader.view().len(), 10);
    }
}
