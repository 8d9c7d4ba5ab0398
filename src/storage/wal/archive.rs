//! Handing finished segments to an archive, and taking them back from one.
//!
//! Segments are archived in order, so one number says how far that has got. On disk it is the name
//! of an empty file, which a rename moves on atomically even when the disk is full.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::segments::{self, SEGMENT_SIZE, name_of};
use super::{Lsn, Position, record};
use crate::error::{Error, Result, SqlState};
use crate::runtime::SlotId;
use crate::storage::disk::{File, Open, WAL_DIR};
use crate::storage::{Engine, Session};

const MARK_SUFFIX: &str = ".done";
/// Where a segment from the archive waits to be examined.
const RESTORED: &str = "restored.new";

/// One file of the WAL. It shows as the file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment(u64);

impl Segment {
    /// Relative to the data directory.
    pub fn path(self) -> String {
        format!("{WAL_DIR}/{self}")
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name_of(self.0))
    }
}

/// Copies a segment from the archive to a path that is relative to the data directory. False if
/// the archive does not have it.
pub type Fetch<'a> = &'a dyn Fn(Segment, &str) -> Result<bool>;

#[derive(Default)]
pub struct Progress {
    /// The oldest segment that has yet to be archived.
    next: AtomicU64,
    /// One more than the slot of the process that archives.
    archiver: AtomicU32,
}

impl Engine {
    /// No segment from this one on may be recycled or removed.
    pub(super) fn first_unarchived(&self) -> u64 {
        if self.archiving { self.wal.state.archive.next.load(SeqCst) } else { u64::MAX }
    }

    pub(super) fn wake_archiver(&self) {
        if let Some(slot) = self.wal.state.archive.archiver.load(SeqCst).checked_sub(1) {
            self.processes.slot(SlotId(slot)).latch.set();
        }
    }

    /// Takes up after the mark, or after the last segment that went while archiving was off.
    pub(in crate::storage) fn resume_archiving(&self, end: Lsn) -> Result<()> {
        let (present, mark) = (segments::list(&self.dirs.wal)?, self.read_mark()?);
        let waiting = |segment: &u64| Some(*segment) > mark && present.contains(segment);
        let first = (0..end.segment()).rev().take_while(waiting).last();
        self.wal.state.archive.next.store(first.unwrap_or(end.segment()), SeqCst);
        Ok(())
    }

    fn read_mark(&self) -> Result<Option<u64>> {
        let number = |name: &String| segments::number_of(name.strip_suffix(MARK_SUFFIX)?);
        Ok(self.dirs.wal.list()?.iter().filter_map(number).max())
    }

    fn raise_mark(&self, segment: u64) -> Result<()> {
        let (dir, name) = (&self.dirs.wal, |segment| name_of(segment) + MARK_SUFFIX);
        match self.read_mark()? {
            Some(old) if old >= segment => return Ok(()),
            Some(old) => dir.rename(&name(old), &name(segment))?,
            None => drop(dir.open(&name(segment), Open::Empty)?),
        }
        if self.fsync() {
            dir.sync();
        }
        Ok(())
    }

    /// Replaces the segment in which the WAL ends with the archive's copy, if there is one and it
    /// continues the same history.
    pub(in crate::storage) fn restore_segment(&self, end: Position, fetch: Fetch) -> Result<bool> {
        let (dir, segment) = (&self.dirs.wal, Segment(end.lsn.segment()));
        if dir.open_if_present(RESTORED)?.is_some() {
            dir.remove(RESTORED)?;
        }
        if !fetch(segment, &format!("{WAL_DIR}/{RESTORED}"))? {
            return Ok(false);
        }
        let file = dir.open(RESTORED, Open::Existing)?;
        let size = file.size()?;
        if size != SEGMENT_SIZE {
            let message =
                format!("archived WAL file \"{segment}\" has {size} bytes, not {SEGMENT_SIZE}");
            return Err(Error::new(SqlState::DATA_CORRUPTED, message)
                .with_hint("Replace it in the archive, or remove it to end recovery before it."));
        }
        if !self.continues(&file, end)? {
            tracing::warn!(
                "archived WAL file \"{segment}\" is not used: it does not continue this data \
                 directory, which has changed since it was copied or is another server's"
            );
            return dir.remove(RESTORED).map(|()| false);
        }
        if self.fsync() {
            file.sync();
        }
        let mut last = self.wal.state.last_segment.lock();
        segments::install(dir, RESTORED, segment.0, self.fsync())?;
        *last = segment.0.max(*last);
        drop(last);
        self.raise_mark(segment.0)?;
        tracing::info!("restored WAL file \"{segment}\" from the archive");
        Ok(true)
    }

    /// Each record's checksum covers that of the one before, so it stands for all the history.
    fn continues(&self, archived: &File, end: Position) -> Result<bool> {
        let length = (end.lsn.0 % SEGMENT_SIZE) as usize;
        let mut theirs = vec![0; length.max(record::HEADER_SIZE)];
        archived.read_exact(&mut theirs, 0)?;
        if length == 0 {
            return Ok(record::previous_crc(&theirs) == end.previous_crc);
        }
        let mut ours = vec![0; length];
        let own = self.dirs.wal.open(&name_of(end.lsn.segment()), Open::Existing)?;
        own.read_exact(&mut ours, 0)?;
        Ok(theirs.starts_with(&ours))
    }
}

impl Session {
    /// The oldest finished segment that is not in the archive. From now on, this process's latch
    /// is set whenever one is finished.
    pub fn next_to_archive(&self) -> Option<Segment> {
        let (wal, next) = (&self.engine.wal, self.engine.first_unarchived());
        wal.state.archive.archiver.store(self.slot.0 + 1, SeqCst);
        (next < wal.flushed().segment()).then_some(Segment(next))
    }

    /// Lets a checkpoint recycle the segment.
    pub fn mark_archived(&self, segment: Segment) -> Result<()> {
        self.engine.raise_mark(segment.0)?;
        self.engine.wal.state.archive.next.store(segment.0 + 1, SeqCst);
        Ok(())
    }

    /// Finishes the current segment, unless it is empty. Returns where the WAL ended before.
    pub fn switch_wal(&self) -> Lsn {
        let end = self.engine.wal.inserted();
        let boundary = Lsn(end.0.next_multiple_of(SEGMENT_SIZE));
        self.pad_to(boundary);
        self.store().flush_wal(boundary);
        end
    }
}
