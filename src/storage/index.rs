//! Indexes: the entries that stand for rows, uniqueness, and building one over a table.
//!
//! An entry is a key and then the id of a chain's root. It is only a pointer: whoever follows one
//! checks that the version found there has that key. So an entry that outlives its row is harmless.

use std::io;
use std::ops::{Bound, Range};

use super::btree::{Builder, Direction, MAX_ENTRY_SIZE, Sorter, Tree};
use super::bytes::{Reader, array_at};
use super::heap::tuple::{self, Tuple};
use super::page::Slotted;
use super::txn::{Fate, Xid};
use super::{Index, KeyForm, Row, RowId, Session, Table, crc, row};
use crate::error::{Error, Result, SqlState};
use crate::ipc::Mutex;
use crate::pool::PageId;
use crate::shmem::{Arena, Shared};

const VALUE: u8 = 1;
const NULL: u8 = 2;
/// Sorts after whatever can follow a whole column: another column, or a row id.
const BEYOND: u8 = 0xff;
const KEY_LOCKS: usize = 512;

/// Appends a column so that keys compare as their columns do, and none is a prefix of another:
/// a tag, the bytes with 0 and 1 written as 1 1 and 1 2, and a final 0.
fn push_column(key: &mut Vec<u8>, field: Option<&[u8]>, form: KeyForm) {
    let Some(field) = field else { return key.push(NULL) };
    let length = match form {
        KeyForm::Whole => field.len(),
        KeyForm::DropSuffix(count) => field.len().saturating_sub(count.into()),
        KeyForm::TrimSpaces => field.iter().rposition(|&byte| byte != b' ').map_or(0, |at| at + 1),
    };
    key.push(VALUE);
    for &byte in &field[..length] {
        match byte {
            0 | 1 => key.extend_from_slice(&[1, byte + 1]),
            _ => key.push(byte),
        }
    }
    key.push(0);
}

pub fn split_entry(entry: &[u8]) -> (&[u8], RowId) {
    let at = entry.len() - RowId::SIZE;
    (&entry[..at], RowId::from_bytes(array_at(entry, at)))
}

/// The entries whose key is `key`.
pub fn entries_with(key: &[u8]) -> Range<Vec<u8>> {
    key.to_vec()..[key, &[BEYOND]].concat()
}

impl Index {
    /// Replaces the contents of `key` with a row's key.
    pub(super) fn key_of(&self, data: &[u8], key: &mut Vec<u8>) {
        key.clear();
        for column in &self.columns {
            push_column(key, row::field(data, column.column), column.form);
        }
    }

    pub(super) fn entry_of(&self, data: &[u8], root: RowId, entry: &mut Vec<u8>) {
        self.key_of(data, entry);
        entry.extend_from_slice(&root.to_bytes());
    }

    /// A NULL equals nothing, so a key with one in it is never a duplicate.
    pub(super) fn constrains(&self, data: &[u8]) -> bool {
        self.unique && self.columns.iter().all(|column| row::field(data, column.column).is_some())
    }

    fn check_size(&self, entry: &[u8]) -> Result<()> {
        if entry.len() <= MAX_ENTRY_SIZE {
            return Ok(());
        }
        let (size, name) = (entry.len(), &self.name);
        let message =
            format!("index row size {size} exceeds maximum {MAX_ENTRY_SIZE} for index \"{name}\"");
        Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
            .with_hint("Index shorter values."))
    }
}

/// A part of an index. Values are given as fields, before any [`KeyForm`].
#[derive(Clone, Copy, Debug)]
pub struct KeyRange<'a> {
    /// The values of the leading columns.
    pub equal: &'a [&'a [u8]],
    /// Bounds on the column after those. Either excludes its NULLs, which otherwise come last.
    pub lower: Bound<&'a [u8]>,
    pub upper: Bound<&'a [u8]>,
}

