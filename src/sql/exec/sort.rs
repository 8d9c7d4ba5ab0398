//! ORDER BY.

use std::rc::Rc;

use super::Executor;
use super::operator::{BoxedOperator, Operator};
use super::spill::{KeyedRecord, RecordSorter, SortedRecords};
use crate::error::Result;
use crate::sql::plan::Sort;

pub struct SortOperator {
    plan: Rc<Sort>,
    bound: usize,
    sorted: Option<SortedRecords>,
}

impl SortOperator {
    pub fn open(plan: &Rc<Sort>) -> BoxedOperator {
        Box::new(Self { plan: plan.clone(), bound: usize::MAX, sorted: None })
    }
}

fn sort(executor: &mut Executor, plan: &Sort, bound: usize) -> Result<SortedRecords> {
    let (mut input, mut sorter) =
        (executor.open(&plan.input)?, RecordSorter::bounded(executor, bound));
    let (mut key, mut payload) = (Vec::new(), Vec::new());
    let (mut rows, mut ties) = (0, Vec::new());
    while input.advance(executor)? {
        if plan.presorted > 0 {
            // Once enough rows have come, only those that tie with the last can still be among the first.
            executor.sort_key(&plan.keys[..plan.presorted], &mut key)?;
            if rows >= bound && key != ties {
                break;
            }
            rows += 1;
            ties.clone_from(&key);
        }
        executor.sort_key(&plan.keys, &mut key)?;
        if sorter.wants(&key) {
            executor.state.save(&plan.row, &mut payload)?;
            sorter.push(executor, KeyedRecord { key: &key, payload: &payload })?;
        }
    }
    drop(input);
    sorter.finish(executor)
}

impl Operator for SortOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        let sorted = match &mut self.sorted {
            Some(sorted) => sorted,
            unsorted => unsorted.insert(sort(executor, &self.plan, self.bound)?),
        };
        let found = sorted.advance(executor)?;
        if found {
            executor.state.restore(&self.plan.row, sorted.record().payload)?;
        }
        Ok(found)
    }

    fn set_bound(&mut self, rows: usize) {
        self.bound = rows;
    }
}
