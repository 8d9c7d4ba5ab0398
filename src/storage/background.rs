//! The background duties, each as a step that says how long to sleep.
//!
//! A duty with nothing to do sleeps until its latch is set by whoever makes work for it.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use super::wal::{BACKLOG, Lsn};
use super::{Engine, Session};
use crate::error::Result;
use crate::runtime::SlotId;

/// How long a commit that did not wait for the disk may stay undurable, besides the flush itself.
const LAZY_COMMIT_DELAY: Duration = Duration::from_millis(100);
/// The least time between two rounds of vacuum.
const VACUUM_NAP: Duration = Duration::from_millis(100);
const CLEAN_AHEAD_PAGES: usize = 256;
const WRITER_NAP: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Checkpointer,
    Writer,
    WalWriter,
    Vacuum,
}

#[derive(Default)]
pub struct Duties {
    /// For each duty, one more than the slot of the process that does it.
    slots: [AtomicU32; 4],
    /// Vacuum sleeps until a table is due.
    vacuum_awaits_garbage: AtomicBool,
    /// Vacuum sleeps until some transaction ends, because a snapshot or lock is in its way.
    vacuum_awaits_ending: AtomicBool,
}

/// What one process remembers between steps.
#[derive(Default)]
pub struct Schedule {
    /// A checkpoint's redo point, and when WAL after it was first seen.
    pub uncovered_since: Cell<Option<(Lsn, Instant)>>,
    lazy_flush_at: Cell<Option<Instant>>,
    next_vacuum_at: Cell<Option<Instant>>,
    /// The pool's count when the background writer was last told.
    pub dirty_evictions: Cell<u64>,
}

#[cfg(test)]
impl Schedule {
    pub fn skip_vacuum_nap(&self) {
        self.next_vacuum_at.set(None);
    }
}

impl Engine {
    pub(super) fn wake(&self, duty: Duty) {
        if let Some(slot) = self.duties.slots[duty as usize].load(SeqCst).checked_sub(1) {
            self.processes.slot(SlotId(slot)).latch.set();
        }
    }

    fn wake_vacuum_if(&self, awaited: &AtomicBool) {
        if awaited.load(SeqCst) && awaited.swap(false, SeqCst) {
            self.wake(Duty::Vacuum);
        }
    }

    pub(super) fn announce_garbage(&self) {
        self.wake_vacuum_if(&self.duties.vacuum_awaits_garbage);
    }

    pub(super) fn unblock_vacuum(&self) {
        self.wake_vacuum_if(&self.duties.vacuum_awaits_ending);
    }
}

fn time_until(moment: Instant) -> Option<Duration> {
    moment.checked_duration_since(Instant::now())
}

impl Session {
    /// Does what there is to do. The caller then sleeps on its latch for the time returned, or
    /// with `None` until the latch is set.
    pub fn background_step(&self, duty: Duty) -> Result<Option<Duration>> {
        // Before looking for work, so that any which comes later sets the latch.
        self.engine.duties.slots[duty as usize].store(self.slot.0 + 1, SeqCst);
        match duty {
            Duty::Checkpointer => self.checkpointer_step(),
            Duty::Writer => {
                Ok((self.pool.clean_ahead(CLEAN_AHEAD_PAGES)? > 0).then_some(WRITER_NAP))
            }
            Duty::WalWriter => self.wal_writer_step(),
            Duty::Vacuum => self.vacuum_step(),
        }
    }

    fn wal_writer_step(&self) -> Result<Option<Duration>> {
        let (wal, flush_at) = (&self.engine.wal, &self.schedule.lazy_flush_at);
        if flush_at.get().is_none() && wal.lazy_commit().load(SeqCst) {
            flush_at.set(Some(Instant::now() + LAZY_COMMIT_DELAY));
        }
        let due = flush_at.get().is_some_and(|moment| time_until(moment).is_none());
        if due {
            // Whoever found the flag set has inserted their record before this.
            wal.lazy_commit().store(false, SeqCst);
            flush_at.set(None);
        }
        if due || wal.flushed().0 + BACKLOG / 2 < wal.inserted().0 {
            self.store().flush_wal(wal.inserted());
        }
        self.engine.prepare_segment()?;
        Ok(flush_at.get().map(|moment| time_until(moment).unwrap_or_default()))
    }

    fn vacuum_step(&self) -> Result<Option<Duration>> {
        if let Some(rest) = self.schedule.next_vacuum_at.get().and_then(time_until) {
            return Ok(Some(rest));
        }
        // Each flag goes up before the look that decides to sleep on it.
        let (engine, duties) = (&*self.engine, &*self.engine.duties);
        duties.vacuum_awaits_garbage.store(true, SeqCst);
        let due: Vec<_> =
            engine.files.iter().filter(|(_, state)| state.is_due_for_vacuum()).collect();
        duties.vacuum_awaits_ending.store(!due.is_empty(), SeqCst);
        if due.is_empty() {
            return Ok(None);
        }
        let horizon = engine.running.horizon();
        let (mut worked, mut failure) = (false, None);
        for (file, state) in due {
            if horizon.0 > state.vacuumed_to.load(SeqCst) {
                // One damaged table must not keep the others from being vacuumed.
                match self.vacuum_politely(file) {
                    Ok(started) => worked |= started,
                    Err(error) => failure = Some(error),
                }
            }
        }
        self.schedule.next_vacuum_at.set(Some(Instant::now() + VACUUM_NAP));
        failure.map_or(Ok(worked.then_some(VACUUM_NAP)), Err)
    }
}
