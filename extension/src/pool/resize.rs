//! A resize of PostgreSQL's pool: the core's protocol, run once for each doubling or halving (rule 6).

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use elasticbuf_core::ipc::{Roster, Turn};
use elasticbuf_core::jobs::{Failure, PageCounts};
use elasticbuf_core::resize::{
    Blocked, Driver, Layout, Phase, PhaseStatus, Reach, Resizable, ResizeGoal, Slice,
};
use elasticbuf_core::shmem::{GrowCheck, MemoryError};
use elasticbuf_core::sizing::MemoryLimits;

use super::{Pool, drain, participant};
use crate::postgres::worker::Worker;
use crate::postgres::{Buffer, Clock, State, process};
use crate::size::Size;

/// What becomes of the steps that a resize has finished when a later one fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Undo,
    Keep,
}

/// Hears how far the whole resize has got. An error stops it.
type Observer<'a> = &'a mut dyn FnMut(PhaseStatus, PageCounts) -> Result<(), Failure>;

/// One resize, which only the resizer makes (rule 3).
pub struct Resize<'a> {
    pub pool: &'a Pool,
    pub worker: Worker,
    pub clock: Clock,
    pub grow_check: GrowCheck,
    /// As the grow check's, and with the limit file.
    pub limits: MemoryLimits,
    pub target: Size,
    pub timeout: Duration,
    pub on_failure: OnFailure,
    /// Whether memory is short, so that nothing may delay giving it back.
    pub is_urgent: bool,
}

/// A resize that is under way.
pub(super) struct Resizing<'a> {
    pub plan: &'a Resize<'a>,
    pub pages: PageCounts,
    observer: Observer<'a>,
    old: Size,
    bytes_done: u64,
    is_undoing: bool,
}

impl Resize<'_> {
    pub fn run(&self, observer: Observer) -> Result<PageCounts, Failure> {
        let before = self.pool.layout();
        if self.target > before.live {
            self.pool.memory.check_room(self.target, &self.grow_check)?;
        }
        let resizing = Resizing {
            plan: self,
            pages: PageCounts::default(),
            observer: &mut |status, pages| observer(status, pages),
            old: before.live,
            bytes_done: 0,
            is_undoing: false,
        };
        let mut driver = Driver::new(resizing, self.timeout);
        let result = participant::with_registration(|registration| {
            let turn = registration.take_turn(|slot| _ = driver.subject.reclaim(slot)).ok()?;
            self.aim_clock(before.allocatable.min(self.target));
            let result = step_to(self.target, &mut driver, &turn);
            let reached = self.pool.layout().live;
            if result.is_err() && self.on_failure == OnFailure::Undo && self.may_return(before.live)
            {
                driver.subject.is_undoing = true;
                _ = step_to(before.live, &mut driver, &turn);
            }
            self.aim_clock(before.allocatable.min(reached).min(self.pool.layout().allocatable));
            Some(result)
        });
        let is_outside = || Failure::Other("the resizer has no place in the roster".to_owned());
        result.flatten().ok_or_else(is_outside)?.map(|()| driver.subject.pages)
    }

    fn may_return(&self, old: Size) -> bool {
        let (live, grow_check) = (self.pool.layout().live, self.grow_check.for_undoing());
        old < live || old > live && self.pool.memory.check_room(old, &grow_check).is_ok()
    }

    /// Has the next pages go into the free buffers that reach up to `boundary` or begin there, or else to
    /// the front, which the shrink keeps. The extra laps have the background writer start afresh.
    pub(super) fn aim_clock(&self, boundary: Size) {
        let layout = self.pool.layout();
        let is_free = |buffer: &Buffer| buffer.state() == State::FREE;
        let free = self.pool.buffers(Size(0), boundary).rev().take_while(is_free).count();
        let first_free = Some(boundary.0 - free as u32).filter(|&it| it < layout.allocatable.0);
        let laps = self.pool.memory.ceiling.0.div_ceil(layout.allocatable.0.min(self.target.0)) + 1;
        self.clock.advance_to(first_free.filter(|&it| it < self.target.0).unwrap_or(0), laps);
    }
}

