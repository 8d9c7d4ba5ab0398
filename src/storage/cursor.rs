//! Scans. A cursor copies what it needs from each page, and holds none between calls.

use std::ops::Range;
use std::rc::Rc;

use super::btree::{BTree, ScanDirection};
use super::bytes::ByteReader;
use super::heap::is_visible;
use super::heap::tuple::{self, Tuple};
use super::index::{DeadEntryTally, split_entry};
use super::page::{LinePointer, PageLayout};
use super::read_ahead::ReadAhead;
use super::{FileId, Index, KeyRange, Row, RowId, Snapshot, Transaction};
use crate::error::Result;
use crate::pool::Access;

/// Valid until the transaction that locked its table ends.
pub struct Cursor {
    heap: FileId,
    snapshot: Snapshot,
    position: CursorPosition,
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
        let (read_ahead, rows) = (ReadAhead::new(heap, unread.end, access), Vec::new());
        let position = CursorPosition::Heap(HeapPosition { unread, access, read_ahead, rows });
        Self { heap, snapshot: snapshot.clone(), position }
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
        Self { heap, snapshot: snapshot.clone(), position }
    }

    /// The next row that the snapshot sees.
    pub fn next(&mut self, txn: &Transaction) -> Result<Option<Row>> {
        match &mut self.position {
            CursorPosition::Heap(position) => position.next(txn, self.heap, &self.snapshot),
            CursorPosition::Index(position) => position.next(txn, self.heap, &self.snapshot),
        }
    }
}

struct HeapPosition {
    unread: Range<u32>,
    access: Access,
    read_ahead: ReadAhead,
    /// The visible rows of the page last read, last first.
    rows: Vec<Row>,
}

impl HeapPosition {
    fn next(
        &mut self,
        txn: &Transaction,
        heap: FileId,
        snapshot: &Snapshot,
    ) -> Result<Option<Row>> {
        while self.rows.is_empty() {
            let Some(block) = self.unread.next() else { break };
            txn.buffers().check_interrupts()?;
            self.read_ahead.reach(txn.buffers(), block);
            let page = txn.buffers().pool().read_with(heap.page(block), self.access)?;
            let mut copy = None;
            for line in (0..page.line_count()).rev() {
                let LinePointer::Item(range) = page.line_pointer(line) else { continue };
                let Some(tuple) = Tuple::new(&page.0[range.clone()]) else { continue };
                let id = RowId { block, line };
                if is_visible(txn, snapshot, tuple, (heap, id))? {
                    let bytes = Rc::clone(copy.get_or_insert_with(|| Rc::from(&page.0[..])));
                    let data = range.start + tuple::HEADER_SIZE..range.end;
                    self.rows.push(Row::within(id, bytes, data));
                }
            }
        }
        Ok(self.rows.pop())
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
