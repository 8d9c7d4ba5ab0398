//! Plans a derived table: a subquery in FROM, or the arms of a UNION.
//!
//! What is asked of the table is pushed down into each arm, which is then planned anew. So an index
//! within it serves an outer WHERE, the join quals of a nested loop, or an outer ORDER BY.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::Planner;
use super::access::Goal;
use super::cost::{Cost, FUNCTION_CALL, Path, clamp_rows};
use super::selectivity::Estimator;
use super::upper::EstimatedSelect;
use crate::error::Result;
use crate::sql::plan::{
    Append, DerivedTable, Expr, FromItem, Node, Op, OrderBy, Project, Query, Register, SortKey,
};

/// For one statement. Nested tables would otherwise be planned in every combination of ways.
const MAX_PUSHDOWNS: usize = 256;

#[derive(Default)]
pub struct DerivedPlans {
    /// The plans of each table's arms as they were written, by the table's first register.
    plain: RefCell<HashMap<Register, Rc<[EstimatedSelect]>>>,
    pushdowns: Cell<usize>,
}

impl Planner<'_> {
    /// The plan of each arm, with nothing pushed down.
    pub(super) fn plain_arms(
        &self,
        item: &FromItem,
        table: &DerivedTable,
    ) -> Result<Rc<[EstimatedSelect]>> {
        if let Some(known) = self.derived_plans.plain.borrow().get(&item.first_register) {
            return Ok(known.clone());
        }
        let plans = table.arms.iter().map(|arm| self.estimated_select(arm.clone(), f64::INFINITY));
        let plans: Rc<[_]> = plans.collect::<Result<_>>()?;
        self.derived_plans.plain.borrow_mut().insert(item.first_register, plans.clone());
        Ok(plans)
    }

    /// As [`Planner::scan_path`].
    pub(super) fn derived_path(
        &self,
        item: &Rc<FromItem>,
        table: &DerivedTable,
        quals: &[Expr],
        goal: Goal,
    ) -> Result<Option<Path>> {
        let plain_arms = self.plain_arms(item, table)?;
        let (pushdowns, is_volatile) = (&self.derived_plans.pushdowns, item.is_volatile());
        let asks_more = !quals.is_empty() || !goal.order.is_empty() || goal.fraction < 1.0;
        let may_push =
            asks_more && !is_volatile && pushdowns.replace(pushdowns.get() + 1) < MAX_PUSHDOWNS;
        if !goal.order.is_empty() && table.arms.len() > 1 {
            return Ok(None);
        }
        // The cost of a call keeps a volatile table from being run again by a nested loop.
        let mut cost = Cost { startup: if is_volatile { FUNCTION_CALL } else { 0.0 }, run: 0.0 };
        let (mut inputs, mut rows) = (Vec::new(), 0.0);
        for (arm, plain) in table.arms.iter().zip(plain_arms.iter()) {
            let is_open =
                may_push && arm.limit.is_none() && arm.offset.is_none() && arm.series.is_none();
            let (plan, filter) = match is_open {
                true => self.push_down(item, arm.clone(), quals, goal, plain.rows)?,
                false => (goal.order.is_empty().then(|| plain.clone()), quals.to_vec()),
            };
            let Some(plan) = plan else { return Ok(None) };
            let estimator = Estimator { planner: self, items: std::slice::from_ref(item) };
            rows += plan.rows * estimator.selectivity(&filter)?;
            cost = if inputs.is_empty() {
                Cost { startup: cost.startup + plan.cost.startup, ..plan.cost }
            } else {
                Cost { run: cost.run + plan.cost.total(), ..cost }
            };
            inputs.push(project_columns(item, plan).filtered(filter));
        }
        let node = if inputs.len() == 1 {
            inputs.remove(0)
        } else {
            Node::Append(Rc::new(Append { inputs }))
        };
        Ok(Some(Path { node, rows: clamp_rows(rows), cost }))
    }

    /// Returns the arm's plan, unless the goal's order would take a sort, and the quals that are left.
    fn push_down(
        &self,
        item: &FromItem,
        mut arm: Query,
        quals: &[Expr],
        goal: Goal,
        all_rows: f64,
    ) -> Result<(Option<EstimatedSelect>, Vec<Expr>)> {
        let mut filter = Vec::new();
        for qual in quals {
            let mut pushed = qual.clone();
            if qual.is_volatile() || !substitute(&mut pushed, item, &arm.outputs) {
                filter.push(qual.clone());
                continue;
            }
            arm.correlated |= qual.reads(|register| !item.fills(register));
            if arm.grouping.is_some() { &mut arm.having } else { &mut arm.quals }.push(pushed);
        }
        if !goal.order.is_empty() {
            let by_column = |&SortKey { ref expr, descending, nulls_first }: &SortKey| {
                Some(OrderBy {
                    output: item.column_in(expr.as_register()?)?,
                    descending,
                    nulls_first,
                })
            };
            let Some(order_by) = goal.order.iter().map(by_column).collect() else {
                return Ok((None, filter));
            };
            arm.order_by = order_by;
        }
        let plan = self.estimated_select(arm, all_rows * goal.fraction)?;
        let must_sort = !goal.order.is_empty() && matches!(plan.select.root, Node::Sort(_));
        Ok(((!must_sort).then_some(plan), filter))
    }
}

/// Makes `expr` read an arm's `outputs` in place of the item's columns. Returns false if it cannot:
/// a computed output would be computed twice, and a correlated subplan has its registers fixed.
fn substitute(expr: &mut Expr, item: &FromItem, outputs: &[Expr]) -> bool {
    match expr.op {
        Op::Register(register) => item.column_in(register).is_none_or(|column| {
            expr.op = outputs[column].op.clone();
            outputs[column].args.is_empty()
        }),
        Op::Subquery(ref subquery) if subquery.memo.is_none() => false,
        _ => expr.args.iter_mut().all(|arg| substitute(arg, item, outputs)),
    }
}

/// Computes the columns that are used, and those that have effects.
fn project_columns(item: &FromItem, plan: EstimatedSelect) -> Node {
    let is_used = |column| item.fetches.binary_search_by_key(&column, |fetch| fetch.column).is_ok();
    let outputs = plan.select.outputs.into_iter().enumerate();
    let wanted = outputs.filter(|(column, output)| is_used(*column) || output.is_volatile());
    let projection = wanted.map(|(column, output)| (output, item.register_of(column))).collect();
    Node::Project(Rc::new(Project { input: plan.select.root, projection }))
}
