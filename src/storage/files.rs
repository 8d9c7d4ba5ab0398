//! The files under `base/`, and what all processes know about each.

use std::fmt::{self, Display};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use nix::sys::statfs::{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, statfs};
use serde::{Deserialize, Serialize};
use zerocopy::FromZeros;

use super::dead_tuples::DeadTuples;
use super::disk::{Dir, File, Open};
use super::free_space::InsertHints;
use super::tuning::Tuning;
use crate::error::{Error, Result, SqlState};
use crate::pool::{PAGE_SIZE, PageId};
use crate::shmem::{Arena, Shared};
use crate::sys::memory::small_page_bytes;

pub const CATALOG_FILE: FileId = FileId(1);
pub const CATALOG_SIDE_FILE: FileId = FileId(2);
pub const COMMIT_LOG_FILE: FileId = FileId(3);
pub const SYSTEM_FILES: [FileId; 3] = [CATALOG_FILE, CATALOG_SIDE_FILE, COMMIT_LOG_FILE];
/// A relation's first file gives it its object id, and clients take lower ids for built-in.
pub const FIRST_USER_FILE: FileId = FileId(16384);

/// A multiple of the 16,384 of release 0.1.0, so that no two of its files share an entry.
const MAX_FILES: usize = 65536;
const MAX_BLOCKS: u32 = 1 << 31;

/// The number of a heap, index or other file of pages: PostgreSQL's relfilenode. It is never
/// zero, and never used twice, so no WAL record or open descriptor can mean an older file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub u32);

impl FileId {
    #[inline]
    pub fn of(page: PageId) -> Self {
        Self(page.file)
    }

    #[inline]
    pub fn page(self, block: u32) -> PageId {
        PageId { file: self.0, block }
    }

    /// `None` unless `name` is exactly how some id is displayed.
    pub(super) fn from_name(name: &str) -> Option<Self> {
        name.parse().ok().map(Self).filter(|file| file.0 != 0 && file.to_string() == name)
    }
}

/// Gives the file's name.
impl Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub fn offset_of(block: u32) -> u64 {
    u64::from(block) * PAGE_SIZE as u64
}

/// How many of a file's pages were read into the pool, and how many were found there.
#[derive(FromZeros)]
#[repr(C)]
pub struct IoCounts {
    pub reads: AtomicU64,
    pub hits: AtomicU64,
}

impl IoCounts {
    pub fn count_read(&self) {
        self.reads.fetch_add(1, Relaxed);
    }

    pub fn reset(&self) {
        self.reads.store(0, Relaxed);
        self.hits.store(0, Relaxed);
    }
}

/// One file's entry in the [`FileTable`].
#[derive(FromZeros)]
#[repr(C)]
pub struct FileState {
    /// Zero while the entry is unused.
    id: AtomicU32,
    /// The logical size. The file is shorter while its last pages are only in the pool.
    /// It counts a page only once that is dirty or written.
    pub blocks: AtomicU32,
    /// Blocks that have disk space.
    pub reserved: AtomicU32,
    /// Set after each write, and cleared before the fsync that covers it.
    pub unsynced: AtomicBool,
    /// A file's id in the upper half, and in the lower how many of its blocks are durable. The id
    /// is there because a checkpoint may store this after another file has taken the entry.
    synced: AtomicU64,
    /// Counts the pages that vacuum has taken off the end since a checkpoint last cut the file.
    pub dropped_pages: AtomicU64,
    /// Heap files only.
    pub inserts: InsertHints,
    /// Heap files only.
    pub dead_tuples: DeadTuples,
    pub io: IoCounts,
}

impl FileState {
    pub fn note_synced(&self, file: FileId, blocks: u32) {
        self.synced.store(u64::from(file.0) << 32 | u64::from(blocks), SeqCst);
    }

    pub fn synced_blocks(&self, file: FileId) -> u32 {
        let synced = self.synced.load(SeqCst);
        if synced >> 32 == u64::from(file.0) { synced as u32 } else { 0 }
    }

    pub fn is_due_for_vacuum(&self) -> bool {
        self.dead_tuples.call_for_vacuum(self.blocks.load(Relaxed))
    }
}

#[derive(Default)]
struct FileCounters {
    next_id: AtomicU32,
    /// No entry from here on has been used.
    high_water: AtomicUsize,
}

/// The entry that a file uses. User files count from the first, so that a small database touches
/// little of the table.
#[inline]
fn entry_of(file: FileId) -> usize {
    file.0.checked_sub(FIRST_USER_FILE.0).unwrap_or(file.0) as usize % MAX_FILES
}

/// Each id has a fixed entry, and an id whose entry is taken is skipped.
pub struct FileTable {
    entries: Shared<[FileState]>,
    counters: Shared<FileCounters>,
    dir: Dir,
    direct_io: bool,
    tuning: Tuning,
}

