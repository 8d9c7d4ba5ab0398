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

pub use build::Builder;
pub use sort::Sorter;

use super::Session;
use super::bytes::{push_counted, u32_at};
use super::edit::Op;
use super::page::{Kind, SLOT_SIZE, Slotted};
use crate::error::{Result, SqlState};
use crate::pool::{Page, PageId, WriteGuard};

pub const ROOT: u32 = 0;
/// Holds the head of the list of free pages.
pub const META: u32 = 1;
/// Four fit in a node, so either half of a split has room for one more.
pub const MAX_ENTRY_SIZE: usize = 2030;
const CHILD_SIZE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

pub fn key_at(node: &Page, slot: u16) -> &[u8] {
    let item = node.item(slot);
    if node.level() == 0 { item } else { &item[..item.len().saturating_sub(CHILD_SIZE)] }
}

pub fn child_at(node: &Page, slot: u16) -> u32 {
    let item = node.item(slot);
    u32_at(item, item.len() - CHILD_SIZE)
}

fn inner_item(separator: &[u8], child: u32) -> Vec<u8> {
    [separator, &child.to_le_bytes()].concat()
}

/// The shortest string above `left` and not above `right`.
fn separator<'a>(left: &[u8], right: &'a [u8]) -> &'a [u8] {
    &right[..=left.iter().zip(right).take_while(|(a, b)| a == b).count()]
}

/// The first slot, from `low` on, whose key is not `before`.
#[inline]
fn partition(node: &Page, mut low: u16, before: impl Fn(&[u8]) -> bool) -> u16 {
    let mut high = node.slot_count();
    while low < high {
        let middle = low + (high - low) / 2;
        if before(key_at(node, middle)) { low = middle + 1 } else { high = middle }
    }
    low
}

/// The slot of the child whose range holds `key`.
fn route(node: &Page, key: &[u8]) -> u16 {
    partition(node, 1, |separator| separator <= key) - 1
}

/// The edge of a node's range. Empty if it has none.
#[derive(Default)]
struct Fence(Vec<u8>);

impl Fence {
    fn narrow(&mut self, parent: &Page, slot: u16) {
        if slot > 0 && slot < parent.slot_count() {
            self.0.clear();
            self.0.extend_from_slice(key_at(parent, slot));
        }
    }
}

/// One tree, as a session reaches it.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub session: &'a Session,
    pub file: u32,
}

impl<'a> Tree<'a> {
    fn id(self, block: u32) -> PageId {
        PageId { file: self.file, block }
    }

    /// `level` is unknown for the root.
    fn expect_node(self, page: &Page, block: u32, level: Option<u8>) -> Result<()> {
        if page.is(Kind::Node) && level.is_none_or(|level| level == page.level()) {
            return Ok(());
        }
        let mut error = self.session.store().damaged(self.id(block), "it is not the node expected");
        error.code = SqlState::INDEX_CORRUPTED;
        Err(error.with_hint("Drop the index and create it again."))
    }

    fn read_node(self, block: u32, level: Option<u8>) -> Result<crate::pool::ReadGuard<'a>> {
        let page = self.session.pool.read(self.id(block))?;
        self.expect_node(&page, block, level).map(|()| page)
    }

    fn write_node(self, block: u32, level: Option<u8>) -> Result<WriteGuard<'a>> {
        let page = self.session.pool.write(self.id(block))?;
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
            let (slot, below) = (route(&node, key), node.level() - 1);
            fence.narrow(&node, slot + 1);
            if below == level {
                return Ok((self.write_node(child_at(&node, slot), Some(below))?, fence));
            }
            node = self.read_node(child_at(&node, slot), Some(below))?;
        }
    }

    /// Adds `entry` unless it is there already.
    pub fn insert(self, entry: &[u8]) -> Result<()> {
        self.insert_if(entry, |_, _, _| true).map(drop)
    }

    /// Adds `entry` if one look at its leaf shows that no other begins with `prefix`.
    pub fn insert_if_alone(self, entry: &[u8], prefix: &[u8]) -> Result<bool> {
        self.insert_if(entry, |leaf, slot, fence| {
            let next = if slot < leaf.slot_count() { leaf.item(slot) } else { &fence.0 };
            slot > 0 && !leaf.item(slot - 1).starts_with(prefix) && !next.starts_with(prefix)
        })
    }

    fn insert_if(self, entry: &[u8], allowed: impl Fn(&Page, u16, &Fence) -> bool) -> Result<bool> {
        loop {
            let (mut leaf, fence) = self.descend_to_write(entry, 0)?;
            let slot = partition(&leaf, 0, |other| other < entry);
            if !allowed(&leaf, slot, &fence) {
                return Ok(false);
            }
            if leaf.item(slot) == entry {
                return Ok(true);
            }
            if leaf.free_space() >= entry.len() + SLOT_SIZE {
                self.session.edit(&mut leaf, &[Op::Insert { slot, item: entry }]);
                return Ok(true);
            }
            drop(leaf);
            self.make_room(entry, 0, entry.len() + SLOT_SIZE)?;
        }
    }

    /// Removes `entry` if it is there.
    pub fn remove(self, entry: &[u8]) -> Result<()> {
        let (mut leaf, _) = self.descend_to_write(entry, 0)?;
        let slot = partition(&leaf, 0, |other| other < entry);
        if leaf.item(slot) == entry {
            self.session.edit(&mut leaf, &[Op::Remove { slot }]);
        }
        let empty = leaf.slot_count() == 0;
        drop(leaf);
        if empty { self.free_empty_leaf(entry) } else { Ok(()) }
    }

    /// Appends, as counted strings, the entries of the first leaf of `range` in the given
    /// direction, and takes that leaf out of the range.
    pub fn read_leaf(
        self,
        range: &mut Range<Vec<u8>>,
        direction: Direction,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (start, end) = (&range.start[..], &range.end[..]);
        let mut fence = Fence::default();
        let mut node = self.read_node(ROOT, None)?;
        while node.level() > 0 {
            let slot = match direction {
                Direction::Forward => route(&node, start),
                Direction::Backward => partition(&node, 1, |separator| separator < end) - 1,
            };
            fence.narrow(&node, slot + u16::from(direction == Direction::Forward));
            node = self.read_node(child_at(&node, slot), Some(node.level() - 1))?;
        }
        let copy = |entry| push_counted(out, entry);
        let entry = |slot| node.item(slot);
        match direction {
            Direction::Forward => {
                let slots = partition(&node, 0, |entry| entry < start)..node.slot_count();
                slots.map(entry).take_while(|&entry| entry < end).for_each(copy);
            }
            Direction::Backward => {
                let slots = 0..partition(&node, 0, |entry| entry < end);
                slots.rev().map(entry).take_while(|&entry| entry >= start).for_each(copy);
            }
        }
        match direction {
            Direction::Forward if !fence.0.is_empty() => range.start = fence.0,
            _ => range.end = fence.0,
        }
        Ok(())
    }
}
