//! WAL files. Overwriting a file that already has its blocks needs no journal commit, so segments
//! are filled ahead of need and old ones are renamed rather than removed.

use std::io;

use crate::error::{Result, SqlState};
use crate::ipc::Mutex;
use crate::shmem::{Arena, Shared};
use crate::storage::disk::{Dir, File, Open};
use crate::storage::position::{Lsn, SEGMENT_SIZE};
use crate::storage::tuning::Tuning;

/// The temporary name of a segment that the WAL writer is filling with zeroes.
const FILLING: &str = "filling.new";
/// The temporary name of a segment that a flush needs at once.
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

/// Makes a file with the disk space of a segment, or leaves none.
fn create_allocated(dir: &Dir, name: &str) -> Result<File> {
    let file = dir.open(name, Open::Empty)?;
    match file.reserve(0, SEGMENT_SIZE) {
        Ok(()) => Ok(file),
        Err(error) => dir.remove(name).and(Err(error)),
    }
}

/// A segment that has never been written is quick to make and slower to commit to.
fn create_unwritten(dir: &Dir, segment: u64, durably: bool) -> Result<()> {
    let file = create_allocated(dir, HURRIED)?;
    file.resize(SEGMENT_SIZE)?;
    if durably {
        file.sync();
    }
    install(dir, HURRIED, segment, durably)
}

fn install(dir: &Dir, name: &str, segment: u64, durably: bool) -> Result<()> {
    dir.rename(name, &name_of(segment))?;
    if durably {
        dir.sync();
    }
    Ok(())
}

pub fn create_first_segment(dir: &Dir, start: Lsn) -> Result<()> {
    create_unwritten(dir, start.segment(), true)
}

/// The segment that a process last wrote to.
pub struct OpenSegment {
    number: u64,
    durably: bool,
    file: File,
}

/// The segment files in `pg_wal`.
pub struct WalFiles {
    dir: Dir,
    /// Every segment in use up to this one exists. Its holder alone adds segments.
    last: Shared<Mutex<u64>>,
    /// Held while the WAL writer fills a segment. It is taken before `last`.
    filling: Shared<Mutex<()>>,
    tuning: Tuning,
}

impl WalFiles {
    pub fn new(arena: &Arena, dir: &Dir, tuning: &Tuning) -> io::Result<Self> {
        let (last, filling) = (arena.place(Mutex::new(0))?, arena.place(Mutex::new(()))?);
        Ok(Self { dir: dir.clone(), last, filling, tuning: tuning.clone() })
    }

    /// At a start, finds the unbroken run of segments that begins with the one that holds `redo`.
    pub fn discover(&self, redo: Lsn) -> Result<()> {
        let dir = &self.dir;
        let mut last = redo.segment();
        while dir.open_if_present(&name_of(last))?.is_some() {
            *self.last.lock() = last;
            last += 1;
        }
        Ok(())
    }

    /// At a start, gives the segments from `current` on their disk space. They may be sparse, as
    /// after a copy. If the disk is full, this removes the spare ones, last first.
    pub(super) fn allocate_from(&self, current: u64) -> Result<()> {
        [FILLING, HURRIED].into_iter().try_for_each(|name| self.dir.remove_if_present(name))?;
        let (mut last, mut segment) = (self.last.lock(), current);
        while segment <= *last {
            let file = self.dir.open(&name_of(segment), Open::Existing)?;
            // XFS wants room for the whole range, even where the file has its blocks already.
            let reserved = match file.allocated_size()? {
                SEGMENT_SIZE.. => Ok(()),
                _ => file.reserve(0, SEGMENT_SIZE),
            };
            match reserved {
                Ok(()) => segment += 1,
                Err(error) if error.code == SqlState::DISK_FULL && *last > current => {
                    self.dir.remove(&name_of(*last))?;
                    *last -= 1;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn oldest(&self) -> Result<u64> {
        Ok(list(&self.dir)?.first().copied().unwrap_or(u64::MAX))
    }

    pub fn sync_all(&self) -> Result<()> {
        self.dir.sync_with(list(&self.dir)?.into_iter().map(name_of))
    }

    /// Makes the file `name` the segment `segment`, in place of any that there is.
    pub fn replace(&self, segment: u64, name: &str) -> Result<()> {
        let mut last = self.last.lock();
        install(&self.dir, name, segment, self.tuning.fsync())?;
        *last = segment.max(*last);
        Ok(())
    }

    /// Makes every segment up to `segment` exist.
    pub fn ensure(&self, segment: u64) -> Result<()> {
        self.create_up_to(segment).or_else(|_| {
            // The WAL writer may have taken the last of the disk for this very segment.
            let _filling = self.filling.lock();
            self.create_up_to(segment)
        })
    }

    fn create_up_to(&self, segment: u64) -> Result<()> {
        let mut last = self.last.lock();
        while *last < segment {
            create_unwritten(&self.dir, *last + 1, self.tuning.fsync())?;
            *last += 1;
        }
        Ok(())
    }

    pub(super) fn open<'a>(
        &self,
        number: u64,
        durably: bool,
        cached: &'a mut Option<OpenSegment>,
    ) -> Result<&'a File> {
        let reusable = cached.take().filter(|old| (old.number, old.durably) == (number, durably));
        if let Some(segment) = reusable {
            return Ok(&cached.insert(segment).file);
        }
        self.ensure(number)?;
        // What is synced at once and never read gains nothing from the kernel's cache, so it goes
        // past it where the file system allows.
        let open = |how| self.dir.open(&name_of(number), how);
        let file = match durably {
            true => open(Open::Direct).or_else(|_| open(Open::Existing))?,
            false => open(Open::Existing)?,
        };
        Ok(&cached.insert(OpenSegment { number, durably, file }).file)
    }

    /// Adds one segment, filled with zeroes, unless they reach `wanted` already.
    pub(super) fn preallocate(&self, wanted: u64) -> Result<()> {
        if !self.tuning.fsync() || *self.last.lock() >= wanted {
            return Ok(());
        }
        let dir = &self.dir;
        let _filling = self.filling.lock();
        let file = match create_allocated(dir, FILLING) {
            // Whoever needs the segment will ask for a checkpoint, or report this.
            Err(error) if error.code == SqlState::DISK_FULL => return Ok(()),
            result => result?,
        };
        let zeroes = vec![0; 256 << 10];
        for offset in (0..SEGMENT_SIZE).step_by(zeroes.len()) {
            file.write(&[&zeroes], offset)?;
            file.start_writeback(offset, zeroes.len() as u64);
        }
        file.sync();
        // Now that the pages are clean, this drops them from the cache.
        file.start_writeback(0, SEGMENT_SIZE);
        let mut last = self.last.lock();
        install(dir, FILLING, *last + 1, true)?;
        *last += 1;
        Ok(())
    }

    /// Recycles the segments before `keep_from`, as far as `max_wal_size` allows, and removes the
    /// rest of them. Those from `first_needed` on stay.
    pub(super) fn recycle(&self, keep_from: Lsn, first_needed: u64) -> Result<()> {
        let dir = &self.dir;
        let limit = keep_from.segment() + (self.tuning.max_wal_size() / SEGMENT_SIZE).max(2);
        let first_kept = keep_from.segment().min(first_needed);
        for old in list(dir)?.into_iter().take_while(|&old| old < first_kept) {
            let mut last = self.last.lock();
            if *last + 1 < limit {
                install(dir, &name_of(old), *last + 1, self.tuning.fsync())?;
                *last += 1;
            } else {
                drop(last);
                dir.remove(&name_of(old))?;
            }
        }
        Ok(())
    }
}
