//! Plans GROUP BY, aggregates and HAVING.

use std::rc::Rc;

use super::Planner;
use super::access::is_indexed;
use super::cost::{Cost, Path, clamp_rows};
use super::selectivity::Estimator;
use super::upper::{Joined, RowDemand};
use crate::error::Result;
use crate::sql::plan::{Aggregate, Expr, FromItem, Grouping, Node, SortKey};

impl Planner<'_> {
    pub(super) fn group(
        &self,
        from: &[Rc<FromItem>],
        mut quals: Vec<Expr>,
        grouping: Grouping,
        mut having: Vec<Expr>,
        demand: RowDemand,
    ) -> Result<Joined> {
        quals.extend(having.extract_if(.., |term| tests_only_key_columns(term, &grouping)));
        let estimator = Estimator { planner: self, items: from };
        let sorted = self.sorted_input(from, &quals, &grouping, &having, demand)?;
        let is_sorted = sorted.is_some();
        let input = match sorted {
            Some(sorted) => sorted,
            None => match self.extreme_rows(from, &quals, &grouping)? {
                Some(extremes) => extremes,
                None => {
                    self.join(from, quals, RowDemand { order: &[], rows: f64::INFINITY, ..demand })?
                        .path
                }
            },
        };
        let mut rows = 1.0;
        if demand.needs_estimate {
            rows = estimator.groups(grouping.keys.iter().map(|key| &key.0), input.rows)?;
            rows = clamp_rows(rows * estimator.selectivity(&having)?);
        }
        let mut cost = Cost::distinct(&input);
        if !is_sorted {
            cost = Cost { startup: cost.total(), run: 0.0 };
        }
        let sorted_keys =
            if is_sorted || grouping.keys.is_empty() { demand.order.len() } else { 0 };
        let node = Node::Aggregate(Rc::new(Aggregate { input: input.node, grouping, is_sorted }));
        Ok(Joined { path: Path { node: node.filtered(having), rows, cost }, sorted_keys })
    }

    /// Rows in the order of the keys, if only the first groups are wanted and an index makes that the
    /// cheaper way. The order begins with that of the demand.
    fn sorted_input(
        &self,
        from: &[Rc<FromItem>],
        quals: &[Expr],
        grouping: &Grouping,
        having: &[Expr],
        demand: RowDemand,
    ) -> Result<Option<Path>> {
        let keys = || grouping.keys.iter().map(|key| &key.0);
        let is_ordered = |key: &&Expr| demand.order.iter().any(|by| by.expr.same_as(key));
        let has_index = |key: &Expr| {
            key.as_register()
                .is_some_and(|register| from.iter().any(|item| is_indexed(item, register)))
        };
        if demand.rows.is_infinite()
            || !keys().any(has_index)
            || !demand.order.iter().all(|by| keys().any(|key| key.same_as(&by.expr)))
        {
            return Ok(None);
        }
        let others = keys().filter(|key| !is_ordered(key)).cloned().map(SortKey::ascending);
        let order: Vec<_> = demand.order.iter().cloned().chain(others).collect();
        let estimator = Estimator { planner: self, items: from };
        let all = RowDemand { order: &[], rows: f64::INFINITY, needs_estimate: true, ..demand };
        let all_rows = self.join(from, quals.to_vec(), all)?.path.rows;
        let groups =
            clamp_rows(estimator.groups(keys(), all_rows)? * estimator.selectivity(having)?);
        if demand.rows >= groups {
            return Ok(None);
        }
        let first = RowDemand { order: &order, rows: all_rows * demand.rows / groups, ..all };
        let joined = self.join(from, quals.to_vec(), first)?;
        Ok((joined.sorted_keys == order.len()).then_some(joined.path))
    }
}

/// Such a term of HAVING passes all the rows of a group or none, and so can be tested with WHERE.
fn tests_only_key_columns(term: &Expr, grouping: &Grouping) -> bool {
    let is_computed = |register| {
        grouping.aggregates.iter().any(|call| call.register == register)
            || grouping.keys.iter().any(|key| key.1 == register && key.0.as_register().is_none())
    };
    !grouping.keys.is_empty() && !term.is_volatile() && !term.reads(is_computed)
}
