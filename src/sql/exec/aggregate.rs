//! Hash aggregation.
//!
//! The groups that come first are kept in a table, up to `work_mem`. The rows of later groups are
//! sorted by key, and then fill the table again, as often as it takes.

use std::rc::Rc;

use super::Executor;
use super::group_table::GroupTable;
use super::operator::{BoxedOperator, Operator};
use super::spill::{SortedRecords, take_item};
use crate::error::Result;
use crate::sql::plan::{Aggregate, Grouping};
use crate::sql::types::Value;

pub struct AggregateOperator {
    plan: Rc<Aggregate>,
    started: bool,
    table: GroupTable,
    next_group: usize,
    /// At the first record that has not been in the table.
    overflow: Option<SortedRecords>,
}

impl AggregateOperator {
    pub fn open(plan: &Rc<Aggregate>) -> BoxedOperator {
        let (started, table, next_group, overflow) = Default::default();
        Box::new(Self { plan: plan.clone(), started, table, next_group, overflow })
    }

    fn read_input(&mut self, executor: &mut Executor) -> Result<()> {
        let grouping = &self.plan.grouping;
        if let Some(table) = executor.aggregate_in_parallel(&self.plan)? {
            self.table = table;
        } else {
            self.table = GroupTable::new(grouping);
            let mut input = executor.open(&self.plan.input)?;
            let mut scratch = Vec::new();
            while input.advance(executor)? {
                self.table.add_current_row(executor, grouping, &mut scratch, true)?;
            }
        }
        if let Some(mut overflow) = self.table.end_input(executor)? {
            self.overflow = overflow.advance(executor)?.then_some(overflow);
        }
        Ok(())
    }

    /// Replaces the table with as many whole groups of the overflow as fit.
    fn refill(&mut self, executor: &Executor, mut overflow: SortedRecords) -> Result<()> {
        let grouping = &self.plan.grouping;
        (self.table, self.next_group) = (GroupTable::new(grouping), 0);
        loop {
            let input = take_item(&mut overflow.record().payload)?;
            self.table.add(executor, grouping, &input, false)?;
            if !overflow.advance(executor)? {
                break;
            }
            if self.table.is_full(executor) && !self.table.contains(overflow.record().key) {
                self.overflow = Some(overflow);
                break;
            }
        }
        self.table.end_input(executor).map(drop)
    }
}

impl Operator for AggregateOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        if !std::mem::replace(&mut self.started, true) {
            self.read_input(executor)?;
        }
        if self.next_group == self.table.len() {
            let Some(overflow) = self.overflow.take() else { return Ok(false) };
            self.refill(executor, overflow)?;
        }
        executor.check_interrupts()?;
        self.next_group += 1;
        executor.load_group(&self.plan.grouping, &self.table, self.next_group - 1).map(|()| true)
    }
}

impl Executor<'_> {
    /// Puts the keys and the results of a finished group into their registers.
    pub(super) fn load_group(
        &mut self,
        grouping: &Grouping,
        table: &GroupTable,
        group: usize,
    ) -> Result<()> {
        let (keys, accumulators) = table.group(grouping, group);
        self.load_group_keys(grouping, keys);
        for (call, accumulator) in grouping.aggregates.iter().zip(accumulators) {
            self.state.registers[call.register.0] = accumulator.finish()?;
        }
        Ok(())
    }

    pub(super) fn load_group_keys(&mut self, grouping: &Grouping, keys: &[Value]) {
        for ((_, register), value) in grouping.keys.iter().zip(keys) {
            self.state.registers[register.0] = value.clone();
        }
    }
}
