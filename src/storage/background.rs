//! What the background processes do, each as a step that says how long to sleep afterwards.

use std::time::{Duration, Instant};

use super::buffers::BufferManager;
use super::checkpoint::Checkpoints;
use super::files::FileTable;
use super::position::Lsn;
use super::txn::ProcArray;
use super::vacuum::Vacuum;
use super::wakeups::Wakeups;
use super::wal::{BACKLOG, Wal};
use crate::error::Result;
use crate::runtime::Latch;

/// A paced checkpoint aims to end when this share of the time or WAL to the next one is used.
const COMPLETION_TARGET: f64 = 0.7;
const CHECKPOINT_NAP: Duration = Duration::from_millis(50);
/// A paced checkpoint hurries once no WAL has been written for this long.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// How long an asynchronous commit may wait for its flush to begin.
const ASYNC_COMMIT_DELAY: Duration = Duration::from_millis(100);
/// The least time between two rounds of vacuum.
const VACUUM_NAP: Duration = Duration::from_millis(100);
const CLEAN_AHEAD_PAGES: usize = 256;
const WRITER_NAP: Duration = Duration::from_millis(2);

/// The work of one background process, with what it remembers between steps.
pub enum BackgroundTask<'a> {
    Checkpointer(Checkpointer<'a>),
    Writer(&'a BufferManager),
    WalWriter(WalWriter<'a>),
    Vacuum(Autovacuum<'a>),
}

impl BackgroundTask<'_> {
    /// Does what there is to do. The caller then sleeps on its latch for the time returned, or
    /// with `None` until the latch is set.
    pub fn step(&mut self) -> Result<Option<Duration>> {
        match self {
            Self::Checkpointer(checkpointer) => checkpointer.step(),
            Self::Writer(buffers) if buffers.pool().help_shrink()? => Ok(Some(Duration::ZERO)),
            Self::Writer(buffers) => {
                Ok((buffers.pool().clean_ahead(CLEAN_AHEAD_PAGES)? > 0).then_some(WRITER_NAP))
            }
            Self::WalWriter(writer) => writer.step(),
            Self::Vacuum(autovacuum) => autovacuum.step(),
        }
    }
}

fn time_until(moment: Instant) -> Option<Duration> {
    moment.checked_duration_since(Instant::now())
}

/// Starts a checkpoint after `checkpoint_timeout` or enough WAL, and spreads out its writes.
pub struct Checkpointer<'a> {
    checkpoints: Checkpoints<'a>,
    latch: &'a Latch,
    /// The last checkpoint's redo point, and when WAL after it was first seen. The timeout counts
    /// from then, so that an idle server has no timer.
    timer: Option<(Lsn, Instant)>,
}

impl<'a> Checkpointer<'a> {
    pub(super) fn new(checkpoints: Checkpoints<'a>, latch: &'a Latch) -> Self {
        Self { checkpoints, latch, timer: None }
    }

    fn step(&mut self) -> Result<Option<Duration>> {
        let checkpoints = self.checkpoints;
        let (wal, tuning) = (checkpoints.buffers.wal(), checkpoints.tuning);
        let _running = checkpoints.state.lock();
        if wal.is_checkpoint_awaited() {
            wal.serve_checkpoint_requests(|| checkpoints.run(|_| {}))?;
        }
        checkpoints.sync_everything_if_requested()?;
        let last_redo = checkpoints.state.last_redo();
        let wal_bytes = wal.inserted().0 - last_redo.0;
        if wal_bytes == 0 {
            return Ok(None);
        }
        let since = self.timer.filter(|&(redo, _)| redo == last_redo);
        let since = since.map_or_else(Instant::now, |(_, since)| since);
        self.timer = Some((last_redo, since));
        let remaining = tuning.checkpoint_timeout().saturating_sub(since.elapsed());
        if wal_bytes <= tuning.checkpoint_distance() && !remaining.is_zero() {
            return Ok(Some(remaining));
        }
        let started = Instant::now();
        let mut pacing = true;
        checkpoints.run(|progress| pacing = pacing && self.pace(progress, started))?;
        self.timer = Some((wal.redo(), started));
        Ok(Some(Duration::ZERO))
    }

    /// Sleeps while the checkpoint is ahead of schedule. False once it should hurry.
    fn pace(&self, progress: f64, started: Instant) -> bool {
        let Checkpoints { state, buffers, tuning, .. } = self.checkpoints;
        let wal = buffers.wal();
        let mut last_write = (wal.inserted(), Instant::now());
        loop {
            let inserted = wal.inserted();
            let by_wal = (inserted.0 - wal.redo().0) as f64 / tuning.checkpoint_distance() as f64;
            let by_time =
                started.elapsed().as_secs_f64() / tuning.checkpoint_timeout().as_secs_f64();
            if by_wal.max(by_time) >= progress * COMPLETION_TARGET {
                return true;
            }
            if inserted != last_write.0 {
                last_write = (inserted, Instant::now());
            }
            let idle = last_write.1.elapsed() > IDLE_AFTER;
            let awaited = state.is_awaited() || wal.is_checkpoint_awaited();
            if idle || awaited || buffers.check_interrupts().is_err() {
                return false;
            }
            self.latch.wait(Some(CHECKPOINT_NAP));
        }
    }
}

/// Flushes asynchronous commits and any backlog of WAL, and prepares the next segment.
pub struct WalWriter<'a> {
    wal: &'a Wal,
    /// When the oldest unflushed asynchronous commit is due.
    flush_at: Option<Instant>,
}

