//! Runs INSERT, UPDATE and DELETE.

use super::scan::TableScan;
use super::write::already_exists;
use super::{Executor, Inserter, RowBuffer, Rows, row_size};
use crate::error::Result;
use crate::sql::plan::{Change, Insert, InsertRows, Returning, Root, Source, Step};
use crate::sql::types::Value;
use crate::storage::{ModifyResult, Row};

impl Executor<'_> {
    /// Returns the number of rows written. Those of RETURNING go to `returned`.
    pub fn modify(&mut self, root: &Root, returned: &mut Vec<Vec<Value>>) -> Result<u64> {
        match root {
            Root::Insert(insert) => self.insert(insert, returned),
            Root::Change(change) => self.change(change, returned),
            Root::Select(_) => unreachable!("a SELECT is streamed"),
        }
    }

    fn insert(&mut self, insert: &Insert, returned: &mut Vec<Vec<Value>>) -> Result<u64> {
        let target = &insert.target;
        let mut inserter = Inserter::new(target);
        let mut add = |executor: &mut Self, values: &[Value]| {
            inserter.begin_row(executor)?;
            for (&column, value) in target.given.iter().zip(values) {
                inserter.row.set(&target.relation, column, value)?;
            }
            inserter.insert_row(executor.session()?)?;
            executor.add_returned(insert.returning.as_ref(), &inserter.row, returned)
        };
        let mut values = Vec::with_capacity(target.given.len());
        match &insert.rows {
            InsertRows::Values(rows) => {
                for row in rows {
                    self.eval_into(row, &mut values)?;
                    add(self, &values)?;
                }
            }
            InsertRows::Select(select, casts) => {
                let mut rows = Rows::open(self, select)?;
                while let Some(row) = rows.next(self, select)? {
                    values.clear();
                    for (value, cast) in row.iter().zip(casts) {
                        values.push(cast.apply(value.clone(), self.context)?);
                    }
                    add(self, &values)?;
                }
            }
        }
        inserter.finish(self.session()?)
    }

    fn change(&mut self, change: &Change, returned: &mut Vec<Vec<Value>>) -> Result<u64> {
        let Source::Table(relation, path) = &change.scan.source else {
            unreachable!("only tables are bound as the target of a change")
        };
        let (session, storage) = (self.session()?, self.storage);
        let mut scan = TableScan::open(self, relation, path.as_ref())?;
        let mut buffer = RowBuffer::new(relation);
        let mut count = 0;
        while self.claim_next(&mut scan, &change.scan, |executor, row| {
            buffer.copy_from(row);
            let Some(assignments) = &change.assignments else {
                return storage.table(&relation.table).delete(row.id());
            };
            for (column, value) in assignments {
                buffer.set(relation, *column, &executor.eval(value)?)?;
            }
            buffer.check_not_null(session, relation)?;
            let updated = storage.table(&relation.table).update(row.id(), buffer.fields());
            updated.map_err(|error| already_exists(session, relation, error))
        })? {
            count += 1;
            self.add_returned(change.returning.as_ref(), &buffer, returned)?;
        }
        Ok(count)
    }

    /// Applies `claim`, which updates, deletes or locks, to the next row that qualifies. Returns
    /// false if there is none.
    pub(super) fn claim_next(
        &mut self,
        scan: &mut TableScan,
        step: &Step,
        mut claim: impl FnMut(&mut Self, &Row) -> Result<ModifyResult>,
    ) -> Result<bool> {
        while let Some(row) = scan.next(self, step)? {
            if self.claim_if_qualified(row, step, &mut claim)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// This is READ COMMITTED: if another transaction changed the row first, its newest version is
    /// tested again and takes the old one's place, in the slots too.
    pub(super) fn claim_if_qualified(
        &mut self,
        mut row: Row,
        step: &Step,
        mut claim: impl FnMut(&mut Self, &Row) -> Result<ModifyResult>,
    ) -> Result<bool> {
        loop {
            self.check_interrupts()?;
            self.load(&step.fetches, |column| row.field(column))?;
            if !self.all_hold(&step.conditions)? {
                return Ok(false);
            }
            match claim(self, &row)? {
                ModifyResult::Done => return Ok(true),
                ModifyResult::Gone => return Ok(false),
                ModifyResult::Changed(newest) => row = newest,
            }
        }
    }

    /// RETURNING's rows are held until the statement ends: it must run to its end even if the
    /// client fetches only some, and send none if it fails.
    fn add_returned(
        &mut self,
        returning: Option<&Returning>,
        row: &RowBuffer,
        returned: &mut Vec<Vec<Value>>,
    ) -> Result<()> {
        let Some(returning) = returning else { return Ok(()) };
        self.load(&returning.fetches, |column| row.field(column))?;
        let outputs = self.eval_all(&returning.outputs)?;
        self.charge(row_size(&outputs), "the rows of RETURNING")?;
        returned.push(outputs);
        Ok(())
    }
}
