//! What foreign keys and ON CONFLICT need of a table, beyond reading and changing rows.

use std::ops::Bound;

use super::btree::ScanDirection;
use super::definition::{Index, Table};
use super::heap::tuple::{self, Tuple};
use super::heap::{KeyState, cmin_of, serialization_failure};
use super::index::{IndexAccess, KeyHolder, KeyRange};
use super::row::{Row, RowId};
use super::table::TableAccess;
use super::txn::{LockTag, Snapshot, Transaction};
use crate::error::Result;
use crate::pool::Access;

#[derive(Debug)]
pub enum InsertResult {
    Inserted,
    /// Nothing was inserted, because this row has one of the keys. It is not locked.
    Conflict {
        row: Row,
        written_by_this_command: bool,
    },
}

impl TableAccess<'_> {
    /// Keeps other transactions from deleting the row whose key in the unique `index` is `fields`,
    /// and from changing that key, until this one ends. False if there is no such row.
    pub fn lock_key_share(self, index: &Index, fields: &[&[u8]]) -> Result<bool> {
        let (heap, txn) = (self.heap(), self.heap().txn);
        // Those who wait for the lock wait for the transaction's id.
        txn.begin_write()?;
        let range = KeyRange { equal: fields, lower: Bound::Unbounded, upper: Bound::Unbounded };
        let key = LockTag::key(index.id, &range.entries(index).start);
        loop {
            let snapshot = txn.snapshot_with_all_own_changes();
            let mut rows = self.index_scan(index, &range, ScanDirection::Forward, &snapshot);
            let Some(row) = rows.next(txn)? else { return Ok(false) };
            let held_before = txn.locks().count();
            txn.locks().share_key(heap.table.id, key)?;
            if matches!(heap.key_state(row.id())?, KeyState::Stable) {
                return Ok(true);
            }
            txn.locks().release_after(held_before);
            txn.locks().announce_early_release();
            if !self.keeps_its_keys(row.id())? && txn.is_repeatable_read() {
                return Err(serialization_failure("update"));
            }
        }
    }

    /// Waits for any transaction that is deleting the row or changing one of its unique keys.
    /// False if one has.
    pub fn keeps_its_keys(self, id: RowId) -> Result<bool> {
        loop {
            match self.heap().key_state(id)? {
                KeyState::InDoubt(xid) => self.heap().txn.wait_for(xid, None)?,
                state => return Ok(matches!(state, KeyState::Stable)),
            }
        }
    }

    /// Inserts a row, unless another has its key in one of the unique indexes `arbiters`. It waits
    /// for transactions that would decide that. `snapshot` is the statement's.
    pub fn insert_unless_conflict<'f>(
        self,
        fields: impl IntoIterator<Item = Option<&'f [u8]>>,
        arbiters: &[&Index],
        snapshot: &Snapshot,
    ) -> Result<InsertResult> {
        let (heap, txn) = (self.heap(), self.heap().txn);
        let (stamp, mut new) = (txn.begin_write()?, Vec::new());
        tuple::build(stamp, fields, &mut new)?;
        let data = &new[tuple::HEADER_SIZE..];
        let is_arbiter = |index: &&Index| arbiters.iter().any(|arbiter| arbiter.id == index.id);
        let (arbiters, others): (Vec<_>, Vec<_>) = heap.table.indexes.iter().partition(is_arbiter);
        let access = |index| IndexAccess::new(heap, index);
        'attempt: loop {
            let early_releases = txn.locks().early_releases();
            for &index in &arbiters {
                match access(index).holder_of_key_in(data)? {
                    KeyHolder::Nobody => {}
                    KeyHolder::InDoubt(xid) => {
                        txn.wait_since(early_releases, xid, None)?;
                        continue 'attempt;
                    }
                    KeyHolder::Row(row) => {
                        txn.check_visible(heap.table, row.id())?;
                        let written_by_this_command = self.is_own_since(row.id(), snapshot)?;
                        return Ok(InsertResult::Conflict { row, written_by_this_command });
                    }
                }
            }
            let id = heap.insert(&new, Access::Normal)?;
            for &index in &arbiters {
                if !matches!(access(index).try_insert(data, id, None)?, KeyHolder::Nobody) {
                    // Another transaction has taken the key since the look above.
                    heap.take_back_insert(id, stamp)?;
                    txn.locks().announce_early_release();
                    continue 'attempt;
                }
            }
            others.iter().try_for_each(|index| access(index).insert(data, id, None))?;
            return Ok(InsertResult::Inserted);
        }
    }

    /// Whether this transaction inserted the live tuple at `id` after it took `snapshot`.
    fn is_own_since(self, id: RowId, snapshot: &Snapshot) -> Result<bool> {
        let heap = self.heap();
        let page = heap.read(id.block, Access::Normal)?;
        let is_recent = |tuple: Tuple<'_>| {
            heap.txn.is_own(tuple.xmin())
                && cmin_of(heap.txn, tuple, (heap.table.file, id)) >= Some(snapshot.command())
        };
        Ok(Tuple::at(&page, id.line).is_some_and(is_recent))
    }
}

impl Transaction {
    /// Under REPEATABLE READ, fails if the row at `id` is too new for the transaction's snapshot.
    pub fn check_visible(&self, table: &Table, id: RowId) -> Result<()> {
        if !self.is_repeatable_read() {
            return Ok(());
        }
        let snapshot = self.snapshot_with_all_own_changes();
        let page = self.buffers().pool().read(table.file.page(id.block))?;
        match Tuple::at(&page, id.line).map(Tuple::xmin) {
            Some(xmin) if self.is_own(xmin) || snapshot.has_ended(xmin) => Ok(()),
            _ => Err(serialization_failure("update")),
        }
    }
}