impl<'a> WalWriter<'a> {
    pub(super) fn new(wal: &'a Wal) -> Self {
        Self { wal, flush_at: None }
    }

    fn step(&mut self) -> Result<Option<Duration>> {
        let wal = self.wal;
        if self.flush_at.is_none() && wal.has_async_commit() {
            self.flush_at = Some(Instant::now() + ASYNC_COMMIT_DELAY);
        }
        let due = self.flush_at.is_some_and(|moment| time_until(moment).is_none());
        if due {
            // A backend that found the flag set has inserted its record already, so the flush
            // below covers it.
            wal.clear_async_commit();
            self.flush_at = None;
        }
        if due || wal.flushed().0 + BACKLOG / 2 < wal.inserted().0 {
            wal.flush(wal.inserted());
        }
        wal.preallocate()?;
        Ok(self.flush_at.map(|moment| time_until(moment).unwrap_or_default()))
    }
}

/// Vacuums each table that has enough dead tuples.
pub struct Autovacuum<'a> {
    vacuum: Vacuum<'a>,
    files: &'a FileTable,
    proc_array: &'a ProcArray,
    wakeups: &'a Wakeups,
    next_round_at: Option<Instant>,
}

impl<'a> Autovacuum<'a> {
    pub(super) fn new(
        vacuum: Vacuum<'a>,
        files: &'a FileTable,
        proc_array: &'a ProcArray,
        wakeups: &'a Wakeups,
    ) -> Self {
        Self { vacuum, files, proc_array, wakeups, next_round_at: None }
    }

    fn step(&mut self) -> Result<Option<Duration>> {
        if let Some(rest) = self.next_round_at.and_then(time_until) {
            return Ok(Some(rest));
        }
        // Each wake-up is asked for before the look that decides to sleep, so none can be missed.
        self.wakeups.await_due_table();
        let due: Vec<_> =
            self.files.iter().filter(|(_, state)| state.is_due_for_vacuum()).collect();
        self.wakeups.await_transaction_end(!due.is_empty());
        if due.is_empty() {
            return Ok(None);
        }
        let horizon = self.proc_array.horizon();
        let (mut worked, mut failure) = (false, None);
        for (file, state) in due {
            if state.dead_tuples.could_shrink_at(horizon, self.files.blocks(file)) {
                // One damaged table must not keep the others from being vacuumed.
                match self.vacuum.run_if_unlocked(file) {
                    Ok(started) => worked |= started,
                    Err(error) => failure = Some(error),
                }
            }
        }
        self.next_round_at = Some(Instant::now() + VACUUM_NAP);
        failure.map_or(Ok(worked.then_some(VACUUM_NAP)), Err)
    }
}
