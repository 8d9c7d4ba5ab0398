//! Handing finished segments to an archive, and taking them back from one.
//!
//! Segments are archived in order, so one number says how far that has got. On disk it is the name
//! of an empty file, the mark, which a rename advances atomically even on a full disk.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{fmt, io};

use super::segments::{self, SEGMENT_SIZE, WalFiles, name_of};
use super::{Lsn, WalPosition, record};
use crate::error::{Error, Result, SqlState};
use crate::shmem::{Arena, Shared};
use crate::storage::disk::{Dir, File, Open, WAL_DIR};
use crate::storage::tuning::Tuning;

const MARK_SUFFIX: &str = ".done";
/// Where a segment from the archive waits to be examined.
const RESTORED: &str = "restored.new";

/// One file of the WAL. It shows as the file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalSegment(pub(super) u64);

impl WalSegment {
    /// Relative to the data directory.
    pub fn path(self) -> String {
        format!("{WAL_DIR}/{self}")
    }
}

impl fmt::Display for WalSegment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name_of(self.0))
    }
}

/// Copies a segment from the archive to a path that is relative to the data directory. False if
/// the archive does not have it.
pub type RestoreCommand<'a> = &'a dyn Fn(WalSegment, &str) -> Result<bool>;

/// How far archiving has got.
pub struct WalArchive {
    dir: Dir,
    enabled: bool,
    /// The oldest segment that has yet to be archived.
    next: Shared<AtomicU64>,
    tuning: Tuning,
}

impl WalArchive {
    pub fn new(arena: &Arena, dir: &Dir, enabled: bool, tuning: &Tuning) -> io::Result<Self> {
        let next = arena.place(AtomicU64::new(0))?;
        Ok(Self { dir: dir.clone(), enabled, next, tuning: tuning.clone() })
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// No segment from this one on may be recycled or removed.
    pub(super) fn first_unarchived(&self) -> u64 {
        if self.enabled { self.next.load(SeqCst) } else { u64::MAX }
    }

    pub(super) fn mark_archived(&self, segment: WalSegment) -> Result<()> {
        self.raise_mark(segment.0)?;
        self.next.store(segment.0 + 1, SeqCst);
        Ok(())
    }

    /// Goes on after the mark, or after the last segment that was recycled while archiving was off.
    pub fn resume(&self, end: Lsn) -> Result<()> {
        let (present, mark) = (segments::list(&self.dir)?, self.read_mark()?);
        let waiting = |segment: &u64| Some(*segment) > mark && present.contains(segment);
        let first = (0..end.segment()).rev().take_while(waiting).last();
        self.next.store(first.unwrap_or(end.segment()), SeqCst);
        Ok(())
    }

    fn read_mark(&self) -> Result<Option<u64>> {
        let number = |name: &String| segments::number_of(name.strip_suffix(MARK_SUFFIX)?);
        Ok(self.dir.list()?.iter().filter_map(number).max())
    }

    fn raise_mark(&self, segment: u64) -> Result<()> {
        let (dir, name) = (&self.dir, |segment| name_of(segment) + MARK_SUFFIX);
        match self.read_mark()? {
            Some(old) if old >= segment => return Ok(()),
            Some(old) => dir.rename(&name(old), &name(segment))?,
            None => drop(dir.open(&name(segment), Open::Empty)?),
        }
        if self.tuning.fsync() {
            dir.sync();
        }
        Ok(())
    }

    /// Replaces the segment in which the WAL ends with the archive's copy, if there is one and it
    /// continues the same history.
    pub fn restore(
        &self,
        segments: &WalFiles,
        end: WalPosition,
        fetch: RestoreCommand,
    ) -> Result<bool> {
        let (dir, segment) = (&self.dir, WalSegment(end.lsn.segment()));
        dir.remove_if_present(RESTORED)?;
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
        if self.tuning.fsync() {
            file.sync();
        }
        segments.replace(segment.0, RESTORED)?;
        self.raise_mark(segment.0)?;
        tracing::info!("restored WAL file \"{segment}\" from the archive");
        Ok(true)
    }

    /// Whether `archived` has the same history as this WAL up to `end`. Each record's checksum
    /// covers that of the one before, so one checksum stands for all earlier segments.
    fn continues(&self, archived: &File, end: WalPosition) -> Result<bool> {
        let length = (end.lsn.0 % SEGMENT_SIZE) as usize;
        let mut theirs = vec![0; length.max(record::HEADER_SIZE)];
        archived.read_exact(&mut theirs, 0)?;
        if length == 0 {
            return Ok(record::previous_crc(&theirs) == end.previous_crc);
        }
        let mut ours = vec![0; length];
        let own = self.dir.open(&name_of(end.lsn.segment()), Open::Existing)?;
        own.read_exact(&mut ours, 0)?;
        Ok(theirs.starts_with(&ours))
    }
}
