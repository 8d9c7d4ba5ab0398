//! Carries out the steps of [`protocol`], in slices, with every wait timed.

mod drain;
mod protocol;
#[cfg(test)]
mod simulation;

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::{Duration, Instant};
use std::{fmt, process, thread};

use self::protocol::{Protocol, Step};
use super::geometry::{FrameId, Frames};
use super::handle::Handle;
use super::layout::Layout;
use super::table::{self, Blocked};
use super::{MemoryError, PageStore};
use crate::ipc::Generation;

/// 8 MB. Freeing much more in one call stalls every other process's `fork` and `exit`.
const SLICE_FRAMES: u32 = 1024;

/// The longest that the resizer keeps others from a page while it waits for a lock.
const LOCK_WAIT: Duration = Duration::from_millis(1);

/// The bounds on its sleep between looks at something that is in its way.
const SHORTEST_BACKOFF: Duration = Duration::from_micros(50);
const LONGEST_BACKOFF: Duration = Duration::from_millis(20);

/// Whoever made a resize time out may be in the way of undoing it too.
const UNDO_TIMEOUT: Duration = Duration::from_secs(2);

/// What a resize is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Backing new frames with memory.
    Allocating,
    /// Waiting for participants to take up a new layout.
    Barrier,
    /// Choosing the pages to keep.
    Ranking,
    /// Writing out the dirty pages that will not be kept.
    Writing,
    /// Emptying the frames that will go.
    Moving,
    /// Fitting the lookup table to the new size.
    Rehashing,
    /// Giving memory back.
    Releasing,
}

impl Phase {
    /// The phase as one lower-case word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocating => "allocating",
            Self::Barrier => "barrier",
            Self::Ranking => "ranking",
            Self::Writing => "writing",
            Self::Moving => "moving",
            Self::Rehashing => "rehashing",
            Self::Releasing => "releasing",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Where a resize has got to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing.
    pub phase: Phase,
    /// How much of this phase is done.
    pub bytes_done: u64,
    /// How much there is to do in this phase.
    pub bytes_total: u64,
    /// The process that is in the way, if any.
    pub waiting_for: Option<u32>,
    /// Pages copied to frames that will stay.
    pub pages_moved: u64,
    /// Dirty pages written to the store.
    pub pages_written: u64,
    /// Pages dropped from the pool.
    pub pages_evicted: u64,
}

/// What a finished resize did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResizeReport {
    /// The size before.
    pub from: Frames,
    /// The size now.
    pub to: Frames,
    /// How long it took.
    pub duration: Duration,
    /// Pages copied to frames that stayed.
    pub pages_moved: u64,
    /// Dirty pages written to the store.
    pub pages_written: u64,
    /// Pages dropped from the pool.
    pub pages_evicted: u64,
}

/// Why a resize did not happen. The pool is whole, and at the size it had before.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ResizeError<E> {
    /// The size asked for is above the pool's maximum.
    #[error("{target} is above the maximum of {max}")]
    AboveMaximum {
        /// The size asked for.
        target: Frames,
        /// The pool's maximum.
        max: Frames,
    },
    /// Another resize is under way.
    #[error("process {pid} is already resizing the pool")]
    Busy {
        /// The process that is running it.
        pid: u32,
    },
    /// The observer asked for it to stop.
    #[error("the resize was cancelled")]
    Cancelled,
    /// It got no further for the length of the timeout.
    #[error("the resize timed out waiting for {}", pid.map_or("a busy page".into(), |pid| format!("process {pid}")))]
    TimedOut {
        /// The process that was in the way, if that is known.
        pid: Option<u32>,
    },
    /// There is no room to grow.
    #[error(transparent)]
    Memory(#[from] MemoryError),
    /// A dirty page could not be written. It is still cached.
    #[error(transparent)]
    Store(E),
}

