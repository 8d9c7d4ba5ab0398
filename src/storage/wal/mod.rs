//! The write-ahead log: one stream of records, buffered in shared memory and cut into segments.
//!
//! No record spans two segments. So one that is flushed to its end never changes again, whatever a
//! crash does to the next, and can be archived.
#![allow(unsafe_code)]

mod archive;
mod backup_hold;
mod reader;
mod record;
mod segments;
mod space;
mod timeline;

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use archive::{WalArchive, read_mark};
use backup_hold::BackupHolds;
pub use reader::WalReader;
use record::BUFFER_SIZE;
#[cfg(test)]
pub use record::HEADER_SIZE;
pub use record::{RecordKind, WalRecord, begin_record, previous_crc};
#[cfg(feature = "fuzzing")]
pub use record::{finish, stamp};
use segments::{OpenSegment, WalFiles};
pub use segments::{create_first_segment, name_of};
use space::CheckpointRequests;
pub use timeline::{ArchiveFile, Branch, History, Parting, Timeline, WalSegment};

use super::disk::{Dir, fatal};
use super::position::{Lsn, SEGMENT_SIZE, WalPosition};
use super::shared::{ByteRing, IO_BLOCK, IoBlock};
use super::statistics::WalStatistics;
use super::tuning::Tuning;
use super::wakeups::{Duty, Wakeups};
use super::xid::Xid;
use crate::error::Result;
use crate::ipc::{EventCount, Mutex, MutexGuard};
use crate::runtime::SlotId;
use crate::shmem::{Arena, Shared};
use crate::sys::cache::Padded;

/// With this much unflushed, the WAL writer starts at once so that inserts need not wait.
pub const BACKLOG: u64 = BUFFER_SIZE / 4;

/// Up to this size, copying a record costs less than another lock would.
const SMALL_RECORD_BYTES: usize = 1024;
const COPY_LOCKS: usize = 8;

/// Whatever recovery replays is durable already.
const FLUSHED_DURING_REPLAY: Lsn = Lsn(u64::MAX);

struct WalState {
    /// Where the next record goes. Its holder alone gives out parts of the buffer.
    insert: Mutex<WalPosition>,
    /// Each is held, from within `insert` on, by one who is still copying a record into its part.
    copying: [Padded<Mutex<()>>; COPY_LOCKS],
    /// The buffer is given out up to here. Changes under `insert`.
    inserted: AtomicU64,
    /// The redo point of the latest checkpoint to begin. Changes under `insert`.
    redo: AtomicU64,
    /// Its holder alone reads the buffer and writes to segments.
    flushing: Mutex<()>,
    /// Changes under `flushing`.
    flushed: AtomicU64,
    flush_ended: EventCount,
    /// A transaction has committed without waiting for its record to be flushed.
    async_commit: AtomicBool,
    checkpoint_requests: CheckpointRequests,
    backup_holds: BackupHolds,
}

/// The side of the WAL that all processes share.
pub struct SharedWal {
    state: Shared<WalState>,
    /// Holds the stream from the start of the block that contains `flushed`, up to `inserted`.
    buffer: ByteRing,
    segments: WalFiles,
    archive: WalArchive,
    /// Writers stop this many bytes before the last segment ends.
    margin: u64,
    tuning: Tuning,
    wakeups: Wakeups,
}

impl SharedWal {
    pub fn new(
        arena: &Arena,
        dir: &Dir,
        archiving: bool,
        processes: usize,
        tuning: &Tuning,
        wakeups: &Wakeups,
    ) -> io::Result<Self> {
        let state = WalState {
            insert: Mutex::new(WalPosition::default()),
            copying: Default::default(),
            inserted: AtomicU64::new(0),
            redo: AtomicU64::new(0),
            flushing: Mutex::new(()),
            flushed: AtomicU64::new(FLUSHED_DURING_REPLAY.0),
            flush_ended: EventCount::default(),
            async_commit: AtomicBool::new(false),
            checkpoint_requests: CheckpointRequests::default(),
            backup_holds: BackupHolds::default(),
        };
        Ok(Self {
            state: arena.place(state)?,
            buffer: ByteRing::new(arena, BUFFER_SIZE as usize)?,
            segments: WalFiles::new(arena, dir, tuning)?,
            archive: WalArchive::new(arena, dir, archiving, tuning)?,
            margin: space::margin_for(processes),
            tuning: tuning.clone(),
            wakeups: wakeups.clone(),
        })
    }

