//! Turns the values of an index scan into ranges of the index, and reads them one after another.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound;

use super::Executor;
use crate::error::Result;
use crate::sql::plan::{Comparison, IndexScan, KeyValues};
use crate::sql::relation::Relation;
use crate::sql::types::{Type, Value};
use crate::storage::{Cursor, KeyRange, Row, ScanDirection};

/// No field sorts before the empty one.
const LEAST_FIELD: Vec<u8> = Vec::new();

pub struct IndexCursor {
    /// `None` once the last range has been read.
    current: Option<Cursor>,
    /// The fields of the leading columns, for the current range.
    prefix: Vec<Vec<u8>>,
    lists: Vec<KeyList>,
    lower: Bound<Vec<u8>>,
    upper: Bound<Vec<u8>>,
}

/// The fields that an IN list gives for one column, in the order of the scan.
struct KeyList {
    column: usize,
    fields: Vec<Vec<u8>>,
    current: usize,
}

/// `None` if no stored value can equal `value`: it is NULL, or out of the column's range.
fn encode_key(ty: Type, value: &Value) -> Option<Vec<u8>> {
    let mut key = Vec::new();
    (!value.is_null() && ty.encode(value, &mut key).is_ok()).then_some(key)
}

impl IndexCursor {
    pub fn open(executor: &mut Executor, relation: &Relation, plan: &IndexScan) -> Result<Self> {
        let (prefix, lists) = (Vec::with_capacity(plan.prefix.len()), Vec::new());
        let (lower, upper) = (Bound::Unbounded, Bound::Unbounded);
        let mut cursor = Self { current: None, prefix, lists, lower, upper };
        let columns = &relation.table.indexes[plan.index].columns;
        let mut types = columns.iter().map(|key| relation.columns[usize::from(key.column)].ty);
        for (values, ty) in plan.prefix.iter().zip(&mut types) {
            let field = match values {
                KeyValues::One(value) => encode_key(ty, &executor.eval(value)?),
                KeyValues::AnyOf(list) => {
                    let values = executor.eval_all(list)?;
                    cursor.add_list(executor, &values, ty, plan)?
                }
                KeyValues::Elements(array) => {
                    let array = executor.eval(array)?;
                    cursor.add_list(executor, array.as_array().unwrap_or_default(), ty, plan)?
                }
            };
            let Some(field) = field else { return Ok(cursor) };
            cursor.prefix.push(field);
        }
        if let Some(ty) = types.next()
            && !cursor.set_bounds(executor, plan, ty)?
        {
            return Ok(cursor);
        }
        cursor.open_range(executor, relation, plan);
        Ok(cursor)
    }

    /// Returns the list's first field.
    fn add_list(
        &mut self,
        executor: &Executor,
        values: &[Value],
        ty: Type,
        plan: &IndexScan,
    ) -> Result<Option<Vec<u8>>> {
        // Unlike a sort, this can be cancelled.
        let mut distinct = BTreeSet::new();
        for value in values {
            executor.check_interrupts()?;
            distinct.insert(value);
        }
        let mut fields = Vec::with_capacity(distinct.len());
        for value in distinct {
            executor.check_interrupts()?;
            fields.extend(encode_key(ty, value));
        }
        if plan.backward {
            fields.reverse();
        }
        let list = self.lists.push_mut(KeyList { column: self.prefix.len(), fields, current: 0 });
        Ok(list.fields.first().cloned())
    }

    /// Takes the tightest bound on each side. Returns false if no value can pass.
    fn set_bounds(&mut self, executor: &mut Executor, plan: &IndexScan, ty: Type) -> Result<bool> {
        if plan.not_null {
            self.lower = Bound::Included(LEAST_FIELD);
        }
        let (mut lowest, mut highest) = (None, None);
        for (how, value) in &plan.bounds {
            let value = executor.eval(value)?;
            let (bound, tightest, tighter) = match how {
                Comparison::Less | Comparison::LessOrEqual => {
                    (&mut self.upper, &mut highest, Ordering::Less)
                }
                _ => (&mut self.lower, &mut lowest, Ordering::Greater),
            };
            let Some(field) = encode_key(ty, &value) else {
                // An integer that the column cannot hold is passed by all of its values or by none.
                match value {
                    Value::Int(beyond) if beyond.cmp(&0) != tighter => continue,
                    _ => return Ok(false),
                }
            };
            let is_strict = !how.holds(Ordering::Equal);
            let order = tightest.as_ref().map_or(tighter, |tightest| value.cmp(tightest));
            if order == tighter || order.is_eq() && is_strict {
                *bound = if is_strict { Bound::Excluded(field) } else { Bound::Included(field) };
                *tightest = Some(value);
            }
        }
        Ok(true)
    }

    fn open_range(&mut self, executor: &mut Executor, relation: &Relation, plan: &IndexScan) {
        let equal: Vec<_> = self.prefix.iter().map(Vec::as_slice).collect();
        let [lower, upper] =
            [&self.lower, &self.upper].map(|bound| bound.as_ref().map(Vec::as_slice));
        let range = KeyRange { equal: &equal, lower, upper };
        let direction =
            if plan.backward { ScanDirection::Backward } else { ScanDirection::Forward };
        let (table, index) =
            (executor.storage.table(&relation.table), &relation.table.indexes[plan.index]);
        self.current = Some(table.index_scan(index, &range, direction, executor.snapshot()));
    }

    /// Steps to the next combination of the lists' fields. Returns false after the last.
    fn next_prefix(&mut self) -> bool {
        self.lists.iter_mut().rev().any(|list| {
            list.current = (list.current + 1) % list.fields.len();
            self.prefix[list.column].clone_from(&list.fields[list.current]);
            list.current > 0
        })
    }

    pub fn next(
        &mut self,
        executor: &mut Executor,
        relation: &Relation,
        plan: &IndexScan,
    ) -> Result<Option<Row>> {
        while let Some(cursor) = &mut self.current {
            let is_past_nulls = |row: &Row| {
                let key = &relation.table.indexes[plan.index].columns[plan.prefix.len()];
                row.field(key.column.into()).is_some()
            };
            if let Some(row) = cursor.next(executor.storage.transaction())?
                && !(plan.only_null && is_past_nulls(&row))
            {
                return Ok(Some(row));
            }
            executor.check_interrupts()?;
            self.current = None;
            if self.next_prefix() {
                self.open_range(executor, relation, plan);
            }
        }
        Ok(None)
    }
}
