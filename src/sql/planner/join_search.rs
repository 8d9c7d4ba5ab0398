//! Chooses the order and the methods of a query's joins.
//!
//! Paths grow by one relation at a time, and only the cheapest for each set of relations is kept.
//! Up to eight relations every such order is tried. Beyond that, each round keeps only its
//! cheapest sets, which bounds the work.

use std::collections::HashMap;
use std::rc::Rc;

use super::Planner;
use super::access::Goal;
use super::cost::{Cost, INDEX_DESCENT, Path, clamp_rows};
use super::join_graph::{JoinGraph, RelSet};
use super::selectivity::Estimator;
use crate::error::Result;
use crate::sql::plan::{
    Expr, Filter, HashInput, HashJoin, JoinKind, NestedLoop, Node, RowRegisters, Sort, SortKey,
};

/// Divided by the square of the number of relations, it gives the sets that a round keeps.
const SEARCH_EFFORT: usize = 4500;
/// An inner side that costs no more than this can be run again for any number of outer rows.
const CHEAP_RESCAN: f64 = 3.0 * INDEX_DESCENT;
/// Estimates cannot see rows that have no match, so they are taken to be at least this common.
const MIN_UNMATCHED: f64 = 0.1;

pub struct JoinSearch<'a> {
    planner: &'a Planner<'a>,
    graph: &'a JoinGraph,
    /// The cheapest path of a relation under its restrictions and the given join quals.
    rel_paths: HashMap<(usize, Vec<usize>), Path>,
    /// The selectivity of each join qual.
    selectivities: Vec<f64>,
}

/// A way to add one relation to a path. Nodes are made only for those that survive their round.
struct JoinStep {
    /// A position among the last round's paths.
    outer: usize,
    rel: usize,
    join: JoinSpec,
    method: JoinMethod,
    rows: f64,
    cost: Cost,
}

/// What a join must do, whatever its method.
#[derive(Clone)]
struct JoinSpec {
    kind: JoinKind,
    /// The quals that decide whether two rows match.
    matching: Vec<usize>,
    /// The quals that filter what a left, semi or anti join yields.
    filters: Vec<usize>,
}

enum JoinMethod {
    NestedLoop { inner: Path },
    Hash { inner: Path, builds_outer: bool },
}

impl<'a> JoinSearch<'a> {
    pub fn new(planner: &'a Planner<'a>, graph: &'a JoinGraph) -> Result<Self> {
        let estimator = Estimator { planner, items: &graph.items };
        let selectivities = graph.quals.iter().map(|qual| estimator.selectivity([&qual.expr]));
        let selectivities = selectivities.collect::<Result<_>>()?;
        Ok(Self { planner, graph, rel_paths: HashMap::new(), selectivities })
    }

    /// For a goal without an order, which some path always meets.
    pub fn cheapest_unordered(&mut self, fraction: f64) -> Result<Path> {
        let path = self.cheapest(Goal { order: &[], fraction })?;
        Ok(path.expect("the order written is always possible"))
    }

    /// `None` if no path gives the goal's order without a sort.
    pub fn cheapest(&mut self, goal: Goal) -> Result<Option<Path>> {
        let count = self.graph.rels.len();
        let mut paths = Vec::new();
        for rel in 0..count {
            paths.extend(self.first_path(rel, goal)?.map(|path| (RelSet::only(rel), path)));
        }
        for _ in 1..count {
            let mut steps = self.cheapest_steps(&paths, goal)?;
            steps.truncate((SEARCH_EFFORT / (count * count)).max(2));
            paths = steps.into_iter().map(|step| self.take_step(&paths, step)).collect();
        }
        Ok(paths.pop().map(|(_, mut path)| {
            if !self.graph.one_time_quals.is_empty() {
                let quals = self.graph.one_time_quals.clone();
                path.node = Node::OneTimeFilter(Rc::new(Filter { input: path.node, quals }));
            }
            path
        }))
    }