    /// Takes no lock. `last_redo` is where a recovery would start, and `dir` holds the segments.
    pub(super) fn statistics(&self, last_redo: Lsn, dir: &Dir) -> WalStatistics {
        let [flushed, inserted] =
            [&self.state.flushed, &self.state.inserted].map(|at| at.load(SeqCst));
        WalStatistics {
            inserted_bytes: inserted,
            unflushed_bytes: inserted.saturating_sub(flushed),
            since_checkpoint_bytes: inserted.saturating_sub(last_redo.0),
            directory_bytes: segments::list(dir).ok().map(|all| all.len() as u64 * SEGMENT_SIZE),
            unarchived_segments: match self.archive.is_enabled() {
                true => Lsn(flushed).segment().saturating_sub(self.archive.first_unarchived()),
                false => 0,
            },
        }
    }
}

/// One process's access to the WAL.
pub struct Wal {
    shared: Arc<SharedWal>,
    slot: SlotId,
    /// Where this process puts its records together.
    record: RefCell<Vec<u8>>,
    /// The segment that this process last wrote to.
    open_segment: RefCell<Option<OpenSegment>>,
    /// This process has seen that the segments up to this one exist.
    known_segment: Cell<u64>,
    holds_for_backup: Cell<bool>,
}

impl Wal {
    pub(super) fn new(shared: &Arc<SharedWal>, slot: SlotId) -> Self {
        let (record, open_segment, known_segment, holds_for_backup) = Default::default();
        Self {
            shared: Arc::clone(shared),
            slot,
            record,
            open_segment,
            known_segment,
            holds_for_backup,
        }
    }

    pub(super) fn segments(&self) -> &WalFiles {
        &self.shared.segments
    }

    pub(super) fn archive(&self) -> &WalArchive {
        &self.shared.archive
    }

    pub(super) fn inserted(&self) -> Lsn {
        Lsn(self.shared.state.inserted.load(SeqCst))
    }

    pub(super) fn flushed(&self) -> Lsn {
        Lsn(self.shared.state.flushed.load(SeqCst))
    }

    /// Whether recovery has found the end.
    pub(super) fn has_resumed(&self) -> bool {
        self.flushed() != FLUSHED_DURING_REPLAY
    }

    pub(super) fn redo(&self) -> Lsn {
        Lsn(self.shared.state.redo.load(Acquire))
    }

    /// Carries on where the reader found the end.
    pub(super) fn resume(&self, redo: Lsn, reader: &mut WalReader<'_>) -> Result<()> {
        let end = reader.position();
        let partial_block = reader.bytes_between(Lsn(end.lsn.block_start()), end.lsn)?;
        let _flushing = self.shared.state.flushing.lock();
        let mut insert = self.shared.state.insert.lock();
        // SAFETY: both locks are held.
        unsafe { self.shared.buffer.put(end.lsn.block_start(), partial_block) };
        *insert = end;
        self.shared.state.inserted.store(end.lsn.0, SeqCst);
        self.shared.state.flushed.store(end.lsn.0, SeqCst);
        self.shared.state.redo.store(redo.0, Release);
        Ok(())
    }

    /// Makes the end of the WAL the redo point. No record is inserted while `observe` runs.
    pub(super) fn begin_checkpoint<T>(&self, observe: impl FnOnce() -> T) -> (WalPosition, T) {
        let insert = self.shared.state.insert.lock();
        self.shared.state.redo.store(insert.lsn.0, Release);
        (*insert, observe())
    }

    /// Inserts a record, and returns its end.
    pub(super) fn insert(&self, kind: RecordKind, xid: Xid, body: &[u8]) -> Lsn {
        let record = &mut *self.record.borrow_mut();
        begin_record(record, kind, xid);
        record.extend_from_slice(body);
        self.append(record, |_| true).expect("nothing objected")
    }

