//! The operators that pass rows on one at a time and keep none.

use std::rc::Rc;

use super::Executor;
use super::operator::{BoxedOperator, Empty, Operator};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{Append, Expr, Filter, Limit, Project, Projection};

struct FilterOperator {
    plan: Rc<Filter>,
    input: BoxedOperator,
}

pub fn open_filter(executor: &mut Executor, plan: &Rc<Filter>) -> Result<BoxedOperator> {
    Ok(Box::new(FilterOperator { plan: plan.clone(), input: executor.open(&plan.input)? }))
}

impl Operator for FilterOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        while self.input.advance(executor)? {
            if executor.all_hold(&self.plan.quals)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

struct ProjectOperator {
    plan: Rc<Project>,
    input: BoxedOperator,
}

pub fn open_project(executor: &mut Executor, plan: &Rc<Project>) -> Result<BoxedOperator> {
    Ok(Box::new(ProjectOperator { plan: plan.clone(), input: executor.open(&plan.input)? }))
}

impl Operator for ProjectOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        let found = self.input.advance(executor)?;
        if found {
            executor.project(&self.plan.projection)?;
        }
        Ok(found)
    }
}

impl Executor<'_> {
    pub(super) fn project(&mut self, projection: &Projection) -> Result<()> {
        let mut bytes = 0;
        for (expr, register) in projection {
            self.state.registers[register.0] = self.eval_part_of_row(expr, &mut bytes)?;
        }
        Ok(())
    }
}

struct AppendOperator {
    plan: Rc<Append>,
    current: BoxedOperator,
    opened: usize,
}

pub fn open_append(plan: &Rc<Append>) -> BoxedOperator {
    Box::new(AppendOperator { plan: plan.clone(), current: Box::new(Empty), opened: 0 })
}

impl Operator for AppendOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        while !self.current.advance(executor)? {
            let Some(next) = self.plan.inputs.get(self.opened) else { return Ok(false) };
            self.current = executor.open(next)?;
            self.opened += 1;
        }
        Ok(true)
    }
}

struct LimitOperator {
    input: BoxedOperator,
    to_skip: usize,
    remaining: usize,
}

pub fn open_limit(executor: &mut Executor, plan: &Limit) -> Result<BoxedOperator> {
    let negative_offset = (SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, "OFFSET");
    let negative_limit = (SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "LIMIT");
    let to_skip = row_count(executor, plan.offset.as_ref(), negative_offset)?.unwrap_or(0);
    let remaining = row_count(executor, plan.count.as_ref(), negative_limit)?.unwrap_or(usize::MAX);
    if remaining == 0 {
        return Ok(Box::new(Empty));
    }
    let mut input = executor.open(&plan.input)?;
    input.set_bound(to_skip.saturating_add(remaining));
    Ok(Box::new(LimitOperator { input, to_skip, remaining }))
}

fn row_count(
    executor: &mut Executor,
    count: Option<&Expr>,
    negative: (SqlState, &str),
) -> Result<Option<usize>> {
    let count = count.map(|count| executor.eval(count)).transpose()?.and_then(|n| n.as_int());
    let error = |_| Error::new(negative.0, format!("{} must not be negative", negative.1));
    count.map(usize::try_from).transpose().map_err(error)
}

impl Operator for LimitOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        while self.remaining > 0 && self.input.advance(executor)? {
            if self.to_skip == 0 {
                self.remaining -= 1;
                return Ok(true);
            }
            self.to_skip -= 1;
        }
        Ok(false)
    }
}
