//! Carries out the steps of the protocol, in slices, with every wait timed.

use std::fmt::Display;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use super::layout::Layout;
use super::phase::Phase;
use super::protocol::{Protocol, Reach, ResizeGoal, ResizeStep};
use crate::ipc::{Generation, Roster, Turn};
use crate::shmem::MemoryError;

/// Freeing much more in one call stalls every other process's `fork` and `exit`.
pub const SLICE_BYTES: u64 = 8 << 20;

/// The bounds on the sleep between looks at something that is in the way.
const SHORTEST_BACKOFF: Duration = Duration::from_micros(50);
const LONGEST_BACKOFF: Duration = Duration::from_millis(20);

/// Whoever made a resize time out may be in the way of undoing it too.
const UNDO_TIMEOUT: Duration = Duration::from_secs(2);

/// Someone is in the way of an operation that may not wait for long.
#[derive(Clone, Copy, Debug)]
pub struct Blocked {
    pub pid: Option<u32>,
}

/// Where a resize has got to within its present phase.
#[derive(Clone, Copy, Debug)]
pub struct PhaseStatus {
    pub phase: Phase,
    pub bytes_done: u64,
    pub bytes_total: u64,
    pub waiting_for: Option<u32>,
}

/// The next part of a grow.
pub struct Slice {
    pub part: Range<u64>,
    pub whole: Range<u64>,
}

/// Shared memory that a [`Driver`] can resize. The methods with a default are the pool's: plain
/// memory has no pins, and no contents to rearrange.
pub trait Resizable: Sized {
    type Error: Display + From<MemoryError>;
    const REACH: Reach;

    fn roster(&self) -> &Roster;

    /// Frees a slot if its process has died, and returns whether it did.
    fn reclaim(&self, slot: usize) -> bool;

    fn timed_out(blocked: Blocked) -> Self::Error;

    /// Backs one slice, if the limits have room for all that is left of the grow.
    fn grow(&self, slice: Slice) -> Result<(), MemoryError>;

    /// Gives back the memory of one slice, ahead of `truncate`.
    fn release(&self, slice: Range<u64>);

    /// Cuts the segments off at a size, and zeroes what rounding leaves beyond it.
    fn truncate(&self, size: u64) -> Result<(), MemoryError>;

    /// Hears of progress. An error cancels the resize, if that is still possible.
    fn observe(&mut self, status: PhaseStatus) -> Result<(), Self::Error>;

    /// How many participants may hold pins at once at this size.
    fn permits(&self, _size: u64) -> u32 {
        <Layout>::UNLIMITED
    }

    fn published(&self, _before: Layout, _now: Layout) {}

    /// See [`ResizeStep::Drain`].
    fn drain(_driver: &mut Driver<Self>, _size: u64) -> Result<(), Self::Error> {
        Ok(())
    }

    /// See [`ResizeStep::Restore`].
    fn restore(_driver: &mut Driver<Self>, _size: u64) -> Result<(), Self::Error> {
        Ok(())
    }

    /// See [`ResizeStep::Rehash`].
    fn rehash(_driver: &mut Driver<Self>, _size: u64) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// One resize.
pub struct Driver<R> {
    pub subject: R,
    /// The size up to which the segments have been allocated.
    allocated: u64,
    timeout: Duration,
    cancellable: bool,
    status: PhaseStatus,
}

impl<R: Resizable> Driver<R> {
    /// The resize gives up if it gets no further for `timeout`.
    pub fn new(subject: R, timeout: Duration) -> Self {
        let allocated = latest_layout(subject.roster()).live;
        let status =
            PhaseStatus { phase: Phase::Barrier, bytes_done: 0, bytes_total: 0, waiting_for: None };
        Self { subject, allocated, timeout, cancellable: true, status }
    }

    /// Resizes to the goal, which is chosen from the layout in force, or fails and leaves the old size.
    pub fn run(
        &mut self,
        turn: &Turn<'_>,
        goal: impl FnOnce(Layout) -> Result<ResizeGoal, R::Error>,
    ) -> Result<(), R::Error> {
        if turn.begin_work() {
            self.follow(Protocol::recovery(latest_layout(self.subject.roster())))?;
        }
        let old = latest_layout(self.subject.roster());
        let result = goal(old).and_then(|goal| {
            self.follow(Protocol::new(old, goal, |size| self.subject.permits(size), R::REACH))
        });
        turn.finish_work();
        result
    }

    fn follow(&mut self, mut protocol: Protocol) -> Result<(), R::Error> {
        let mut result = Ok(());
        while let Some((step, tentative)) = protocol.advance() {
            self.cancellable = tentative;
            match self.perform(step) {
                Ok(()) => {}
                Err(error) if tentative => {
                    result = Err(error);
                    self.timeout = self.timeout.min(UNDO_TIMEOUT);
                    protocol.fail();
                }
                // A table or file of the wrong size, or frames that stay retired, are wasteful but
                // safe. The next resize, even to the same size, puts them right.
                Err(error) => tracing::warn!("could not tidy up after the resize: {error}"),
            }
        }
        result
    }

