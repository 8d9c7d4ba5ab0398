//! Plans a whole query: its joins, and above them grouping, DISTINCT, sorting, locking and LIMIT.

use std::rc::Rc;

use super::Planner;
use super::access::{Goal, may_use_index, unique_lookup};
use super::cost::Cost;
use super::join_graph::JoinGraph;
use super::join_search::JoinSearch;
use super::pull_up::as_sublink;
use super::selectivity::Estimator;
use crate::error::Result;
use crate::sql::plan::{
    Aggregate, Expr, FromItem, JoinKind, Limit, LockRows, NestedLoop, Node, Project, Projection,
    Query, RowSlots, Scan, ScanMethod, Select, Sort, SortKey,
};

/// What a LIMIT or OFFSET is taken to be if its value comes only at run time.
const UNKNOWN_ROW_COUNT: f64 = 100.0;

/// What the nodes above want of the joins.
#[derive(Clone, Copy)]
struct RowDemand<'a> {
    /// A sort is saved if the rows come in this order.
    order: &'a [SortKey],
    /// How many rows will be read, which may be infinite.
    rows: f64,
    rescanned: bool,
}

struct Joined {
    node: Node,
    in_order: bool,
}

impl Planner<'_> {
    /// `only_first_row` says that the caller stops after one row, as EXISTS does.
    pub fn select(&self, mut query: Query, only_first_row: bool) -> Result<Select> {
        let rows = if only_first_row { 1.0 } else { self.rows_wanted(&query) };
        let projection = self.project_outputs(&mut query);
        let order: Vec<_> = query.order_by.iter().map(|by| by.to_key(&query.outputs)).collect();
        let Query { from, quals, grouping, mut outputs, for_update, .. } = query;
        let all_quals = for_update.then(|| quals.clone());
        let demand = RowDemand { order: &order, rows, rescanned: query.correlated };

        let Joined { mut node, in_order } = match grouping {
            None => self.join(&from, quals, demand)?,
            Some(grouping) => {
                let demand = RowDemand { order: &[], rows: f64::INFINITY, ..demand };
                let input = match self.extreme_rows(&from, &quals, &grouping)? {
                    Some(extremes) => extremes,
                    None => self.join(&from, quals, demand)?.node,
                };
                let in_order = grouping.keys.is_empty();
                let groups = Node::Aggregate(Rc::new(Aggregate { input, grouping }));
                Joined { node: groups.filtered(query.having.into_iter().collect()), in_order }
            }
        };
        let in_order = in_order && query.series.is_none();
        if let Some(series) = &query.series {
            let inner = Node::scan(series, ScanMethod::Sequential, Vec::new());
            let (kind, inner_row) = (JoinKind::Inner, RowSlots::default());
            node = Node::NestedLoop(Rc::new(NestedLoop { kind, outer: node, inner, inner_row }));
        }
        if !projection.is_empty() {
            node = Node::Project(Rc::new(Project { input: node, projection: projection.clone() }));
        }
        let row = || {
            let slots = outputs.iter().filter_map(Expr::as_slot).collect();
            RowSlots { slots, has_target: for_update }
        };
        if query.distinct {
            let is_ordered = |at: usize| query.order_by.iter().any(|by| by.output == at);
            let others = outputs.iter().enumerate().filter(|(at, _)| !is_ordered(*at));
            let others = others.map(|(_, output)| SortKey::ascending(output.clone()));
            let keys = order.iter().cloned().chain(others).collect();
            node = Node::Distinct(Rc::new(Sort { input: node, keys, row: row() }));
        }
        if !order.is_empty() && !in_order {
            node = Node::Sort(Rc::new(Sort { input: node, keys: order, row: row() }));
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
        Ok(Select { root: node, outputs, for_update })
    }

    /// Finds the rows that an UPDATE or DELETE changes. Also returns what a newer version of such a
    /// row must pass.
    pub fn target_rows(&self, target: Rc<FromItem>, quals: Vec<Expr>) -> Result<(Node, Rc<Scan>)> {
        if let Some(lookup) = point_lookup(&target, &quals) {
            let scan = Rc::new(Scan { item: target, access: lookup, filter: quals });
            return Ok((Node::Scan(scan.clone()), scan));
        }
        let recheck = recheck_of(&target, quals.clone());
        let demand = RowDemand { order: &[], rows: f64::INFINITY, rescanned: false };
        Ok((self.join(&[target], quals, demand)?.node, recheck))
    }

    /// The rows that LIMIT and OFFSET read.
    pub(super) fn rows_wanted(&self, query: &Query) -> f64 {
        let count = |expr: &Expr| match (Estimator { planner: self, items: &[] }).constant(expr) {
            Some(value) => value.as_int().map(|count| count as f64),
            None => Some(UNKNOWN_ROW_COUNT),
        };
        let limit = query.limit.as_ref().and_then(count).unwrap_or(f64::INFINITY);
        (limit + query.offset.as_ref().and_then(count).unwrap_or(0.0)).max(1.0)
    }

    /// Outputs are computed last, unless a node must compare or keep them, or skip rows whose
    /// outputs have effects. Then they are computed into slots, which the outputs are made to read.
    fn project_outputs(&self, query: &mut Query) -> Projection {
        let skips_effects = query.offset.is_some() && query.outputs.iter().any(Expr::is_volatile);
        if query.order_by.is_empty() && !query.distinct && !skips_effects {
            return Vec::new();
        }
        let computed = query.outputs.iter_mut().filter(|output| output.as_slot().is_none());
        let project = |output: &mut Expr| {
            let slot = self.new_slots(1);
            (std::mem::replace(output, Expr::slot(slot, output.ty)), slot)
        };
        computed.map(project).collect()
    }

    fn join(&self, from: &[Rc<FromItem>], quals: Vec<Expr>, demand: RowDemand) -> Result<Joined> {
        // The commonest statements leave nothing to choose, and are planned without estimates.
        if let [item] = from {
            if let Some(lookup) = point_lookup(item, &quals) {
                return Ok(Joined { node: Node::scan(item, lookup, quals), in_order: true });
            }
            let exprs = quals.iter().chain(demand.order.iter().map(|key| &key.expr));
            let is_plain =
                |qual: &Expr| as_sublink(qual).is_none() && qual.reads(|s| item.fills(s));
            if quals.iter().all(is_plain) && !may_use_index(item, exprs) {
                let node = Node::scan(item, ScanMethod::Sequential, quals);
                return Ok(Joined { node, in_order: false });
            }
        }
        let graph = JoinGraph::new(self, from, quals, demand.rescanned)?;
        let mut search = JoinSearch::new(self, &graph)?;
        let mut path = search.cheapest_unordered(1.0)?;
        let fraction = (demand.rows / path.rows).min(1.0);
        if demand.order.is_empty() {
            if fraction < 1.0 {
                path = search.cheapest_unordered(fraction)?;
            }
        } else if let Some(ordered) = search.cheapest(Goal { order: demand.order, fraction })?
            && ordered.cost.of_fraction(fraction) <= Cost::of_sorting(&path, demand.rows)
        {
            return Ok(Joined { node: ordered.node, in_order: true });
        }
        Ok(Joined { node: path.node, in_order: false })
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
