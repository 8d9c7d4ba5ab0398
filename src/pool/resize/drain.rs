//! Emptying the tail of the pool, and giving its memory back as it empties.
//!
//! A shrink is most needed when memory is short, and the kernel then makes whoever takes more of it
//! sleep: the resizer if it fills the page cache, and any participant that the resizer waits for. So
//! there are three passes over the tail, with the cheapest work first. Nothing here takes memory in
//! proportion to the pool.

use std::ops::Range;
use std::time::Duration;

use super::losers::LoserWriter;
use super::{LOCK_WAIT, PageCounts, PoolResize, ResizeError, Result, slices, tail};
use crate::ipc::{LockMode, MutexGuard};
use crate::pool::cutoff::Ranking;
use crate::pool::geometry::{FrameId, Frames};
use crate::pool::guard::Pin;
use crate::pool::handle::Handle;
use crate::pool::page::PageId;
use crate::pool::participant::Active;
use crate::pool::replacement;
use crate::pool::store::PageStore;
use crate::pool::table::{self, Partition};
use crate::pool::writeback::WriteFn;
use crate::resize::{Blocked, Driver, Phase};

/// A victim is passed over if someone holds its partition lock.
const CLOCK_TRIES: u32 = 4;

/// The most that a pass does for one frame. It skips a frame that needs more.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    /// Evicts clean losers, and moves winners into their frames.
    Copy,
    /// Also writes dirty losers.
    Write,
    /// Also waits for whoever holds the frame.
    Wait,
}

/// Done, or not possible just now.
type Attempt<S> = Result<std::result::Result<(), Blocked>, S>;

pub fn drain<S: PageStore>(
    driver: &mut Driver<PoolResize<'_, S>>,
    target: Frames,
) -> Result<(), S> {
    let (handle, counts) = (driver.subject.handle, driver.subject.counts);
    let mut end = handle.me.core.layout().live;
    let (mut ranking, mut dirty_losers) = Ranking::new(driver, end, target)?;
    let writes = &handle.me.control().loser_writes;
    writes.reset();
    for effort in [Effort::Copy, Effort::Write, Effort::Wait] {
        let memory = &handle.me.core.memory;
        let is_short = end > target && !memory.has_room_to_cache(dirty_losers);
        let in_swap = memory.may_be_in_swap();
        let mut pass = Pass {
            handle,
            counts,
            ranking,
            effort,
            is_short,
            in_swap,
            next_vacancy: FrameId(0),
            passed_a_loser: false,
        };
        // While memory is short, the kernel may put a helper to sleep in the middle of a write.
        let wants_help = effort == Effort::Write && dirty_losers.0 > 0 && !is_short;
        let _help = wants_help.then(|| writes.ask_for_help(ranking));
        end = pass.run(driver, end)?;
        if pass.packs_dirty_losers() && end > target {
            // A page's grade depends on its frame, and losers have moved.
            (ranking, dirty_losers) = Ranking::new(driver, end, target)?;
        }
    }
    Ok(())
}

/// One pass over the tail from the top, while a cursor rises from the bottom to find vacancies.
struct Pass<'a, S> {
    handle: &'a Handle<S>,
    counts: &'a PageCounts,
    ranking: Ranking,
    effort: Effort,
    /// Whether the limits have no room for the dirty losers in the kernel's page cache.
    is_short: bool,
    /// Whether any of the pool may be in swap.
    in_swap: bool,
    next_vacancy: FrameId,
    /// Whether the cursor has passed a loser that was busy, as one is while a helper writes it.
    passed_a_loser: bool,
}

impl<'a, S: PageStore> Pass<'a, S> {
    /// Memory goes back in whole huge pages, and one dirty loser would hold on to each. So when it is
    /// short they move down too, if need be within the tail, and every clean loser's memory goes back
    /// before anything is written.
    fn packs_dirty_losers(&self) -> bool {
        self.is_short && self.effort == Effort::Copy
    }

    /// Whether a winner that finds no loser's frame is left to the next pass, which will find more.
    fn defers_moves(&self) -> bool {
        self.effort == Effort::Copy || self.effort == Effort::Write && self.passed_a_loser
    }

