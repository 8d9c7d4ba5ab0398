//! Checkpoints: making the table files hold all that the WAL says up to some point, so that
//! recovery can start there and the segments before it can be used again.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use super::control::{self, Control, FileRecord};
use super::files::{FileState, name_of};
use super::wal::{Lsn, SEGMENT_SIZE};
use super::{Duty, Engine, Session};
use crate::error::Result;
use crate::ipc::Mutex;

/// A paced checkpoint aims to end when this share of the time or WAL to the next one is used.
const SPREAD: f64 = 0.7;
const NAP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Checkpoints {
    /// Held throughout a checkpoint, and taken only by one who holds no page.
    running: Mutex<()>,
    /// How many are waiting for `running`, so that its holder should hurry.
    impatient: AtomicU32,
    /// The redo point in the control file.
    completed: AtomicU64,
}

impl Checkpoints {
    pub fn resume(&self, redo: Lsn) {
        self.completed.store(redo.0, SeqCst);
    }

    /// No checkpoint is paced while `wait` runs.
    pub fn hurry<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.impatient.fetch_add(1, SeqCst);
        let result = wait();
        self.impatient.fetch_sub(1, SeqCst);
        result
    }
}

impl Engine {
    /// So much WAL starts a checkpoint. The other half of the allowance is for while it runs.
    pub(super) fn checkpoint_distance(&self) -> u64 {
        (self.max_wal_size() / 2).max(SEGMENT_SIZE)
    }
}

impl Session {
    /// Makes a checkpoint now, at full speed.
    pub fn request_checkpoint(&self) -> Result<()> {
        let checkpoints = &*self.engine.checkpoints;
        let running = checkpoints.hurry(|| checkpoints.running.lock());
        let result = self.checkpoint(|_| {});
        drop(running);
        // So that it calls off its timer.
        self.engine.wake(Duty::Checkpointer);
        result
    }

    /// Once every other session has ended, this leaves nothing to recover.
    pub fn shutdown_checkpoint(&self) -> Result<()> {
        self.request_checkpoint()
    }

    /// The timer runs only while there is WAL that no checkpoint covers.
    pub(super) fn checkpointer_step(&self) -> Result<Option<Duration>> {
        let engine = &*self.engine;
        let _running = engine.checkpoints.running.lock();
        self.sync_arrears()?;
        let completed = Lsn(engine.checkpoints.completed.load(SeqCst));
        let uncovered = engine.wal.inserted().0 - completed.0;
        if uncovered == 0 {
            return Ok(None);
        }
        let timer = &self.schedule.uncovered_since;
        let since = timer.get().filter(|&(redo, _)| redo == completed);
        let since = since.map_or_else(Instant::now, |(_, since)| since);
        timer.set(Some((completed, since)));
        let remaining = engine.checkpoint_timeout().saturating_sub(since.elapsed());
        if uncovered <= engine.checkpoint_distance() && !remaining.is_zero() {
            return Ok(Some(remaining));
        }
        let started = Instant::now();
        let mut pacing = true;
        self.checkpoint(|progress| pacing = pacing && self.pace(progress, started))?;
        timer.set(Some((engine.wal.redo(), started)));
        Ok(Some(Duration::ZERO))
    }

    /// Sleeps while the checkpoint is ahead of schedule. False once there is no reason to go slowly.
    fn pace(&self, progress: f64, started: Instant) -> bool {
        let engine = &*self.engine;
        let mut last_write = (engine.wal.inserted(), Instant::now());
        loop {
            let inserted = engine.wal.inserted();
            let wal =
                (inserted.0 - engine.wal.redo().0) as f64 / engine.checkpoint_distance() as f64;
            let time = started.elapsed().as_secs_f64() / engine.checkpoint_timeout().as_secs_f64();
            if wal.max(time) >= progress * SPREAD {
                return true;
            }
            if inserted != last_write.0 {
                last_write = (inserted, Instant::now());
            }
            let idle = last_write.1.elapsed() > 20 * NAP;
            if idle || engine.checkpoints.impatient.load(SeqCst) > 0 || (self.interrupts)().is_err()
            {
                return false;
            }
            engine.processes.slot(self.slot).latch.wait(Some(NAP));
        }
    }