impl KeyRange<'_> {
    pub(super) fn entries(&self, index: &Index) -> Range<Vec<u8>> {
        let mut prefix = Vec::with_capacity(32);
        for (value, column) in self.equal.iter().zip(&index.columns) {
            push_column(&mut prefix, Some(value), column.form);
        }
        let edge = |value: Option<&[u8]>, suffix: &[u8]| {
            let mut key = prefix.clone();
            push_column(&mut key, value, index.columns[self.equal.len()].form);
            key.extend_from_slice(suffix);
            key
        };
        let end = match (self.upper, self.lower) {
            (Bound::Included(value), _) => edge(Some(value), &[BEYOND]),
            (Bound::Excluded(value), _) => edge(Some(value), &[]),
            (Bound::Unbounded, Bound::Unbounded) => [&prefix[..], &[BEYOND]].concat(),
            (Bound::Unbounded, _) => edge(None, &[]),
        };
        match self.lower {
            Bound::Included(value) => edge(Some(value), &[])..end,
            Bound::Excluded(value) => edge(Some(value), &[BEYOND])..end,
            Bound::Unbounded => prefix..end,
        }
    }
}

/// The row that a unique index refused.
#[derive(Clone, Debug)]
pub struct Duplicate {
    pub index: Index,
    pub row: Row,
}

/// Makes the search for a key's other holders and the insertion of its entry one step, although
/// they may span pages. A process takes one at a time, and only while it holds no page.
pub struct KeyLocks(Shared<[Mutex<()>]>);

impl KeyLocks {
    pub fn new(arena: &Arena) -> io::Result<Self> {
        arena.place_slice(KEY_LOCKS, |_| Mutex::new(())).map(Self)
    }

    fn of(&self, file: u32, key: &[u8]) -> &Mutex<()> {
        &self.0[crc::append(file, key) as usize % KEY_LOCKS]
    }
}

#[derive(Clone, Copy)]
pub enum Uniqueness<'a> {
    Unknown,
    /// The new version succeeds one with this data, so a key that has not changed is still unique.
    Replaces(&'a [u8]),
}

/// Whether a version holds on to its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tenure {
    Holds,
    Released,
    DependsOn(Xid),
}

