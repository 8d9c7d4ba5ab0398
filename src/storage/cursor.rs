//! Scans. A cursor copies what it needs from each page, and holds none between calls.

use std::ops::Range;

use super::btree::{BTree, ScanDirection};
use super::bytes::ByteReader;
use super::definition::Index;
use super::files::FileId;
use super::heap::is_visible;
use super::heap::tuple::{self, Tuple};
use super::index::{DeadEntryTally, KeyRange, split_entry};
use super::page::{LinePointer, PageLayout};
use super::read_ahead::ReadAhead;
use super::row::{Row, RowId};
use super::txn::{Snapshot, Transaction};
use crate::error::Result;
use crate::pool::Access;

/// Valid until the transaction that locked its table ends.
pub struct Cursor {
    heap: FileId,
    snapshot: Snapshot,
    position: CursorPosition,
    /// The row last found. In a heap, its memory is the copy of the page.
    row: Option<Row>,
}

enum CursorPosition {
    Heap(HeapPosition),
    Index(IndexPosition),
}

impl Cursor {
    pub(super) fn of_heap(
        heap: FileId,
        unread: Range<u32>,
        access: Access,
        snapshot: &Snapshot,
    ) -> Self {
        let (read_ahead, visible) = (ReadAhead::new(heap, unread.end, access), Vec::new());
        let position = CursorPosition::Heap(HeapPosition { unread, access, read_ahead, visible });
        Self { heap, snapshot: snapshot.clone(), position, row: None }
    }

    pub(super) fn of_index(
        heap: FileId,
        index: &Index,
        range: &KeyRange<'_>,
        direction: ScanDirection,
        snapshot: &Snapshot,
    ) -> Self {
        let position = CursorPosition::Index(IndexPosition {
            index: index.clone(),
            unread: range.entries(index),
            direction,
            entries: Vec::new(),
            consumed: 0,
            key: Vec::new(),
            dead_entries: DeadEntryTally::default(),
        });
        Self { heap, snapshot: snapshot.clone(), position, row: None }
    }

    /// The next row that the snapshot sees.
    pub fn next(&mut self, txn: &Transaction) -> Result<Option<Row>> {
        match &mut self.position {
            CursorPosition::Index(position) => position.next(txn, self.heap, &self.snapshot),
            CursorPosition::Heap(_) => Ok(self.next_borrowed(txn)?.cloned()),
        }
    }

    /// Like [`next`](Self::next), and faster in a heap.
    #[inline]
    pub fn next_borrowed(&mut self, txn: &Transaction) -> Result<Option<&Row>> {
        let Self { heap, snapshot, position, row } = self;
        match position {
            CursorPosition::Index(position) => *row = position.next(txn, *heap, snapshot)?,
            CursorPosition::Heap(position) => {
                if position.visible.is_empty() {
                    *row = position.read_page(txn, *heap, snapshot)?;
                }
                if let Some((row, (line, data))) = row.as_mut().zip(position.visible.pop()) {
                    row.move_within_page(line, data);
                }
            }
        }
        Ok(row.as_ref())
    }
}

struct HeapPosition {
    unread: Range<u32>,
    access: Access,
    read_ahead: ReadAhead,
    /// The line and the data of each row that is left on the page last read, last first.
    visible: Vec<(u16, Range<usize>)>,
}

impl HeapPosition {
    /// Goes to the next page that has a visible row, and returns a copy of it for `visible` to refer to.
    fn read_page(
        &mut self,
        txn: &Transaction,
        heap: FileId,
        snapshot: &Snapshot,
    ) -> Result<Option<Row>> {
        for block in &mut self.unread {
            txn.buffers().check_interrupts()?;
            self.read_ahead.reach(txn.buffers(), block);
            let page = txn.buffers().pool().read_with(heap.page(block), self.access)?;
            // First, because a copy brings the page into the processor's cache faster than the walk.
            let copy = Row::copied(RowId { block, line: 0 }, &page.0);
            for line in (0..page.line_count()).rev() {
                let LinePointer::Item(range) = page.line_pointer(line) else { continue };
                let Some(tuple) = Tuple::new(&page.0[range.clone()]) else { continue };
                if is_visible(txn, snapshot, tuple, (heap, RowId { block, line }))? {
                    self.visible.push((line, range.start + tuple::HEADER_SIZE..range.end));
                }
            }
            if !self.visible.is_empty() {
                return Ok(Some(copy));
            }
        }
        Ok(None)
    }
}

struct IndexPosition {
    index: Index,
    unread: Range<Vec<u8>>,
    direction: ScanDirection,
    /// From the leaf last read, as counted strings.
    entries: Vec<u8>,
    consumed: usize,
    key: Vec<u8>,
    dead_entries: DeadEntryTally,
}

impl IndexPosition {
    fn next(
        &mut self,
        txn: &Transaction,
        heap: FileId,
        snapshot: &Snapshot,
    ) -> Result<Option<Row>> {
        loop {
            let mut entries = ByteReader(&self.entries[self.consumed..]);
            let Some((key, root)) = entries.counted().map(split_entry) else {
                if self.unread.is_empty() {
                    return Ok(None);
                }
                txn.buffers().check_interrupts()?;
                self.entries.clear();
                self.consumed = 0;
                let tree = BTree::new(txn.buffers(), self.index.file, txn.xid());
                tree.read_leaf(&mut self.unread, self.direction, &mut self.entries)?;
                continue;
            };
            self.consumed = self.entries.len() - entries.0.len();
            // Vacuum may have given the line pointer to another row since the leaf was read, but
            // that row is too new for the snapshot.
            let page = txn.buffers().pool().read(heap.page(root.block))?;
            let mut last_seen = None;
            for (line, tuple) in tuple::chain(&page, root.line) {
                last_seen = Some(tuple);
                let id = RowId { line, ..root };
                if is_visible(txn, snapshot, tuple, (heap, id))? {
                    self.index.key_of(tuple.data(), &mut self.key);
                    if self.key == key {
                        return Ok(Some(Row::copied(id, tuple.data())));
                    }
                    break;
                }
            }
            if let Some(tuple) = last_seen {
                self.dead_entries.note(txn, heap, tuple)?;
            }
        }
    }
}
