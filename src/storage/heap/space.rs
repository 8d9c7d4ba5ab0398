//! Finding room for a new version, and the space map behind that.
//!
//! A table's side file has one byte for each heap page, from its second block on. Vacuum advertises
//! free space there, and an insert that takes the page withdraws the offer. So the map is idle
//! under a load that only appends or that updates in place.

use std::sync::atomic::Ordering::Relaxed;

use crate::error::Result;
use crate::pool::{Access, Page, PageId, WriteGuard};
use crate::storage::edit::Op;
use crate::storage::page::{CAPACITY, HEADER_SIZE, Kind, SLOT_SIZE, Slotted};
use crate::storage::{Session, Table};

const ENTRIES_PER_PAGE: u32 = CAPACITY as u32;
const SPACE_UNIT: usize = 64;
const MAX_RESERVE: usize = 512;

/// One heap page's byte in the map.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SpaceEntry(u8);

impl SpaceEntry {
    const NEEDS_VACUUM: u8 = 0x80;

    pub fn new(free_space: usize, needs_vacuum: bool) -> Self {
        Self((free_space / SPACE_UNIT) as u8 | if needs_vacuum { Self::NEEDS_VACUUM } else { 0 })
    }

    pub fn needs_vacuum(self) -> bool {
        self.0 & Self::NEEDS_VACUUM != 0
    }

    fn offers(self, space: usize) -> bool {
        let units = space.min(CAPACITY - CAPACITY % SPACE_UNIT).div_ceil(SPACE_UNIT);
        usize::from(self.0 & !Self::NEEDS_VACUUM) >= units
    }
}

/// An insert leaves room for one more version of its size, so that the rows of a full page can be
/// updated in place from the start.
fn space_wanted(length: usize) -> usize {
    (length + SLOT_SIZE + (length + SLOT_SIZE).min(MAX_RESERVE)).min(CAPACITY)
}

pub fn has_room(page: &Page, length: usize) -> bool {
    page.free_space() >= space_wanted(length)
}

fn locate(table: &Table, block: u32) -> (PageId, usize) {
    let id = PageId { file: table.side_file, block: 1 + block / ENTRIES_PER_PAGE };
    (id, HEADER_SIZE + (block % ENTRIES_PER_PAGE) as usize)
}

impl Session {
    pub(super) fn page_with_room(
        &self,
        table: &Table,
        length: usize,
        access: Access,
    ) -> Result<WriteGuard<'_>> {
        let (files, file) = (&self.engine.files, table.file);
        let state = files.state(file);
        loop {
            let (block, blocks) = (state.target.load(Relaxed), files.blocks(file));
            if block < blocks {
                let mut page = self.pool.write_with(PageId { file, block }, access)?;
                self.prune_if_worthwhile(table, &mut page, space_wanted(length))?;
                if has_room(&page, length) {
                    return Ok(page);
                }
            }
            if state.target.load(Relaxed) != block {
                continue;
            }
            let next = match self.take_offer(table, space_wanted(length))? {
                Some(offered) => offered,
                None if blocks > 0 && block != blocks - 1 => blocks - 1,
                // If another process has just added the page, that serves as well.
                None => self
                    .extend_file(PageId { file, block: blocks }, Kind::Heap, access)
                    .map(|_| blocks)?,
            };
            state.target.store(next, Relaxed);
        }
    }

    fn take_offer(&self, table: &Table, space: usize) -> Result<Option<u32>> {
        let search_from = &self.engine.files.state(table.file).search_from;
        let (from, end) = (search_from.load(Relaxed), self.engine.files.blocks(table.file));
        let found = self.search_map(table, from, |entry| entry.offers(space))?;
        // This fails, as it should, if a vacuum has rewound the search meanwhile.
        let _ = search_from.compare_exchange(from, found.unwrap_or(end), Relaxed, Relaxed);
        if let Some(block) = found {
            self.update_map(table, block, |entry| SpaceEntry::new(0, entry.needs_vacuum()))?;
        }
        Ok(found)
    }

    /// The first heap block, from `block` on, whose entry is `wanted`.
    pub(in crate::storage) fn search_map(
        &self,
        table: &Table,
        mut block: u32,
        wanted: impl Fn(SpaceEntry) -> bool,
    ) -> Result<Option<u32>> {
        let end = self.engine.files.blocks(table.file);
        while block < end {
            let (id, offset) = locate(table, block);
            let count = (ENTRIES_PER_PAGE - block % ENTRIES_PER_PAGE).min(end - block);
            let page = self.pool.read(id)?;
            let entries = &page.0[offset..][..count as usize];
            if let Some(index) = entries.iter().position(|&entry| wanted(SpaceEntry(entry))) {
                return Ok(Some(block + index as u32));
            }
            block += count;
        }
        Ok(None)
    }

    /// To set or clear the vacuum flag, the caller holds the heap page exclusively.
    pub(in crate::storage) fn update_map(
        &self,
        table: &Table,
        block: u32,
        change: impl FnOnce(SpaceEntry) -> SpaceEntry,
    ) -> Result<()> {
        let (id, offset) = locate(table, block);
        let mut page = self.write_plain_page(id)?;
        let entry = change(SpaceEntry(page.0[offset]));
        if entry.0 != page.0[offset] {
            self.edit(&mut page, &[Op::patch(offset, &[entry.0])]);
        }
        Ok(())
    }

    pub(super) fn request_vacuum(&self, table: &Table, block: u32) -> Result<()> {
        self.update_map(table, block, |entry| SpaceEntry(entry.0 | SpaceEntry::NEEDS_VACUUM))
    }
}
