//! INSERT ... ON CONFLICT, one row at a time.

use super::write::already_exists;
use super::{Executor, Inserter};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{DoUpdate, OnConflict};
use crate::storage::{InsertResult, ModifyResult, Row};

impl Inserter<'_> {
    /// Inserts the row, or updates the one in its way and then holds that one's new version.
    /// Returns false if it did neither.
    pub(super) fn upsert_row(
        &mut self,
        executor: &mut Executor,
        on_conflict: &OnConflict,
    ) -> Result<bool> {
        let (session, relation) = (executor.session()?, &*self.target.relation);
        let table = executor.storage.table(&relation.table);
        let arbiters: Vec<_> = relation
            .table
            .indexes
            .iter()
            .filter(|index| on_conflict.arbiters.contains(&index.id))
            .collect();
        executor.check_row(relation, &self.target.checks, &self.row)?;
        loop {
            let result =
                table.insert_unless_conflict(self.row.fields(), &arbiters, executor.snapshot());
            let result = result.map_err(|error| already_exists(session, relation, error))?;
            let InsertResult::Conflict { row, written_by_this_command } = result else {
                self.count += 1;
                return self.changes.note(executor, relation, None, Some(&self.row)).map(|()| true);
            };
            let Some(update) = &on_conflict.update else { return Ok(false) };
            if written_by_this_command {
                let message = "ON CONFLICT DO UPDATE command cannot affect row a second time";
                return Err(Error::new(SqlState::CARDINALITY_VIOLATION, message)
                    .with_hint("Give each key only once in a statement."));
            }
            // If another transaction has changed the row meanwhile, the key may be free now.
            if let ModifyResult::Done = table.lock_row_for_update(row.id())? {
                return self.update_locked(executor, update, &row);
            }
            executor.check_interrupts()?;
        }
    }

    fn update_locked(
        &mut self,
        executor: &mut Executor,
        update: &DoUpdate,
        row: &Row,
    ) -> Result<bool> {
        let relation = &*self.target.relation;
        executor.load(&update.existing, row.fields())?;
        executor.load(&update.excluded, self.row.fields())?;
        if !executor.all_hold(&update.filter)? {
            return Ok(false);
        }
        executor.assign(relation, &update.assignments, row, &mut self.row)?;
        executor.update_row(relation, &self.target.checks, row, &self.row, &mut self.changes)?;
        self.count += 1;
        Ok(true)
    }
}
