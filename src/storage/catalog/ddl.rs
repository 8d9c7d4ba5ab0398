//! Creating, changing and dropping tables and indexes.
//!
//! A definition is rows, so it commits or aborts with its transaction. These operations never
//! change a file in place. They make new files, and when the transaction ends, either those or the
//! old ones are removed.

use std::rc::Rc;

use super::Catalog;
use crate::error::{Error, Result, SqlState};
use crate::storage::definition::{Index, IndexDefinition, IndexId, Table};
use crate::storage::heap::{Heap, ModifyResult};
use crate::storage::index::IndexAccess;
use crate::storage::table::TableAccess;
use crate::storage::txn::{LockTag, TableLockMode};

impl Catalog<'_> {
    pub fn create_table(self, name: &str, meta: Vec<u8>) -> Result<Rc<Table>> {
        self.reserve_name(name)?;
        let table =
            Table::new(name.to_owned(), meta, self.txn.create_file()?, self.txn.create_file()?);
        self.insert_rows(&table)?;
        self.reopen(&table, TableLockMode::Exclusive)
    }

    pub fn set_table_meta(self, table: &Table, meta: Vec<u8>) -> Result<Rc<Table>> {
        let table = self.reopen(table, TableLockMode::Exclusive)?;
        self.redefine(Table { meta, ..Table::clone(&table) })
    }

    pub fn drop_table(self, table: &Table) -> Result<()> {
        let table = self.reopen(table, TableLockMode::Exclusive)?;
        self.delete_rows(&table)?;
        self.txn.remove_at_commit(table.files().map(|(file, _)| file));
        Ok(())
    }

    /// A sequence loses its position.
    pub fn truncate_table(self, table: &Table) -> Result<Rc<Table>> {
        let old = self.reopen(table, TableLockMode::Exclusive)?;
        let (file, side_file) = (self.txn.create_file()?, self.txn.create_file()?);
        let mut new = Table { file, side_file, ..Table::clone(&old) };
        for index in &mut new.indexes {
            index.file = self.txn.create_file()?;
        }
        new.indexes.iter().try_for_each(|index| self.build_index(&new, index))?;
        let new = self.redefine(new)?;
        self.txn.remove_at_commit(old.files().map(|(file, _)| file));
        Ok(new)
    }

    pub fn create_index(self, table: &Table, definition: IndexDefinition) -> Result<Rc<Table>> {
        let mut table = Table::clone(&*self.reopen(table, TableLockMode::Define)?);
        let IndexDefinition { name, unique, primary, columns } = definition;
        self.reserve_name(&name)?;
        let file = self.txn.create_file()?;
        let index = Index { id: file.0, name, unique, primary, columns, file };
        self.build_index(&table, &index)?;
        table.indexes.push(index);
        self.redefine(table)
    }

    pub fn drop_index(self, table: &Table, id: IndexId) -> Result<Rc<Table>> {
        let mut table = Table::clone(&*self.reopen(table, TableLockMode::Exclusive)?);
        let Some(position) = table.indexes.iter().position(|index| index.id == id) else {
            let message = format!("index {id} of table \"{}\" does not exist", table.name);
            return Err(Error::new(SqlState::UNDEFINED_OBJECT, message));
        };
        let index = table.indexes.remove(position);
        let table = self.redefine(table)?;
        self.txn.remove_at_commit([index.file]);
        Ok(table)
    }

    fn build_index(self, table: &Table, index: &Index) -> Result<()> {
        IndexAccess::new(Heap::new(self.txn, table), index).build(self.scratch)
    }

    /// Fails if the name is taken. It first waits for any other transaction that is creating it.
    fn reserve_name(self, name: &str) -> Result<()> {
        self.txn.locks().lock_table(LockTag::name(name), TableLockMode::Exclusive)?;
        if self.table_with_name(name)?.is_some() {
            let message = format!("relation \"{name}\" already exists");
            return Err(Error::new(SqlState::DUPLICATE_TABLE, message));
        }
        Ok(())
    }

    /// The caller holds a lock that shuts out other changes to the definition.
    fn redefine(self, table: Table) -> Result<Rc<Table>> {
        self.delete_rows(&table)?;
        self.insert_rows(&table)?;
        self.reopen(&table, TableLockMode::Define)
    }

    fn insert_rows(self, table: &Table) -> Result<()> {
        self.txn.invalidations().register(table.id);
        for fields in table.encode() {
            let fields = fields.iter().map(|field| Some(&field[..]));
            let id = TableAccess::new(self.txn, &Table::catalog()).insert(fields)?;
            self.rebuild_filter(id.block)?;
        }
        Ok(())
    }

    fn delete_rows(self, table: &Table) -> Result<()> {
        self.txn.invalidations().register(table.id);
        for &row in &table.rows {
            let result = TableAccess::new(self.txn, &Table::catalog()).delete(row)?;
            if !matches!(result, ModifyResult::Done) {
                let message =
                    format!("the definition of \"{}\" changed under its lock", table.name);
                return Err(Error::new(SqlState::INTERNAL_ERROR, message));
            }
        }
        Ok(())
    }
}
