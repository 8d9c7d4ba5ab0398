//! The catalog: a heap with one row for each table, and each process's cache of it.

mod ddl;
mod definition;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use definition::{FILES_FIELD, NAME_FIELD};
pub use definition::{Index, IndexColumn, IndexDefinition, IndexId, KeyForm, Table, TableId};

use super::disk::Dir;
use super::files::CATALOG_FILE;
use super::txn::LockTag;
use super::{Row, TableAccess, TableLockMode, Transaction};
use crate::error::{Error, Result, SqlState};

/// The definitions that one process has read.
#[derive(Default)]
pub struct CatalogCache {
    /// The catalog version that the maps belong to.
    version: Cell<u64>,
    by_name: RefCell<HashMap<String, Rc<Table>>>,
    by_id: RefCell<HashMap<TableId, Rc<Table>>>,
}

impl CatalogCache {
    fn empty_unless_at(&self, version: u64) {
        if self.version.replace(version) != version {
            self.by_name.borrow_mut().clear();
            self.by_id.borrow_mut().clear();
        }
    }

    fn insert(&self, table: &Rc<Table>) {
        self.by_name.borrow_mut().insert(table.name.clone(), Rc::clone(table));
        self.by_id.borrow_mut().insert(table.id, Rc::clone(table));
    }
}

/// The catalog, as one transaction sees it.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    txn: &'a Transaction,
    cache: &'a CatalogCache,
    /// Where an index build sorts.
    scratch: &'a Dir,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(txn: &'a Transaction, cache: &'a CatalogCache, scratch: &'a Dir) -> Self {
        Self { txn, cache, scratch }
    }

    /// Changes whenever a definition that this process can see may have.
    pub fn version(self) -> u64 {
        self.txn.catalog_version().current()
    }

    /// Locks a table until the transaction ends.
    pub fn open_table(self, name: &str, mode: TableLockMode) -> Result<Option<Rc<Table>>> {
        let cached = || self.cache.by_name.borrow().get(name).cloned();
        self.open(cached, |row| row.field(NAME_FIELD) == Some(name.as_bytes()), mode)
    }

    pub fn open_table_by_id(self, id: TableId, mode: TableLockMode) -> Result<Option<Rc<Table>>> {
        let cached = || self.cache.by_id.borrow().get(&id).cloned();
        let has_id = |files: &[u8]| files.starts_with(&id.to_le_bytes());
        self.open(cached, |row| row.field(FILES_FIELD).is_some_and(has_id), mode)
    }

    /// Locks `table`, and returns its current definition.
    pub(super) fn reopen(self, table: &Table, mode: TableLockMode) -> Result<Rc<Table>> {
        self.open_table_by_id(table.id, mode)?.ok_or_else(|| {
            let message = format!("relation \"{}\" does not exist", table.name);
            Error::new(SqlState::UNDEFINED_TABLE, message)
        })
    }

    fn open(
        self,
        cached: impl Fn() -> Option<Rc<Table>>,
        wanted: impl Fn(&Row) -> bool,
        mode: TableLockMode,
    ) -> Result<Option<Rc<Table>>> {
        let mut locked = None;
        loop {
            let version = self.version();
            self.cache.empty_unless_at(version);
            let table = match cached() {
                Some(table) => table,
                None => {
                    let Some(table) = self.read(&wanted)?.pop() else { return Ok(None) };
                    self.cache.insert(&table);
                    table
                }
            };
            // A definition is current if it was read under the lock, or if nothing has changed
            // between reading it and getting the lock.
            if locked.replace(table.id) == Some(table.id) {
                return Ok(Some(table));
            }
            self.txn.locks().lock_table(LockTag::table(table.id), mode)?;
            if self.version() == version {
                return Ok(Some(table));
            }
        }
    }

    /// In order of id. Takes no locks, so their files may be removed at any time.
    pub fn tables(self) -> Result<Vec<Rc<Table>>> {
        let mut tables = self.read(|_| true)?;
        tables.sort_by_key(|table| table.id);
        Ok(tables)
    }

    fn read(self, wanted: impl Fn(&Row) -> bool) -> Result<Vec<Rc<Table>>> {
        let snapshot = self.txn.latest_snapshot();
        let mut cursor = TableAccess::new(self.txn, &Table::catalog()).scan(&snapshot);
        let mut tables = Vec::new();
        while let Some(row) = cursor.next(self.txn)? {
            if wanted(&row) {
                let page = CATALOG_FILE.page(row.id().block);
                let damaged =
                    || self.txn.buffers().damaged(page, "a table's definition is invalid");
                tables.push(Rc::new(Table::decode(&row).ok_or_else(damaged)?));
            }
        }
        Ok(tables)
    }
}