impl Session {
    pub(super) fn tree(&self, index: &Index) -> Tree<'_> {
        Tree { session: self, file: index.file }
    }

    /// After a unique violation, the row and the index concerned.
    pub fn take_duplicate(&self) -> Option<Duplicate> {
        self.duplicate.take()
    }

    fn refuse_duplicate(&self, index: &Index, row: Row, message: String) -> Error {
        self.duplicate.replace(Some(Duplicate { index: index.clone(), row }));
        Error::new(SqlState::UNIQUE_VIOLATION, message)
    }

    pub(super) fn add_entry(
        &self,
        table: &Table,
        index: &Index,
        data: &[u8],
        root: RowId,
        uniqueness: Uniqueness<'_>,
    ) -> Result<()> {
        let (tree, mut entry) = (self.tree(index), Vec::with_capacity(32));
        index.entry_of(data, root, &mut entry);
        index.check_size(&entry)?;
        if !index.constrains(data) {
            return tree.insert(&entry);
        }
        let (key, _) = split_entry(&entry);
        let inherited = matches!(uniqueness, Uniqueness::Replaces(old) if {
            index.columns.iter().all(|c| row::field(old, c.column) == row::field(data, c.column))
        });
        loop {
            // An inherited key needs the lock too. Otherwise a search could read the entries
            // before this one arrives, and the old version after this transaction has committed.
            let lock = self.engine.key_locks.of(index.file, key).lock();
            if !inherited && tree.insert_if_alone(&entry, key)? {
                return Ok(());
            }
            match if inherited { Tenure::Released } else { self.rival(table, index, &entry)? } {
                Tenure::Released => return tree.insert(&entry),
                Tenure::DependsOn(xid) => {
                    drop(lock);
                    self.wait_for(xid, None)?;
                }
                Tenure::Holds => {
                    let name = &index.name;
                    let message =
                        format!("duplicate key value violates unique constraint \"{name}\"");
                    return Err(self.refuse_duplicate(index, Row::copied(root, data), message));
                }
            }
        }
    }

    /// Whether any other row holds the key of `entry`.
    pub(super) fn rival(&self, table: &Table, index: &Index, entry: &[u8]) -> Result<Tenure> {
        let (key, own_root) = split_entry(entry);
        let (mut range, mut entries, mut other_key) = (entries_with(key), Vec::new(), Vec::new());
        while !range.is_empty() {
            self.tree(index).read_leaf(&mut range, Direction::Forward, &mut entries)?;
        }
        let mut entries = Reader(&entries);
        while let Some((_, root)) = entries.counted().map(split_entry) {
            if root == own_root {
                continue;
            }
            let page = self.pool.read(PageId { file: table.file, block: root.block })?;
            for (_, version) in tuple::chain(&page, root.slot) {
                index.key_of(version.data(), &mut other_key);
                match self.tenure(version)? {
                    tenure if tenure != Tenure::Released && other_key == key => return Ok(tenure),
                    _ => {}
                }
            }
        }
        Ok(Tenure::Released)
    }

    pub(super) fn tenure(&self, version: Tuple<'_>) -> Result<Tenure> {
        let retirement =
            version.retired_by().map(|xid| self.fate(xid).map(|fate| (xid, fate))).transpose();
        Ok(match (self.fate(version.creator())?, retirement?) {
            (Fate::Aborted, _) | (_, Some((_, Fate::Own | Fate::Committed))) => Tenure::Released,
            (Fate::Running, _) => Tenure::DependsOn(version.creator()),
            (_, Some((xid, Fate::Running))) => Tenure::DependsOn(xid),
            (_, None | Some((_, Fate::Aborted))) => Tenure::Holds,
        })
    }

    /// Fills the empty file of `index`. The caller's table lock shuts out writers and vacuum.
    pub(super) fn build_index(&self, table: &Table, index: &Index) -> Result<()> {
        let mut builder = Builder::new(self, index.file)?;
        let (mut previous, mut held_key) = (Vec::new(), Vec::new());
        self.sort_entries(table, index)?.drain(|tagged| {
            let (&holds_key, entry) = tagged.split_last().expect("entries are tagged");
            let (key, root) = split_entry(entry);
            if holds_key == 1 {
                if key == held_key {
                    let message = format!("could not create unique index \"{}\"", index.name);
                    return Err(self.refuse_duplicate(index, self.newest(table, root)?, message));
                }
                key.clone_into(&mut held_key);
            }
            if entry != previous {
                builder.push(entry)?;
                entry.clone_into(&mut previous);
            }
            Ok(())
        })?;
        builder.finish()
    }

    /// The versions of a chain may differ in columns that had no index when they were made. Each
    /// key that a snapshot may look for gets an entry, followed by a byte that says whether it
    /// must be unique.
    fn sort_entries(&self, table: &Table, index: &Index) -> Result<Sorter<'_>> {
        let mut sorter = Sorter::new(self, format!("sort.{}", index.file));
        let horizon = self.engine.running.horizon();
        let blocks = self.engine.files.blocks(table.file);
        let (access, mut entry) = (self.pool.access_for_scan(blocks), Vec::new());
        for block in 0..blocks {
            self.check_interrupts()?;
            // A copy, so that no page is held while a run is sorted and written.
            let page = self.pool.read_with(PageId { file: table.file, block }, access)?.clone();
            for slot in 0..page.slot_count() {
                for (_, version) in tuple::chain(&page, slot) {
                    if self.is_dead(version, horizon)?
                        || self.fate(version.creator())? == Fate::Aborted
                    {
                        continue;
                    }
                    index.entry_of(version.data(), RowId { block, slot }, &mut entry);
                    index.check_size(&entry)?;
                    let constrained = index.constrains(version.data());
                    entry.push((constrained && self.tenure(version)? == Tenure::Holds).into());
                    sorter.push(&entry)?;
                }
            }
        }
        Ok(sorter)
    }

    /// The version of a chain that holds its key.
    fn newest(&self, table: &Table, root: RowId) -> Result<Row> {
        let page = self.pool.read(PageId { file: table.file, block: root.block })?;
        for (slot, version) in tuple::chain(&page, root.slot) {
            if self.tenure(version)? == Tenure::Holds {
                return Ok(Row::copied(RowId { slot, ..root }, version.data()));
            }
        }
        Err(self.store().damaged(page.id(), "a row changed while its table was locked"))
    }
}
