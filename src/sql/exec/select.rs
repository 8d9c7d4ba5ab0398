//! A running SELECT, as its caller sees it.

use super::Executor;
use super::operator::BoxedOperator;
use crate::error::Result;
use crate::sql::plan::Select;
use crate::sql::types::Value;

pub struct Rows {
    root: BoxedOperator,
    row: Vec<Value>,
}

impl Rows {
    pub fn open(executor: &mut Executor, select: &Select) -> Result<Self> {
        Ok(Self { root: executor.open(&select.root)?, row: Vec::new() })
    }

    /// Not to be called again after it has returned `None`.
    pub fn next(&mut self, executor: &mut Executor, select: &Select) -> Result<Option<&[Value]>> {
        if !self.root.advance(executor)? {
            return Ok(None);
        }
        executor.eval_into(&select.outputs, &mut self.row)?;
        Ok(Some(&self.row))
    }
}
