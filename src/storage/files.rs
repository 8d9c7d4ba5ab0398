//! What all processes know about each table file, and how such files come and go.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use zerocopy::FromZeros;

use super::Session;
use super::disk::Open;
use super::edit::Op;
use super::heap::SearchHint;
use super::page::Kind;
use super::wal::{self, RecordKind};
use crate::error::{Error, Result, SqlState};
use crate::pool::{Access, PAGE_SIZE, PageId, WriteGuard};
use crate::shmem::{Arena, Shared};

pub const CATALOG_FILE: u32 = 1;
pub const CATALOG_SIDE_FILE: u32 = 2;
pub const ABORTS_FILE: u32 = 3;
pub const SYSTEM_FILES: [u32; 3] = [CATALOG_FILE, CATALOG_SIDE_FILE, ABORTS_FILE];
/// Ids double as object ids, which clients take for built-in below this.
pub const FIRST_USER_FILE: u32 = 16384;

const MAX_FILES: usize = 16384;
const MAX_BLOCKS: u32 = 1 << 31;
/// The most disk space that is set aside ahead of need, in blocks.
const MAX_RESERVATION: u32 = 1024;

pub fn name_of(file: u32) -> String {
    file.to_string()
}

pub fn offset_of(block: u32) -> u64 {
    u64::from(block) * PAGE_SIZE as u64
}

#[derive(FromZeros)]
#[repr(C)]
pub struct FileState {
    /// Zero while the entry is unused.
    id: AtomicU32,
    /// The logical size. The file is shorter while its last pages are only in the pool.
    /// It counts a page only once that is dirty or written.
    pub blocks: AtomicU32,
    /// Blocks that have disk space.
    reserved: AtomicU32,
    /// Set after each write, and cleared before the fsync that covers it.
    pub unsynced: AtomicBool,
    /// A file's id above the number of its blocks that are all on disk. A checkpoint may store this
    /// after the entry has changed hands.
    synced: AtomicU64,
    // The rest are hints for heap files.
    /// Where inserts go.
    pub target: AtomicU32,
    pub search: SearchHint,
    /// Deleted versions, on pages that the space map points out.
    pub garbage: AtomicU64,
    /// Versions inserted by aborted transactions, which only a full scan finds.
    pub strays: AtomicU64,
    /// The horizon of the last vacuum. Until it moves, another would find nothing.
    pub vacuumed_to: AtomicU64,
}

impl FileState {
    pub fn note_synced(&self, file: u32, blocks: u32) {
        self.synced.store(u64::from(file) << 32 | u64::from(blocks), SeqCst);
    }

    pub fn synced_blocks(&self, file: u32) -> u32 {
        let synced = self.synced.load(SeqCst);
        if synced >> 32 == u64::from(file) { synced as u32 } else { 0 }
    }
}

#[derive(Default)]
struct Counters {
    next_id: AtomicU32,
    /// No entry from here on has been used.
    high_water: AtomicUsize,
}

/// A file's entry is the one at its id modulo the capacity; ids whose entry is taken are skipped.
pub struct FileTable {
    entries: Shared<[FileState]>,
    counters: Shared<Counters>,
}

impl FileTable {
    pub fn new(arena: &Arena) -> io::Result<Self> {
        Ok(Self { entries: arena.zeroed(MAX_FILES)?, counters: arena.place(Counters::default())? })
    }

    /// For a file that a table lock keeps in being.
    pub fn state(&self, file: u32) -> &FileState {
        &self.entries[file as usize % MAX_FILES]
    }

    pub fn find(&self, file: u32) -> Option<&FileState> {
        Some(self.state(file)).filter(|state| file != 0 && state.id.load(Acquire) == file)
    }

    pub fn blocks(&self, file: u32) -> u32 {
        self.state(file).blocks.load(Acquire)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &FileState)> {
        let used = &self.entries[..self.counters.high_water.load(SeqCst)];
        used.iter().map(|state| (state.id.load(Acquire), state)).filter(|&(id, _)| id != 0)
    }

    pub fn next_id(&self) -> u32 {
        self.counters.next_id.load(SeqCst)
    }

    /// No id below `next` will be given out.
    pub fn skip_ids_below(&self, next: u32) {
        self.counters.next_id.fetch_max(next, SeqCst);
    }

    /// `None` if another file has the entry.
    pub fn register(&self, file: u32, blocks: u32) -> Option<&FileState> {
        let state = self.state(file);
        state.id.compare_exchange(0, file, SeqCst, Relaxed).ok()?;
        self.counters.high_water.fetch_max(file as usize % MAX_FILES + 1, SeqCst);
        state.blocks.store(blocks, Release);
        state.reserved.store(blocks, Relaxed);
        Some(state)
    }

    fn unregister(&self, file: u32) {
        let state = self.state(file);
        // A checkpoint may read `blocks` as soon as the next file has put its id here.
        for count in [&state.blocks, &state.target] {
            count.store(0, Relaxed);
        }
        state.search.rewind(0);
        for hint in [&state.garbage, &state.strays, &state.vacuumed_to] {
            hint.store(0, Relaxed);
        }
        state.id.store(0, Release);
    }

    /// An id is never used twice, so no WAL record or open descriptor can mean an older file.
    fn allocate(&self) -> Result<u32> {
        for _ in 0..MAX_FILES {
            let next_id = &self.counters.next_id;
            let Ok(file) = next_id.try_update(SeqCst, SeqCst, |id| id.checked_add(1)) else {
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "out of file numbers")
                    .with_hint("Copy the data into a new data directory."));
            };
            if self.register(file, 0).is_some() {
                return Ok(file);
            }
        }
        Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "too many tables and indexes")
            .with_detail(format!("The limit is {MAX_FILES} files: two a table, one an index."))
            .with_hint("Drop some tables."))
    }
}

