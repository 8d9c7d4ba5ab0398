//! The free space map, and finding room for a new tuple.
//!
//! A table's side file has one byte for each heap page, from its second block on. Vacuum records a
//! page's free space there, and the insert that makes the page its target resets that to zero. So
//! the map is idle under a load that only appends or whose HOT updates keep the size of a row.

use std::sync::atomic::Ordering::Relaxed;

use super::Heap;
use crate::error::{Result, SqlState};
use crate::pool::{Access, Page, PageId, WriteGuard};
use crate::storage::buffers::BufferManager;
use crate::storage::definition::Table;
use crate::storage::edit::PageOp;
use crate::storage::files::FileId;
use crate::storage::free_space::{FsmEntry, InsertHints, SPACE_UNIT};
use crate::storage::page::{CAPACITY, HEADER_SIZE, LINE_POINTER_SIZE, PageLayout, PageType};
use crate::storage::xid::Xid;

const ENTRIES_PER_PAGE: u32 = CAPACITY as u32;
/// The most that an insert leaves free for a later HOT update.
const MAX_RESERVE: usize = 512;
/// A target that is given up with this much room, because one row was too wide, goes in the map.
const WORTH_RECORDING: usize = CAPACITY / 4;

/// An insert leaves room for one more tuple of its size, so that the rows of a full page can have
/// HOT updates from the start.
fn space_wanted(length: usize) -> usize {
    let size = length + LINE_POINTER_SIZE;
    (size + size.min(MAX_RESERVE)).min(CAPACITY)
}

pub fn has_room(page: &Page, length: usize) -> bool {
    page.free_space() >= space_wanted(length)
}

/// Whether a row's update frees space that is worth recording. Sizes are compared in steps, so that
/// a row that shrinks a byte at a time is noticed too, and one whose size wavers seldom is.
pub fn has_shrunk(old_data: &[u8], new_data: &[u8]) -> bool {
    const STEP: usize = SPACE_UNIT / 2;
    new_data.len() / STEP < old_data.len() / STEP
}

impl<'a> Heap<'a> {
    /// Locks a page with room for a tuple of `length` bytes. It tries the target, the map, the last
    /// page and a new page, in that order.
    pub(super) fn page_with_room(self, length: usize, access: Access) -> Result<WriteGuard<'a>> {
        let (hints, map, space) =
            (&self.state().inserts, self.free_space_map(), space_wanted(length));
        loop {
            let (block, blocks) = (hints.target.load(Relaxed), self.blocks());
            if block < blocks {
                let mut page = self.write(block, access)?;
                if block >= self.blocks() {
                    // Vacuum has just taken the page off the end.
                    continue;
                }
                self.prune_if_worthwhile(&mut page, space)?;
                if has_room(&page, length) {
                    return Ok(page);
                }
                // Entries are rounded, so this must not record one that the search would accept.
                let free = page.free_space();
                if free >= WORTH_RECORDING && !FsmEntry::new(free, false).has_space(space) {
                    map.set_free_space(block, free)?;
                    hints.rewind_search(block);
                }
            }
            if hints.target.load(Relaxed) != block {
                continue;
            }
            let found = map.find_space(hints, space)?;
            let next = match found {
                Some(found) => found,
                None if blocks > 0 && block != blocks - 1 => blocks - 1,
                None => {
                    // If another process has just added the page, that serves as well.
                    let id = self.table.file.page(blocks);
                    reserve_map(self.txn.buffers(), self.table.side_file, blocks + 1)?;
                    self.txn.buffers().extend(self.txn.xid(), id, PageType::Heap, access)?;
                    blocks
                }
            };
            // Of several that found the page, the one that makes it the target resets its entry.
            let chosen = hints.target.compare_exchange(block, next, Relaxed, Relaxed).is_ok();
            if chosen && found.is_some() {
                map.set_free_space(next, 0)?;
            }
        }
    }
}

/// Sets disk space aside for the map of a heap of `blocks` pages, so that rows can be deleted and
/// their space used again on a full disk.
pub fn reserve_map(buffers: &BufferManager, side_file: FileId, blocks: u32) -> Result<()> {
    buffers.reserve(side_file, 1 + blocks.div_ceil(ENTRIES_PER_PAGE))
}

