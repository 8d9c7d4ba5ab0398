//! Aggregation of rows that come in the order of their keys. It holds one group at a time.

use std::rc::Rc;

use super::Executor;
use super::group_table::{GroupInput, GroupTable};
use super::operator::{BoxedOperator, Operator};
use crate::error::Result;
use crate::sql::plan::Aggregate;

pub struct SortedAggregateOperator {
    plan: Rc<Aggregate>,
    input: BoxedOperator,
    /// The first row of the next group. `None` once the input has ended.
    next: Option<GroupInput>,
}

impl SortedAggregateOperator {
    pub fn open(executor: &mut Executor, plan: &Rc<Aggregate>) -> Result<BoxedOperator> {
        let mut operator =
            Self { plan: plan.clone(), input: executor.open(&plan.input)?, next: None };
        operator.next = operator.read_row(executor)?;
        Ok(Box::new(operator))
    }

    fn read_row(&mut self, executor: &mut Executor) -> Result<Option<GroupInput>> {
        if !self.input.advance(executor)? {
            return Ok(None);
        }
        GroupTable::read_row(executor, &self.plan.grouping).map(Some)
    }
}

impl Operator for SortedAggregateOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        let Some(first) = self.next.take() else { return Ok(false) };
        let plan = self.plan.clone();
        // A key is a column's own register, which the last group has overwritten and a join below may read.
        executor.load_group_keys(&plan.grouping, &first.0);
        let mut group = GroupTable::new(&plan.grouping);
        group.add(executor, &plan.grouping, &first, false)?;
        while let Some(row) = self.read_row(executor)? {
            if row.0 != first.0 {
                self.next = Some(row);
                break;
            }
            group.add(executor, &plan.grouping, &row, false)?;
        }
        group.end_input(executor)?;
        executor.load_group(&plan.grouping, &group, 0).map(|()| true)
    }
}