impl Session {
    /// Creates an empty file that goes again unless the transaction commits.
    pub(super) fn create_file(&self) -> Result<u32> {
        let file = self.engine.files.allocate()?;
        self.txn.created.borrow_mut().push(file);
        self.engine.dirs.tables.open(&name_of(file), Open::Empty)?;
        self.log_file(RecordKind::CreateFile, file);
        Ok(file)
    }

    /// Crash recovery finds the files as they were left. Only a copy has to be told.
    fn log_file(&self, kind: RecordKind, file: u32) {
        if self.engine.archiving {
            let record = &mut *self.record.borrow_mut();
            wal::begin_record(record, kind, self.txn.xid());
            record.extend_from_slice(&file.to_le_bytes());
            self.append_record(record, |_| true);
        }
    }

    /// Replays the creation of a file. Of two that share an entry, the older was removed before
    /// the newer was made.
    pub(super) fn redo_creation(&self, file: u32) -> Result<()> {
        let files = &self.engine.files;
        files.skip_ids_below(file.saturating_add(1));
        let occupant = files.state(file).id.load(Acquire);
        if (1..file).contains(&occupant) {
            self.unlink_files(&[occupant]);
        }
        if files.register(file, 0).is_some() {
            self.engine.dirs.tables.open(&name_of(file), Open::Empty)?;
        }
        Ok(())
    }

    /// Removes files that no transaction can reach. What cannot be removed now goes at the next
    /// start.
    pub(super) fn remove_files(&self, files: &[u32]) {
        files.iter().for_each(|&file| self.log_file(RecordKind::RemoveFile, file));
        self.unlink_files(files);
    }

    pub(super) fn unlink_files(&self, files: &[u32]) {
        if files.is_empty() {
            return;
        }
        self.pool.discard(|id| files.contains(&id.file));
        let dir = &self.engine.dirs.tables;
        let remove = |file: u32| -> Result<()> {
            self.store().close(file);
            let Some(open) = dir.open_if_present(&name_of(file))? else { return Ok(()) };
            // Idle processes may keep the file open, and with it its disk space.
            open.resize(0)?;
            dir.remove(&name_of(file))
        };
        let mut removed = files.to_vec();
        removed.retain(|&file| remove(file).inspect_err(|e| tracing::warn!("{e}")).is_ok());
        // A crash must not bring back a file whose entry another has taken.
        if self.engine.fsync() {
            dir.sync();
        }
        removed.into_iter().for_each(|file| self.engine.files.unregister(file));
    }

    /// Adds `block` to a file that has that many, unless another process was quicker, and locks it.
    ///
    /// Its disk space is taken now, so that a full disk fails the statement that grows the table
    /// rather than whoever evicts the page.
    pub(super) fn extend_file(
        &self,
        id @ PageId { file, block }: PageId,
        kind: Kind,
        access: Access,
    ) -> Result<WriteGuard<'_>> {
        self.check_file_limit(file, block + 1)?;
        let state = self.engine.files.state(file);
        if block >= state.reserved.load(Relaxed) {
            let count = (block / 8).clamp(1, MAX_RESERVATION);
            self.store().open(file)?.reserve(offset_of(block), offset_of(count))?;
            state.reserved.fetch_max(block + count, Relaxed);
        }
        self.add_page(id, kind, access)
    }

    /// Locks a page of a file that grows by being written to, and adds any that it lacks up to
    /// there. No space is set aside, so that deletes and aborts still work on a full disk.
    pub(super) fn write_plain_page(&self, id: PageId) -> Result<WriteGuard<'_>> {
        for block in self.engine.files.blocks(id.file)..=id.block {
            self.add_page(PageId { block, ..id }, Kind::Plain, Access::Normal)?;
        }
        self.pool.write(id)
    }

    /// A page is logged before the file counts it, and so before the next one is. Neither a
    /// checkpoint nor recovery can then leave a hole, and a page of zeroes is known to be damage.
    fn add_page(&self, id: PageId, kind: Kind, access: Access) -> Result<WriteGuard<'_>> {
        let mut page = self.pool.write_with(id, access)?;
        let blocks = &self.engine.files.state(id.file).blocks;
        if blocks.load(SeqCst) == id.block {
            self.edit(&mut page, &[Op::Format { kind, level: 0 }]);
            blocks.store(id.block + 1, SeqCst);
        }
        Ok(page)
    }

    pub(super) fn check_file_limit(&self, file: u32, blocks: u32) -> Result<()> {
        if blocks > MAX_BLOCKS {
            let path = self.store().path_of(file);
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("cannot extend file \"{}\" beyond {MAX_BLOCKS} blocks", path.display()),
            ));
        }
        Ok(())
    }

    /// In bytes. Zero if the file is gone.
    pub fn file_size(&self, file: u32) -> u64 {
        self.engine.files.find(file).map_or(0, |state| offset_of(state.blocks.load(Acquire)))
    }

    /// Reads a file of a locked table into the pool, and counts its pages.
    pub fn prewarm(&self, file: u32) -> Result<u64> {
        let blocks = self.engine.files.blocks(file);
        for block in 0..blocks {
            self.check_interrupts()?;
            self.pool.read_with(PageId { file, block }, Access::Normal)?;
        }
        Ok(blocks.into())
    }
}