    fn perform(&mut self, step: ResizeStep) -> Result<(), R::Error> {
        match step {
            ResizeStep::Allocate(size) => self.allocate(size)?,
            ResizeStep::Barrier(layout) => self.barrier(layout)?,
            ResizeStep::Publish(layout) => _ = self.publish(layout),
            ResizeStep::Rehash(size) => R::rehash(self, size)?,
            ResizeStep::Drain(size) => R::drain(self, size)?,
            ResizeStep::Restore(layout) => {
                R::restore(self, layout.allocatable)?;
                self.publish(layout);
            }
            ResizeStep::Release(size) => self.release(size)?,
        }
        Ok(())
    }

    /// Does `work` as one phase, which is reported as it begins and logged as it ends.
    pub fn phase<T>(
        &mut self,
        phase: Phase,
        bytes_total: u64,
        work: impl FnOnce(&mut Self) -> Result<T, R::Error>,
    ) -> Result<T, R::Error> {
        let _span = tracing::info_span!("phase", name = phase.name()).entered();
        let started = Instant::now();
        self.status = PhaseStatus { phase, bytes_done: 0, bytes_total, waiting_for: None };
        let result = self.advance(0).and_then(|()| work(self));
        tracing::debug!(elapsed = ?started.elapsed(), bytes = self.status.bytes_done, "phase ended");
        result
    }

    /// Reports that `bytes` more are done. This is where a resize is cancelled.
    pub fn advance(&mut self, bytes: u64) -> Result<(), R::Error> {
        self.status.bytes_done += bytes;
        self.report(None)
    }

    fn report(&mut self, waiting_for: Option<u32>) -> Result<(), R::Error> {
        let verdict = self.subject.observe(PhaseStatus { waiting_for, ..self.status });
        if self.cancellable { verdict } else { Ok(()) }
    }

    /// Repeats `attempt` until nobody is in its way, backing off, or until the timeout.
    pub fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&mut R) -> Result<Result<T, Blocked>, R::Error>,
    ) -> Result<T, R::Error> {
        let (mut since, mut culprit) = (None, None);
        loop {
            match attempt(&mut self.subject)? {
                Ok(value) => return Ok(value),
                Err(Blocked { pid: Some(pid) }) if self.reclaim_from(pid) => continue,
                Err(Blocked { pid }) => culprit = pid.or(culprit),
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited >= self.timeout {
                return Err(R::timed_out(Blocked { pid: culprit }));
            }
            self.report(culprit)?;
            thread::sleep((waited / 4).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF));
        }
    }

    fn reclaim_from(&self, pid: u32) -> bool {
        let roster = self.subject.roster();
        roster.used_slots().any(|slot| roster.pid(slot) == Some(pid) && self.subject.reclaim(slot))
    }

    fn allocate(&mut self, size: u64) -> Result<(), R::Error> {
        let start = self.allocated;
        self.phase(Phase::Allocating, size - start, |this| {
            while this.allocated < size {
                let (from, to) = (this.allocated, size.min(this.allocated + SLICE_BYTES));
                this.subject.grow(Slice { part: from..to, whole: start..size })?;
                this.allocated = to;
                this.advance(to - from)?;
            }
            Ok(())
        })
    }

    fn release(&mut self, size: u64) -> Result<(), R::Error> {
        self.phase(Phase::Releasing, self.allocated - size, |this| {
            while this.allocated > size {
                let (from, to) =
                    (this.allocated, size.max(this.allocated.saturating_sub(SLICE_BYTES)));
                this.subject.release(to..from);
                this.allocated = to;
                this.advance(from - to)?;
            }
            // Even with nothing to release, because a failed slice may have grown some segments.
            Ok(this.subject.truncate(size)?)
        })
    }

    fn publish(&self, layout: Layout) -> Generation {
        let roster = self.subject.roster();
        let before = latest_layout(roster);
        let generation = roster.publish(layout.into());
        self.subject.published(before, layout);
        generation
    }

    /// Participants do not wake the resizer, which would cost each of them a fence whenever it
    /// parks. It looks again after a short sleep instead.
    fn barrier(&mut self, layout: Layout) -> Result<(), R::Error> {
        self.phase(Phase::Barrier, 0, |this| {
            let generation = this.publish(layout);
            // One pass is enough: whoever is once seen parked cannot unpark without absorbing.
            this.subject.roster().used_slots().try_for_each(|slot| {
                this.retry(|subject| {
                    let pid = subject.roster().laggard(slot, generation);
                    Ok(if pid.is_some() { Err(Blocked { pid }) } else { Ok(()) })
                })
            })
        })
    }
}

fn latest_layout(roster: &Roster) -> Layout {
    roster.latest().1.into()
}
