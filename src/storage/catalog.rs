//! The catalog: a heap table with one row for each table, and each session's cache of it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use super::bytes::{Reader, push_counted};
use super::files::{CATALOG_FILE, CATALOG_SIDE_FILE};
use super::txn::LockTag;
use super::{LockMode, Row, RowId, Session};
use crate::error::Result;
use crate::pool::PageId;

/// Tables and indexes draw their ids from one series, which suits them as object ids.
pub type TableId = u32;
pub type IndexId = u32;

const FILES_FIELD: usize = 0;
const NAME_FIELD: usize = 1;

/// How a field becomes a key: without the part that comparisons ignore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyForm {
    Whole,
    DropSuffix(u8),
    TrimSpaces,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexColumn {
    pub column: u16,
    pub form: KeyForm,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexDefinition {
    pub name: String,
    pub unique: bool,
    pub primary: bool,
    pub columns: Vec<IndexColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    pub id: IndexId,
    pub name: String,
    pub unique: bool,
    pub primary: bool,
    pub columns: Vec<IndexColumn>,
    pub(super) file: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    /// Whatever the layer above keeps about the table.
    pub meta: Vec<u8>,
    pub indexes: Vec<Index>,
    pub(super) file: u32,
    /// Holds the sequences and the space map.
    pub(super) side_file: u32,
    /// Its row in the catalog.
    pub(super) row: RowId,
}

impl Index {
    pub fn file(&self) -> u32 {
        self.file
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = [self.id, self.file].map(u32::to_le_bytes).concat();
        out.push(u8::from(self.unique) | u8::from(self.primary) << 1);
        push_counted(&mut out, self.name.as_bytes());
        for IndexColumn { column, form } in &self.columns {
            out.extend(column.to_le_bytes());
            out.extend(match *form {
                KeyForm::Whole => [0, 0],
                KeyForm::DropSuffix(count) => [1, count],
                KeyForm::TrimSpaces => [2, 0],
            });
        }
        out
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (id, file, flags) = (reader.u32()?, reader.u32()?, reader.u8()?);
        let name = str::from_utf8(reader.counted()?).ok()?.to_owned();
        let mut columns = Vec::new();
        while !reader.is_empty() {
            let column = reader.u16()?;
            let form = match (reader.u8()?, reader.u8()?) {
                (0, _) => KeyForm::Whole,
                (1, count) => KeyForm::DropSuffix(count),
                (2, _) => KeyForm::TrimSpaces,
                _ => return None,
            };
            columns.push(IndexColumn { column, form });
        }
        Some(Self { id, name, unique: flags & 1 != 0, primary: flags & 2 != 0, columns, file })
    }
}

impl Table {
    pub(super) fn catalog() -> Self {
        Self::new(String::from("catalog"), Vec::new(), CATALOG_FILE, CATALOG_SIDE_FILE)
    }

    pub(super) fn new(name: String, meta: Vec<u8>, file: u32, side_file: u32) -> Self {
        Self { id: file, name, meta, indexes: Vec::new(), file, side_file, row: RowId::default() }
    }

    /// The file that holds its rows.
    pub fn file(&self) -> u32 {
        self.file
    }

    /// All its files, each with the id of the table or index that it belongs to.
    pub fn files(&self) -> impl Iterator<Item = (u32, u32)> {
        let indexes = self.indexes.iter().map(|index| (index.file, index.id));
        [(self.file, self.id), (self.side_file, self.id)].into_iter().chain(indexes)
    }

    /// The fields of its row in the catalog.
    pub(super) fn encode(&self) -> Vec<Vec<u8>> {
        let files = [self.id, self.file, self.side_file].map(u32::to_le_bytes).concat();
        let fixed = [files, self.name.clone().into_bytes(), self.meta.clone()];
        fixed.into_iter().chain(self.indexes.iter().map(Index::encode)).collect()
    }

    fn decode(row: &Row) -> Option<Self> {
        let mut fields = row.fields();
        let mut files = Reader(fields.next()??);
        Some(Self {
            id: files.u32()?,
            file: files.u32()?,
            side_file: files.u32()?,
            name: str::from_utf8(fields.next()??).ok()?.to_owned(),
            meta: fields.next()??.to_vec(),
            indexes: fields.map(|field| Index::decode(field?)).collect::<Option<_>>()?,
            row: row.id(),
        })
    }
}

#[derive(Default)]
pub struct Cache {
    /// Counts this session's own changes, and their undoing.
    own_changes: Cell<u64>,
    /// The version that the maps belong to.
    version: Cell<u64>,
    by_name: RefCell<HashMap<String, Rc<Table>>>,
    by_id: RefCell<HashMap<TableId, Rc<Table>>>,
}

impl Session {
    /// Changes whenever a definition that this session can see may have.
    pub fn catalog_version(&self) -> u64 {
        self.engine.catalog_version.load(SeqCst) + self.catalog.own_changes.get()
    }

    pub(super) fn note_catalog_change(&self) {
        self.txn.changed_catalog.set(true);
        self.catalog.own_changes.update(|count| count + 1);
    }

    pub(super) fn publish_catalog_change(&self, committed: bool) {
        if committed {
            self.engine.catalog_version.fetch_add(1, SeqCst);
        } else {
            self.catalog.own_changes.update(|count| count + 1);
        }
    }

    /// Locks a table until the transaction ends.
    pub fn open_table(&self, name: &str, mode: LockMode) -> Result<Option<Rc<Table>>> {
        let cached = || self.catalog.by_name.borrow().get(name).cloned();
        self.open(cached, |row| row.field(NAME_FIELD) == Some(name.as_bytes()), mode)
    }

    pub fn open_table_by_id(&self, id: TableId, mode: LockMode) -> Result<Option<Rc<Table>>> {
        let cached = || self.catalog.by_id.borrow().get(&id).cloned();
        let has_id = |files: &[u8]| files.starts_with(&id.to_le_bytes());
        self.open(cached, |row| row.field(FILES_FIELD).is_some_and(has_id), mode)
    }

    fn open(
        &self,
        cached: impl Fn() -> Option<Rc<Table>>,
        wanted: impl Fn(&Row) -> bool,
        mode: LockMode,
    ) -> Result<Option<Rc<Table>>> {
        let cache = &self.catalog;
        let mut locked = None;
        loop {
            let version = self.catalog_version();
            if cache.version.replace(version) != version {
                cache.by_name.borrow_mut().clear();
                cache.by_id.borrow_mut().clear();
            }
            let table = match cached() {
                Some(table) => table,
                None => {
                    let Some(table) = self.read_catalog(&wanted)?.pop() else { return Ok(None) };
                    cache.by_name.borrow_mut().insert(table.name.clone(), Rc::clone(&table));
                    cache.by_id.borrow_mut().insert(table.id, Rc::clone(&table));
                    table
                }
            };
            // A definition is current if it was read under the lock, or if nothing has changed
            // between reading it and getting the lock.
            if locked.replace(table.id) == Some(table.id) {
                return Ok(Some(table));
            }
            self.lock_table(LockTag::table(table.id), mode)?;
            if self.catalog_version() == version {
                return Ok(Some(table));
            }
        }
    }

    /// In order of id. Takes no locks, so their files may go at any time.
    pub fn tables(&self) -> Result<Vec<Rc<Table>>> {
        let mut tables = self.read_catalog(|_| true)?;
        tables.sort_by_key(|table| table.id);
        Ok(tables)
    }

    fn read_catalog(&self, wanted: impl Fn(&Row) -> bool) -> Result<Vec<Rc<Table>>> {
        let mut cursor = self.scan(&Table::catalog(), &self.latest_snapshot());
        let mut tables = Vec::new();
        while let Some(row) = self.next(&mut cursor)? {
            if wanted(&row) {
                let page = PageId { file: CATALOG_FILE, block: row.id().block };
                let damaged = || self.store().damaged(page, "a table's definition is invalid");
                tables.push(Rc::new(Table::decode(&row).ok_or_else(damaged)?));
            }
        }
        Ok(tables)
    }
}
