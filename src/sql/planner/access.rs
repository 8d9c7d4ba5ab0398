//! Chooses how to read one item of FROM: all of it, a part of one index, or parts of several.

use std::rc::Rc;

use super::Planner;
use super::column_test::{ColumnTest, Test, array_length, column_tests};
use super::cost::{Cost, FUNCTION_CALL, Path, clamp_rows};
use super::selectivity::Estimator;
use crate::error::Result;
use crate::sql::plan::{
    Expr, FromItem, IndexScan, KeyValues, Node, Op, Register, ScanMethod, SortKey, Source,
};
use crate::storage::Index;

/// An IN list on a later column of an index multiplies the descents. It is used up to this many.
const MAX_COMBINED_DESCENTS: usize = 1000;

/// What the rows are wanted for.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    /// The order in which they must come, if any.
    pub order: &'a [SortKey],
    /// The share of them that will be read.
    pub fraction: f64,
}

impl Goal<'_> {
    pub const ALL_ROWS: Self = Self { order: &[], fraction: 1.0 };
}

fn tests_on<'e>(item: &FromItem, quals: impl IntoIterator<Item = &'e Expr>) -> Vec<ColumnTest<'e>> {
    quals
        .into_iter()
        .flat_map(|qual| column_tests(qual, &|register| item.fills(register)))
        .collect()
}

fn indexes(item: &FromItem) -> &[Index] {
    item.relation().map_or(&[], |relation| &relation.table.indexes)
}

fn key_columns(item: &FromItem, index: &Index) -> impl Iterator<Item = Register> {
    index.columns.iter().map(|key| item.register_of(key.column.into()))
}

/// The lookup of one row in a unique index, if `quals` give a whole key. Nothing beats it, so it
/// needs no estimate.
pub fn unique_lookup(item: &FromItem, quals: &[Expr]) -> Option<IndexScan> {
    let value_of = |column| {
        let mut tests =
            quals.iter().flat_map(|qual| column_tests(qual, &|register| register == column));
        tests.find_map(|found| match found.test {
            Test::Equal(value) if !value.reads(|register| item.fills(register)) => {
                Some(KeyValues::One(value.clone()))
            }
            _ => None,
        })
    };
    let mut unique = indexes(item).iter().enumerate().filter(|(_, index)| index.unique);
    unique.find_map(|(position, index)| {
        let prefix = key_columns(item, index).map(value_of).collect::<Option<_>>()?;
        Some(IndexScan { index: position, prefix, ..IndexScan::default() })
    })
}

/// False if no index begins with a column that `exprs` read, which leaves nothing to choose from.
pub fn may_use_index<'e>(item: &FromItem, mut exprs: impl Iterator<Item = &'e Expr>) -> bool {
    exprs.any(|expr| expr.reads(|register| leads_an_index(item, register)))
}

fn leads_an_index(item: &FromItem, column: Register) -> bool {
    indexes(item).iter().any(|index| key_columns(item, index).next() == Some(column))
}

/// Whether an index has `column` after only columns whose values `quals` give.
pub fn is_served(item: &FromItem, column: Register, quals: &[Expr]) -> bool {
    let tests = tests_on(item, quals);
    let is_given =
        |key: &Register| tests.iter().any(|test| test.column == *key && test.key_count().is_some());
    indexes(item)
        .iter()
        .any(|index| key_columns(item, index).take_while(is_given).any(|key| key == column))
}

pub fn is_indexed(item: &FromItem, column: Register) -> bool {
    indexes(item).iter().any(|index| key_columns(item, index).any(|key| key == column))
}

