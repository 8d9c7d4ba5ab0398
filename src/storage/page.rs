//! The page header, and the slotted layout that heap and B-tree pages share.
//!
//! Slots grow up from the header and items grow down from the end. The gap between them is all the
//! free space there is, and it is kept zero, so that it costs nothing in a page image.

use std::ops::Range;

use super::bytes::{put, u16_at, u32_at, u64_at};
use super::crc;
use super::txn::Xid;
use super::wal::Lsn;
use crate::pool::{PAGE_SIZE, Page, PageId};

const CHECKSUM: usize = 0;
const KIND: usize = 4;
const LEVEL: usize = 5;
const SLOT_COUNT: usize = 6;
const LSN: usize = 8;
const ITEMS_START: usize = 16;
/// Heap: no slot below this one is free.
const FREE_SLOT_HINT: usize = 18;
/// Heap: a [`PruneHint`]. B-tree: the next page on the free list.
pub const SPECIAL: usize = 20;
pub const HEADER_SIZE: usize = 32;

pub const SLOT_SIZE: usize = 4;
/// What an empty page can hold, slots included.
pub const CAPACITY: usize = PAGE_SIZE - HEADER_SIZE;
/// In place of an item's length: the offset is the number of another slot.
const REDIRECT: u16 = u16::MAX;
/// In place of a redirect's target: free the slot.
pub const NO_SLOT: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// No slots: a page never used, or plain bytes after the header.
    Plain = 0,
    Heap = 1,
    Node = 2,
}

impl Kind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Plain, Self::Heap, Self::Node].get(usize::from(byte)).copied()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slot {
    Free,
    Redirect(u16),
    Item(Range<usize>),
}

/// Says whether pruning a heap page could gain anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PruneHint {
    /// The oldest transaction that retired a version which is still here.
    pub oldest: Xid,
    /// Versions retired since the page was last pruned.
    pub retired: u16,
}

impl PruneHint {
    pub fn to_bytes(self) -> [u8; 10] {
        let mut bytes = [0; 10];
        put(&mut bytes, 0, self.oldest.0.to_le_bytes());
        put(&mut bytes, 8, self.retired.to_le_bytes());
        bytes
    }
}

pub fn formatted(kind: Kind, level: u8) -> Page {
    let mut page = Page::default();
    page.format(kind, level);
    page
}

/// Covers the page's address too, so that a page written to the wrong place is caught.
fn checksum(page: &Page, id: PageId) -> u32 {
    let address = u64::from(id.block) << 32 | u64::from(id.file);
    crc::append(crc::of(&address.to_le_bytes()), &page.0[KIND..])
}

pub fn seal(page: &mut Page, id: PageId) {
    let sum = checksum(page, id);
    put(&mut page.0, CHECKSUM, sum.to_le_bytes());
}

pub fn is_intact(page: &Page, id: PageId) -> bool {
    u32_at(&page.0, CHECKSUM) == checksum(page, id)
}

fn slot_position(slot: u16) -> usize {
    HEADER_SIZE + usize::from(slot) * SLOT_SIZE
}

fn set_u16(page: &mut Page, at: usize, value: usize) {
    put(&mut page.0, at, (value as u16).to_le_bytes());
}

fn set_slot(page: &mut Page, slot: u16, offset: usize, length: usize) {
    set_u16(page, slot_position(slot), offset);
    set_u16(page, slot_position(slot) + 2, length);
}

fn items_start(page: &Page) -> usize {
    u16_at(&page.0, ITEMS_START).into()
}

fn store_item(page: &mut Page, slot: u16, item: &[u8]) {
    let end = items_start(page);
    let start = end - item.len();
    page.0[start..end].copy_from_slice(item);
    set_u16(page, ITEMS_START, start);
    set_slot(page, slot, start, item.len());
}

/// The methods that change a page return `None`, having done nothing, if the change makes no sense.
/// On pages in the pool only the `edit` module calls them, so that every change is logged.
pub trait Slotted {
    fn is(&self, kind: Kind) -> bool;
    fn level(&self) -> u8;
    fn lsn(&self) -> Lsn;
    fn slot_count(&self) -> u16;
    fn free_space(&self) -> usize;
    fn prune_hint(&self) -> PruneHint;
    fn next_free_page(&self) -> u32;
    /// Slots past the last are free.
    fn slot(&self, slot: u16) -> Slot;
    /// Empty unless the slot holds an item.
    fn item(&self, slot: u16) -> &[u8];
    fn first_free_slot(&self) -> u16;
    /// Whether the slots and items lie where they may, without overlap or loss of space.
    fn is_well_formed(&self) -> bool;

    fn set_lsn(&mut self, lsn: Lsn);
    fn format(&mut self, kind: Kind, level: u8);
    /// Fills a free slot. Other slots keep their numbers.
    fn put_item(&mut self, slot: u16, item: &[u8]) -> Option<()>;
    /// Moves the later slots up by one.
    fn insert_item(&mut self, slot: u16, item: &[u8]) -> Option<()>;
    /// Moves the later slots down by one.
    fn remove_item(&mut self, slot: u16) -> Option<()>;
    /// Frees or redirects slots, given as pairs of slot and target, and closes the gaps.
    fn prune(&mut self, pairs: &[u8]) -> Option<()>;
}

impl Slotted for Page {
    fn is(&self, kind: Kind) -> bool {
        self.0[KIND] == kind as u8
    }

    fn level(&self) -> u8 {
        self.0[LEVEL]
    }

