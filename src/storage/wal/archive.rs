//! How far archiving has got, and on which timeline.
//!
//! Segments are archived in order, so one number says how far that has got. On disk it is the name
//! of an empty file, the mark, which a rename advances atomically even on a full disk.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::segments::{self, name_of};
use super::timeline::History;
use crate::error::Result;
use crate::ipc::Mutex;
use crate::shmem::{Arena, Shared};
use crate::storage::disk::{Dir, Open};
use crate::storage::position::Lsn;
use crate::storage::tuning::Tuning;

const MARK_SUFFIX: &str = ".done";

#[derive(Default)]
struct ArchiveState {
    /// The oldest segment that has yet to be archived.
    next: AtomicU64,
    /// The segment in which recovery found the end of the WAL.
    segment_at_start: AtomicU64,
    /// As in the control file. It changes in recovery, and later under the checkpoint lock.
    history: Mutex<History>,
}

pub struct WalArchive {
    dir: Dir,
    enabled: bool,
    state: Shared<ArchiveState>,
    tuning: Tuning,
}

/// The last segment that has been archived from the WAL directory `dir`.
pub fn read_mark(dir: &Dir) -> Result<Option<u64>> {
    let number = |name: &String| segments::number_of(name.strip_suffix(MARK_SUFFIX)?);
    Ok(dir.list()?.iter().filter_map(number).max())
}

impl WalArchive {
    pub fn new(arena: &Arena, dir: &Dir, enabled: bool, tuning: &Tuning) -> io::Result<Self> {
        let state = arena.place(ArchiveState::default())?;
        Ok(Self { dir: dir.clone(), enabled, state, tuning: tuning.clone() })
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn history(&self) -> History {
        *self.state.history.lock()
    }

    pub fn set_history(&self, history: History) {
        *self.state.history.lock() = history;
    }

    pub fn segment_at_start(&self) -> u64 {
        self.state.segment_at_start.load(SeqCst)
    }

    /// No segment from this one on may be recycled or removed.
    pub fn first_unarchived(&self) -> u64 {
        if self.enabled { self.state.next.load(SeqCst) } else { u64::MAX }
    }

    /// The first segment that was recycled while archiving was off, until the next is archived.
    pub fn first_skipped(&self) -> Result<Option<u64>> {
        let next = read_mark(&self.dir)?.map(|mark| mark + 1);
        Ok(next.filter(|&next| next < self.first_unarchived()))
    }

    pub fn mark_archived(&self, segment: u64) -> Result<()> {
        self.raise_mark(segment)?;
        self.state.next.store(segment + 1, SeqCst);
        Ok(())
    }

    /// Goes on after the mark, or after the last segment that was recycled while archiving was off.
    /// Returns the segment with which it goes on.
    pub fn resume(&self, end: Lsn) -> Result<u64> {
        let (present, mark) = (segments::list(&self.dir)?, read_mark(&self.dir)?);
        let waiting = |segment: &u64| Some(*segment) > mark && present.contains(segment);
        let first = (0..end.segment()).rev().take_while(waiting).last().unwrap_or(end.segment());
        self.state.next.store(first, SeqCst);
        self.state.segment_at_start.store(end.segment(), SeqCst);
        Ok(first)
    }

    pub fn raise_mark(&self, segment: u64) -> Result<()> {
        let (dir, name) = (&self.dir, |segment| name_of(segment) + MARK_SUFFIX);
        match read_mark(dir)? {
            Some(old) if old >= segment => return Ok(()),
            Some(old) => dir.rename(&name(old), &name(segment))?,
            None => drop(dir.open(&name(segment), Open::Empty)?),
        }
        if self.tuning.fsync() {
            dir.sync();
        }
        Ok(())
    }
}
