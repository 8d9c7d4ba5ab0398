//! Reading and changing the rows of a table: its heap and its indexes, kept in step.

use super::btree::ScanDirection;
use super::bulk::Loader;
use super::cursor::Cursor;
use super::definition::{Index, Table};
use super::heap::tuple::{self, RowLockMode};
use super::heap::{Heap, ModifyResult};
use super::index::{IndexAccess, KeyRange};
use super::row::RowId;
use super::shared_scan::SharedScan;
use super::txn::{Snapshot, Transaction};
use crate::error::Result;
use crate::pool::Access;

/// Room for most rows, so that building one allocates once.
const TYPICAL_TUPLE_SIZE: usize = 256;

/// A table as one transaction uses it. The transaction holds a lock on it.
///
/// A write that fails may be half done, and the transaction must then be rolled back, at least to
/// its last savepoint. A method that takes a [`RowId`] needs the snapshot that found the row to be alive.
#[derive(Clone, Copy)]
pub struct TableAccess<'a> {
    txn: &'a Transaction,
    table: &'a Table,
}

impl<'a> TableAccess<'a> {
    pub(super) fn new(txn: &'a Transaction, table: &'a Table) -> Self {
        Self { txn, table }
    }

    pub(super) fn heap(self) -> Heap<'a> {
        Heap::new(self.txn, self.table)
    }

    fn indexes(self) -> impl Iterator<Item = IndexAccess<'a>> {
        self.table.indexes.iter().map(move |index| IndexAccess::new(self.heap(), index))
    }

    /// The size of the heap, in pages.
    pub fn blocks(self) -> u32 {
        self.heap().blocks()
    }

    pub fn scan(self, snapshot: &Snapshot) -> Cursor {
        // A page added from now on holds nothing that the snapshot sees.
        let blocks = self.blocks();
        let access = self.txn.buffers().pool().access_for_scan(blocks);
        Cursor::of_heap(self.table.file, 0..blocks, access, snapshot)
    }

    /// The rows of one page below [`Self::blocks`], for a sample. The page does not count as used.
    pub fn scan_block(self, block: u32, snapshot: &Snapshot) -> Cursor {
        Cursor::of_heap(self.table.file, block..block + 1, Access::Bulk, snapshot)
    }

    pub fn index_scan(
        self,
        index: &Index,
        range: &KeyRange<'_>,
        direction: ScanDirection,
        snapshot: &Snapshot,
    ) -> Cursor {
        Cursor::of_index(self.table.file, index, range, direction, snapshot)
    }

    /// `None` if what the snapshot sees depends on state that is private to this process.
    pub fn share_scan(self, snapshot: &Snapshot) -> Option<SharedScan> {
        let shareable = !self.txn.has_saved_cmins();
        shareable.then(|| SharedScan::new(self.table.file, self.blocks(), snapshot))
    }

    pub fn insert<'f>(self, fields: impl IntoIterator<Item = Option<&'f [u8]>>) -> Result<RowId> {
        let mut new = Vec::with_capacity(TYPICAL_TUPLE_SIZE);
        tuple::build(self.txn.begin_write()?, fields, &mut new)?;
        self.insert_tuple(&new, Access::Normal)
    }

    fn insert_tuple(self, new: &[u8], access: Access) -> Result<RowId> {
        let id = self.heap().insert(new, access)?;
        self.indexes().try_for_each(|index| index.insert(&new[tuple::HEADER_SIZE..], id, None))?;
        Ok(id)
    }

    pub fn update<'f>(
        self,
        id: RowId,
        fields: impl IntoIterator<Item = Option<&'f [u8]>>,
    ) -> Result<ModifyResult> {
        let stamp = self.txn.begin_write()?;
        let mut new = Vec::with_capacity(TYPICAL_TUPLE_SIZE);
        tuple::build(stamp, fields, &mut new)?;
        self.heap().update(id, stamp, &new, |data, new_id, old_data| {
            self.indexes().try_for_each(|index| index.insert(data, new_id, Some(old_data)))
        })
    }

    pub fn delete(self, id: RowId) -> Result<ModifyResult> {
        self.heap().delete(id, self.txn.begin_write()?)
    }

    /// FOR UPDATE.
    pub fn lock_row(self, id: RowId) -> Result<ModifyResult> {
        self.heap().lock(id, self.txn.begin_write()?, RowLockMode::Exclusive)
    }

    /// Takes the lock that an update takes if it changes no key.
    pub fn lock_row_for_update(self, id: RowId) -> Result<ModifyResult> {
        self.heap().lock(id, self.txn.begin_write()?, RowLockMode::NoKeyExclusive)
    }

    /// Starts to load many rows.
    pub fn loader(self) -> Loader {
        let is_private = self.txn.has_created_since_savepoint(self.table.file);
        Loader::new(self.txn, self.table, is_private && self.table.indexes.is_empty())
    }

    /// Adds a row through this table's loader.
    pub fn load<'f>(
        self,
        loader: &mut Loader,
        fields: impl IntoIterator<Item = Option<&'f [u8]>>,
    ) -> Result<()> {
        loader.push(self.txn, fields, |new| self.insert_tuple(new, Access::Bulk).map(drop))
    }
}
