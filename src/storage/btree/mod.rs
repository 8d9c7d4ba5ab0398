//! A B-tree of distinct byte strings, in `memcmp` order.
//!
//! Locks are coupled from the root down, and there are no sibling links: a scan goes on by
//! descending again with the separator at which its leaf ended. So nobody ever holds a stale page
//! number, each change of shape is one WAL record, and a freed page can be used again at once.
//!
//! An inner item is a separator and then the child that starts at it. The first item's separator
//! is never looked at.

mod build;
mod reshape;
mod sort;

use std::ops::Range;

pub use build::BTreeBuilder;
pub use sort::{Sorter, sort_memory};

use super::buffers::BufferManager;
use super::bytes::{push_counted, u32_at};
use super::edit::PageOp;
use super::files::FileId;
use super::page::{LINE_POINTER_SIZE, PageLayout, PageType};
use super::xid::Xid;
use crate::error::{Result, SqlState};
use crate::pool::{Page, PageId, ReadGuard, WriteGuard};

pub const ROOT: u32 = 0;
/// Holds the head of the list of free pages.
pub const META: u32 = 1;
/// Four fit in a node, so either half of a split has room for one more.
pub const MAX_ENTRY_SIZE: usize = 2030;
const CHILD_SIZE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanDirection {
    Forward,
    Backward,
}

pub fn key_at(node: &Page, line: u16) -> &[u8] {
    let item = node.item(line);
    if node.level() == 0 { item } else { &item[..item.len().saturating_sub(CHILD_SIZE)] }
}

pub fn child_at(node: &Page, line: u16) -> u32 {
    let item = node.item(line);
    u32_at(item, item.len() - CHILD_SIZE)
}

fn inner_item(separator: &[u8], child: u32) -> Vec<u8> {
    [separator, &child.to_le_bytes()].concat()
}

/// The shortest string above `left` and not above `right`.
fn separator<'a>(left: &[u8], right: &'a [u8]) -> &'a [u8] {
    &right[..=left.iter().zip(right).take_while(|(a, b)| a == b).count()]
}

/// The first line pointer, from `low` on, whose key is not `before`.
#[inline]
fn partition(node: &Page, mut low: u16, before: impl Fn(&[u8]) -> bool) -> u16 {
    let mut high = node.line_count();
    while low < high {
        let middle = low + (high - low) / 2;
        if before(key_at(node, middle)) { low = middle + 1 } else { high = middle }
    }
    low
}

/// The line pointer of the child whose range holds `key`.
fn route(node: &Page, key: &[u8]) -> u16 {
    partition(node, 1, |separator| separator <= key) - 1
}

/// A fence key: the separator at one end of a node's range. Empty if that end is unbounded.
#[derive(Default)]
struct Fence(Vec<u8>);

impl Fence {
    fn narrow(&mut self, parent: &Page, line: u16) {
        if line > 0 && line < parent.line_count() {
            self.0.clear();
            self.0.extend_from_slice(key_at(parent, line));
        }
    }
}

/// One tree, as one process uses it.
#[derive(Clone, Copy)]
pub struct BTree<'a> {
    buffers: &'a BufferManager,
    file: FileId,
    /// The transaction that its WAL records name.
    xid: Xid,
}

impl<'a> BTree<'a> {
    pub fn new(buffers: &'a BufferManager, file: FileId, xid: Xid) -> Self {
        Self { buffers, file, xid }
    }

    fn id(self, block: u32) -> PageId {
        self.file.page(block)
    }

    /// `level` is unknown for the root.
    fn expect_node(self, page: &Page, block: u32, level: Option<u8>) -> Result<()> {
        if page.is(PageType::BTree) && level.is_none_or(|level| level == page.level()) {
            return Ok(());
        }
        let mut error = self.buffers.damaged(self.id(block), "it is not the node expected");
        error.code = SqlState::INDEX_CORRUPTED;
        Err(error.with_hint("Drop the index and create it again."))
    }

