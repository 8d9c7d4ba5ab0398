//! Builds stored rows and checks their constraints.

use std::ops::Range;

use super::Executor;
use crate::error::{Error, Result, SqlState};
use crate::pool::PAGE_SIZE;
use crate::sql::Session;
use crate::sql::plan::Target;
use crate::sql::relation::Relation;
use crate::sql::types::{Type, Value, quote_identifier};
use crate::storage::{Loader, Row};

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

    pub fn check_not_null(&self, session: &Session, relation: &Relation) -> Result<()> {
        let mut columns = relation.columns.iter().zip(&self.fields);
        let Some((column, _)) = columns.find(|(column, field)| column.not_null && field.is_none())
        else {
            return Ok(());
        };
        let message = format!(
            "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
            column.name,
            relation.name()
        );
        let row = list_fields(session, relation.columns.iter().map(|c| c.ty).zip(self.fields()));
        Err(Error::new(SqlState::NOT_NULL_VIOLATION, message)
            .with_detail(format!("Failing row contains ({row}).")))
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
    target: &'t Target,
    pub row: RowBuffer,
    loader: Option<Loader>,
    count: u64,
}

impl<'t> Inserter<'t> {
    pub fn new(target: &'t Target) -> Self {
        Self { target, row: RowBuffer::new(&target.relation), loader: None, count: 0 }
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

    pub fn insert_row(&mut self, session: &Session) -> Result<()> {
        let (storage, relation) = (session.storage(), &*self.target.relation);
        self.row.check_not_null(session, relation)?;
        self.count += 1;
        let inserted = if self.count <= BULK_AFTER_ROWS {
            storage.table(&relation.table).insert(self.row.fields()).map(drop)
        } else {
            let loader = self.loader.get_or_insert_with(|| storage.table(&relation.table).loader());
            storage.table(&relation.table).load(loader, self.row.fields())
        };
        inserted.map_err(|error| already_exists(session, relation, error))
    }

    /// Returns the number of rows.
    pub fn finish(self, session: &Session) -> Result<u64> {
        let finished =
            self.loader.map_or(Ok(()), |loader| loader.finish(session.storage().transaction()));
        finished.map_err(|error| already_exists(session, &self.target.relation, error))?;
        Ok(self.count)
    }
}