/// One table's free space map.
#[derive(Clone, Copy)]
pub struct FreeSpaceMap<'a> {
    buffers: &'a BufferManager,
    heap: FileId,
    side_file: FileId,
    /// The transaction that its WAL records name.
    xid: Xid,
}

impl<'a> FreeSpaceMap<'a> {
    pub(super) fn new(buffers: &'a BufferManager, table: &Table, xid: Xid) -> Self {
        Self { buffers, heap: table.file, side_file: table.side_file, xid }
    }

    /// The page and the byte of a heap block's entry.
    fn locate(self, block: u32) -> (PageId, usize) {
        let id = self.side_file.page(1 + block / ENTRIES_PER_PAGE);
        (id, HEADER_SIZE + (block % ENTRIES_PER_PAGE) as usize)
    }

    /// Skips the part of the map that earlier searches passed, unless it has an entry that is
    /// large enough for this one.
    fn find_space(self, hints: &InsertHints, space: usize) -> Result<Option<u32>> {
        let (seen, end) = (hints.search.load(Relaxed), self.buffers.files().blocks(self.heap));
        let (mut from, mut largest) = InsertHints::unpack(seen);
        if largest.has_space(space) {
            (from, largest) = (0, FsmEntry(0));
        }
        let found = self.search(from, |entry| {
            let fits = entry.has_space(space);
            if !fits {
                largest.0 = largest.0.max(entry.without_flag().0);
            }
            fits
        })?;
        // This fails, as it should, if the search has been rewound meanwhile.
        let advanced = InsertHints::repack(seen, found.unwrap_or(end), largest);
        let _ = hints.search.compare_exchange(seen, advanced, Relaxed, Relaxed);
        Ok(found)
    }

    /// The first heap block, from `block` on, whose entry is `wanted`.
    pub fn search(
        self,
        mut block: u32,
        mut wanted: impl FnMut(FsmEntry) -> bool,
    ) -> Result<Option<u32>> {
        let end = self.buffers.files().blocks(self.heap);
        while block < end {
            let (id, offset) = self.locate(block);
            let count = (ENTRIES_PER_PAGE - block % ENTRIES_PER_PAGE).min(end - block);
            let page = self.buffers.pool().read(id)?;
            let entries = &page.0[offset..][..count as usize];
            if let Some(index) = entries.iter().position(|&entry| wanted(FsmEntry(entry))) {
                return Ok(Some(block + index as u32));
            }
            block += count;
        }
        Ok(None)
    }

    /// To set or clear the vacuum flag, the caller holds the heap page exclusively.
    ///
    /// False if the disk has no room for the entry's page. Release 0.1.0 set none aside.
    pub fn update(self, block: u32, change: impl FnOnce(FsmEntry) -> FsmEntry) -> Result<bool> {
        let (id, offset) = self.locate(block);
        let mut page = match self.buffers.write_plain_page(self.xid, id) {
            Err(error) if error.code == SqlState::DISK_FULL && self.lacks(id) => return Ok(false),
            result => result?,
        };
        let entry = change(FsmEntry(page.0[offset]));
        if entry.0 != page.0[offset] {
            self.buffers.edit(self.xid, &mut page, &[PageOp::patch(offset, &[entry.0])]);
        }
        Ok(true)
    }

    fn lacks(self, page: PageId) -> bool {
        page.block >= self.buffers.files().blocks(self.side_file)
    }

    fn set_free_space(self, block: u32, free_space: usize) -> Result<()> {
        self.update(block, |old| FsmEntry::new(free_space, old.needs_vacuum())).map(drop)
    }

    pub(super) fn request_vacuum(self, block: u32) -> Result<bool> {
        // One page of the map serves 64MB of heap, so writers share it where they can.
        let (id, offset) = self.locate(block);
        if !self.lacks(id) && FsmEntry(self.buffers.pool().read(id)?.0[offset]).needs_vacuum() {
            return Ok(true);
        }
        self.update(block, |entry| FsmEntry(entry.0 | FsmEntry::NEEDS_VACUUM))
    }
}