    fn read_node(self, block: u32, level: Option<u8>) -> Result<ReadGuard<'a>> {
        let page = self.buffers.pool().read(self.id(block))?;
        self.expect_node(&page, block, level).map(|()| page)
    }

    fn write_node(self, block: u32, level: Option<u8>) -> Result<WriteGuard<'a>> {
        let page = self.buffers.pool().write(self.id(block))?;
        self.expect_node(&page, block, level).map(|()| page)
    }

    /// Locks the node at `level` on the way to `key`, or the root if that is lower. Also gives the
    /// upper edge of its range.
    fn descend_to_write(self, key: &[u8], level: u8) -> Result<(WriteGuard<'a>, Fence)> {
        let mut fence = Fence::default();
        let mut node = self.read_node(ROOT, None)?;
        if node.level() <= level {
            drop(node);
            let root = self.write_node(ROOT, None)?;
            if root.level() <= level {
                return Ok((root, fence));
            }
            drop(root);
            // It has split meanwhile. A tree never loses height.
            node = self.read_node(ROOT, None)?;
        }
        loop {
            let (line, below) = (route(&node, key), node.level() - 1);
            fence.narrow(&node, line + 1);
            if below == level {
                return Ok((self.write_node(child_at(&node, line), Some(below))?, fence));
            }
            node = self.read_node(child_at(&node, line), Some(below))?;
        }
    }

    /// Adds `entry` unless it is there already.
    pub fn insert(self, entry: &[u8]) -> Result<()> {
        self.insert_if(entry, |_, _, _| true).map(drop)
    }

    /// Adds `entry` if one look at its leaf shows that no other begins with `prefix`.
    pub fn insert_if_alone(self, entry: &[u8], prefix: &[u8]) -> Result<bool> {
        self.insert_if(entry, |leaf, line, fence| {
            let next = if line < leaf.line_count() { leaf.item(line) } else { &fence.0 };
            line > 0 && !leaf.item(line - 1).starts_with(prefix) && !next.starts_with(prefix)
        })
    }

    fn insert_if(self, entry: &[u8], allowed: impl Fn(&Page, u16, &Fence) -> bool) -> Result<bool> {
        loop {
            let (mut leaf, fence) = self.descend_to_write(entry, 0)?;
            let line = partition(&leaf, 0, |other| other < entry);
            if !allowed(&leaf, line, &fence) {
                return Ok(false);
            }
            if leaf.item(line) == entry {
                return Ok(true);
            }
            if leaf.free_space() >= entry.len() + LINE_POINTER_SIZE {
                self.buffers.edit(self.xid, &mut leaf, &[PageOp::Insert { line, item: entry }]);
                return Ok(true);
            }
            drop(leaf);
            self.make_room(entry, 0, entry.len() + LINE_POINTER_SIZE)?;
        }
    }

    /// Removes `entry` if it is there.
    pub fn remove(self, entry: &[u8]) -> Result<()> {
        let (mut leaf, _) = self.descend_to_write(entry, 0)?;
        let line = partition(&leaf, 0, |other| other < entry);
        if leaf.item(line) == entry {
            self.buffers.edit(self.xid, &mut leaf, &[PageOp::Remove { line }]);
        }
        let empty = leaf.line_count() == 0;
        drop(leaf);
        if empty { self.free_empty_leaf(entry) } else { Ok(()) }
    }

    /// Appends, as counted strings, the entries of the first leaf of `range` in the given
    /// direction, and takes that leaf out of the range.
    pub fn read_leaf(
        self,
        range: &mut Range<Vec<u8>>,
        direction: ScanDirection,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (start, end) = (&range.start[..], &range.end[..]);
        let mut fence = Fence::default();
        let mut node = self.read_node(ROOT, None)?;
        while node.level() > 0 {
            let line = match direction {
                ScanDirection::Forward => route(&node, start),
                ScanDirection::Backward => partition(&node, 1, |separator| separator < end) - 1,
            };
            fence.narrow(&node, line + u16::from(direction == ScanDirection::Forward));
            node = self.read_node(child_at(&node, line), Some(node.level() - 1))?;
        }
        let copy = |entry| push_counted(out, entry);
        let entry = |line| node.item(line);
        match direction {
            ScanDirection::Forward => {
                let lines = partition(&node, 0, |entry| entry < start)..node.line_count();
                lines.map(entry).take_while(|&entry| entry < end).for_each(copy);
            }
            ScanDirection::Backward => {
                let lines = 0..partition(&node, 0, |entry| entry < end);
                lines.rev().map(entry).take_while(|&entry| entry >= start).for_each(copy);
            }
        }
        match direction {
            ScanDirection::Forward if !fence.0.is_empty() => range.start = fence.0,
            _ => range.end = fence.0,
        }
        Ok(())
    }
}
