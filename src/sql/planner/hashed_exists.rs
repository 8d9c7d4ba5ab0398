//! Turns a correlated EXISTS that no index serves into an IN that is not correlated.
//!
//! `EXISTS (SELECT FROM t WHERE t.a = outer.b)` is `(outer.b IN (SELECT t.a FROM t)) IS TRUE`. Where
//! it cannot become a join, as under an OR, the first scans `t` for each outer row, and the second once.

use super::Planner;
use super::access::is_served;
use super::pull_up::can_flatten;
use super::selectivity::Estimator;
use crate::error::Result;
use crate::sql::plan::{Expr, Query, SubqueryUse};

/// About what a short value takes in the set of an IN.
const BYTES_PER_VALUE: f64 = 50.0;

impl Planner<'_> {
    /// The operand and the subquery of that IN. `None` if there is none, or if its set is not
    /// expected to fit in `work_mem`.
    pub fn exists_as_in(&self, query: &Query) -> Result<Option<(Expr, Query)>> {
        let [item] = &query.from[..] else { return Ok(None) };
        if item.relation().is_none()
            || !can_flatten(query, SubqueryUse::Exists)
            || query.is_volatile()
        {
            return Ok(None);
        }
        let reads_outer = |expr: &Expr| expr.reads(|register| !item.fills(register));
        let (correlated, own): (Vec<_>, Vec<_>) =
            query.quals.iter().partition(|qual| reads_outer(qual));
        let [link] = correlated[..] else { return Ok(None) };
        let Some((left, right)) = link.as_equality() else { return Ok(None) };
        let (inner, outer) = if reads_outer(left) { (right, left) } else { (left, right) };
        let is_separable = !reads_outer(inner) && !outer.reads(|register| item.fills(register));
        if !is_separable
            || inner.as_register().is_some_and(|column| is_served(item, column, &query.quals))
        {
            return Ok(None);
        }
        let values = Query {
            quals: own.into_iter().cloned().collect(),
            outputs: vec![inner.clone()],
            width: 1,
            distinct: false,
            order_by: Vec::new(),
            limit: None,
            correlated: false,
            ..query.clone()
        };
        let estimator = Estimator { planner: self, items: &query.from };
        let bytes =
            estimator.rows_of(item)? * estimator.selectivity(&values.quals)? * BYTES_PER_VALUE;
        Ok((bytes <= self.session.server.work_memory() as f64).then(|| (outer.clone(), values)))
    }
}