    /// Inserts a commit record. `announce` runs under the insert lock, so a checkpoint sees its
    /// effect exactly if the record lies before the redo point.
    pub(super) fn insert_commit(&self, xid: Xid, announce: impl FnOnce()) -> Lsn {
        let record = &mut *self.record.borrow_mut();
        begin_record(record, RecordKind::Commit, xid);
        let end = self.append(record, |_| {
            announce();
            true
        });
        end.expect("nothing objected")
    }

    /// Inserts a record of changes to pages. `encode` appends its body, given the redo point. It
    /// is called again if a checkpoint begins meanwhile, because that calls for more page images.
    pub(super) fn insert_edits(&self, xid: Xid, encode: impl Fn(Lsn, &mut Vec<u8>)) -> Lsn {
        let record = &mut *self.record.borrow_mut();
        loop {
            let redo = self.redo();
            begin_record(record, RecordKind::Edits, xid);
            encode(redo, record);
            if let Some(end) = self.append(record, |now| now == redo) {
                return end;
            }
        }
    }

    /// Inserts a record and returns its end, unless `proceed` objects. That runs under the insert
    /// lock and is told the redo point.
    fn append(&self, record: &mut Vec<u8>, proceed: impl FnOnce(Lsn) -> bool) -> Option<Lsn> {
        let partial_crc = record::finish(record);
        loop {
            let insert = self.reserve_buffer(record.len());
            if record::fits_at(insert.lsn, record.len()) {
                let wanted = proceed(self.redo());
                return wanted.then(|| self.insert_record(insert, record, partial_crc));
            }
            let boundary = insert.lsn.segment_end();
            drop(insert);
            self.pad_to(boundary);
        }
    }

    /// Fills the WAL up to the end of a segment. Others may insert records meanwhile.
    #[cold]
    fn pad_to(&self, boundary: Lsn) {
        let mut padding = Vec::new();
        while let start = self.inserted()
            && start < boundary
        {
            let room = (boundary.0 - start.0) as usize;
            begin_record(&mut padding, RecordKind::Padding, Xid::NONE);
            padding.resize(if room <= record::MAX_SIZE { room } else { record::MAX_SIZE / 2 }, 0);
            let partial_crc = record::finish(&mut padding);
            let insert = self.reserve_buffer(padding.len());
            if insert.lsn < boundary && record::fits_at(insert.lsn, padding.len()) {
                self.insert_record(insert, &mut padding, partial_crc);
            }
        }
    }

