//! The page header, and the slotted layout that heap and B-tree pages share.
//!
//! Line pointers grow up from the header and items grow down from the end. A `line` is the number
//! of a line pointer, from zero. The gap between the two is all the free space there is, and it is
//! kept zero, so that it costs nothing in a page image.

use std::ops::Range;

use super::bytes::{put, u16_at, u32_at, u64_at};
use super::crc;
use super::position::Lsn;
use super::xid::Xid;
use crate::pool::{PAGE_SIZE, Page, PageId};

const CHECKSUM: usize = 0;
const TYPE: usize = 4;
const LEVEL: usize = 5;
const LINE_COUNT: usize = 6;
const LSN: usize = 8;
const ITEMS_START: usize = 16;
/// Heap: no line pointer below this one is free.
const FREE_LINE_HINT: usize = 18;
/// Heap: a [`PruneHint`]. B-tree: the next page on the free list.
pub const SPECIAL: usize = 20;
pub const HEADER_SIZE: usize = 32;

pub const LINE_POINTER_SIZE: usize = 4;
/// What an empty page can hold, line pointers included.
pub const CAPACITY: usize = PAGE_SIZE - HEADER_SIZE;
/// In place of an item's length: the offset is the number of another line pointer.
const REDIRECT: u16 = u16::MAX;
/// In place of a redirect's target: free the line pointer.
pub const NO_LINE: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum PageType {
    /// No line pointers: a page never used, or plain bytes after the header.
    Plain = 0,
    Heap = 1,
    BTree = 2,
}

impl PageType {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Plain, Self::Heap, Self::BTree].get(usize::from(byte)).copied()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinePointer {
    Free,
    Redirect(u16),
    Item(Range<usize>),
}

/// Says whether pruning a heap page could gain anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PruneHint {
    /// The oldest xmax among the deleted or updated tuples that are still here.
    pub oldest: Xid,
    /// Tuples deleted or updated since the page was last pruned.
    pub deletions: u16,
}

impl PruneHint {
    pub fn to_bytes(self) -> [u8; 10] {
        let mut bytes = [0; 10];
        put(&mut bytes, 0, self.oldest.0.to_le_bytes());
        put(&mut bytes, 8, self.deletions.to_le_bytes());
        bytes
    }
}

pub fn formatted(page_type: PageType, level: u8) -> Page {
    let mut page = Page::default();
    page.format(page_type, level);
    page
}

/// Covers the page's address too, so that a page written to the wrong place is caught.
fn checksum(page: &Page, id: PageId) -> u32 {
    let address = u64::from(id.block) << 32 | u64::from(id.file);
    crc::append(crc::of(&address.to_le_bytes()), &page.0[TYPE..])
}

pub fn seal(page: &mut Page, id: PageId) {
    let sum = checksum(page, id);
    put(&mut page.0, CHECKSUM, sum.to_le_bytes());
}

pub fn is_intact(page: &Page, id: PageId) -> bool {
    u32_at(&page.0, CHECKSUM) == checksum(page, id)
}

fn line_position(line: u16) -> usize {
    HEADER_SIZE + usize::from(line) * LINE_POINTER_SIZE
}

fn set_u16(page: &mut Page, at: usize, value: usize) {
    put(&mut page.0, at, (value as u16).to_le_bytes());
}

fn set_line_pointer(page: &mut Page, line: u16, offset: usize, length: usize) {
    set_u16(page, line_position(line), offset);
    set_u16(page, line_position(line) + 2, length);
}

fn items_start(page: &Page) -> usize {
    u16_at(&page.0, ITEMS_START).into()
}

fn store_item(page: &mut Page, line: u16, item: &[u8]) {
    let end = items_start(page);
    let start = end - item.len();
    page.0[start..end].copy_from_slice(item);
    set_u16(page, ITEMS_START, start);
    set_line_pointer(page, line, start, item.len());
}

/// The methods that change a page return `None`, having done nothing, if the change makes no sense.
/// On pages in the pool only a `PageOp` calls them, so that every change is logged.
pub trait PageLayout {
    fn is(&self, page_type: PageType) -> bool;
    fn level(&self) -> u8;
    fn lsn(&self) -> Lsn;
    fn line_count(&self) -> u16;
    fn free_space(&self) -> usize;
    fn prune_hint(&self) -> PruneHint;
    fn next_free_page(&self) -> u32;
    /// Line pointers past the last are free.
    fn line_pointer(&self, line: u16) -> LinePointer;
    /// Empty unless the line pointer holds an item.
    fn item(&self, line: u16) -> &[u8];
    fn first_free_line(&self) -> u16;
    /// Whether the line pointers and items lie where they may, without overlap or loss of space.
    fn is_well_formed(&self) -> bool;

    fn set_lsn(&mut self, lsn: Lsn);
    fn format(&mut self, page_type: PageType, level: u8);
    /// Fills a free line pointer. Other line pointers keep their numbers.
    fn put_item(&mut self, line: u16, item: &[u8]) -> Option<()>;
    /// Moves the later line pointers up by one.
    fn insert_item(&mut self, line: u16, item: &[u8]) -> Option<()>;
    /// Moves the later line pointers down by one.
    fn remove_item(&mut self, line: u16) -> Option<()>;
    /// Frees or redirects line pointers, given as pairs of line and target, and closes the gaps.
    fn prune(&mut self, pairs: &[u8]) -> Option<()>;
}