    fn lsn(&self) -> Lsn {
        Lsn(u64_at(&self.0, LSN))
    }

    fn slot_count(&self) -> u16 {
        u16_at(&self.0, SLOT_COUNT)
    }

    fn free_space(&self) -> usize {
        items_start(self).saturating_sub(slot_position(self.slot_count()))
    }

    fn prune_hint(&self) -> PruneHint {
        PruneHint { oldest: Xid(u64_at(&self.0, SPECIAL)), retired: u16_at(&self.0, SPECIAL + 8) }
    }

    fn next_free_page(&self) -> u32 {
        u32_at(&self.0, SPECIAL)
    }

    #[inline]
    fn slot(&self, slot: u16) -> Slot {
        if slot >= self.slot_count() {
            return Slot::Free;
        }
        let at = slot_position(slot);
        match (u16_at(&self.0, at), u16_at(&self.0, at + 2)) {
            (_, 0) => Slot::Free,
            (target, REDIRECT) => Slot::Redirect(target),
            (start, length) => Slot::Item(start.into()..usize::from(start) + usize::from(length)),
        }
    }

    #[inline]
    fn item(&self, slot: u16) -> &[u8] {
        match self.slot(slot) {
            Slot::Item(range) => &self.0[range],
            Slot::Free | Slot::Redirect(_) => &[],
        }
    }

    fn first_free_slot(&self) -> u16 {
        let count = self.slot_count();
        let hint = u16_at(&self.0, FREE_SLOT_HINT);
        (hint..count).find(|&slot| self.slot(slot) == Slot::Free).unwrap_or(count)
    }

    fn is_well_formed(&self) -> bool {
        if !(slot_position(self.slot_count())..=PAGE_SIZE).contains(&items_start(self)) {
            return false;
        }
        let mut items: Vec<_> = (0..self.slot_count())
            .filter_map(|slot| match self.slot(slot) {
                Slot::Item(range) => Some(range),
                _ => None,
            })
            .collect();
        items.sort_by_key(|range| range.start);
        let adjoin = |end, range: &Range<usize>| (range.start == end).then_some(range.end);
        items.iter().try_fold(items_start(self), adjoin) == Some(PAGE_SIZE)
    }

    fn set_lsn(&mut self, lsn: Lsn) {
        put(&mut self.0, LSN, lsn.0.to_le_bytes());
    }

    fn format(&mut self, kind: Kind, level: u8) {
        self.0.fill(0);
        self.0[KIND] = kind as u8;
        self.0[LEVEL] = level;
        set_u16(self, ITEMS_START, PAGE_SIZE);
    }

    fn put_item(&mut self, slot: u16, item: &[u8]) -> Option<()> {
        let count = self.slot_count();
        let needed = item.len() + if slot == count { SLOT_SIZE } else { 0 };
        if slot > count || self.slot(slot) != Slot::Free || needed > self.free_space() {
            return None;
        }
        set_u16(self, SLOT_COUNT, count.max(slot + 1).into());
        set_u16(self, FREE_SLOT_HINT, usize::from(slot) + 1);
        store_item(self, slot, item);
        Some(())
    }

    fn insert_item(&mut self, slot: u16, item: &[u8]) -> Option<()> {
        let count = self.slot_count();
        if slot > count || item.len() + SLOT_SIZE > self.free_space() {
            return None;
        }
        self.0.copy_within(slot_position(slot)..slot_position(count), slot_position(slot + 1));
        set_u16(self, SLOT_COUNT, usize::from(count) + 1);
        store_item(self, slot, item);
        Some(())
    }

    fn remove_item(&mut self, slot: u16) -> Option<()> {
        let Slot::Item(gone) = self.slot(slot) else { return None };
        let (start, last) = (items_start(self), self.slot_count() - 1);
        self.0.copy_within(start..gone.start, start + gone.len());
        self.0[start..start + gone.len()].fill(0);
        set_u16(self, ITEMS_START, start + gone.len());
        self.0.copy_within(slot_position(slot + 1)..slot_position(last + 1), slot_position(slot));
        set_slot(self, last, 0, 0);
        set_u16(self, SLOT_COUNT, last.into());
        for at in (0..last).map(slot_position) {
            let offset = usize::from(u16_at(&self.0, at));
            if offset < gone.start {
                set_u16(self, at, offset + gone.len());
            }
        }
        Some(())
    }

    fn prune(&mut self, pairs: &[u8]) -> Option<()> {
        let pairs = pairs.chunks_exact(4).map(|pair| (u16_at(pair, 0), u16_at(pair, 2)));
        if pairs.clone().any(|(slot, _)| slot >= self.slot_count()) {
            return None;
        }
        for (slot, target) in pairs {
            match target {
                NO_SLOT => set_slot(self, slot, 0, 0),
                target => set_slot(self, slot, target.into(), REDIRECT.into()),
            }
        }
        let old = Page(self.0);
        let last_used = (0..old.slot_count()).rfind(|&slot| old.slot(slot) != Slot::Free);
        let count = last_used.map_or(0, |slot| slot + 1);
        set_u16(self, SLOT_COUNT, count.into());
        set_u16(self, FREE_SLOT_HINT, 0);
        set_u16(self, ITEMS_START, PAGE_SIZE);
        for slot in 0..count {
            if let Slot::Item(range) = old.slot(slot) {
                store_item(self, slot, &old.0[range]);
            }
        }
        let gap = slot_position(count)..items_start(self);
        self.0[gap].fill(0);
        Some(())
    }
}