    /// Takes the insert lock, once the buffer has room for `length` more bytes.
    #[inline]
    fn reserve_buffer(&self, length: usize) -> MutexGuard<'_, WalPosition> {
        loop {
            let insert = self.shared.state.insert.lock();
            let flushed = self.flushed();
            if insert.lsn.0 + length as u64 <= flushed.block_start() + BUFFER_SIZE {
                return insert;
            }
            drop(insert);
            self.flush(Lsn(flushed.0 + 1));
        }
    }

    /// Returns the record's end. `insert` is from `reserve_buffer`, for this record.
    #[inline]
    fn insert_record(
        &self,
        mut insert: MutexGuard<'_, WalPosition>,
        record: &mut [u8],
        partial_crc: u32,
    ) -> Lsn {
        let (redo, start, flushed) = (self.redo(), insert.lsn, self.flushed());
        assert!(start.0 + record.len() as u64 <= flushed.block_start() + BUFFER_SIZE);
        *insert = record::stamp(record, partial_crc, *insert, flushed);
        let end = insert.lsn;
        // SAFETY: nobody else is given this part of the buffer. The flusher reads only from the block
        // of `flushed` up to `inserted`, and the check above shows that this does not wrap into that.
        // Once `inserted` covers the part, it is complete or the flusher waits for its copy lock.
        let copy = || unsafe { self.shared.buffer.put(start.0, record) };
        let copy_locks =
            if record.len() > SMALL_RECORD_BYTES { &self.shared.state.copying[..] } else { &[] };
        let copying = copy_locks.iter().find_map(|lock| lock.0.try_lock());
        if copying.is_none() {
            copy();
        }
        self.shared.state.inserted.store(end.0, SeqCst);
        drop(insert);
        if let Some(_copying) = copying {
            copy();
        }

        let crosses = |mark: u64| (start.0..end.0).contains(&mark);
        if crosses(redo.0) || crosses(redo.0 + self.shared.tuning.checkpoint_distance()) {
            self.shared.wakeups.wake(Duty::Checkpointer);
        }
        // At each multiple, the WAL writer looks at the backlog and at the supply of segments.
        if start.0 / BACKLOG != end.0 / BACKLOG {
            self.shared.wakeups.wake(Duty::WalWriter);
        }
        end
    }

    /// Returns once the WAL is durable up to `lsn`. One process flushes all there is while the
    /// others wait, so commits that arrive during one flush share the next.
    pub(super) fn flush(&self, lsn: Lsn) {
        let state = &*self.shared.state;
        while self.flushed() < lsn {
            let seen = state.flush_ended.observe();
            if let Some(flushing) = state.flushing.try_lock() {
                if self.flushed() < lsn {
                    // Pages in the pool already show these records; there is no way back.
                    self.write_buffer().unwrap_or_else(|error| fatal(&error));
                }
                drop(flushing);
                state.flush_ended.notify_all();
            } else if self.flushed() < lsn {
                state.flush_ended.wait(seen, None);
            }
        }
    }

    /// Writes whole blocks, as direct I/O demands. Rewriting the last one later is safe: however
    /// that tears, each sector holds the earlier records. The caller holds `flushing`.
    fn write_buffer(&self) -> Result<()> {
        let segment = &mut *self.open_segment.borrow_mut();
        let (goal, durably) = (self.inserted(), self.shared.tuning.fsync());
        self.shared.state.copying.iter().for_each(|lock| drop(lock.0.lock()));
        while self.flushed() < goal {
            let start = self.flushed().block_start();
            let end = goal.0.min((start + 1).next_multiple_of(BUFFER_SIZE));
            // SAFETY: these bytes are below `inserted` and their copies have ended. Inserts leave
            // them alone until `flushed` moves, which takes the lock that the caller holds.
            let bytes = unsafe { self.shared.buffer.get(start, (end - start) as usize) };
            let (whole, partial) = bytes.split_at(bytes.len() - bytes.len() % IO_BLOCK);
            let mut last = IoBlock([0; IO_BLOCK]);
            last.0[..partial.len()].copy_from_slice(partial);
            let last = if partial.is_empty() { &[][..] } else { &last.0[..] };

            let file = self.segments().open(Lsn(start).segment(), durably, segment)?;
            file.write(&[whole, last], start % SEGMENT_SIZE)?;
            if durably {
                file.sync();
            }
            self.shared.state.flushed.store(end, SeqCst);
            if end.is_multiple_of(SEGMENT_SIZE) {
                self.shared.wakeups.wake_archiver();
            }
        }
        Ok(())
    }

    /// Has the WAL writer flush all that has been inserted, after a short delay.
    pub(super) fn note_async_commit(&self) {
        if !self.shared.state.async_commit.swap(true, SeqCst) {
            self.shared.wakeups.wake(Duty::WalWriter);
        }
    }

    pub(super) fn has_async_commit(&self) -> bool {
        self.shared.state.async_commit.load(SeqCst)
    }

    pub(super) fn clear_async_commit(&self) {
        self.shared.state.async_commit.store(false, SeqCst);
    }

    /// Recycles or removes the segments that are not needed to recover from `redo`, or by a copy.
    pub(super) fn recycle_segments_before(&self, redo: Lsn) -> Result<()> {
        self.segments().recycle(redo, self.first_segment_to_keep())
    }

    /// Finishes the current segment, unless it is empty. Returns where the WAL ended before.
    pub fn switch_segment(&self) -> Result<Lsn> {
        let end = self.inserted();
        let boundary = Lsn(end.0.next_multiple_of(SEGMENT_SIZE));
        // Open transactions need somewhere to end.
        self.segments().ensure(boundary.segment())?;
        self.pad_to(boundary);
        self.flush(boundary);
        Ok(end)
    }

    /// The first segment that is not finished. From now on, this process's latch is set whenever one is.
    pub(super) fn watch_current_segment(&self) -> u64 {
        self.shared.wakeups.register_archiver(self.slot);
        self.flushed().segment()
    }
}
