//! Index keys and entries as byte strings that sort as their columns do.

use std::ops::{Bound, Range};

use crate::error::{Error, Result, SqlState};
use crate::storage::btree::MAX_ENTRY_SIZE;
use crate::storage::bytes::array_at;
use crate::storage::definition::{Index, KeyForm};
use crate::storage::row::{self, RowId};

const VALUE: u8 = 1;
const NULL: u8 = 2;
/// Sorts after whatever can follow a whole column: another column, or a row id.
const BEYOND: u8 = 0xff;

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
    pub(in crate::storage) fn key_of(&self, data: &[u8], key: &mut Vec<u8>) {
        key.clear();
        for column in &self.columns {
            push_column(key, row::field(data, column.column), column.form);
        }
    }

    pub(in crate::storage) fn entry_of(&self, data: &[u8], root: RowId, entry: &mut Vec<u8>) {
        self.key_of(data, entry);
        entry.extend_from_slice(&root.to_bytes());
    }

    /// Whether two rows agree, byte for byte, in the indexed columns.
    pub(in crate::storage) fn has_same_fields(&self, one: &[u8], other: &[u8]) -> bool {
        self.columns.iter().all(|c| row::field(one, c.column) == row::field(other, c.column))
    }

    /// A NULL equals nothing, so a key with one in it is never a duplicate.
    pub(in crate::storage) fn constrains(&self, data: &[u8]) -> bool {
        self.unique && self.columns.iter().all(|column| row::field(data, column.column).is_some())
    }

    pub(super) fn check_size(&self, entry: &[u8]) -> Result<()> {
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
    pub(in crate::storage) fn entries(&self, index: &Index) -> Range<Vec<u8>> {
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
