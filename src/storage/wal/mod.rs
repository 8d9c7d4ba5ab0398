//! The write-ahead log: one stream of records, buffered in shared memory and cut into segments.
//!
//! No record spans two segments. So one that is flushed to its end never changes again, whatever a
//! crash does to the next, and can be archived.
#![allow(unsafe_code)]

mod archive;
mod reader;
mod record;
mod segments;

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{fmt, io};

pub use archive::{Fetch, Segment};
pub use reader::WalReader;
pub use record::{Record, RecordKind, begin_record};
#[cfg(feature = "fuzzing")]
pub use record::{finish, stamp};
pub use segments::{OpenSegment, SEGMENT_SIZE, create_first_segment};

use super::shared::{ByteRing, IO_BLOCK, IoBlock};
use super::txn::Xid;
use super::{Duty, Engine, Session, fatal};
use crate::error::Result;
use crate::ipc::{EventCount, Mutex, MutexGuard};
use crate::shmem::{Arena, Shared};

/// Divides the segment size, so a piece that does not wrap lies in one segment.
const BUFFER_SIZE: u64 = 4 << 20;
/// With this much unflushed, the WAL writer starts at once so that inserts need not wait.
pub const BACKLOG: u64 = BUFFER_SIZE / 4;

/// A byte position in the WAL. A page holds the end of the last record that changed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn segment(self) -> u64 {
        self.0 / SEGMENT_SIZE
    }

    fn segment_end(self) -> Self {
        Self((self.segment() + 1) * SEGMENT_SIZE)
    }

    /// Whether a record fits here, and leaves of the segment either nothing or room for another.
    fn has_room_for(self, length: usize) -> bool {
        let room = (self.segment_end().0 - self.0) as usize;
        length == room || length + record::MIN_SIZE <= room
    }

    fn block_start(self) -> u64 {
        self.0 - self.0 % IO_BLOCK as u64
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:08X}", self.0 >> 32, self.0 as u32)
    }
}

/// A place between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub lsn: Lsn,
    pub previous_crc: u32,
}

struct State {
    /// Where the next record goes. Its holder alone writes to the buffer.
    insert: Mutex<Position>,
    /// The buffer is complete up to here. Changes under `insert`.
    inserted: AtomicU64,
    /// The redo point of the latest checkpoint to begin. Changes under `insert`.
    redo: AtomicU64,
    /// Its holder alone reads the buffer and writes to segments.
    flushing: Mutex<()>,
    /// Changes under `flushing`.
    flushed: AtomicU64,
    flush_ended: EventCount,
    /// A transaction has committed without waiting for its record.
    lazy_commit: AtomicBool,
    /// Every segment in use up to this one exists. Its holder alone adds segments.
    last_segment: Mutex<u64>,
    archive: archive::Progress,
}

pub struct Wal {
    state: Shared<State>,
    /// Holds the stream from the start of the block that contains `flushed`, up to `inserted`.
    buffer: ByteRing,
}

impl Wal {
    pub fn new(arena: &Arena) -> io::Result<Self> {
        let state = State {
            insert: Mutex::new(Position::default()),
            inserted: AtomicU64::new(0),
            redo: AtomicU64::new(0),
            flushing: Mutex::new(()),
            // Whatever recovery replays is durable already.
            flushed: AtomicU64::new(u64::MAX),
            flush_ended: EventCount::default(),
            lazy_commit: AtomicBool::new(false),
            last_segment: Mutex::new(0),
            archive: archive::Progress::default(),
        };
        Ok(Self { state: arena.place(state)?, buffer: ByteRing::new(arena, BUFFER_SIZE as usize)? })
    }

    pub fn inserted(&self) -> Lsn {
        Lsn(self.state.inserted.load(SeqCst))
    }

    pub fn flushed(&self) -> Lsn {
        Lsn(self.state.flushed.load(SeqCst))
    }

    pub fn redo(&self) -> Lsn {
        Lsn(self.state.redo.load(Acquire))
    }

    pub fn lazy_commit(&self) -> &AtomicBool {
        &self.state.lazy_commit
    }

    /// Carries on where the reader found the end.
    pub fn resume(&self, redo: Lsn, reader: &mut WalReader<'_>) -> Result<()> {
        let end = reader.position();
        let partial_block = reader.bytes_between(Lsn(end.lsn.block_start()), end.lsn)?;
        let _flushing = self.state.flushing.lock();
        let mut insert = self.state.insert.lock();
        // SAFETY: both locks are held.
        unsafe { self.buffer.put(end.lsn.block_start(), partial_block) };
        *insert = end;
        self.state.inserted.store(end.lsn.0, SeqCst);
        self.state.flushed.store(end.lsn.0, SeqCst);
        self.state.redo.store(redo.0, Release);
        Ok(())
    }

    /// Makes the end of the WAL the redo point. No record is inserted while `observe` runs.
    pub fn begin_checkpoint<T>(&self, observe: impl FnOnce() -> T) -> (Position, T) {
        let insert = self.state.insert.lock();
        self.state.redo.store(insert.lsn.0, Release);
        (*insert, observe())
    }
}