impl<S: PageStore> Handle<S> {
    /// Grows or shrinks the pool while the other handles go on using it. A shrink keeps the warmest
    /// pages, wherever they lie, and has given the memory back by the time it returns.
    ///
    /// It gives up if it gets no further for `timeout`. It calls `observe` every few megabytes and
    /// while it waits; returning `Break` cancels it, unless it is as good as done. The handle must
    /// hold no guard.
    pub fn resize(
        &self,
        target: Frames,
        timeout: Duration,
        mut observe: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<ResizeReport, ResizeError<S::Error>> {
        assert_eq!(self.pins_held(), 0, "a resize is made without guards");
        let core = &self.me.core;
        if target > core.max {
            return Err(ResizeError::AboveMaximum { target, max: core.max });
        }
        // No guard gives the turn back. A panic in the store or the observer would leave the protocol
        // halfway, and although the pool works like that, no other resize may start from there.
        let turn = &core.control.resizer;
        turn.compare_exchange(0, process::id(), AcqRel, Acquire)
            .map_err(|pid| ResizeError::Busy { pid })?;
        let (started, old) = (Instant::now(), core.layout());
        let _span = tracing::info_span!("resize", from = %old.live, to = %target).entered();

        let mut resizer = Resizer::new(self, old.live, timeout, &mut observe);
        let mut protocol = Protocol::new(old, Layout::steady(target, core.records.len()));
        let mut failure = None;
        while let Some((step, tentative)) = protocol.advance() {
            resizer.cancellable = tentative;
            match resizer.perform(step) {
                Ok(()) => {}
                Err(error) if tentative => {
                    failure = Some(error);
                    resizer.timeout = timeout.min(UNDO_TIMEOUT);
                    protocol.fail();
                }
                // A table or file that is left at the wrong size is wasteful but safe, and the next
                // resize, even to the same size, puts it right.
                Err(error) => tracing::warn!("could not tidy up after the resize: {error}"),
            }
        }
        core.control.resizes.fetch_add(1, AcqRel);
        turn.store(0, Release);
        let Progress { pages_moved, pages_written, pages_evicted, .. } = resizer.progress;
        let report = ResizeReport {
            from: old.live,
            to: target,
            duration: started.elapsed(),
            pages_moved,
            pages_written,
            pages_evicted,
        };
        failure.map_or(Ok(report), Err)
    }
}

struct Resizer<'a, S> {
    handle: &'a Handle<S>,
    /// The size up to which the segments are backed.
    backed: Frames,
    timeout: Duration,
    observe: &'a mut dyn FnMut(&Progress) -> ControlFlow<()>,
    cancellable: bool,
    progress: Progress,
}

type Outcome<S, T = ()> = Result<T, ResizeError<<S as PageStore>::Error>>;

impl<'a, S: PageStore> Resizer<'a, S> {
    fn new(
        handle: &'a Handle<S>,
        backed: Frames,
        timeout: Duration,
        observe: &'a mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Self {
        let progress = Progress {
            phase: Phase::Barrier,
            bytes_done: 0,
            bytes_total: 0,
            waiting_for: None,
            pages_moved: 0,
            pages_written: 0,
            pages_evicted: 0,
        };
        Self { handle, backed, timeout, observe, cancellable: true, progress }
    }

    fn perform(&mut self, step: Step) -> Outcome<S> {
        match step {
            Step::Allocate(size) => {
                self.phase(Phase::Allocating, size.bytes() - self.backed.bytes(), |this| {
                    this.allocate(size)
                })
            }
            Step::Barrier(layout) => self.phase(Phase::Barrier, 0, |this| this.barrier(layout)),
            Step::Publish(layout) => {
                self.publish(layout);
                Ok(())
            }
            Step::Rehash(size) => self.phase(Phase::Rehashing, 0, |this| this.rehash(size)),
            Step::Drain(size) => self.drain(size),
            Step::Release(size) => {
                self.phase(Phase::Releasing, self.backed.bytes() - size.bytes(), |this| {
                    this.release(size)
                })
            }
        }
    }