    fn estimator(&self) -> Estimator<'a> {
        Estimator { planner: self.planner, items: &self.graph.items }
    }

    fn exprs(&self, quals: &[usize]) -> Vec<Expr> {
        quals.iter().map(|&qual| self.graph.quals[qual].expr.clone()).collect()
    }

    fn first_path(&mut self, position: usize, goal: Goal) -> Result<Option<Path>> {
        let rel = &self.graph.rels[position];
        match rel.kind {
            JoinKind::Inner if !rel.is_lateral => {
                self.planner.scan_path(&rel.items[0], rel.restrictions.clone(), goal)
            }
            JoinKind::Semi if goal.order.is_empty() => self.unique_path(position),
            _ => Ok(None),
        }
    }

    /// The cheapest way to read a relation, with the outer row's values known to `join_quals`.
    fn rel_path(&mut self, position: usize, join_quals: &[usize]) -> Result<Path> {
        let key = (position, join_quals.to_vec());
        if let Some(known) = self.rel_paths.get(&key) {
            return Ok(known.clone());
        }
        let rel = &self.graph.rels[position];
        let quals = [rel.restrictions.clone(), self.exprs(join_quals)].concat();
        let path = if rel.is_subquery() {
            let graph = JoinGraph::new(self.planner, &rel.items, quals, !join_quals.is_empty())?;
            JoinSearch::new(self.planner, &graph)?.cheapest_unordered(1.0)?
        } else {
            let path = self.planner.scan_path(&rel.items[0], quals, Goal::ALL_ROWS)?;
            path.expect("a sequential scan is always possible")
        };
        self.rel_paths.insert(key, path.clone());
        Ok(path)
    }

    /// A semi join's inner side without duplicate keys. An inner join to that gives the same rows,
    /// and can come in any order. `None` unless all the semi join's quals are equalities.
    fn unique_path(&mut self, position: usize) -> Result<Option<Path>> {
        let (graph, rel) = (self.graph, &self.graph.rels[position]);
        let owned = rel.quals.iter().map(|&at| &graph.quals[at]);
        let owned = owned.filter(|qual| qual.owner == Some(position));
        let keys: Option<Vec<_>> = owned.map(|qual| Some(qual.as_key_of(position)?.1)).collect();
        let Some(keys) = keys.filter(|keys| !keys.is_empty()) else { return Ok(None) };
        let input = self.rel_path(position, &[])?;
        let rows = self.estimator().groups(keys.iter().copied(), input.rows)?;
        let cost = Cost::distinct(&input);
        let keys = keys.into_iter().cloned().map(SortKey::ascending).collect();
        let distinct =
            Sort { input: input.node, keys, presorted: 0, row: RowRegisters::of_items(&rel.items) };
        Ok(Some(Path { node: Node::Distinct(Rc::new(distinct)), rows, cost }))
    }

    /// The cheapest step to each larger set of relations, the cheapest first.
    fn cheapest_steps(&mut self, paths: &[(RelSet, Path)], goal: Goal) -> Result<Vec<JoinStep>> {
        let mut steps = Vec::new();
        for (outer, (joined, path)) in paths.iter().enumerate() {
            for rel in (0..self.graph.rels.len()).filter(|&rel| !joined.contains(rel)) {
                self.planner.session.server.check_interrupts()?;
                self.add_steps((outer, *joined, path), rel, goal, &mut steps)?;
            }
        }
        // A step's rows are work for the next one, which keeps cross products from the top.
        let rank =
            |step: &JoinStep| step.cost.of_fraction(goal.fraction) + step.rows * goal.fraction;
        steps.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let mut seen = std::collections::HashSet::new();
        steps.retain(|step| seen.insert(paths[step.outer].0.with(step.rel)));
        Ok(steps)
    }

    fn add_steps(
        &mut self,
        (outer_position, joined, outer): (usize, RelSet, &Path),
        position: usize,
        goal: Goal,
        steps: &mut Vec<JoinStep>,
    ) -> Result<()> {
        let (graph, rel) = (self.graph, &self.graph.rels[position]);
        let is_ready = rel.requires.is_subset(joined);
        let (kind, inner) = match rel.kind {
            kind if is_ready => (kind, Some(self.rel_path(position, &[])?)),
            JoinKind::Semi => (JoinKind::Inner, self.unique_path(position)?),
            kind => (kind, None),
        };
        let Some(inner) = inner else { return Ok(()) };
        let decides_match =
            |&qual: &usize| kind == JoinKind::Inner || graph.quals[qual].owner == Some(position);
        let (matching, filters) =
            graph.quals_for(joined, position).into_iter().partition(decides_match);
        let join = JoinSpec { kind, matching, filters };
        let keys = join.matching.iter().copied();
        let keys: Vec<_> =
            keys.filter(|&at| graph.quals[at].as_key_of(position).is_some()).collect();
        let rows = self.join_rows(&join, &keys, outer, (position, &inner))?;
        let stops_at_match = matches!(kind, JoinKind::Semi | JoinKind::Anti);
        let mut add = |method, cost| {
            let join = join.clone();
            steps.push(JoinStep { outer: outer_position, rel: position, join, method, rows, cost });
        };

        if is_ready {
            let looped = self.rel_path(position, &join.matching)?;
            // Reading all of the inner side for each outer row is never chosen: if the outer side
            // has more rows than estimated, it loses without bound, and a hash join does not.
            let is_safe = looped.cost.total() <= CHEAP_RESCAN.max(inner.cost.total() / 2.0);
            if is_safe || rel.is_lateral {
                let fraction = if stops_at_match { 1.0 / looped.rows } else { 1.0 };
                let cost = Cost::nested_loop(outer, looped.cost.of_fraction(fraction));
                add(JoinMethod::NestedLoop { inner: looped }, cost);
            }
        }
        // A hash join that spills yields its rows in another order.
        if goal.order.is_empty() && !rel.is_lateral {
            let mut pairs = outer.rows * inner.rows * self.key_selectivity(&keys)?;
            if stops_at_match && keys.len() == join.matching.len() {
                pairs = pairs.min(outer.rows);
            }
            let cost = Cost::hash_join(&inner, outer, pairs);
            add(JoinMethod::Hash { inner: inner.clone(), builds_outer: false }, cost);
            let mut cost = Cost::hash_join(outer, &inner, pairs);
            if stops_at_match {
                cost = Cost { startup: cost.total(), run: 0.0 };
            }
            add(JoinMethod::Hash { inner, builds_outer: true }, cost);
        }
        Ok(())
    }

    /// The columns of a composite key are far from independent, but together they cannot have more
    /// values than the largest of their tables has rows.
    fn key_selectivity(&self, keys: &[usize]) -> Result<f64> {
        let product = keys.iter().map(|&key| self.selectivities[key]).product::<f64>();
        if keys.len() < 2 {
            return Ok(product);
        }
        let mut most_rows: f64 = 1.0;
        for item in keys.iter().flat_map(|&key| self.graph.items_of(self.graph.quals[key].needs)) {
            most_rows = most_rows.max(self.estimator().rows_of(item)?);
        }
        Ok(product.max(1.0 / most_rows))
    }

    fn join_rows(
        &self,
        join: &JoinSpec,
        keys: &[usize],
        outer: &Path,
        (rel, inner): (usize, &Path),
    ) -> Result<f64> {
        let others = join.matching.iter().filter(|qual| !keys.contains(qual));
        let others: f64 = others.map(|&qual| self.selectivities[qual]).product();
        let selectivity = self.key_selectivity(keys)? * others;
        let matched_share = || -> Result<f64> {
            let inner_keys = keys.iter().filter_map(|&key| self.graph.quals[key].as_key_of(rel));
            let values = self.estimator().groups(inner_keys.map(|key| key.1), inner.rows)?;
            Ok((values * selectivity).min(1.0))
        };
        let per_outer_row = match join.kind {
            JoinKind::Inner => inner.rows * selectivity,
            JoinKind::Left => (inner.rows * selectivity).max(1.0),
            JoinKind::Semi => matched_share()?,
            JoinKind::Anti => (1.0 - matched_share()?).max(MIN_UNMATCHED),
        };
        let filters = join.filters.iter().map(|&qual| self.selectivities[qual].max(MIN_UNMATCHED));
        Ok(clamp_rows(outer.rows * per_outer_row * filters.product::<f64>()))
    }

    fn take_step(&self, paths: &[(RelSet, Path)], step: JoinStep) -> (RelSet, Path) {
        let JoinStep { rel, join: JoinSpec { kind, matching, filters }, rows, cost, .. } = step;
        let (joined, outer) = (paths[step.outer].0, paths[step.outer].1.node.clone());
        let inner_row = RowRegisters::of_items(&self.graph.rels[rel].items);
        let node = match step.method {
            JoinMethod::NestedLoop { inner } => {
                Node::NestedLoop(Rc::new(NestedLoop { kind, outer, inner: inner.node, inner_row }))
            }
            JoinMethod::Hash { inner, builds_outer } => {
                let outer_row = RowRegisters::of_items(self.graph.items_of(joined));
                let mut outer = HashInput { node: outer, keys: Vec::new(), row: outer_row };
                let mut inner = HashInput { node: inner.node, keys: Vec::new(), row: inner_row };
                let mut join_filter = Vec::new();
                for qual in matching.iter().map(|&qual| &self.graph.quals[qual]) {
                    match qual.as_key_of(rel) {
                        Some((outer_key, inner_key)) => {
                            outer.keys.push(outer_key.clone());
                            inner.keys.push(inner_key.clone());
                        }
                        None => join_filter.push(qual.expr.clone()),
                    }
                }
                let (build, probe) = if builds_outer { (outer, inner) } else { (inner, outer) };
                Node::HashJoin(Rc::new(HashJoin { kind, build, probe, builds_outer, join_filter }))
            }
        };
        (joined.with(rel), Path { node: node.filtered(self.exprs(&filters)), rows, cost })
    }
}