impl Session {
    /// Inserts a record and returns its end, unless `proceed` objects. That runs under the insert
    /// lock and is told the redo point.
    pub(super) fn append_record(
        &self,
        record: &mut Vec<u8>,
        proceed: impl FnOnce(Lsn) -> bool,
    ) -> Option<Lsn> {
        let partial_crc = record::finish(record);
        loop {
            let insert = self.reserve_buffer(record.len());
            if insert.lsn.has_room_for(record.len()) {
                let wanted = proceed(self.engine.wal.redo());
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
        while let start = self.engine.wal.inserted()
            && start < boundary
        {
            let room = (boundary.0 - start.0) as usize;
            begin_record(&mut padding, RecordKind::Padding, Xid::NONE);
            padding.resize(if room <= record::MAX_SIZE { room } else { record::MAX_SIZE / 2 }, 0);
            let partial_crc = record::finish(&mut padding);
            let insert = self.reserve_buffer(padding.len());
            if insert.lsn < boundary && insert.lsn.has_room_for(padding.len()) {
                self.insert_record(insert, &mut padding, partial_crc);
            }
        }
    }

    /// Takes the insert lock, once the buffer has room for `length` more bytes.
    #[inline]
    fn reserve_buffer(&self, length: usize) -> MutexGuard<'_, Position> {
        let wal = &self.engine.wal;
        loop {
            let insert = wal.state.insert.lock();
            let flushed = wal.flushed();
            if insert.lsn.0 + length as u64 <= flushed.block_start() + BUFFER_SIZE {
                return insert;
            }
            drop(insert);
            self.store().flush_wal(Lsn(flushed.0 + 1));
        }
    }

    /// Returns the record's end. `insert` is from `reserve_buffer`, for this record.
    #[inline]
    fn insert_record(
        &self,
        mut insert: MutexGuard<'_, Position>,
        record: &mut [u8],
        partial_crc: u32,
    ) -> Lsn {
        let wal = &self.engine.wal;
        let (redo, start, flushed) = (wal.redo(), insert.lsn, wal.flushed());
        assert!(start.0 + record.len() as u64 <= flushed.block_start() + BUFFER_SIZE);
        *insert = record::stamp(record, partial_crc, *insert, flushed);
        let end = insert.lsn;
        // SAFETY: the insert lock keeps other writers out. The flusher reads only from the block
        // of `flushed` up to `inserted`, and the check above shows that this does not wrap into that.
        unsafe { wal.buffer.put(start.0, record) };
        wal.state.inserted.store(end.0, SeqCst);
        drop(insert);

        let crosses = |mark: u64| (start.0..end.0).contains(&mark);
        if crosses(redo.0) || crosses(redo.0 + self.engine.checkpoint_distance()) {
            self.engine.wake(Duty::Checkpointer);
        }
        // At each multiple, the WAL writer looks at the backlog and at the supply of segments.
        if start.0 / BACKLOG != end.0 / BACKLOG {
            self.engine.wake(Duty::WalWriter);
        }
        end
    }
}

impl Engine {
    /// Returns once the WAL is durable up to `lsn`. One process flushes all there is while the
    /// others wait, so commits that arrive during one flush share the next.
    pub(super) fn flush_wal(&self, lsn: Lsn, segment: &mut Option<OpenSegment>) {
        let state = &*self.wal.state;
        while self.wal.flushed() < lsn {
            let seen = state.flush_ended.observe();
            if let Some(flushing) = state.flushing.try_lock() {
                if self.wal.flushed() < lsn {
                    // Pages in the pool already show these records; there is no way back.
                    self.write_buffer(segment).unwrap_or_else(|error| fatal(&error));
                }
                drop(flushing);
                state.flush_ended.notify_all();
            } else if self.wal.flushed() < lsn {
                state.flush_ended.wait(seen, None);
            }
        }
    }

    /// Writes whole blocks, as direct I/O demands. Rewriting the last one later is safe: however
    /// that tears, each sector holds the earlier records. The caller holds `flushing`.
    fn write_buffer(&self, segment: &mut Option<OpenSegment>) -> Result<()> {
        let wal = &self.wal;
        let (goal, durably) = (wal.inserted(), self.fsync());
        while wal.flushed() < goal {
            let start = wal.flushed().block_start();
            let end = goal.0.min((start + 1).next_multiple_of(BUFFER_SIZE));
            // SAFETY: these bytes are below `inserted`, so they are complete, and inserts leave
            // them alone until `flushed` moves, which takes the lock that the caller holds.
            let bytes = unsafe { wal.buffer.get(start, (end - start) as usize) };
            let (whole, partial) = bytes.split_at(bytes.len() - bytes.len() % IO_BLOCK);
            let mut last = IoBlock([0; IO_BLOCK]);
            last.0[..partial.len()].copy_from_slice(partial);
            let last = if partial.is_empty() { &[][..] } else { &last.0[..] };

            let file = self.open_segment(Lsn(start).segment(), durably, segment)?;
            file.write(&[whole, last], start % SEGMENT_SIZE)?;
            if durably {
                file.sync();
            }
            wal.state.flushed.store(end, SeqCst);
            if end.is_multiple_of(SEGMENT_SIZE) {
                self.wake_archiver();
            }
        }
        Ok(())
    }
}
