//! Builds stored rows and checks their constraints.

use std::ops::Range;

use super::Executor;
use super::foreign_keys::KeyChanges;
use crate::error::{Error, Result, SqlState};
use crate::pool::PAGE_SIZE;
use crate::sql::Session;
use crate::sql::plan::{Checks, Expr, InsertTarget};
use crate::sql::relation::Relation;
use crate::sql::types::{Type, Value, quote_identifier};
use crate::storage::{Loader, ModifyResult, Row};

/// After this many rows a statement goes over to the bulk loader, which fills pages of its own.
const BULK_AFTER_ROWS: u64 = 1000;

/// Room for a row's old version and for its new fields. Storage has the exact limit.
const MAX_BUFFER_BYTES: usize = 2 * PAGE_SIZE;

/// The encoded fields of one row. They may be set in any order.
pub struct RowBuffer {
    bytes: Vec<u8>,
    fields: Vec<Option<Range<usize>>>,
}

impl RowBuffer {
    pub fn new(relation: &Relation) -> Self {
        Self { bytes: Vec::with_capacity(256), fields: vec![None; relation.columns.len()] }
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.fields.fill(None);
    }

    pub fn copy_from(&mut self, row: &Row) {
        self.clear();
        for (field, old) in self.fields.iter_mut().zip(row.fields()) {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(old.unwrap_or_default());
            *field = old.map(|_| start..self.bytes.len());
        }
    }

    /// Sets a field to what `encode` appends.
    pub fn set_with(
        &mut self,
        column: usize,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let start = self.bytes.len();
        encode(&mut self.bytes)?;
        if self.bytes.len() > MAX_BUFFER_BYTES {
            return Err(Error::row_too_big(""));
        }
        self.fields[column] = Some(start..self.bytes.len());
        Ok(())
    }

    pub fn set(&mut self, relation: &Relation, column: usize, value: &Value) -> Result<()> {
        if value.is_null() {
            self.fields[column] = None;
            return Ok(());
        }
        self.set_with(column, |bytes| relation.columns[column].ty.encode(value, bytes))
    }

    pub fn field(&self, column: usize) -> Option<&[u8]> {
        self.fields[column].clone().map(|range| &self.bytes[range])
    }

    pub fn fields(&self) -> impl Iterator<Item = Option<&[u8]>> + Clone {
        (0..self.fields.len()).map(|column| self.field(column))
    }
}

