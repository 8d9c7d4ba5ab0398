//! Indexes: B-trees of entries that point to rows, and uniqueness.
//!
//! An entry is a key and then the id of a HOT chain's root. It is only a pointer: whoever follows
//! one checks that the tuple found there has that key. So a stale entry is harmless.

mod build;
mod dead_entries;
mod key;

pub use dead_entries::DeadEntryTally;
pub use key::{KeyRange, entries_with, split_entry};

use super::btree::{BTree, ScanDirection};
use super::bytes::ByteReader;
use super::heap::{Heap, Liveness, liveness, tuple};
use super::{Index, RowId, row};
use crate::error::{Error, KeyField, Result, SqlState};
use crate::pool::Access;

/// One index of a table, as one transaction uses it.
#[derive(Clone, Copy)]
pub struct IndexAccess<'a> {
    heap: Heap<'a>,
    index: &'a Index,
}

impl<'a> IndexAccess<'a> {
    pub fn new(heap: Heap<'a>, index: &'a Index) -> Self {
        Self { heap, index }
    }

    pub fn tree(self) -> BTree<'a> {
        BTree::new(self.heap.txn.buffers(), self.index.file, self.heap.txn.xid())
    }

    /// Adds the entry for the tuple at `root`. After an update, `old_data` is its predecessor's.
    pub fn insert(self, data: &[u8], root: RowId, old_data: Option<&[u8]>) -> Result<()> {
        let (index, txn, tree) = (self.index, self.heap.txn, self.tree());
        let mut entry = Vec::with_capacity(32);
        index.entry_of(data, root, &mut entry);
        index.check_size(&entry)?;
        if !index.constrains(data) {
            return tree.insert(&entry);
        }
        let (key, _) = split_entry(&entry);
        // A key that an update has not changed is still unique.
        let unchanged = old_data.is_some_and(|old| {
            index.columns.iter().all(|c| row::field(old, c.column) == row::field(data, c.column))
        });
        loop {
            // An unchanged key needs the lock too. Otherwise another process could read the entries
            // before this one arrives, and the old tuple after this transaction has committed.
            let lock = txn.locks().lock_key(index.file, key);
            if !unchanged && tree.insert_if_alone(&entry, key)? {
                return Ok(());
            }
            match if unchanged { Liveness::Obsolete } else { self.other_holder_of_key(&entry)? } {
                Liveness::Obsolete => return tree.insert(&entry),
                Liveness::InDoubt(xid) => {
                    drop(lock);
                    txn.wait_for(xid, None)?;
                }
                Liveness::Live => {
                    let name = &index.name;
                    let message =
                        format!("duplicate key value violates unique constraint \"{name}\"");
                    return Err(self.unique_violation(message, data));
                }
            }
        }
    }

    /// The liveness of another row with the key of `entry`. `Obsolete` if the key is free.
    pub fn other_holder_of_key(self, entry: &[u8]) -> Result<Liveness> {
        let (key, own_root) = split_entry(entry);
        let (mut range, mut entries, mut other_key) = (entries_with(key), Vec::new(), Vec::new());
        while !range.is_empty() {
            self.tree().read_leaf(&mut range, ScanDirection::Forward, &mut entries)?;
        }
        let (mut entries, mut dead_entries) = (ByteReader(&entries), DeadEntryTally::default());
        while let Some((_, root)) = entries.counted().map(split_entry) {
            if root == own_root {
                continue;
            }
            let page = self.heap.read(root.block, Access::Normal)?;
            let mut newest = None;
            for (_, tuple) in tuple::chain(&page, root.line) {
                newest = Some(tuple);
                self.index.key_of(tuple.data(), &mut other_key);
                let found = liveness(self.heap.txn, tuple)?;
                if found != Liveness::Obsolete && other_key == key {
                    return Ok(found);
                }
            }
            if let Some(newest) = newest {
                dead_entries.note(self.heap.txn, self.heap.table.file, newest)?;
            }
        }
        Ok(Liveness::Obsolete)
    }

    /// An error that carries the key of the row with `data`.
    fn unique_violation(self, message: String, data: &[u8]) -> Error {
        let field = |column| KeyField {
            column,
            bytes: row::field(data, column).expect("a key with a NULL is no duplicate").to_vec(),
        };
        let mut error = Error::new(SqlState::UNIQUE_VIOLATION, message);
        error.duplicate_key = self.index.columns.iter().map(|key| field(key.column)).collect();
        error
    }
}