impl PageLayout for Page {
    fn is(&self, page_type: PageType) -> bool {
        self.0[TYPE] == page_type as u8
    }

    fn level(&self) -> u8 {
        self.0[LEVEL]
    }

    fn lsn(&self) -> Lsn {
        Lsn(u64_at(&self.0, LSN))
    }

    fn line_count(&self) -> u16 {
        u16_at(&self.0, LINE_COUNT)
    }

    fn free_space(&self) -> usize {
        items_start(self).saturating_sub(line_position(self.line_count()))
    }

    fn prune_hint(&self) -> PruneHint {
        PruneHint { oldest: Xid(u64_at(&self.0, SPECIAL)), deletions: u16_at(&self.0, SPECIAL + 8) }
    }

    fn next_free_page(&self) -> u32 {
        u32_at(&self.0, SPECIAL)
    }

    #[inline]
    fn line_pointer(&self, line: u16) -> LinePointer {
        if line >= self.line_count() {
            return LinePointer::Free;
        }
        let at = line_position(line);
        match (u16_at(&self.0, at), u16_at(&self.0, at + 2)) {
            (_, 0) => LinePointer::Free,
            (target, REDIRECT) => LinePointer::Redirect(target),
            (start, length) => {
                LinePointer::Item(start.into()..usize::from(start) + usize::from(length))
            }
        }
    }

    #[inline]
    fn item(&self, line: u16) -> &[u8] {
        match self.line_pointer(line) {
            LinePointer::Item(range) => &self.0[range],
            LinePointer::Free | LinePointer::Redirect(_) => &[],
        }
    }

    fn first_free_line(&self) -> u16 {
        let count = self.line_count();
        let hint = u16_at(&self.0, FREE_LINE_HINT);
        (hint..count).find(|&line| self.line_pointer(line) == LinePointer::Free).unwrap_or(count)
    }

    fn is_well_formed(&self) -> bool {
        if !(line_position(self.line_count())..=PAGE_SIZE).contains(&items_start(self)) {
            return false;
        }
        let mut items: Vec<_> = (0..self.line_count())
            .filter_map(|line| match self.line_pointer(line) {
                LinePointer::Item(range) => Some(range),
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

    fn format(&mut self, page_type: PageType, level: u8) {
        self.0.fill(0);
        self.0[TYPE] = page_type as u8;
        self.0[LEVEL] = level;
        set_u16(self, ITEMS_START, PAGE_SIZE);
    }

    fn put_item(&mut self, line: u16, item: &[u8]) -> Option<()> {
        let count = self.line_count();
        let needed = item.len() + if line == count { LINE_POINTER_SIZE } else { 0 };
        if line > count
            || self.line_pointer(line) != LinePointer::Free
            || needed > self.free_space()
        {
            return None;
        }
        set_u16(self, LINE_COUNT, count.max(line + 1).into());
        set_u16(self, FREE_LINE_HINT, usize::from(line) + 1);
        store_item(self, line, item);
        Some(())
    }

    fn insert_item(&mut self, line: u16, item: &[u8]) -> Option<()> {
        let count = self.line_count();
        if line > count || item.len() + LINE_POINTER_SIZE > self.free_space() {
            return None;
        }
        self.0.copy_within(line_position(line)..line_position(count), line_position(line + 1));
        set_u16(self, LINE_COUNT, usize::from(count) + 1);
        store_item(self, line, item);
        Some(())
    }

    fn remove_item(&mut self, line: u16) -> Option<()> {
        let LinePointer::Item(gone) = self.line_pointer(line) else { return None };
        let (start, last) = (items_start(self), self.line_count() - 1);
        self.0.copy_within(start..gone.start, start + gone.len());
        self.0[start..start + gone.len()].fill(0);
        set_u16(self, ITEMS_START, start + gone.len());
        self.0.copy_within(line_position(line + 1)..line_position(last + 1), line_position(line));
        set_line_pointer(self, last, 0, 0);
        set_u16(self, LINE_COUNT, last.into());
        for at in (0..last).map(line_position) {
            let offset = usize::from(u16_at(&self.0, at));
            if offset < gone.start {
                set_u16(self, at, offset + gone.len());
            }
        }
        Some(())
    }

    fn prune(&mut self, pairs: &[u8]) -> Option<()> {
        let pairs = pairs.chunks_exact(4).map(|pair| (u16_at(pair, 0), u16_at(pair, 2)));
        if pairs.clone().any(|(line, _)| line >= self.line_count()) {
            return None;
        }
        for (line, target) in pairs {
            match target {
                NO_LINE => set_line_pointer(self, line, 0, 0),
                target => set_line_pointer(self, line, target.into(), REDIRECT.into()),
            }
        }
        let old = Page(self.0);
        let last_used =
            (0..old.line_count()).rfind(|&line| old.line_pointer(line) != LinePointer::Free);
        let count = last_used.map_or(0, |line| line + 1);
        set_u16(self, LINE_COUNT, count.into());
        set_u16(self, FREE_LINE_HINT, 0);
        set_u16(self, ITEMS_START, PAGE_SIZE);
        for line in 0..count {
            if let LinePointer::Item(range) = old.line_pointer(line) {
                store_item(self, line, &old.0[range]);
            }
        }
        let gap = line_position(count)..items_start(self);
        self.0[gap].fill(0);
        Some(())
    }
}
