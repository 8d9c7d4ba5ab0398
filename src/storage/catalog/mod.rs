//! The catalog: a heap of table definitions, and each process's cache of it.

mod cache;
mod ddl;
mod filters;

use std::cell::RefCell;
use std::rc::Rc;

pub use cache::CatalogCache;
pub use filters::CatalogFilters;

use super::cursor::Cursor;
use super::definition::{self, CatalogKey, DefinitionPart, Table, TableId};
use super::disk::Dir;
use super::files::CATALOG_FILE;
use super::heap::tuple::Tuple;
use super::page::PageLayout;
use super::row::Row;
use super::txn::{LockTag, Snapshot, TableLockMode, Transaction};
use crate::error::{Error, Result, SqlState};
use crate::pool::Access;

/// The catalog, as one transaction sees it: with all commits so far, whatever its isolation level.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    txn: &'a Transaction,
    cache: &'a RefCell<CatalogCache>,
    filters: &'a CatalogFilters,
    /// Where an index build sorts.
    scratch: &'a Dir,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(
        txn: &'a Transaction,
        cache: &'a RefCell<CatalogCache>,
        filters: &'a CatalogFilters,
        scratch: &'a Dir,
    ) -> Self {
        Self { txn, cache, filters, scratch }
    }

    /// Changes whenever a definition that this process can see may have.
    pub fn version(self) -> u64 {
        self.txn.invalidations().version()
    }

    /// Locks a table until the transaction ends.
    pub fn open_table(self, name: &str, mode: TableLockMode) -> Result<Option<Rc<Table>>> {
        self.open(CatalogKey::Name(name), |table| table.name == name, mode)
    }

    pub fn open_table_by_id(self, id: TableId, mode: TableLockMode) -> Result<Option<Rc<Table>>> {
        self.open(CatalogKey::Number(id), |table| table.id == id, mode)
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
        key: CatalogKey<'_>,
        is_meant: impl Fn(&Table) -> bool,
        mode: TableLockMode,
    ) -> Result<Option<Rc<Table>>> {
        let mut locked = None;
        loop {
            let version = self.version();
            let Some(table) = self.find(key)?.filter(|table| is_meant(table)) else {
                return Ok(None);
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

    /// The table that has this name, or an index of this name. Takes no lock.
    pub fn table_with_name(self, name: &str) -> Result<Option<Rc<Table>>> {
        self.find(CatalogKey::Name(name))
    }

    /// The table that has this id, or an index with this id. Takes no lock.
    pub fn table_with_id(self, id: u32) -> Result<Option<Rc<Table>>> {
        let found = self.find(CatalogKey::Number(id))?;
        Ok(found.filter(|table| table.files().any(|(_, owner)| owner == id)))
    }

    /// Takes no lock.
    pub(super) fn table_with_heap(self, file: super::FileId) -> Result<Option<Rc<Table>>> {
        Ok(self.find(CatalogKey::Number(file.0))?.filter(|table| table.file == file))
    }

    /// In order of id. Takes no locks, so their files may be removed at any time.
    pub fn tables(self) -> Result<Vec<Rc<Table>>> {
        let mut parts = self.read(&self.txn.latest_snapshot(), 0..self.blocks(), |_| true)?;
        parts.sort_by_key(|part| (part.table.id, part.number));
        let mut parts = parts.into_iter().peekable();
        let mut tables = Vec::new();
        while let Some(first) = parts.next() {
            let id = first.table.id;
            let rest = std::iter::from_fn(|| parts.next_if(|part| part.table.id == id));
            tables.push(Rc::new(self.join(first, rest)?));
        }
        Ok(tables)
    }

    fn find(self, key: CatalogKey<'_>) -> Result<Option<Rc<Table>>> {
        let mut cache = self.cache.borrow_mut();
        let version = self.version();
        if std::mem::replace(&mut cache.version, version) != version {
            match self.txn.invalidations().receive() {
                Some(changed) => changed.into_iter().for_each(|id| cache.remove(id)),
                None => cache.clear(),
            }
        }
        match cache.get(key) {
            Some(table) => Ok(Some(table)),
            None => Ok(self.look_up(key)?.map(|table| cache.insert(table))),
        }
    }

    #[cold]
    fn look_up(self, key: CatalogKey<'_>) -> Result<Option<Table>> {
        let snapshot = self.txn.latest_snapshot();
        let parts_with = |key| {
            let has_key = |row: &Row| definition::keys(row.data()).any(|other| other == key);
            self.read(&snapshot, self.filters.candidates(key, self.blocks()), has_key)
        };
        let mut parts = parts_with(key)?;
        if let Some(part) = parts.first().filter(|part| part.count > 1) {
            parts = parts_with(CatalogKey::Number(part.table.id))?;
            parts.sort_by_key(|part| part.number);
        }
        let mut parts = parts.into_iter();
        parts.next().map(|first| self.join(first, parts)).transpose()
    }

    fn blocks(self) -> u32 {
        self.txn.buffers().files().blocks(CATALOG_FILE)
    }

    fn read(
        self,
        snapshot: &Snapshot,
        blocks: impl Iterator<Item = u32>,
        wanted: impl Fn(&Row) -> bool,
    ) -> Result<Vec<DefinitionPart>> {
        let mut parts = Vec::new();
        for block in blocks {
            let mut page =
                Cursor::of_heap(CATALOG_FILE, block..block + 1, Access::Normal, snapshot);
            while let Some(row) = page.next(self.txn)? {
                if wanted(&row) {
                    parts.push(DefinitionPart::decode(&row).ok_or_else(|| self.invalid(block))?);
                }
            }
        }
        Ok(parts)
    }

    fn join(
        self,
        first: DefinitionPart,
        rest: impl Iterator<Item = DefinitionPart>,
    ) -> Result<Table> {
        let block = first.table.rows[0].block;
        first.join(rest).ok_or_else(|| self.invalid(block))
    }

    fn invalid(self, block: u32) -> Error {
        self.txn.buffers().damaged(CATALOG_FILE.page(block), "a table's definition is invalid")
    }

    /// Recovery calls this, so that look-ups need not read every page.
    pub(super) fn build_filters(self) -> Result<()> {
        (0..self.blocks()).try_for_each(|block| self.rebuild_filter(block))
    }

    fn rebuild_filter(self, block: u32) -> Result<()> {
        let page = self.txn.buffers().pool().read(CATALOG_FILE.page(block))?;
        let tuples = (0..page.line_count()).filter_map(|line| Tuple::at(&page, line));
        self.filters.rebuild(block, tuples.flat_map(|tuple| definition::keys(tuple.data())));
        Ok(())
    }
}