    /// Works through the tail below `end`, and returns the size beyond which all frames are now retired.
    fn run(&mut self, driver: &mut Driver<PoolResize<'_, S>>, end: Frames) -> Result<Frames, S> {
        let target = self.ranking.target;
        if self.effort == Effort::Wait && end == target {
            return Ok(end);
        }
        let phase = if self.effort == Effort::Write { Phase::Writing } else { Phase::Moving };
        driver.phase(phase, end.bytes() - target.bytes(), |driver| {
            let mut occupied = target;
            for slice in slices(target.0..end.0).rev() {
                self.prepare(slice.clone())?;
                for frame in slice.clone().rev().map(FrameId) {
                    if self.effort == Effort::Wait {
                        driver.retry(|_| self.retire(frame))?;
                    } else if self.retire(frame)?.is_err() {
                        occupied = occupied.max(Frames(frame.0 + 1));
                    }
                }
                self.count_loser_writes();
                tail::release_retired(&self.handle.me.enter(), slice.clone());
                driver.advance(Frames(slice.len() as u32).bytes())?;
            }
            Ok(occupied)
        })
    }

    /// Starts fetching the buckets of a slice's pages, and writes its dirty losers in sorted runs.
    fn prepare(&self, slice: Range<u32>) -> Result<(), S> {
        let active = self.handle.me.enter();
        let pages = slice.clone().filter_map(|frame| active.descriptor(FrameId(frame)).page());
        pages.for_each(|id| table::expect(&active, id));
        if self.effort == Effort::Copy {
            return Ok(());
        }
        self.write_runs_around(&self.loser_writer().dirty_losers(&active, slice))
    }