fn step_to(target: Size, driver: &mut Driver<Resizing>, turn: &Turn) -> Result<(), Failure> {
    let pool = driver.subject.plan.pool;
    loop {
        let next = next_size(pool.layout().live, target);
        driver.run(turn, |_| Ok(ResizeGoal::upfront(next.bytes())))?;
        if next == target {
            return Ok(());
        }
    }
}

/// No more than half of the buffers that any process believes in are retired.
pub(super) fn next_size(size: Size, target: Size) -> Size {
    target.clamp(Size(size.0.div_ceil(2)), Size(size.0.saturating_mul(2)))
}

impl Resizable for Resizing<'_> {
    type Error = Failure;
    /// The lookup table leads each process to the buffers that others have filled.
    const REACH: Reach = Reach::SharedLinks;

    fn roster(&self) -> &Roster {
        &self.plan.pool.memory.roster
    }

    fn reclaim(&self, slot: usize) -> bool {
        let has_died = |pid| !process::may_be_child_of_postmaster(pid);
        self.plan.pool.memory.roster.inherit_if(slot, has_died).is_some()
    }

    fn timed_out(blocked: Blocked) -> Failure {
        Failure::TimedOut(match blocked.pid {
            Some(pid) => format!("timed out waiting for process {pid} to take up the new size"),
            None => "timed out waiting for pinned buffers".to_owned(),
        })
    }

    fn grow(&self, Slice { part, whole }: Slice) -> Result<(), MemoryError> {
        let memory = self.plan.pool.memory;
        if memory.is_backed_up_front {
            let growth = memory.growth([whole.start, part.start, whole.end]);
            self.plan.grow_check.allocate(growth, || memory.segment.grow(part.start, part.end))
        } else if part.start == whole.start {
            memory.segment.set_len(whole.end)
        } else {
            Ok(())
        }
    }

    fn release(&self, slice: Range<u64>) {
        self.plan.pool.memory.segment.release(slice.end, slice.start);
    }

    fn truncate(&self, size: u64) -> Result<(), MemoryError> {
        self.plan.pool.memory.segment.set_len(size)
    }

    /// Shows the steps as one resize.
    fn observe(&mut self, step: PhaseStatus) -> Result<(), Failure> {
        let [old, live, target] =
            [self.old, self.plan.pool.layout().live, self.plan.target].map(Size::bytes);
        let moves_on = matches!(step.phase, Phase::Allocating | Phase::Writing);
        let reached = live.abs_diff(old) + if moves_on { step.bytes_done } else { 0 };
        let bytes_total = target.abs_diff(old);
        self.bytes_done = self.bytes_done.max(reached).min(bytes_total);
        let whole = PhaseStatus { bytes_done: self.bytes_done, bytes_total, ..step };
        (self.observer)(whole, self.pages).or_else(|stop| self.is_undoing.then_some(()).ok_or(stop))
    }

    /// This is the one place where buffers are restored. The protocol lets `allocatable` rise only over
    /// what every process has mapped, and so counts in its `NBuffers` (rule 1).
    fn published(&self, before: Layout, now: Layout) {
        let [before, now] = [before, now].map(|layout| layout.map(Size::from_bytes));
        let pool = self.plan.pool;
        pool.buffers(before.allocatable, now.allocatable).for_each(Buffer::restore);
        pool.memory.huge_until.fetch_min(now.allocatable.0, Relaxed);
        pool.main_segment.show_size_of_pages(now.size);
    }

    fn drain(driver: &mut Driver<Self>, size: u64) -> Result<(), Failure> {
        drain::drain(driver, Size::from_bytes(size))
    }

    fn restore(driver: &mut Driver<Self>, size: u64) -> Result<(), Failure> {
        let (Resize { pool, grow_check, .. }, size) = (driver.subject.plan, Size::from_bytes(size));
        // Memory that is taken up front is not given back before the shrink has happened.
        if size > pool.layout().allocatable && !pool.memory.is_backed_up_front {
            pool.memory.check_room(size, &grow_check.for_undoing())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_at_most_doubles_or_halves() {
        let steps = |from, to| {
            let next = |&size: &Size| (size != Size(to)).then(|| next_size(size, Size(to)));
            Vec::from_iter(std::iter::successors(Some(Size(from)), next).map(|size| size.0))
        };
        assert_eq!(steps(101, 20), [101, 51, 26, 20]);
        assert_eq!(steps(20, 101), [20, 40, 80, 101]);
    }
}