impl FileTable {
    pub fn new(arena: &Arena, dir: &Dir, direct_io: bool, tuning: &Tuning) -> io::Result<Self> {
        Ok(Self {
            entries: arena.zeroed(MAX_FILES)?,
            counters: arena.place(FileCounters::default())?,
            dir: dir.clone(),
            direct_io,
            tuning: tuning.clone(),
        })
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    /// Whether pages are read and written past the kernel's cache.
    pub fn is_direct(&self) -> bool {
        self.direct_io
    }

    /// Whether files are synced at all.
    pub fn fsync(&self) -> bool {
        self.tuning.fsync()
    }

    /// For a file that cannot be removed meanwhile, because its table is locked.
    #[inline]
    pub fn state(&self, file: FileId) -> &FileState {
        &self.entries[entry_of(file)]
    }

    pub fn find(&self, file: FileId) -> Option<&FileState> {
        Some(self.state(file)).filter(|_| self.occupant_of_entry(file) == Some(file))
    }

    /// The file that has the entry which `file` would use.
    pub fn occupant_of_entry(&self, file: FileId) -> Option<FileId> {
        Some(FileId(self.state(file).id.load(Acquire))).filter(|occupant| occupant.0 != 0)
    }

    #[inline]
    pub fn blocks(&self, file: FileId) -> u32 {
        self.state(file).blocks.load(Acquire)
    }

    pub fn iter(&self) -> impl Iterator<Item = (FileId, &FileState)> {
        let used = &self.entries[..self.counters.high_water.load(SeqCst)];
        let files = used.iter().map(|state| (FileId(state.id.load(Acquire)), state));
        files.filter(|(file, _)| file.0 != 0)
    }

    pub fn next_id(&self) -> FileId {
        FileId(self.counters.next_id.load(SeqCst))
    }

    /// No id below `next` will be given out.
    pub fn skip_ids_below(&self, next: FileId) {
        self.counters.next_id.fetch_max(next.0, SeqCst);
    }

    /// Neither `file` nor a lower id will be given out.
    pub fn skip_ids_through(&self, file: FileId) {
        self.skip_ids_below(FileId(file.0.saturating_add(1)));
    }

    /// `None` if another file has the entry.
    pub fn register(&self, file: FileId, blocks: u32) -> Option<&FileState> {
        let state = self.state(file);
        state.id.compare_exchange(0, file.0, SeqCst, Relaxed).ok()?;
        self.counters.high_water.fetch_max(entry_of(file) + 1, SeqCst);
        state.blocks.store(blocks, Release);
        state.reserved.store(blocks, Relaxed);
        Some(state)
    }

    fn unregister(&self, file: FileId) {
        let state = self.state(file);
        // A checkpoint may read `blocks` as soon as the next file has put its id here.
        state.blocks.store(0, Relaxed);
        state.dropped_pages.store(0, Relaxed);
        state.inserts.reset();
        state.dead_tuples.reset();
        state.io.reset();
        state.id.store(0, Release);
    }

    /// Registers a new id. Its file does not exist yet.
    pub fn allocate(&self) -> Result<FileId> {
        for _ in 0..MAX_FILES {
            let next_id = &self.counters.next_id;
            let Ok(id) = next_id.try_update(SeqCst, SeqCst, |id| id.checked_add(1)) else {
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "out of file numbers")
                    .with_hint("Copy the data into a new data directory."));
            };
            if self.register(FileId(id), 0).is_some() {
                return Ok(FileId(id));
            }
        }
        Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "too many tables and indexes")
            .with_detail(format!("The limit is {MAX_FILES} files: two a table, one an index."))
            .with_hint("Drop some tables."))
    }

    pub fn path_of(&self, file: FileId) -> PathBuf {
        self.dir.path_of(&file.to_string())
    }

    pub fn create(&self, file: FileId) -> Result<()> {
        self.dir.open(&file.to_string(), Open::Empty).map(drop)
    }

    /// Opens a file to read and write its pages.
    pub fn open(&self, file: FileId) -> Result<File> {
        self.dir.open(&file.to_string(), if self.direct_io { Open::Direct } else { Open::Existing })
    }

    /// Opens a file for direct writes while other processes go on using the kernel's cache of it.
    /// That is safe on ext4 and XFS, which hold the inode's lock through a direct write and drop the
    /// cached copy before they release it, provided that no page of that cache spans two blocks.
    /// Elsewhere this is the same as `open`.
    pub fn open_uncached(&self, file: FileId) -> Result<File> {
        let name = file.to_string();
        match statfs(&self.dir.path_of(&name)).map(|found| found.filesystem_type()) {
            Ok(EXT4_SUPER_MAGIC | XFS_SUPER_MAGIC) if small_page_bytes() <= PAGE_SIZE as u64 => {
                // ext4 has no direct I/O under `data=journal`.
                self.dir.open(&name, Open::Direct).or_else(|_| self.open(file))
            }
            _ => self.open(file),
        }
    }

    /// Removes files that have no page in the pool. One that cannot be removed stays registered.
    pub fn remove(&self, files: &[FileId]) {
        let remove = |name: &str| -> Result<()> {
            let Some(open) = self.dir.open_if_present(name)? else { return Ok(()) };
            // Idle processes may keep the file open, and with it its disk space.
            open.resize(0)?;
            self.dir.remove(name)
        };
        let mut removed = files.to_vec();
        removed.retain(|file| {
            remove(&file.to_string()).inspect_err(|error| tracing::warn!("{error}")).is_ok()
        });
        // A crash must not bring back a file whose entry another has taken.
        if self.fsync() {
            self.dir.sync();
        }
        removed.into_iter().for_each(|file| self.unregister(file));
    }

    pub fn check_size_limit(&self, file: FileId, blocks: u32) -> Result<()> {
        if blocks > MAX_BLOCKS {
            let path = self.path_of(file);
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("cannot extend file \"{}\" beyond {MAX_BLOCKS} blocks", path.display()),
            ));
        }
        Ok(())
    }

    #[cold]
    pub fn damaged(&self, id: PageId, how: impl Display) -> Error {
        let path = self.path_of(FileId::of(id));
        let message =
            format!("block {} of file \"{}\" is damaged: {how}", id.block, path.display());
        Error::new(SqlState::DATA_CORRUPTED, message)
            .with_hint("Restore the data directory from a backup, or drop the table.")
    }
}
