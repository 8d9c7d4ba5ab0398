//! Checkpoints: making the table files hold all that the WAL says up to some point, so that
//! recovery can start there and the segments before it can be used again.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Instant;

use super::buffers::BufferManager;
use super::control::{self, CheckpointedFile, ControlFile};
use super::disk::Dir;
use super::files::{FileId, FileState};
use super::hot_pages::HotPages;
use super::position::Lsn;
use super::statistics::CheckpointCounters;
use super::tuning::Tuning;
use super::txn::{CommitLog, ProcArray};
use super::wakeups::{Duty, Wakeups};
use super::wal::History;
use crate::error::Result;
use crate::ipc::{Mutex, MutexGuard};

/// What all processes know about checkpoints.
#[derive(Default)]
pub struct CheckpointState {
    running: Mutex<()>,
    /// How many processes wait for `running`. While any does, its holder does not pace itself.
    waiters: AtomicU32,
    /// The redo point in the control file.
    last_redo: AtomicU64,
    pub(super) counters: CheckpointCounters,
}

impl CheckpointState {
    /// The checkpoint lock. It is held throughout a checkpoint, and taken with no page held.
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        self.running.lock()
    }

    /// No checkpoint is paced while `wait` runs.
    pub fn hurry<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.waiters.fetch_add(1, SeqCst);
        let result = wait();
        self.waiters.fetch_sub(1, SeqCst);
        result
    }

    pub fn is_awaited(&self) -> bool {
        self.waiters.load(SeqCst) > 0
    }

    pub fn last_redo(&self) -> Lsn {
        Lsn(self.last_redo.load(SeqCst))
    }

    pub fn set_last_redo(&self, redo: Lsn) {
        self.last_redo.store(redo.0, SeqCst);
    }
}

/// Makes checkpoints. Any process may; the checkpointer decides when one is due.
#[derive(Clone, Copy)]
pub struct Checkpoints<'a> {
    pub(super) state: &'a CheckpointState,
    /// Where the control file is.
    pub(super) root: &'a Dir,
    pub(super) buffers: &'a BufferManager,
    pub(super) proc_array: &'a ProcArray,
    pub(super) commit_log: &'a CommitLog,
    pub(super) tuning: &'a Tuning,
    pub(super) wakeups: &'a Wakeups,
    pub(super) hot_pages: HotPages<'a>,
}