    fn loser_writer(&self) -> LoserWriter<'a, S> {
        LoserWriter { handle: self.handle, ranking: self.ranking, write: self.write_fn() }
    }

    fn write_runs_around(&self, losers: &[PageId]) -> Result<(), S> {
        let writer = self.loser_writer();
        let mut copies: MutexGuard<_> = self.handle.me.core.shrink_copies.lock();
        let outcome =
            losers.iter().try_for_each(|&id| writer.write_run_around(id, &mut copies[..]));
        self.count_loser_writes();
        outcome.map_err(ResizeError::Store)
    }

    /// The helpers' writes count too.
    fn count_loser_writes(&self) {
        let written = self.handle.me.control().loser_writes.take_count();
        self.counts.written.update(|count| count + written);
    }

    fn write_fn(&self) -> WriteFn<S> {
        if self.is_short { S::write_uncached } else { S::write }
    }

    /// Moves or evicts whatever is in a frame of the tail, and takes the frame out of use.
    fn retire(&mut self, frame: FrameId) -> Attempt<S> {
        let active = self.handle.me.enter();
        let descriptor = active.descriptor(frame);
        if descriptor.io().is_retired() {
            return Ok(Ok(()));
        }
        let wins = descriptor.page().is_some() && !self.ranking.loses(frame, descriptor);
        let moves = wins || self.packs_dirty_losers() && descriptor.io().is_dirty();
        // The destination comes first: freeing it may take a write, which a warm page must not wait for.
        let destination = if moves { self.vacancy(&active, frame)? } else { None };
        if moves && destination.is_none() && self.defers_moves() {
            return Ok(Err(Blocked { pid: None }));
        }
        let source = self.pin_idle(&active, frame);
        let emptied = match (&source, destination) {
            (Err(blocked), None) => Err(*blocked),
            (Ok(source), None) => self.evict(&active, source)?,
            (source, Some(mut destination)) => {
                let moved = source.as_ref().map_err(|&blocked| blocked);
                let moved =
                    moved.and_then(|source| self.relocate(&active, source, &mut destination));
                if destination.descriptor().page().is_none() {
                    self.next_vacancy = self.next_vacancy.min(destination.frame());
                } else if wins && self.ranking.target.contains(destination.frame()) {
                    // Past a poolful, each page that moves displaces one that moved earlier.
                    self.counts.moved.update(|count| (count + 1).min(self.ranking.target.0.into()));
                }
                moved
            }
        };
        // Still under the frame's lock.
        Ok(emptied.map(|()| descriptor.retire()))
    }

    fn relocate(
        &self,
        active: &Active<'a>,
        source: &Pin<'a>,
        destination: &mut Pin<'a>,
    ) -> std::result::Result<(), Blocked> {
        let Some(id) = source.descriptor().page() else { return Ok(()) };
        destination.page_mut().copy_from_slice(&source.page()[..]);
        self.partition(active, id)?.relocate(id, source, destination);
        Ok(())
    }

    /// A free frame below `source`, ready to be overwritten: a loser's, or the clock's choice if the
    /// load has taken all of those. With `None`, all are in use.
    fn vacancy(&mut self, active: &Active<'a>, source: FrameId) -> Result<Option<Pin<'a>>, S> {
        let mut clock_tries = 0..CLOCK_TRIES;
        while let Some(pin) = self.next_loser(active, source)?.or_else(|| {
            let may_try = !self.defers_moves() && clock_tries.next().is_some();
            may_try.then(|| replacement::take_victim(active, false))?
        }) {
            if self.evict(active, &pin)?.is_ok() {
                if self.in_swap {
                    tail::forget_swapped_page(active, &pin)?;
                }
                return Ok(Some(pin));
            }
        }
        Ok(None)
    }

    fn next_loser(&mut self, active: &Active<'a>, source: FrameId) -> Result<Option<Pin<'a>>, S> {
        let end = if self.packs_dirty_losers() { source } else { FrameId(self.ranking.target.0) };
        while self.next_vacancy < end {
            let frame = self.next_vacancy;
            self.next_vacancy.0 += 1;
            if let Some(pin) = self.pin_loser(active, frame)? {
                return Ok(Some(pin));
            }
            self.passed_a_loser |= self.ranking.loses(frame, active.descriptor(frame));
        }
        Ok(None)
    }

    /// Pins a frame if it is free or holds a loser, which is first written if need be.
    fn pin_loser(&self, active: &Active<'a>, frame: FrameId) -> Result<Option<Pin<'a>>, S> {
        let descriptor = active.descriptor(frame);
        let is_usable = || {
            let io = descriptor.io();
            let loses = descriptor.page().is_none() || self.ranking.loses(frame, descriptor);
            loses && io.is_claimable() && (self.effort != Effort::Copy || !io.is_dirty())
        };
        if !is_usable() {
            return Ok(None);
        }
        if let Some(id) = descriptor.page().filter(|_| descriptor.io().is_dirty()) {
            if self.effort == Effort::Copy {
                return Ok(None);
            }
            self.write_runs_around(&[id])?;
        }
        Ok(Pin::try_new(active, frame, LockMode::Exclusive).filter(|_| is_usable()))
    }

    fn evict(&self, active: &Active<'a>, pin: &Pin<'a>) -> Attempt<S> {
        let Some(id) = pin.descriptor().page() else { return Ok(Ok(())) };
        if self.effort == Effort::Copy && pin.descriptor().io().is_dirty() {
            return Ok(Err(Blocked { pid: None }));
        }
        if self.handle.write_victim(pin, id, self.write_fn()).map_err(ResizeError::Store)? {
            self.counts.written.update(|count| count + 1);
        }
        Ok(self.partition(active, id).map(|partition| {
            partition.remove(id, pin);
            active.0.slot().evictions.add(1);
            self.counts.evicted.update(|count| count + 1);
        }))
    }

    fn partition<'b>(
        &self,
        active: &'b Active<'a>,
        id: PageId,
    ) -> std::result::Result<Partition<'b>, Blocked> {
        let patience = if self.effort == Effort::Wait { LOCK_WAIT } else { Duration::ZERO };
        Partition::of_within(active, id, patience)
    }

    /// Pins a frame exclusively, with no write in flight. While this waits the frame is closed to new
    /// readers, which is how a page that is never free of them, such as an index root, gets moved.
    fn pin_idle(
        &self,
        active: &Active<'a>,
        frame: FrameId,
    ) -> std::result::Result<Pin<'a>, Blocked> {
        let core = &active.0.core;
        let pin = match Pin::try_new(active, frame, LockMode::Exclusive) {
            Some(pin) => pin,
            None if self.effort != Effort::Wait => return Err(Blocked { pid: None }),
            None => Pin::wait(active, frame, LockMode::Exclusive, LOCK_WAIT).ok_or_else(|| {
                Blocked { pid: core.holders_of(frame).find_map(|slot| core.roster.pid(slot)) }
            })?,
        };
        match pin.descriptor().io().writer() {
            Some(slot) => Err(Blocked { pid: core.roster.pid(slot) }),
            None => Ok(pin),
        }
    }
}
