//! Answers `min` and `max` from the ends of indexes.

use std::rc::Rc;

use super::Planner;
use super::access::{Goal, is_indexed};
use super::cost::{Cost, Path};
use super::pull_up::as_sublink;
use crate::error::Result;
use crate::sql::plan::{Append, Expr, FromItem, Grouping, Limit, Node, Op, SortKey};
use crate::sql::types::{Type, Value};

impl Planner<'_> {
    /// An input for `grouping` with one row for each aggregate: the row that has its extreme.
    /// `None` if an aggregate needs more than that, or if one scan of all the rows is cheaper.
    pub(super) fn extreme_rows(
        &self,
        from: &[Rc<FromItem>],
        quals: &[Expr],
        grouping: &Grouping,
    ) -> Result<Option<Path>> {
        let ([item], []) = (from, &grouping.keys[..]) else { return Ok(None) };
        let keys = grouping.aggregates.iter().map(|call| {
            let descending = call.aggregate.extreme()?.is_gt();
            let column = &call.args[0];
            let key = SortKey { expr: column.clone(), descending, nulls_first: false };
            (is_indexed(item, column.as_register()?) || item.derived().is_some()).then_some(key)
        });
        let keys: Option<Vec<_>> = keys.collect();
        let Some(keys) = keys.filter(|keys| !keys.is_empty()) else { return Ok(None) };
        if quals.iter().any(|qual| qual.is_volatile() || as_sublink(qual).is_some()) {
            return Ok(None);
        }
        let quals = self.rewrite_quals(from, quals.to_vec())?;
        let Some(all_rows) = self.scan_path(item, quals.clone(), Goal::ALL_ROWS)? else {
            return Ok(None);
        };
        let (fraction, mut inputs, mut cost) = (1.0 / all_rows.rows, Vec::new(), 0.0);
        for key in keys {
            let is_null = Expr::new(Op::IsNull, vec![key.expr.clone()], Type::Bool);
            let quals = [&quals[..], &[is_null.negate()]].concat();
            let goal = Goal { order: std::slice::from_ref(&key), fraction };
            let Some(path) = self.scan_path(item, quals, goal)? else { return Ok(None) };
            cost += path.cost.of_fraction(fraction);
            let count = Some(Expr::constant(Value::Int(1), Type::Int8));
            inputs.push(Node::Limit(Rc::new(Limit { input: path.node, count, offset: None })));
        }
        let (rows, node) = (inputs.len() as f64, Node::Append(Rc::new(Append { inputs })));
        let path = Path { node, rows, cost: Cost { startup: 0.0, run: cost } };
        Ok((cost <= all_rows.cost.total()).then_some(path))
    }
}
