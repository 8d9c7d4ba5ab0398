//! Runs INSERT, UPDATE and DELETE, and the locking of FOR UPDATE.

use std::rc::Rc;

use super::foreign_keys::KeyChanges;
use super::operator::{BoxedOperator, Operator};
use super::{Executor, Inserter, RowBuffer, RowQueue, Rows};
use crate::error::Result;
use crate::sql::plan::{Change, Insert, InsertRows, LockRows, Returning, Root, Scan};
use crate::sql::relation::Relation;
use crate::sql::types::Value;
use crate::storage::{ModifyResult, Row};

fn target_of(recheck: &Scan) -> &Relation {
    recheck.item.relation().expect("only a table is bound as a target")
}

impl Executor<'_> {
    /// Returns the number of rows written. Those of RETURNING go to `returned`.
    pub fn modify(&mut self, root: &Root, returned: &mut RowQueue) -> Result<u64> {
        match root {
            Root::Insert(insert) => self.insert(insert, returned),
            Root::Change(change) => self.change(change, returned),
            Root::Select(_) => unreachable!("a SELECT is streamed"),
        }
    }

    fn insert(&mut self, insert: &Insert, returned: &mut RowQueue) -> Result<u64> {
        let target = &insert.target;
        let mut inserter = Inserter::new(target);
        let mut add = |executor: &mut Self, values: &[Value]| {
            inserter.fill_row(executor, values)?;
            match &insert.on_conflict {
                Some(on_conflict) if !inserter.upsert_row(executor, on_conflict)? => return Ok(()),
                Some(_) => {}
                None => inserter.insert_row(executor)?,
            }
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

    fn change(&mut self, change: &Change, returned: &mut RowQueue) -> Result<u64> {
        let (relation, mut changes) = (target_of(&change.recheck), KeyChanges::default());
        let (mut input, mut buffer) = (self.open(&change.input)?, RowBuffer::new(relation));
        let mut count = 0;
        while input.advance(self)? {
            let changed = self.claim_target(&change.recheck, |executor, row| {
                let Some(assignments) = &change.assignments else {
                    buffer.copy_from(row);
                    return executor.delete_row(relation, row, &mut changes);
                };
                executor.assign(relation, assignments, row, &mut buffer)?;
                executor.update_row(relation, &change.checks, row, &buffer, &mut changes)
            })?;
            if changed {
                count += 1;
                self.add_returned(change.returning.as_ref(), &buffer, returned)?;
            }
        }
        changes.enforce(self.session()?).map(|()| count)
    }

    /// Applies `claim`, which updates, deletes or locks, to the current target row. Returns false if
    /// the row is gone or no longer qualifies.
    ///
    /// This is READ COMMITTED: if another transaction changed the row first, its newest version is
    /// tested again and takes the old one's place, in the registers too.
    fn claim_target(
        &mut self,
        recheck: &Scan,
        mut claim: impl FnMut(&mut Self, &Row) -> Result<ModifyResult>,
    ) -> Result<bool> {
        let mut row = self.state.target.take().expect("the input has yielded a target row");
        loop {
            row = match claim(self, &row)? {
                ModifyResult::Done => return Ok(true),
                ModifyResult::Gone => return Ok(false),
                ModifyResult::Changed(newest) => newest,
            };
            self.check_interrupts()?;
            self.load(&recheck.item.fetches, row.fields())?;
            // A subquery among the quals may also be a join that is under way, in the same registers.
            let registers = self.state.registers.clone();
            let qualifies = self.all_hold(&recheck.filter)?;
            self.state.registers = registers;
            if !qualifies {
                return Ok(false);
            }
        }
    }

    /// RETURNING's rows are held until the statement ends: it must run to its end even if the
    /// client fetches only some, and send none if it fails.
    fn add_returned(
        &mut self,
        returning: Option<&Returning>,
        row: &RowBuffer,
        returned: &mut RowQueue,
    ) -> Result<()> {
        let Some(returning) = returning else { return Ok(()) };
        self.load(&returning.fetches, row.fields())?;
        let outputs = self.eval_all(&returning.outputs)?;
        returned.push(self, &outputs)
    }
}

/// Locks rows as they come. One that has changed since a sort keeps its place, with its new values.
pub struct LockRowsOperator {
    plan: Rc<LockRows>,
    input: BoxedOperator,
}

impl LockRowsOperator {
    pub fn open(executor: &mut Executor, plan: &Rc<LockRows>) -> Result<BoxedOperator> {
        Ok(Box::new(Self { plan: plan.clone(), input: executor.open(&plan.input)? }))
    }
}

impl Operator for LockRowsOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        let LockRows { recheck, projection, .. } = &*self.plan;
        let table = executor.storage.table(&target_of(recheck).table);
        while self.input.advance(executor)? {
            let mut versions = 0;
            let locked = executor.claim_target(recheck, |_, row| {
                versions += 1;
                table.lock_row(row.id())
            })?;
            if locked {
                if versions > 1 {
                    executor.project(projection)?;
                }
                return Ok(true);
            }
        }
        Ok(false)
    }
}
