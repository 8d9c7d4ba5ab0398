//! Creating, changing and dropping tables and indexes, and the sequences of their columns.
//!
//! A definition is a row, so it commits or aborts with its transaction. Files are never changed in
//! place by these operations: new ones are made, and the losers go when the transaction ends.

use std::rc::Rc;

use super::bytes::array_at;
use super::edit::Op;
use super::page::{CAPACITY, HEADER_SIZE};
use super::txn::LockTag;
use super::{Index, IndexDefinition, IndexId, LockMode, Outcome, Session, Table};
use crate::error::{Error, Result, SqlState};
use crate::pool::PageId;

const MAX_SEQUENCES: usize = CAPACITY / size_of::<i64>();

/// The last value drawn for each column.
fn sequence_page(table: &Table) -> PageId {
    PageId { file: table.side_file, block: 0 }
}

impl Session {
    pub fn create_table(&self, name: &str, meta: Vec<u8>) -> Result<Rc<Table>> {
        self.reserve_name(name)?;
        let mut table = Table::new(name.to_owned(), meta, self.create_file()?, self.create_file()?);
        self.note_catalog_change();
        let fields = table.encode();
        let inserted = self.insert(&Table::catalog(), fields.iter().map(|field| Some(&field[..])));
        table.row = inserted.map_err(|error| too_big(error, &table))?;
        self.reopen(&table, LockMode::Exclusive)
    }

    pub fn set_table_meta(&self, table: &Table, meta: Vec<u8>) -> Result<Rc<Table>> {
        let table = self.reopen(table, LockMode::Exclusive)?;
        self.redefine(Table { meta, ..Table::clone(&table) })
    }

    pub fn drop_table(&self, table: &Table) -> Result<()> {
        let table = self.reopen(table, LockMode::Exclusive)?;
        self.note_catalog_change();
        expect_done(self.delete(&Table::catalog(), table.row)?, &table)?;
        self.txn.dropped.borrow_mut().extend(table.files().map(|(file, _)| file));
        Ok(())
    }

    pub fn truncate_table(&self, table: &Table, restart_sequences: bool) -> Result<Rc<Table>> {
        let old = self.reopen(table, LockMode::Exclusive)?;
        let (file, side_file) = (self.create_file()?, self.create_file()?);
        let mut new = Table { file, side_file, ..Table::clone(&old) };
        for index in &mut new.indexes {
            index.file = self.create_file()?;
        }
        new.indexes.iter().try_for_each(|index| self.build_index(&new, index))?;
        let sequences = self.pool.read(sequence_page(&old))?.0[HEADER_SIZE..].to_vec();
        if !restart_sequences && sequences.iter().any(|&byte| byte != 0) {
            let mut page = self.write_plain_page(sequence_page(&new))?;
            self.edit(&mut page, &[Op::patch(HEADER_SIZE, &sequences)]);
        }
        let new = self.redefine(new)?;
        self.txn.dropped.borrow_mut().extend(old.files().map(|(file, _)| file));
        Ok(new)
    }

    pub fn create_index(&self, table: &Table, definition: IndexDefinition) -> Result<Rc<Table>> {
        let mut table = Table::clone(&*self.reopen(table, LockMode::Define)?);
        let IndexDefinition { name, unique, primary, columns } = definition;
        self.reserve_name(&name)?;
        let file = self.create_file()?;
        let index = Index { id: file, name, unique, primary, columns, file };
        self.build_index(&table, &index)?;
        table.indexes.push(index);
        self.redefine(table)
    }

    pub fn drop_index(&self, table: &Table, id: IndexId) -> Result<Rc<Table>> {
        let mut table = Table::clone(&*self.reopen(table, LockMode::Exclusive)?);
        let Some(position) = table.indexes.iter().position(|index| index.id == id) else {
            let message = format!("index {id} of table \"{}\" does not exist", table.name);
            return Err(Error::new(SqlState::UNDEFINED_OBJECT, message));
        };
        let index = table.indexes.remove(position);
        let table = self.redefine(table)?;
        self.txn.dropped.borrow_mut().push(index.file);
        Ok(table)
    }

    /// Counts from 1, whether or not the transaction commits. The table is locked.
    pub fn next_value(&self, table: &Table, column: u16) -> Result<i64> {
        if usize::from(column) >= MAX_SEQUENCES {
            let message = format!("only the first {MAX_SEQUENCES} columns can have a sequence");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        // With an id, the commit makes the new value durable.
        self.author()?;
        let offset = HEADER_SIZE + usize::from(column) * size_of::<i64>();
        let mut page = self.write_plain_page(sequence_page(table))?;
        let value = i64::from_le_bytes(array_at(&page.0, offset)) + 1;
        self.edit(&mut page, &[Op::patch(offset, &value.to_le_bytes())]);
        Ok(value)
    }

    /// The current definition, under a lock.
    pub(super) fn reopen(&self, table: &Table, mode: LockMode) -> Result<Rc<Table>> {
        self.open_table_by_id(table.id, mode)?.ok_or_else(|| {
            let message = format!("relation \"{}\" does not exist", table.name);
            Error::new(SqlState::UNDEFINED_TABLE, message)
        })
    }

    /// Waits for another transaction that is creating the same name, and then finds it taken.
    fn reserve_name(&self, name: &str) -> Result<()> {
        self.lock_table(LockTag::name(name), LockMode::Exclusive)?;
        let uses_it = |t: &Rc<Table>| t.name == name || t.indexes.iter().any(|i| i.name == name);
        if self.tables()?.iter().any(uses_it) {
            let message = format!("relation \"{name}\" already exists");
            return Err(Error::new(SqlState::DUPLICATE_TABLE, message));
        }
        Ok(())
    }

    /// The caller holds a lock that shuts out other changes to the definition.
    fn redefine(&self, table: Table) -> Result<Rc<Table>> {
        self.note_catalog_change();
        let fields = table.encode();
        let fields = fields.iter().map(|field| Some(&field[..]));
        let outcome = self.update(&Table::catalog(), table.row, fields);
        expect_done(outcome.map_err(|error| too_big(error, &table))?, &table)?;
        self.reopen(&table, LockMode::Define)
    }
}

fn expect_done(outcome: Outcome, table: &Table) -> Result<()> {
    if matches!(outcome, Outcome::Done) {
        return Ok(());
    }
    let message = format!("the definition of \"{}\" changed while it was locked", table.name);
    Err(Error::new(SqlState::INTERNAL_ERROR, message))
}

fn too_big(error: Error, table: &Table) -> Error {
    if error.code != SqlState::PROGRAM_LIMIT_EXCEEDED {
        return error;
    }
    Error::new(error.code, format!("the definition of table \"{}\" is too big", table.name))
        .with_hint("It must fit in one page. Use fewer columns or indexes, or shorter names.")
}
