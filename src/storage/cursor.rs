//! Scans. A cursor copies what it needs from each page, and holds none between calls.

use std::ops::Range;
use std::rc::Rc;

use super::btree::Direction;
use super::bytes::Reader;
use super::heap::tuple::{self, Tuple};
use super::index::split_entry;
use super::page::{Slot, Slotted};
use super::{Index, KeyRange, Row, RowId, Session, Snapshot, Table};
use crate::error::Result;
use crate::pool::{Access, PageId};

/// Valid until the transaction that locked its table ends.
pub struct Cursor {
    /// Of the heap.
    file: u32,
    snapshot: Snapshot,
    source: Source,
}

enum Source {
    Heap(HeapScan),
    Index(IndexScan),
}

struct HeapScan {
    unread: Range<u32>,
    access: Access,
    /// The visible rows of the page last read, last first.
    rows: Vec<Row>,
}

struct IndexScan {
    index: Index,
    unread: Range<Vec<u8>>,
    direction: Direction,
    /// From the leaf last read, as counted strings.
    entries: Vec<u8>,
    consumed: usize,
    key: Vec<u8>,
}

impl Cursor {
    pub(super) fn of_heap(
        file: u32,
        unread: Range<u32>,
        access: Access,
        snapshot: &Snapshot,
    ) -> Self {
        let source = Source::Heap(HeapScan { unread, access, rows: Vec::new() });
        Self { file, snapshot: snapshot.clone(), source }
    }
}

impl Session {
    pub fn scan(&self, table: &Table, snapshot: &Snapshot) -> Cursor {
        // A page added from now on holds nothing that the snapshot sees.
        let blocks = self.engine.files.blocks(table.file);
        Cursor::of_heap(table.file, 0..blocks, self.pool.access_for_scan(blocks), snapshot)
    }

    pub fn index_scan(
        &self,
        table: &Table,
        index: &Index,
        range: &KeyRange<'_>,
        direction: Direction,
        snapshot: &Snapshot,
    ) -> Cursor {
        let source = Source::Index(IndexScan {
            index: index.clone(),
            unread: range.entries(index),
            direction,
            entries: Vec::new(),
            consumed: 0,
            key: Vec::new(),
        });
        Cursor { file: table.file, snapshot: snapshot.clone(), source }
    }

    pub fn next(&self, cursor: &mut Cursor) -> Result<Option<Row>> {
        match &mut cursor.source {
            Source::Heap(scan) => self.next_in_heap(cursor.file, &cursor.snapshot, scan),
            Source::Index(scan) => self.next_in_index(cursor.file, &cursor.snapshot, scan),
        }
    }

    fn next_in_heap(
        &self,
        file: u32,
        snapshot: &Snapshot,
        scan: &mut HeapScan,
    ) -> Result<Option<Row>> {
        while scan.rows.is_empty() {
            let Some(block) = scan.unread.next() else { break };
            self.check_interrupts()?;
            let page = self.pool.read_with(PageId { file, block }, scan.access)?;
            let mut copy = None;
            for slot in (0..page.slot_count()).rev() {
                let Slot::Item(range) = page.slot(slot) else { continue };
                let Some(version) = Tuple::new(&page.0[range.clone()]) else { continue };
                let id = RowId { block, slot };
                if self.is_visible(snapshot, version, (file, id))? {
                    let bytes = Rc::clone(copy.get_or_insert_with(|| Rc::from(&page.0[..])));
                    scan.rows.push(Row::within(
                        id,
                        bytes,
                        range.start + tuple::HEADER_SIZE..range.end,
                    ));
                }
            }
        }
        Ok(scan.rows.pop())
    }

    fn next_in_index(
        &self,
        file: u32,
        snapshot: &Snapshot,
        scan: &mut IndexScan,
    ) -> Result<Option<Row>> {
        loop {
            let mut entries = Reader(&scan.entries[scan.consumed..]);
            let Some((key, root)) = entries.counted().map(split_entry) else {
                if scan.unread.is_empty() {
                    return Ok(None);
                }
                self.check_interrupts()?;
                scan.entries.clear();
                scan.consumed = 0;
                let tree = self.tree(&scan.index);
                tree.read_leaf(&mut scan.unread, scan.direction, &mut scan.entries)?;
                continue;
            };
            scan.consumed = scan.entries.len() - entries.0.len();
            // Vacuum may have given the slot to another row since the leaf was read, but that row
            // is too new for the snapshot.
            let page = self.pool.read(PageId { file, block: root.block })?;
            for (slot, version) in tuple::chain(&page, root.slot) {
                let id = RowId { slot, ..root };
                if self.is_visible(snapshot, version, (file, id))? {
                    scan.index.key_of(version.data(), &mut scan.key);
                    if scan.key == key {
                        return Ok(Some(Row::copied(id, version.data())));
                    }
                    break;
                }
            }
        }
    }
}
