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
use super::definition::Index;
use super::heap::{Heap, Liveness, liveness, tuple};
use super::row::{self, Row, RowId};
use super::xid::Xid;
use crate::error::{Error, KeyField, Result, SqlState};
use crate::pool::Access;

/// Who has a key of a unique index, whatever any snapshot says.
pub enum KeyHolder {
    Nobody,
    Row(Row),
    /// That depends on how this running transaction ends.
    InDoubt(Xid),
}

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
        loop {
            let early_releases = self.heap.txn.locks().early_releases();
            match self.try_insert(data, root, old_data)? {
                KeyHolder::Nobody => return Ok(()),
                KeyHolder::InDoubt(xid) => self.heap.txn.wait_since(early_releases, xid, None)?,
                KeyHolder::Row(_) => {
                    let name = &self.index.name;
                    let message =
                        format!("duplicate key value violates unique constraint \"{name}\"");
                    return Err(self.unique_violation(message, data));
                }
            }
        }
    }

    /// Like [`insert`](Self::insert), but adds the entry only if nobody else holds its key.
    pub fn try_insert(
        self,
        data: &[u8],
        root: RowId,
        old_data: Option<&[u8]>,
    ) -> Result<KeyHolder> {
        let (index, txn, tree) = (self.index, self.heap.txn, self.tree());
        let mut entry = Vec::with_capacity(32);
        index.entry_of(data, root, &mut entry);
        index.check_size(&entry)?;
        if !index.constrains(data) {
            return tree.insert(&entry).map(|()| KeyHolder::Nobody);
        }
        let (key, _) = split_entry(&entry);
        // A key that an update has not changed is still unique, but it needs the lock too. Otherwise
        // another process could read the entries before this one arrives, and the old tuple after
        // this transaction has committed.
        let _lock = txn.locks().lock_key(index.file, key);
        if !old_data.is_some_and(|old| index.has_same_fields(old, data)) {
            if tree.insert_if_alone(&entry, key)? {
                return Ok(KeyHolder::Nobody);
            }
            match self.holder_of_key(key, Some(root))? {
                KeyHolder::Nobody => {}
                holder => return Ok(holder),
            }
        }
        tree.insert(&entry).map(|()| KeyHolder::Nobody)
    }

    /// Who has the key that a row with `data` would have. That may change at once.
    pub fn holder_of_key_in(self, data: &[u8]) -> Result<KeyHolder> {
        if !self.index.constrains(data) {
            return Ok(KeyHolder::Nobody);
        }
        let mut key = Vec::new();
        self.index.key_of(data, &mut key);
        self.holder_of_key(&key, None)
    }

    /// Leaves out the chain at `own_root`.
    pub fn holder_of_key(self, key: &[u8], own_root: Option<RowId>) -> Result<KeyHolder> {
        let (mut range, mut entries, mut other_key) = (entries_with(key), Vec::new(), Vec::new());
        while !range.is_empty() {
            self.tree().read_leaf(&mut range, ScanDirection::Forward, &mut entries)?;
        }
        let (mut entries, mut dead_entries) = (ByteReader(&entries), DeadEntryTally::default());
        while let Some((_, root)) = entries.counted().map(split_entry) {
            if Some(root) == own_root {
                continue;
            }
            let page = self.heap.read(root.block, Access::Normal)?;
            let mut newest = None;
            for (line, tuple) in tuple::chain(&page, root.line) {
                newest = Some(tuple);
                self.index.key_of(tuple.data(), &mut other_key);
                match liveness(self.heap.txn, tuple)? {
                    _ if other_key != key => {}
                    Liveness::Obsolete => {}
                    Liveness::InDoubt(xid) => return Ok(KeyHolder::InDoubt(xid)),
                    Liveness::Live => {
                        let row = Row::copied(RowId { line, ..root }, tuple.data());
                        return Ok(KeyHolder::Row(row));
                    }
                }
            }
            if let Some(newest) = newest {
                dead_entries.note(self.heap.txn, self.heap.table.file, newest)?;
            }
        }
        Ok(KeyHolder::Nobody)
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
