//! Evaluates the subqueries that did not become joins, and long IN lists.

use super::spill::KeyTable;
use super::{Executor, Memo, Rows};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{Expr, Select, Subquery, SubqueryUse};
use crate::sql::types::{Value, check_array_length};

/// The right side of an IN.
#[derive(Default)]
pub struct ValueSet {
    keys: KeyTable,
    has_null: bool,
    key: Vec<u8>,
}

impl ValueSet {
    fn find(&mut self, value: &Value) -> bool {
        self.key.clear();
        value.push_key(&mut self.key);
        self.keys.find(&self.key).is_some()
    }

    fn insert(&mut self, value: &Value) {
        self.has_null |= value.is_null();
        if !self.find(value) {
            self.keys.add(&self.key);
        }
    }

    /// `operand IN (the set)`, which is NULL where a NULL might have been a match.
    fn test(&mut self, operand: &Value) -> Value {
        match operand {
            _ if self.keys.len() == 0 => false.into(),
            Value::Null => Value::Null,
            _ if self.find(operand) => true.into(),
            _ => (!self.has_null).then_some(false).into(),
        }
    }
}

impl Executor<'_> {
    pub(super) fn subquery(&mut self, subquery: &Subquery, args: &[Expr]) -> Result<Value> {
        let Subquery { kind, select, .. } = subquery;
        match (kind, subquery.memo) {
            (SubqueryUse::In, None) => self.search_subquery(&args[0], select),
            (SubqueryUse::In, Some(memo)) => self.in_set(&args[0], memo, |executor, set| {
                let mut rows = Rows::open(executor, select)?;
                while let Some(row) = rows.next(executor, select)? {
                    set.insert(&row[0]);
                }
                Ok(())
            }),
            (_, None) => self.subquery_value(*kind, select),
            (_, Some(memo)) => {
                if let Some(Memo::Value(value)) = &self.state.memos[memo] {
                    return Ok(value.clone());
                }
                let value = self.subquery_value(*kind, select)?;
                self.state.memos[memo] = Some(Memo::Value(value.clone()));
                Ok(value)
            }
        }
    }

    /// `operand IN (list)`, for a list that has the same values throughout the statement.
    pub(super) fn in_hashed_list(
        &mut self,
        operand: &Expr,
        list: &[Expr],
        memo: usize,
    ) -> Result<Value> {
        self.in_set(operand, memo, |executor, set| {
            list.iter().try_for_each(|item| {
                executor.check_interrupts()?;
                executor.eval(item).map(|value| set.insert(&value))
            })
        })
    }

    /// `operand = ANY (array)`, for an array that is the same throughout the statement.
    pub(super) fn in_hashed_array(
        &mut self,
        operand: &Expr,
        array: &Expr,
        memo: usize,
    ) -> Result<Value> {
        self.in_set(operand, memo, |executor, set| {
            let array = executor.eval(array)?;
            // A NULL array gives NULL for any operand, as an array of one NULL does.
            let items = array.as_array().unwrap_or(std::slice::from_ref(&array));
            items.iter().try_for_each(|item| executor.check_interrupts().map(|()| set.insert(item)))
        })
    }

    /// Tests `operand` against the set in `memo`, which `fill` makes the first time.
    fn in_set(
        &mut self,
        operand: &Expr,
        memo: usize,
        fill: impl FnOnce(&mut Self, &mut ValueSet) -> Result<()>,
    ) -> Result<Value> {
        let operand = self.eval(operand)?;
        if let Some(Memo::Set(set)) = &mut self.state.memos[memo] {
            return Ok(set.test(&operand));
        }
        let mut set = Box::default();
        fill(self, &mut set)?;
        let result = set.test(&operand);
        self.state.memos[memo] = Some(Memo::Set(set));
        Ok(result)
    }

    /// IN over a correlated subquery, which is read only up to the first match.
    fn search_subquery(&mut self, operand: &Expr, select: &Select) -> Result<Value> {
        let operand = self.eval(operand)?;
        let (mut rows, mut result) = (Rows::open(self, select)?, Value::Bool(false));
        while let Some(row) = rows.next(self, select)? {
            match &row[0] {
                _ if operand.is_null() => return Ok(Value::Null),
                Value::Null => result = Value::Null,
                value if *value == operand => return Ok(true.into()),
                _ => {}
            }
        }
        Ok(result)
    }

    fn subquery_value(&mut self, kind: SubqueryUse, select: &Select) -> Result<Value> {
        let mut rows = Rows::open(self, select)?;
        let mut next = || -> Result<Option<Value>> {
            Ok(rows.next(self, select)?.map(|row| row.first().cloned().unwrap_or_default()))
        };
        match kind {
            SubqueryUse::Array => {
                let elements = std::iter::from_fn(|| next().transpose());
                let counted = elements
                    .zip(1..)
                    .map(|(element, count)| check_array_length(count).and(element));
                counted.collect::<Result<_>>().map(Value::Array)
            }
            SubqueryUse::Exists => Ok(next()?.is_some().into()),
            SubqueryUse::Scalar | SubqueryUse::In => match next()? {
                Some(_) if next()?.is_some() => {
                    let message = "more than one row returned by a subquery used as an expression";
                    Err(Error::new(SqlState::CARDINALITY_VIOLATION, message))
                }
                value => Ok(value.unwrap_or_default()),
            },
        }
    }
}
