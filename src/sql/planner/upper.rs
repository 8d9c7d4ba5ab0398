//! Plans a whole query: its joins, and above them grouping, DISTINCT, sorting, locking and LIMIT.

use std::rc::Rc;

use super::Planner;
use super::access::{Goal, may_use_index, unique_lookup};
use super::cost::{Cost, Path, clamp_rows};
use super::join_graph::JoinGraph;
use super::join_search::JoinSearch;
use super::pull_up::as_sublink;
use super::selectivity::Estimator;
use crate::error::Result;
use crate::sql::plan::{
    Expr, FromItem, JoinKind, Limit, LockRows, NestedLoop, Node, Project, Projection, Query,
    RowRegisters, Scan, ScanMethod, Select, Sort, SortKey,
};
use crate::sql::types::Value;

/// What a LIMIT or OFFSET is taken to be if its value comes only at run time.
const UNKNOWN_ROW_COUNT: f64 = 100.0;

/// What the nodes above want of the joins.
#[derive(Clone, Copy)]
pub struct RowDemand<'a> {
    /// A sort is saved if the rows come in this order.
    pub order: &'a [SortKey],
    /// How many rows will be read, which may be infinite.
    pub rows: f64,
    pub rescanned: bool,
    /// Whether the path's rows and cost will be used.
    pub needs_estimate: bool,
}

pub struct Joined {
    pub path: Path,
    /// How many of the leading keys of the demand's order the rows are sorted by.
    pub sorted_keys: usize,
}

#[derive(Clone)]
pub struct EstimatedSelect {
    pub select: Select,
    pub rows: f64,
    pub cost: Cost,
}

