//! Finding room for a new version, and the space map behind that.
//!
//! A table's side file has one byte for each heap page, from its second block on. Vacuum advertises
//! free space there, and an insert that takes the page withdraws the offer. So the map is idle
//! under a load that only appends or that updates in place.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::FromZeros;

use crate::error::Result;
use crate::pool::{Access, Page, PageId, WriteGuard};
use crate::storage::edit::Op;
use crate::storage::page::{CAPACITY, HEADER_SIZE, Kind, SLOT_SIZE, Slotted};
use crate::storage::{Session, Table};

const ENTRIES_PER_PAGE: u32 = CAPACITY as u32;
const SPACE_UNIT: usize = 64;
const MAX_RESERVE: usize = 512;
/// A page that inserts leave with this much room, because one row was too wide, is offered again.
const WORTH_OFFERING: usize = CAPACITY / 4;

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

    fn without_flag(self) -> Self {
        Self(self.0 & !Self::NEEDS_VACUUM)
    }

    fn offers(self, space: usize) -> bool {
        let units = space.min(CAPACITY - CAPACITY % SPACE_UNIT).div_ceil(SPACE_UNIT);
        usize::from(self.without_flag().0) >= units
    }
}

/// How much of a table's map a search may skip. From the low end: a block (32 bits), the best offer
/// below that block (8), and a count of rewinds.
#[derive(FromZeros)]
#[repr(transparent)]
pub struct SearchHint(AtomicU64);

impl SearchHint {
    const REWIND: u64 = 1 << 40;

    fn unpack(word: u64) -> (u32, SpaceEntry) {
        (word as u32, SpaceEntry((word >> 32) as u8))
    }

    fn repack(word: u64, block: u32, best: SpaceEntry) -> u64 {
        (word - word % Self::REWIND) | u64::from(best.0) << 32 | u64::from(block)
    }

    /// Called after `block` has made an offer.
    pub fn rewind(&self, block: u32) {
        let _ = self.0.try_update(Relaxed, Relaxed, |word| {
            let (from, best) = Self::unpack(word);
            Some(Self::repack(word.wrapping_add(Self::REWIND), from.min(block), best))
        });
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
        let (state, space) = (files.state(file), space_wanted(length));
        loop {
            let (block, blocks) = (state.target.load(Relaxed), files.blocks(file));
            if block < blocks {
                let mut page = self.pool.write_with(PageId { file, block }, access)?;
                self.prune_if_worthwhile(table, &mut page, space)?;
                if has_room(&page, length) {
                    return Ok(page);
                }
                // An offer that this search would take again must not be made.
                let free = page.free_space();
                if free >= WORTH_OFFERING && !SpaceEntry::new(free, false).offers(space) {
                    self.update_map(table, block, |old| SpaceEntry::new(free, old.needs_vacuum()))?;
                    state.search.rewind(block);
                }
            }
            if state.target.load(Relaxed) != block {
                continue;
            }
            let offer = self.find_offer(table, space)?;
            let next = match offer {
                Some(offered) => offered,
                None if blocks > 0 && block != blocks - 1 => blocks - 1,
                // If another process has just added the page, that serves as well.
                None => self
                    .extend_file(PageId { file, block: blocks }, Kind::Heap, access)
                    .map(|_| blocks)?,
            };
            // Of several that found a page, only the one that makes it the target withdraws its offer.
            let chosen = state.target.compare_exchange(block, next, Relaxed, Relaxed).is_ok();
            if chosen && offer.is_some() {
                self.update_map(table, next, |old| SpaceEntry::new(0, old.needs_vacuum()))?;
            }
        }
    }

    fn find_offer(&self, table: &Table, space: usize) -> Result<Option<u32>> {
        let hint = &self.engine.files.state(table.file).search.0;
        let (seen, end) = (hint.load(Relaxed), self.engine.files.blocks(table.file));
        let (mut from, mut best) = SearchHint::unpack(seen);
        if best.offers(space) {
            (from, best) = (0, SpaceEntry(0));
        }
        let found = self.search_map(table, from, |entry| {
            let fits = entry.offers(space);
            if !fits {
                best.0 = best.0.max(entry.without_flag().0);
            }
            fits
        })?;
        // This fails, as it should, if the search has been rewound meanwhile.
        let advanced = SearchHint::repack(seen, found.unwrap_or(end), best);
        let _ = hint.compare_exchange(seen, advanced, Relaxed, Relaxed);
        Ok(found)
    }

    /// The first heap block, from `block` on, whose entry is `wanted`.
    pub(in crate::storage) fn search_map(
        &self,
        table: &Table,
        mut block: u32,
        mut wanted: impl FnMut(SpaceEntry) -> bool,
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
