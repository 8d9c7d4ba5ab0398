//! Drops the rows whose key has been seen.
//!
//! Rows pass at once for as long as their keys fit in a hash table. After that, rows with new keys
//! are sorted, and come at the end.

use std::rc::Rc;

use super::Executor;
use super::operator::{BoxedOperator, Operator};
use super::spill::{KeyTable, KeyedRecord, RecordSorter, SortedRecords};
use crate::error::Result;
use crate::sql::plan::Sort;

pub struct DistinctOperator {
    plan: Rc<Sort>,
    input: BoxedOperator,
    seen: KeyTable,
    overflow: Option<RecordSorter>,
    /// The overflow, once the input has ended.
    sorted: Option<SortedRecords>,
    key: Vec<u8>,
    payload: Vec<u8>,
}

impl DistinctOperator {
    pub fn open(executor: &mut Executor, plan: &Rc<Sort>) -> Result<BoxedOperator> {
        let (plan, input) = (plan.clone(), executor.open(&plan.input)?);
        let (seen, overflow, sorted, key, payload) = Default::default();
        Ok(Box::new(Self { plan, input, seen, overflow, sorted, key, payload }))
    }

    fn next_from_input(&mut self, executor: &mut Executor) -> Result<bool> {
        while self.input.advance(executor)? {
            executor.sort_key(&self.plan.keys, &mut self.key)?;
            if self.seen.find(&self.key).is_some() {
                continue;
            }
            if self.seen.memory_size() < executor.work_memory {
                self.seen.add(&self.key);
                return Ok(true);
            }
            executor.state.save(&self.plan.row, &mut self.payload)?;
            let overflow = self.overflow.get_or_insert_with(|| RecordSorter::unique(executor));
            overflow.push(executor, KeyedRecord { key: &self.key, payload: &self.payload })?;
        }
        self.seen = KeyTable::default();
        self.sorted = self.overflow.take().map(|sorter| sorter.finish(executor)).transpose()?;
        Ok(false)
    }
}

impl Operator for DistinctOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        if self.sorted.is_none() && self.next_from_input(executor)? {
            return Ok(true);
        }
        let Some(sorted) = &mut self.sorted else { return Ok(false) };
        let found = sorted.advance(executor)?;
        if found {
            executor.state.restore(&self.plan.row, sorted.record().payload)?;
        }
        Ok(found)
    }
}