    fn phase<T>(
        &mut self,
        phase: Phase,
        bytes_total: u64,
        work: impl FnOnce(&mut Self) -> Outcome<S, T>,
    ) -> Outcome<S, T> {
        let _span = tracing::info_span!("phase", name = phase.name()).entered();
        let started = Instant::now();
        self.progress = Progress { phase, bytes_done: 0, bytes_total, ..self.progress };
        let result = self.advance(0).and_then(|()| work(self));
        tracing::debug!(elapsed = ?started.elapsed(), bytes = self.progress.bytes_done, "phase ended");
        result
    }

    /// Reports that `frames` more are done. The resizer is parked here, and holds no frame number
    /// that another resize could invalidate, since there is no other.
    fn advance(&mut self, frames: u32) -> Outcome<S> {
        self.progress.bytes_done += Frames(frames).bytes();
        self.report(None)
    }

    fn report(&mut self, waiting_for: Option<u32>) -> Outcome<S> {
        self.progress.waiting_for = waiting_for;
        if (self.observe)(&self.progress).is_break() && self.cancellable {
            Err(ResizeError::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Repeats `attempt` until nobody is in its way, backing off, or until the timeout.
    fn persist<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Outcome<S, Result<T, Blocked>>,
    ) -> Outcome<S, T> {
        let (mut since, mut culprit) = (None, None);
        loop {
            match attempt(self)? {
                Ok(value) => return Ok(value),
                Err(Blocked { pid }) => culprit = pid.or(culprit),
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited >= self.timeout {
                return Err(ResizeError::TimedOut { pid: culprit });
            }
            self.report(culprit)?;
            thread::sleep((waited / 4).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF));
        }
    }

    fn allocate(&mut self, size: Frames) -> Outcome<S> {
        let memory = &self.handle.me.core.memory;
        let whole = self.backed..size;
        while self.backed < size {
            let (from, to) = (self.backed, Frames((self.backed.0 + SLICE_FRAMES).min(size.0)));
            memory.grow_towards(from..to, whole.clone())?;
            self.backed = to;
            self.advance(to.0 - from.0)?;
        }
        Ok(())
    }

    fn release(&mut self, size: Frames) -> Outcome<S> {
        let memory = &self.handle.me.core.memory;
        while self.backed > size {
            let (from, to) =
                (self.backed, Frames(self.backed.0.saturating_sub(SLICE_FRAMES).max(size.0)));
            memory.release(from, to);
            self.backed = to;
            self.advance(from.0 - to.0)?;
        }
        // Even with nothing to release, because a failed slice may have grown some of the segments.
        Ok(memory.truncate(size)?)
    }

    fn publish(&self, layout: Layout) -> Generation {
        let me = &self.handle.me;
        let before = me.core.layout();
        let generation = me.core.roster.publish(layout.into());
        if layout.allocatable > before.allocatable {
            me.control().hands.rewind_free(FrameId(before.allocatable.0));
        }
        if layout.permits > before.permits {
            me.control().permit_freed.notify_all();
        }
        self.handle.safe_point();
        generation
    }

    /// Participants do not wake the resizer, which would cost each of them a fence whenever it
    /// parks. It looks again after a short sleep instead.
    fn barrier(&mut self, layout: Layout) -> Outcome<S> {
        let generation = self.publish(layout);
        let roster = &self.handle.me.core.roster;
        // One pass is enough: whoever is once seen parked cannot unpark without absorbing.
        for seat in 0..roster.seats() {
            self.persist(|_| {
                Ok(roster
                    .laggard(seat, generation)
                    .map_or(Ok(()), |pid| Err(Blocked { pid: Some(pid) })))
            })?;
        }
        Ok(())
    }

    fn rehash(&mut self, size: Frames) -> Outcome<S> {
        let me = &self.handle.me;
        let slice = |_: &mut Self| {
            let active = me.enter();
            let step = || table::step_towards(&active, size.buckets(), LOCK_WAIT);
            // Only a first step that is blocked counts towards the timeout. A later one ends the slice.
            Ok(step().map(|moved| {
                moved && (1..SLICE_FRAMES * 8).try_fold(true, |_, _| step()).unwrap_or(true)
            }))
        };
        while self.persist(slice)? {
            self.advance(0)?;
        }
        Ok(())
    }
}