impl Checkpoints<'_> {
    /// Makes a checkpoint at full speed. If every other process has ended, that leaves nothing to
    /// recover.
    pub fn run_now(self) -> Result<()> {
        let running = self.state.hurry(|| self.state.lock());
        let result = self.run(|_| {});
        drop(running);
        // The checkpointer can now cancel its timer.
        self.wakeups.wake(Duty::Checkpointer);
        result
    }

    /// The CHECKPOINT statement. The checkpointer does the work, so the wait can be cancelled.
    pub fn request(self) -> Result<()> {
        let wal = self.buffers.wal();
        let needed = wal.inserted();
        if self.wakeups.is_registered(Duty::Checkpointer) {
            wal.await_checkpoint(&|| self.buffers.check_interrupts())?;
            if self.state.last_redo() >= needed {
                return Ok(());
            }
        }
        // If the checkpointer has failed, this finds out why.
        self.run_now()
    }

    /// Changes the history in the control file, and then in memory.
    pub(super) fn change_history(
        self,
        change: impl FnOnce(&mut History) -> Result<()>,
    ) -> Result<()> {
        let _running = self.state.hurry(|| self.state.lock());
        let mut control = ControlFile::read(self.root)?;
        change(&mut control.history)?;
        control.write(self.root, self.tuning.fsync())?;
        self.buffers.wal().archive().set_history(control.history);
        Ok(())
    }

    /// The caller holds the checkpoint lock. `pace` is told the share of the pages that has been
    /// written.
    pub(super) fn run(self, pace: impl FnMut(f64)) -> Result<()> {
        let (started, result) = (Instant::now(), self.write(pace));
        self.state.counters.count(result.is_ok(), started.elapsed());
        result
    }

    fn write(self, mut pace: impl FnMut(f64)) -> Result<()> {
        let (wal, files, started) = (self.buffers.wal(), self.buffers.files(), Instant::now());
        self.sync_everything_if_requested()?;
        self.commit_log.write_deferred_aborts()?;
        let shortened = files.iter().map(|(file, state)| (file, state.dropped_pages.load(SeqCst)));
        let shortened: Vec<_> = shortened.filter(|&(_, pages)| pages > 0).collect();
        let (redo, (next_xid, unfinished)) = wal.begin_checkpoint(|| {
            // In this order, because an abort is deferred before its transaction ends.
            let (next_xid, running) = self.proc_array.without_commit_record();
            (next_xid, [running, self.commit_log.deferred_aborts()].concat())
        });
        // Each of these blocks is dirty or written by now, so it is on disk by the end.
        let lengths: HashMap<FileId, u32> =
            files.iter().map(|(file, state)| (file, state.blocks.load(SeqCst))).collect();
        let mut pages = 0;
        let count = |_| {
            #[cfg(feature = "faults")]
            crate::faults::reach("checkpoint", || false);
            pages += 1;
            true
        };
        self.buffers.pool().flush_with(count, |done, total| pace(done as f64 / total as f64))?;
        self.state.counters.pages_written.fetch_add(pages, SeqCst);
        wal.flush(redo.lsn);
        wal.segments().ensure(redo.lsn.segment())?;
        let synced = files.iter().map(|(file, state)| {
            self.sync_file(file, state, lengths.get(&file).copied().unwrap_or(0))
        });
        let control = ControlFile {
            version: control::FORMAT_VERSION,
            redo,
            next_xid,
            unfinished,
            files: synced.collect::<Result<_>>()?,
            newest_aborted: self.commit_log.newest_aborted(),
            next_file: files.next_id(),
            history: wal.archive().history(),
            is_copy: false,
        };
        control.write(self.root, self.tuning.fsync())?;
        self.state.set_last_redo(redo.lsn);
        wal.recycle_segments_before(redo.lsn)?;
        // A backup expects each file to be as long as at its first checkpoint.
        for (file, dropped_pages) in
            shortened.into_iter().filter(|_| wal.held_for_backup().is_none())
        {
            // The space can wait for the next checkpoint, and the file may have been dropped.
            if let Err(error) = self.buffers.truncate(file, dropped_pages) {
                tracing::debug!("{error}");
            }
        }
        self.hot_pages.save();
        let elapsed = started.elapsed();
        tracing::debug!("checkpoint at {} wrote {pages} pages in {elapsed:.1?}", redo.lsn);
        Ok(())
    }

    /// Syncs what was written with `fsync` off, or by processes that died. The caller holds the
    /// checkpoint lock, or is recovery.
    pub(super) fn sync_everything_if_requested(self) -> Result<()> {
        if !self.tuning.take_full_sync_request() {
            return Ok(());
        }
        let (wal, files) = (self.buffers.wal(), self.buffers.files());
        // This waits for any flush that began with `fsync` off, so the syncs below cover it.
        wal.flush(wal.inserted());
        let sync_all = || -> Result<()> {
            wal.segments().sync_all()?;
            files.dir().sync_with(files.iter().map(|(file, _)| file.to_string()))?;
            self.root.sync_with([control::FILE_NAME.to_owned()])
        };
        sync_all().inspect_err(|_| self.tuning.request_full_sync())
    }

    fn sync_file(self, id: FileId, state: &FileState, blocks: u32) -> Result<CheckpointedFile> {
        let (files, durably) = (self.buffers.files(), self.tuning.fsync());
        // A file that is gone has been dropped meanwhile.
        if durably
            && state.unsynced.load(SeqCst)
            && let Some(file) = files.dir().open_if_present(&id.to_string())?
        {
            state.unsynced.store(false, SeqCst);
            // If the entry has passed to a newer file by now, the flag was that file's.
            if files.find(id).is_none() {
                state.unsynced.store(true, SeqCst);
            }
            file.sync();
        }
        state.note_synced(id, if durably { blocks } else { blocks.min(state.synced_blocks(id)) });
        let (blocks, dead_tuples) = (state.synced_blocks(id), state.dead_tuples.counts());
        Ok(CheckpointedFile { id, blocks, dead_tuples })
    }
}