    /// The caller holds `running`. `pace` is told the share of the pages that has been written.
    pub(super) fn checkpoint(&self, mut pace: impl FnMut(f64)) -> Result<()> {
        let (engine, started) = (&*self.engine, Instant::now());
        self.sync_arrears()?;
        self.record_deferred_aborts()?;
        let (redo, (next_xid, unfinished)) = engine.wal.begin_checkpoint(|| {
            // In this order, because an abort is deferred before its transaction ends.
            let (next_xid, running) = engine.running.unfinished();
            (next_xid, [running, engine.aborts.deferred()].concat())
        });
        // Each of these blocks is dirty or written by now, so it is on disk by the end.
        let lengths: HashMap<u32, u32> =
            engine.files.iter().map(|(file, state)| (file, state.blocks.load(SeqCst))).collect();
        let mut pages = 0;
        let count = |_| {
            #[cfg(feature = "faults")]
            crate::faults::reach("checkpoint", || false);
            pages += 1;
            true
        };
        self.pool.flush_with(count, |done, total| pace(done as f64 / total as f64))?;
        self.store().flush_wal(redo.lsn);
        engine.ensure_segment(redo.lsn.segment())?;
        let files = engine.files.iter().map(|(file, state)| {
            self.sync_file(file, state, lengths.get(&file).copied().unwrap_or(0))
        });
        let control = Control {
            redo,
            next_xid,
            unfinished,
            files: files.collect::<Result<_>>()?,
            newest_aborted: engine.aborts.newest(),
            next_file: engine.files.next_id(),
        };
        control.write(&engine.dirs.root, engine.fsync())?;
        engine.checkpoints.completed.store(redo.lsn.0, SeqCst);
        engine.release_segments(redo.lsn)?;
        let elapsed = started.elapsed();
        tracing::debug!("checkpoint at {} wrote {pages} pages in {elapsed:.1?}", redo.lsn);
        Ok(())
    }

    /// Syncs what was written with `fsync` off, or by processes that died. The caller holds
    /// `running`, or is recovery.
    pub(super) fn sync_arrears(&self) -> Result<()> {
        let (engine, in_arrears) = (&*self.engine, &self.engine.tunables.in_arrears);
        if !engine.fsync() || !in_arrears.swap(false, SeqCst) {
            return Ok(());
        }
        // This outlasts a flush that began with `fsync` off.
        self.store().flush_wal(engine.wal.inserted());
        let sync_all = || -> Result<()> {
            for (dir, names) in [
                (&engine.dirs.wal, engine.segment_names()?),
                (&engine.dirs.tables, engine.files.iter().map(|(file, _)| name_of(file)).collect()),
                (&engine.dirs.root, vec![control::FILE_NAME.to_owned()]),
            ] {
                for name in names {
                    if let Some(file) = dir.open_if_present(&name)? {
                        file.sync();
                    }
                }
                dir.sync();
            }
            Ok(())
        };
        sync_all().inspect_err(|_| in_arrears.store(true, SeqCst))
    }

    fn sync_file(&self, id: u32, state: &FileState, blocks: u32) -> Result<FileRecord> {
        let durably = self.engine.fsync();
        // A file that is gone has been dropped meanwhile.
        if durably
            && state.unsynced.load(SeqCst)
            && let Some(file) = self.engine.dirs.tables.open_if_present(&name_of(id))?
        {
            state.unsynced.store(false, SeqCst);
            // If the entry has passed to a newer file by now, the flag was that file's.
            if self.engine.files.find(id).is_none() {
                state.unsynced.store(true, SeqCst);
            }
            file.sync();
        }
        if durably {
            state.note_synced(id, blocks);
        }
        Ok(FileRecord {
            id,
            blocks: state.synced_blocks(id),
            garbage: state.garbage.load(Relaxed),
            strays: state.strays.load(Relaxed),
        })
    }
}