impl Planner<'_> {
    /// The cheapest scan of `item` under `quals`. `None` if no scan gives the goal's order.
    pub(super) fn scan_path(
        &self,
        item: &Rc<FromItem>,
        quals: Vec<Expr>,
        goal: Goal,
    ) -> Result<Option<Path>> {
        if let Some(table) = item.derived() {
            return self.derived_path(item, table, &quals, goal);
        }
        if let Some(lookup) = unique_lookup(item, &quals) {
            let is_own =
                |key: &SortKey| key.expr.as_register().is_some_and(|register| item.fills(register));
            let node = Node::scan(item, ScanMethod::Index(lookup), quals);
            let path = Path { node, rows: 1.0, cost: Cost::index_scan(1.0, 1.0, 0.0) };
            return Ok(goal.order.iter().all(is_own).then_some(path));
        }
        let estimator = Estimator { planner: self, items: std::slice::from_ref(item) };
        let chooser = AccessChooser { estimator, item, table_rows: estimator.rows_of(item)? };
        let rows = clamp_rows(chooser.table_rows * estimator.selectivity(&quals)?);
        let Some((access, cost)) = chooser.cheapest(&quals, goal)? else { return Ok(None) };
        Ok(Some(Path { node: Node::scan(item, access, quals), rows, cost }))
    }
}

struct AccessChooser<'a> {
    estimator: Estimator<'a>,
    item: &'a FromItem,
    table_rows: f64,
}

/// The tests that narrow a scan of one index.
struct IndexMatch<'e> {
    index: usize,
    /// Those for the leading columns, one each, and then those for the next column.
    tests: Vec<ColumnTest<'e>>,
    descents: usize,
    /// The last column that is tested, or else the first. Rows come in its order.
    last_column: Register,
}

