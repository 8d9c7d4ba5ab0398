//! WAL files. Overwriting a file that already has its blocks needs no journal commit, so segments
//! are filled ahead of need and old ones are renamed rather than removed.

use super::Lsn;
use crate::error::Result;
use crate::storage::Engine;
use crate::storage::disk::{Dir, File, Open};

pub const SEGMENT_SIZE: u64 = 16 << 20;
/// Being filled by the WAL writer.
const FILLING: &str = "filling.new";
/// Being made by a process that cannot wait.
const HURRIED: &str = "hurried.new";

pub fn name_of(segment: u64) -> String {
    format!("{segment:016X}")
}

pub fn number_of(name: &str) -> Option<u64> {
    u64::from_str_radix(name, 16).ok().filter(|&segment| name_of(segment) == name)
}

/// In ascending order.
pub fn list(dir: &Dir) -> Result<Vec<u64>> {
    let mut segments: Vec<u64> = dir.list()?.iter().filter_map(|name| number_of(name)).collect();
    segments.sort_unstable();
    Ok(segments)
}

/// A segment without disk blocks is quick to make and slower to commit to.
fn create_sparse(dir: &Dir, segment: u64, durably: bool) -> Result<()> {
    let file = dir.open(HURRIED, Open::Empty)?;
    file.resize(SEGMENT_SIZE)?;
    if durably {
        file.sync();
    }
    install(dir, HURRIED, segment, durably)
}

pub fn install(dir: &Dir, name: &str, segment: u64, durably: bool) -> Result<()> {
    dir.rename(name, &name_of(segment))?;
    if durably {
        dir.sync();
    }
    Ok(())
}

pub fn create_first_segment(dir: &Dir, start: Lsn) -> Result<()> {
    create_sparse(dir, start.segment(), true)
}

/// The segment that a process last wrote to.
pub struct OpenSegment {
    number: u64,
    durably: bool,
    file: File,
}

impl Engine {
    /// Finds the run of segments from the one that holds `redo`.
    pub(in crate::storage) fn adopt_segments(&self, redo: Lsn) -> Result<()> {
        let dir = &self.dirs.wal;
        let mut last = redo.segment();
        while dir.open_if_present(&name_of(last))?.is_some() {
            *self.wal.state.last_segment.lock() = last;
            last += 1;
        }
        Ok(())
    }

    pub(in crate::storage) fn segment_names(&self) -> Result<Vec<String>> {
        Ok(list(&self.dirs.wal)?.into_iter().map(name_of).collect())
    }

    pub(in crate::storage) fn ensure_segment(&self, segment: u64) -> Result<()> {
        let mut last = self.wal.state.last_segment.lock();
        while *last < segment {
            create_sparse(&self.dirs.wal, *last + 1, self.fsync())?;
            *last += 1;
        }
        Ok(())
    }

    pub(super) fn open_segment<'a>(
        &self,
        number: u64,
        durably: bool,
        cached: &'a mut Option<OpenSegment>,
    ) -> Result<&'a File> {
        let reusable = cached.take().filter(|old| (old.number, old.durably) == (number, durably));
        if let Some(segment) = reusable {
            return Ok(&cached.insert(segment).file);
        }
        self.ensure_segment(number)?;
        // What is synced at once and never read gains nothing from the kernel's cache, so it goes
        // past it where the file system allows.
        let open = |how| self.dirs.wal.open(&name_of(number), how);
        let file = match durably {
            true => open(Open::Direct).or_else(|_| open(Open::Existing))?,
            false => open(Open::Existing)?,
        };
        Ok(&cached.insert(OpenSegment { number, durably, file }).file)
    }

    /// Fills the next segment with zeroes once the current one is half used.
    pub(in crate::storage) fn prepare_segment(&self) -> Result<()> {
        let wanted = Lsn(self.wal.inserted().0 + SEGMENT_SIZE / 2).segment();
        if !self.fsync() || *self.wal.state.last_segment.lock() >= wanted {
            return Ok(());
        }
        let dir = &self.dirs.wal;
        let file = dir.open(FILLING, Open::Empty)?;
        let zeroes = vec![0; 256 << 10];
        for offset in (0..SEGMENT_SIZE).step_by(zeroes.len()) {
            file.write(&[&zeroes], offset)?;
            file.start_writeback(offset, zeroes.len() as u64);
        }
        file.sync();
        // Now that the pages are clean, this drops them from the cache.
        file.start_writeback(0, SEGMENT_SIZE);
        let mut last = self.wal.state.last_segment.lock();
        install(dir, FILLING, *last + 1, true)?;
        *last += 1;
        Ok(())
    }

    /// Recycles the segments before `keep_from`, as far as `max_wal_size` allows, and removes the
    /// rest of them. Those that have yet to be archived stay.
    pub(in crate::storage) fn release_segments(&self, keep_from: Lsn) -> Result<()> {
        let dir = &self.dirs.wal;
        let limit = keep_from.segment() + (self.max_wal_size() / SEGMENT_SIZE).max(2);
        let first_kept = keep_from.segment().min(self.first_unarchived());
        for old in list(dir)?.into_iter().take_while(|&old| old < first_kept) {
            let mut last = self.wal.state.last_segment.lock();
            if *last + 1 < limit {
                install(dir, &name_of(old), *last + 1, self.fsync())?;
                *last += 1;
            } else {
                drop(last);
                dir.remove(&name_of(old))?;
            }
        }
        Ok(())
    }
}