impl Executor<'_> {
    /// The position of the first check that the row fails. A check that gives NULL is passed.
    pub fn failed_check<'r>(
        &mut self,
        checks: &Checks,
        fields: impl Iterator<Item = Option<&'r [u8]>>,
    ) -> Result<Option<usize>> {
        self.load(&checks.fetches, fields)?;
        for (position, condition) in checks.conditions.iter().enumerate() {
            if self.eval(condition)?.as_bool() == Some(false) {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    /// Tests NOT NULL and CHECK.
    pub(super) fn check_row(
        &mut self,
        relation: &Relation,
        checks: &Checks,
        row: &RowBuffer,
    ) -> Result<()> {
        let (table, mut columns) = (relation.name(), relation.columns.iter().zip(&row.fields));
        let error = if let Some((column, _)) =
            columns.find(|(c, field)| c.not_null && field.is_none())
        {
            let name = &column.name;
            let message = format!(
                "null value in column \"{name}\" of relation \"{table}\" violates not-null constraint"
            );
            Error::new(SqlState::NOT_NULL_VIOLATION, message)
        } else if let Some(failed) = self.failed_check(checks, row.fields())? {
            let name = &relation.checks[failed].name;
            let message =
                format!("new row for relation \"{table}\" violates check constraint \"{name}\"");
            Error::new(SqlState::CHECK_VIOLATION, message)
        } else {
            return Ok(());
        };
        let row =
            list_fields(self.session()?, relation.columns.iter().map(|c| c.ty).zip(row.fields()));
        Err(error.with_detail(format!("Failing row contains ({row}).")))
    }

    /// Makes `new` a copy of `old` with the assignments applied.
    pub(super) fn assign(
        &mut self,
        relation: &Relation,
        assignments: &[(usize, Expr)],
        old: &Row,
        new: &mut RowBuffer,
    ) -> Result<()> {
        new.copy_from(old);
        assignments
            .iter()
            .try_for_each(|(column, value)| new.set(relation, *column, &self.eval(value)?))
    }

    pub(super) fn update_row(
        &mut self,
        relation: &Relation,
        checks: &Checks,
        old: &Row,
        new: &RowBuffer,
        changes: &mut KeyChanges,
    ) -> Result<ModifyResult> {
        self.check_row(relation, checks, new)?;
        let (session, table) = (self.session()?, self.storage.table(&relation.table));
        let result = table
            .update(old.id(), new.fields())
            .map_err(|error| already_exists(session, relation, error))?;
        if let ModifyResult::Done = result {
            changes.note(self, relation, Some(old), Some(new))?;
        }
        Ok(result)
    }

    pub(super) fn delete_row(
        &self,
        relation: &Relation,
        row: &Row,
        changes: &mut KeyChanges,
    ) -> Result<ModifyResult> {
        let result = self.storage.table(&relation.table).delete(row.id())?;
        if let ModifyResult::Done = result {
            changes.note(self, relation, Some(row), None)?;
        }
        Ok(result)
    }
}

fn list_fields<'r>(
    session: &Session,
    fields: impl Iterator<Item = (Type, Option<&'r [u8]>)>,
) -> String {
    let text = |(ty, field): (Type, Option<&[u8]>)| match field.map(|bytes| ty.decode(bytes)) {
        Some(Ok(value)) => ty.to_text(&value, session),
        Some(Err(_)) => "?".to_owned(),
        None => "null".to_owned(),
    };
    fields.map(text).collect::<Vec<_>>().join(", ")
}

/// Adds the key to a unique violation. `verdict` ends the sentence.
pub fn describe_duplicate(
    session: &Session,
    relation: &Relation,
    error: Error,
    verdict: &str,
) -> Error {
    if error.duplicate_key.is_empty() {
        return error;
    }
    let key = || error.duplicate_key.iter().map(|f| (&relation.columns[usize::from(f.column)], f));
    let names: Vec<_> = key().map(|(column, _)| quote_identifier(&column.name)).collect();
    let values = list_fields(session, key().map(|(column, f)| (column.ty, Some(&f.bytes[..]))));
    error.with_detail(format!("Key ({})=({values}) {verdict}.", names.join(", ")))
}

pub(super) fn already_exists(session: &Session, relation: &Relation, error: Error) -> Error {
    describe_duplicate(session, relation, error, "already exists")
}

/// Adds rows to a table, for INSERT and COPY.
pub struct Inserter<'t> {
    pub(super) target: &'t InsertTarget,
    pub row: RowBuffer,
    loader: Option<Loader>,
    pub(super) changes: KeyChanges,
    pub(super) count: u64,
}

impl<'t> Inserter<'t> {
    pub fn new(target: &'t InsertTarget) -> Self {
        let (row, changes) = (RowBuffer::new(&target.relation), KeyChanges::default());
        Self { target, row, loader: None, changes, count: 0 }
    }

    /// Starts a row with the defaults of the columns that will not be given.
    pub fn begin_row(&mut self, executor: &mut Executor) -> Result<()> {
        executor.check_interrupts()?;
        self.row.clear();
        for (column, default) in &self.target.defaults {
            self.row.set(&self.target.relation, *column, &executor.eval(default)?)?;
        }
        Ok(())
    }

    /// Makes a row of the defaults, and of a value for each column that is given.
    pub fn fill_row(&mut self, executor: &mut Executor, values: &[Value]) -> Result<()> {
        self.begin_row(executor)?;
        let mut given = self.target.given.iter().zip(values);
        given.try_for_each(|(&column, value)| self.row.set(&self.target.relation, column, value))
    }

    pub fn insert_row(&mut self, executor: &mut Executor) -> Result<()> {
        let session = executor.session()?;
        let (storage, relation) = (&session.storage, &*self.target.relation);
        executor.check_row(relation, &self.target.checks, &self.row)?;
        self.count += 1;
        let inserted = if self.count <= BULK_AFTER_ROWS {
            storage.table(&relation.table).insert(self.row.fields()).map(drop)
        } else {
            let loader = self.loader.get_or_insert_with(|| storage.table(&relation.table).loader());
            storage.table(&relation.table).load(loader, self.row.fields())
        };
        inserted.map_err(|error| already_exists(session, relation, error))?;
        self.changes.note(executor, relation, None, Some(&self.row))
    }

    /// Enforces foreign keys, and returns the number of rows.
    pub fn finish(self, session: &Session) -> Result<u64> {
        let finished =
            self.loader.map_or(Ok(()), |loader| loader.finish(session.storage.transaction()));
        finished.map_err(|error| already_exists(session, &self.target.relation, error))?;
        self.changes.enforce(session).map(|()| self.count)
    }
}