impl AccessChooser<'_> {
    fn cheapest(&self, quals: &[Expr], goal: Goal) -> Result<Option<(ScanMethod, Cost)>> {
        let mut tests = tests_on(self.item, quals);
        // A search for NULLs has a direction of its own.
        tests.retain(|found| goal.order.is_empty() || !matches!(found.test, Test::Null));
        let mut candidates = Vec::new();
        for (position, index) in indexes(self.item).iter().enumerate() {
            let matched = self.match_index(position, &tests);
            let direction = match goal.order {
                [] => (!matched.tests.is_empty()).then_some(false),
                order => self.is_backward_for(index, &tests, order),
            };
            if let Some(backward) = direction {
                candidates.push((
                    ScanMethod::Index(matched.to_scan(backward)),
                    self.cost(&matched, quals)?,
                ));
            }
        }
        if goal.order.is_empty() {
            for (position, qual) in quals.iter().enumerate() {
                candidates.extend(self.index_union(position, qual, &tests)?);
            }
            candidates.push((
                ScanMethod::Sequential,
                self.sequential_cost()?.with_filter(quals, self.table_rows),
            ));
        }
        let cost = |candidate: &(ScanMethod, Cost)| candidate.1.of_fraction(goal.fraction);
        Ok(candidates.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))))
    }

    fn sequential_cost(&self) -> Result<Cost> {
        let Source::Table(relation) = &self.item.source else {
            let is_free = !matches!(
                self.item.source,
                Source::Catalog { .. } | Source::View { .. } | Source::Value(_)
            ) && !self.item.is_volatile();
            let startup = if is_free { 0.0 } else { FUNCTION_CALL };
            return Ok(Cost { startup, run: self.table_rows });
        };
        let pages = self.estimator.planner.table_estimates(relation)?.pages();
        Ok(Cost::sequential_scan(pages, self.table_rows))
    }

    fn match_index<'e>(&self, position: usize, tests: &[ColumnTest<'e>]) -> IndexMatch<'e> {
        let index = &indexes(self.item)[position];
        let last_column = self.item.register_of(index.columns[0].column.into());
        let mut matched =
            IndexMatch { index: position, tests: Vec::new(), descents: 1, last_column };
        for column in key_columns(self.item, index) {
            let on_column = tests.iter().filter(|test| test.column == column);
            let keyed = on_column.clone().filter_map(|test| Some((test.key_count()?, test)));
            let fewest = keyed.min_by_key(|(count, _)| *count).filter(|&(count, _)| {
                matched.descents.min(count) == 1
                    || matched.descents * count <= MAX_COMBINED_DESCENTS
            });
            let Some((count, test)) = fewest else {
                matched.tests.extend(on_column.filter(|test| test.key_count().is_none()));
                break;
            };
            matched.tests.push(*test);
            matched.descents *= count;
        }
        matched.last_column = matched.tests.last().map_or(last_column, |test| test.column);
        matched
    }

    fn cost(&self, matched: &IndexMatch, filter: &[Expr]) -> Result<Cost> {
        let rows = clamp_rows(self.table_rows * self.estimator.of_tests(&matched.tests)?);
        let statistics = self.estimator.statistics(matched.last_column)?;
        let clustering = statistics.map_or(1.0, |statistics| statistics.clustering);
        Ok(Cost::index_scan(matched.descents as f64, rows, clustering).with_filter(filter, rows))
    }

    /// Whether `index` gives `order` when it is read backward. `None` if it does in no direction.
    fn is_backward_for(
        &self,
        index: &Index,
        tests: &[ColumnTest],
        order: &[SortKey],
    ) -> Option<bool> {
        let tests_of = |column| tests.iter().filter(move |test| test.column == column);
        let varies = |column| !tests_of(column).any(|found| matches!(found.test, Test::Equal(_)));
        let mut columns = key_columns(self.item, index).filter(|&column| varies(column)).peekable();
        let never_null = |column| {
            let is_declared =
                self.item.column_in(column).is_some_and(|at| self.item.columns[at].not_null);
            is_declared || tests_of(column).next().is_some()
        };
        let has_no_ties = index.unique && key_columns(self.item, index).all(never_null);
        let mut backward = None;
        for key in order {
            let column = key.expr.as_register().filter(|&register| self.item.fills(register))?;
            if !varies(column) || has_no_ties && columns.peek().is_none() {
                continue;
            }
            // An index holds NULLs last.
            let supplied = columns.next() == Some(column)
                && *backward.get_or_insert(key.descending) == key.descending
                && (never_null(column) || key.nulls_first == key.descending);
            supplied.then_some(())?;
        }
        Some(backward.unwrap_or(false))
    }

    /// For an OR of which every arm narrows some index, with the help of the other quals' `tests`.
    fn index_union(
        &self,
        position: usize,
        qual: &Expr,
        tests: &[ColumnTest],
    ) -> Result<Option<(ScanMethod, Cost)>> {
        let Op::Or = qual.op else { return Ok(None) };
        let (mut arms, mut run) = (Vec::new(), 0.0);
        for arm in &qual.args {
            self.estimator.planner.session.server.check_interrupts()?;
            if !arm.is_volatile() && !arm.reads(|register| self.item.fills(register)) {
                arms.push(None);
                continue;
            }
            let mut arm_tests = tests_on(self.item, arm.conjuncts());
            arm_tests.extend(tests);
            let mut cheapest: Option<(IndexMatch, f64)> = None;
            for index in 0..indexes(self.item).len() {
                let matched = self.match_index(index, &arm_tests);
                if matched.tests.is_empty() {
                    continue;
                }
                let cost = self.cost(&matched, &[])?.total();
                if cheapest.as_ref().is_none_or(|best| cost < best.1) {
                    cheapest = Some((matched, cost));
                }
            }
            let Some((matched, cost)) = cheapest else { return Ok(None) };
            arms.push(Some(matched.to_scan(false)));
            run += cost;
        }
        let uses_index = arms.iter().any(Option::is_some);
        Ok(uses_index.then_some((
            ScanMethod::IndexUnion { qual: position, arms },
            Cost { startup: 0.0, run },
        )))
    }
}

impl ColumnTest<'_> {
    /// How many values the test names, if it names all that pass.
    fn key_count(&self) -> Option<usize> {
        match self.test {
            Test::Equal(_) => Some(1),
            Test::In(list) => Some(list.len()),
            Test::InArray(array) => Some(array_length(array).max(2)),
            Test::Bound(..) | Test::NotNull | Test::Null => None,
        }
    }
}

impl IndexMatch<'_> {
    fn to_scan(&self, backward: bool) -> IndexScan {
        let mut scan = IndexScan { index: self.index, backward, ..IndexScan::default() };
        for found in &self.tests {
            match found.test {
                Test::Equal(value) => scan.prefix.push(KeyValues::One(value.clone())),
                Test::In(list) => scan.prefix.push(KeyValues::AnyOf(list.to_vec())),
                Test::Bound(how, value) => scan.bounds.push((how, value.clone())),
                Test::InArray(array) => scan.prefix.push(KeyValues::Elements(array.clone())),
                Test::NotNull => scan.not_null = true,
                Test::Null => (scan.only_null, scan.backward) = (true, true),
            }
        }
        scan
    }
}
