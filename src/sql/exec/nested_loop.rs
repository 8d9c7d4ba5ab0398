//! Joins by running the inner side anew for each outer row.

use std::rc::Rc;

use super::Executor;
use super::operator::{BoxedOperator, Operator};
use crate::error::Result;
use crate::sql::plan::{JoinKind, NestedLoop};

pub struct NestedLoopOperator {
    plan: Rc<NestedLoop>,
    outer: BoxedOperator,
    /// Present while the current outer row may have more matches.
    inner: Option<BoxedOperator>,
}

impl NestedLoopOperator {
    pub fn open(executor: &mut Executor, plan: &Rc<NestedLoop>) -> Result<BoxedOperator> {
        Ok(Box::new(Self { plan: plan.clone(), outer: executor.open(&plan.outer)?, inner: None }))
    }
}

impl Operator for NestedLoopOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        if let Some(inner) = &mut self.inner
            && inner.advance(executor)?
        {
            return Ok(true);
        }
        self.inner = None;
        while self.outer.advance(executor)? {
            let mut inner = executor.open(&self.plan.inner)?;
            match (self.plan.kind, inner.advance(executor)?) {
                (JoinKind::Inner | JoinKind::Left, true) => self.inner = Some(inner),
                (JoinKind::Left, false) => executor.state.fill_with_nulls(&self.plan.inner_row),
                (JoinKind::Semi, true) | (JoinKind::Anti, false) => {}
                (JoinKind::Inner | JoinKind::Semi, false) | (JoinKind::Anti, true) => continue,
            }
            return Ok(true);
        }
        Ok(false)
    }
}