impl Planner<'_> {
    /// `only_first_row` says that the caller stops after one row, as EXISTS does.
    pub fn select(&self, query: Query, only_first_row: bool) -> Result<Select> {
        let rows = if only_first_row { 1.0 } else { f64::INFINITY };
        Ok(self.plan_query(query, rows, false)?.select)
    }

    /// For a caller that will read `rows` rows.
    pub(super) fn estimated_select(&self, query: Query, rows: f64) -> Result<EstimatedSelect> {
        self.plan_query(query, rows, true)
    }

    fn plan_query(
        &self,
        mut query: Query,
        rows: f64,
        needs_estimate: bool,
    ) -> Result<EstimatedSelect> {
        self.session.server.check_interrupts()?;
        let limit = self.rows_wanted(&query);
        let projection = self.project_outputs(&mut query);
        let order: Vec<_> = query.order_by.iter().map(|by| by.to_key(&query.outputs)).collect();
        let Query { from, quals, grouping, mut outputs, for_update, .. } = query;
        let all_quals = for_update.then(|| quals.clone());
        let demand = RowDemand {
            order: &order,
            rows: rows.min(limit),
            rescanned: query.correlated,
            needs_estimate,
        };

        let Joined { path, mut sorted_keys } = match grouping {
            None => self.join(&from, quals, demand)?,
            Some(grouping) => self.group(&from, quals, grouping, query.having, demand)?,
        };
        if query.series.is_some() {
            sorted_keys = 0;
        }
        let must_sort = sorted_keys < order.len();
        let mut cost = if must_sort {
            Cost { startup: Cost::of_sorting(&path, limit), run: 0.0 }
        } else {
            path.cost
        };
        let Path { mut node, mut rows, .. } = path;
        if needs_estimate {
            let estimator = Estimator { planner: self, items: &from };
            if let Some(series) = &query.series {
                rows *= estimator.rows_of(series)?;
            }
            if query.distinct
                && outputs.iter().all(|output| {
                    output.reads(|register| from.iter().any(|item| item.fills(register)))
                })
            {
                rows = estimator.groups(&outputs, rows)?;
            }
            cost.run *= (limit / rows).min(1.0);
        }

        if let Some(series) = &query.series {
            let inner = Node::scan(series, ScanMethod::Sequential, Vec::new());
            let (kind, inner_row) = (JoinKind::Inner, RowRegisters::default());
            node = Node::NestedLoop(Rc::new(NestedLoop { kind, outer: node, inner, inner_row }));
        }
        if !projection.is_empty() {
            node = Node::Project(Rc::new(Project { input: node, projection: projection.clone() }));
        }
        let row = || {
            let registers = outputs.iter().filter_map(Expr::as_register).collect();
            RowRegisters { registers, has_target: for_update }
        };
        if query.distinct {
            let is_ordered = |at: usize| query.order_by.iter().any(|by| by.output == at);
            let others = outputs.iter().enumerate().filter(|(at, _)| !is_ordered(*at));
            let others = others.map(|(_, output)| SortKey::ascending(output.clone()));
            let keys = order.iter().cloned().chain(others).collect();
            node = Node::Distinct(Rc::new(Sort { input: node, keys, presorted: 0, row: row() }));
        }
        if must_sort {
            node = Node::Sort(Rc::new(Sort {
                input: node,
                keys: order,
                presorted: sorted_keys,
                row: row(),
            }));
        }
        if let Some(quals) = all_quals {
            let recheck = recheck_of(&from[0], quals);
            node = Node::LockRows(Rc::new(LockRows { input: node, recheck, projection }));
        }
        if query.limit.is_some() || query.offset.is_some() {
            let (count, offset) = (query.limit, query.offset);
            node = Node::Limit(Rc::new(Limit { input: node, count, offset }));
        }
        outputs.truncate(query.width);
        let select = Select { root: node, outputs, for_update };
        Ok(EstimatedSelect { select, rows: clamp_rows(rows.min(limit)), cost })
    }

    /// Finds the rows that an UPDATE or DELETE changes. Also returns what a newer version of such a
    /// row must pass.
    pub fn target_rows(&self, target: Rc<FromItem>, quals: Vec<Expr>) -> Result<(Node, Rc<Scan>)> {
        if let Some(lookup) = point_lookup(&target, &quals) {
            let scan = Rc::new(Scan { item: target, access: lookup, filter: quals });
            return Ok((Node::Scan(scan.clone()), scan));
        }
        let recheck = recheck_of(&target, quals.clone());
        let demand =
            RowDemand { order: &[], rows: f64::INFINITY, rescanned: false, needs_estimate: false };
        Ok((self.join(&[target], quals, demand)?.path.node, recheck))
    }

    /// The rows that LIMIT and OFFSET read.
    fn rows_wanted(&self, query: &Query) -> f64 {
        let count = |expr: &Expr| match (Estimator { planner: self, items: &[] }).constant(expr) {
            Some(value) => value.as_int().map(|count| count as f64),
            None => Some(UNKNOWN_ROW_COUNT),
        };
        let limit = query.limit.as_ref().and_then(count).unwrap_or(f64::INFINITY);
        (limit + query.offset.as_ref().and_then(count).unwrap_or(0.0)).max(1.0)
    }

    /// Outputs are computed last, unless a node must compare or keep them, or skip rows whose
    /// outputs have effects. Then they are computed into registers, which the outputs are made to read.
    fn project_outputs(&self, query: &mut Query) -> Projection {
        let skips_effects = query.offset.is_some() && query.outputs.iter().any(Expr::is_volatile);
        if query.order_by.is_empty() && !query.distinct && !skips_effects {
            return Vec::new();
        }
        let computed = query.outputs.iter_mut().filter(|output| output.as_register().is_none());
        let project = |output: &mut Expr| {
            let register = self.new_registers(1);
            (std::mem::replace(output, Expr::register(register, output.ty)), register)
        };
        computed.map(project).collect()
    }

    pub(super) fn join(
        &self,
        from: &[Rc<FromItem>],
        quals: Vec<Expr>,
        demand: RowDemand,
    ) -> Result<Joined> {
        // The commonest statements leave nothing to choose, and are planned without estimates.
        if let [item] = from
            && item.derived().is_none()
            && !demand.needs_estimate
        {
            let unestimated = |node| Path { node, rows: 1.0, cost: Cost::default() };
            if let Some(lookup) = point_lookup(item, &quals) {
                return Ok(Joined {
                    path: unestimated(Node::scan(item, lookup, quals)),
                    sorted_keys: demand.order.len(),
                });
            }
            let exprs = quals.iter().chain(demand.order.iter().map(|key| &key.expr));
            let is_plain = |qual: &Expr| {
                as_sublink(qual).is_none()
                    && qual.reads(|s| item.fills(s))
                    && !qual.any(&|node| node.as_constant().is_some_and(Value::is_null))
            };
            if quals.iter().all(is_plain) && !may_use_index(item, exprs) {
                let node = Node::scan(item, ScanMethod::Sequential, quals);
                return Ok(Joined { path: unestimated(node), sorted_keys: 0 });
            }
        }
        let graph = JoinGraph::new(self, from, quals, demand.rescanned)?;
        let mut search = JoinSearch::new(self, &graph)?;
        let mut path = search.cheapest_unordered(1.0)?;
        let fraction = (demand.rows / path.rows).min(1.0);
        let Some(first_key) = demand.order.first() else {
            if fraction < 1.0 {
                path = search.cheapest_unordered(fraction)?;
            }
            return Ok(Joined { path, sorted_keys: 0 });
        };
        let sorting = Cost::of_sorting(&path, demand.rows);
        if let Some(ordered) = search.cheapest(Goal { order: demand.order, fraction })?
            && ordered.cost.of_fraction(fraction) <= sorting
        {
            return Ok(Joined { path: ordered, sorted_keys: demand.order.len() });
        }
        if fraction < 1.0 && demand.order.len() > 1 {
            // A sort of rows that come in the order of its first key stops at the end of a run of ties.
            let runs =
                Estimator { planner: self, items: from }.groups([&first_key.expr], path.rows)?;
            let fraction = (fraction + 1.0 / runs).min(1.0);
            if let Some(ordered) = search.cheapest(Goal { order: &demand.order[..1], fraction })?
                && Cost::of_sorting(&ordered, demand.rows) * fraction < sorting
            {
                return Ok(Joined { path: ordered, sorted_keys: 1 });
            }
        }
        Ok(Joined { path, sorted_keys: 0 })
    }
}

/// A unique index's lookup, unless a subquery might be better as a join.
fn point_lookup(item: &FromItem, quals: &[Expr]) -> Option<ScanMethod> {
    let has_sublink = quals.iter().any(|qual| as_sublink(qual).is_some());
    if has_sublink { None } else { unique_lookup(item, quals).map(ScanMethod::Index) }
}

fn recheck_of(target: &Rc<FromItem>, quals: Vec<Expr>) -> Rc<Scan> {
    Rc::new(Scan { item: target.clone(), access: ScanMethod::Sequential, filter: quals })
}
