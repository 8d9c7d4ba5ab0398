//! Estimates the share of rows that pass quals. Different columns are taken to be independent.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Planner;
use super::column_test::{ColumnTest, Test, array_length, column_tests};
use super::cost::clamp_rows;
use super::statistics::ColumnStatistics;
use crate::error::Result;
use crate::sql::functions::Volatility;
use crate::sql::plan::{Comparison, Expr, FromItem, Op, Register, Source};
use crate::sql::types::Value;

const DEFAULT_DISTINCT: f64 = 200.0;
const DEFAULT_INEQUALITY: f64 = 1.0 / 3.0;
const DEFAULT_MATCH: f64 = 0.05;
const DEFAULT_OTHER: f64 = 0.5;
/// For a bound whose value comes only at run time. It is low, so that an index is used: that loses
/// a small factor if the bound passes most rows, where a full scan could lose any factor.
const UNKNOWN_BOUND: f64 = 0.05;
/// For a lower and an upper bound that both come from the row of another table.
const JOINED_RANGE: f64 = 0.005;
const SYSTEM_VIEW_ROWS: f64 = 100.0;
const UNKNOWN_SERIES_ROWS: f64 = 1000.0;
/// Of a longer IN list or OR, only about this many items are looked at.
const MAX_ITEMS_ESTIMATED: usize = 100;

/// Estimates over the columns of `items`. Any other register holds one value, which is not known.
#[derive(Clone, Copy)]
pub struct Estimator<'a> {
    pub planner: &'a Planner<'a>,
    pub items: &'a [Rc<FromItem>],
}

/// The shares of a column's rows that its tightest lower and upper bounds let through.
struct Range {
    above_lower: f64,
    below_upper: f64,
    not_null: f64,
}

impl Estimator<'_> {
    /// The rows of an item before any qual.
    pub fn rows_of(self, item: &FromItem) -> Result<f64> {
        Ok(match &item.source {
            Source::Table(relation) => self.planner.table_estimates(relation)?.rows(),
            Source::Catalog { .. } | Source::View { .. } => SYSTEM_VIEW_ROWS,
            Source::Series(args) => {
                let number = |at: usize| Some(self.constant(&args[at])?.as_int()? as f64);
                let rows = || Some((number(1)? - number(0)?) / number(2)? + 1.0);
                rows().filter(|rows| rows.is_finite()).map_or(UNKNOWN_SERIES_ROWS, clamp_rows)
            }
            Source::Unnest(array) => clamp_rows(array_length(array) as f64),
            Source::Values(values) => clamp_rows((values.len() / item.columns.len()) as f64),
            Source::Derived(table) => {
                self.planner.plain_arms(item, table)?.iter().map(|arm| arm.rows).sum()
            }
            Source::Nothing | Source::Sequence(_) | Source::Function(..) | Source::Value(_) => 1.0,
        })
    }

    /// The selectivity of the AND of `quals`.
    pub fn selectivity<'e>(self, quals: impl IntoIterator<Item = &'e Expr>) -> Result<f64> {
        let (mut tests, mut others) = (Vec::new(), 1.0);
        for qual in quals {
            self.planner.session.server.check_interrupts()?;
            let before = tests.len();
            tests.extend(column_tests(qual, &|register| self.item_of(register).is_some()));
            if tests.len() == before {
                others *= self.of_other(qual)?;
            }
        }
        Ok(others * self.of_tests(&tests)?)
    }

    pub fn of_tests(self, tests: &[ColumnTest]) -> Result<f64> {
        let (mut product, mut ranges, mut joined_bounds) = (1.0, BTreeMap::new(), BTreeMap::new());
        for &ColumnTest { column, test } in tests {
            let statistics = self.statistics(column)?;
            let not_null = statistics.as_ref().map_or(1.0, |known| 1.0 - known.null_fraction);
            product *= match test {
                Test::Equal(value) => self.of_equality(column, value)?,
                Test::In(list) => sum_over(list, |value| self.of_equality(column, value))?,
                Test::InArray(array) => {
                    (array_length(array) as f64 * not_null / self.distinct_in(column)?).min(1.0)
                }
                Test::NotNull => not_null,
                Test::Null => {
                    statistics.map_or(1.0 / DEFAULT_DISTINCT, |known| known.null_fraction)
                }
                Test::Bound(how, value) if value.reads(|_| true) => {
                    let sides: &mut [bool; 2] = joined_bounds.entry(column.0).or_default();
                    sides[usize::from(how.holds(Ordering::Less))] = true;
                    continue;
                }
                Test::Bound(how, value) => match statistics.zip(self.constant(value)) {
                    None => UNKNOWN_BOUND,
                    Some((_, Value::Null)) => 0.0,
                    Some((statistics, value)) => {
                        let range = ranges.entry(column.0).or_insert(Range::whole(not_null));
                        range.narrow(&statistics, how, &value);
                        continue;
                    }
                },
            };
        }
        for sides in joined_bounds.into_values() {
            product *= if sides == [true; 2] { JOINED_RANGE } else { DEFAULT_INEQUALITY };
        }
        Ok(product * ranges.values().map(Range::selectivity).product::<f64>())
    }

    fn of_equality(self, column: Register, value: &Expr) -> Result<f64> {
        Ok(match (self.statistics(column)?, self.constant(value)) {
            (_, Some(Value::Null)) => 0.0,
            (Some(statistics), value) => statistics.fraction_equal(value.as_ref()),
            (None, _) => 1.0 / self.distinct_in(column)?,
        })
    }

    /// For a qual that is not a [`ColumnTest`].
    fn of_other(self, qual: &Expr) -> Result<f64> {
        Ok(match (&qual.op, &qual.args[..]) {
            (Op::Const(value), _) => f64::from(value.as_bool() == Some(true)),
            (Op::And, terms) => self.selectivity(terms)?,
            (Op::Or, arms) => sum_over(arms, |arm| self.selectivity([arm]))?,
            (Op::Not, negated) => 1.0 - self.selectivity(negated)?,
            (Op::Compare(Comparison::Equal), [a, b]) => self.of_equal_exprs(a, b)?,
            (Op::Compare(Comparison::NotEqual), [a, b]) => 1.0 - self.of_equal_exprs(a, b)?,
            (Op::Compare(_), _) => DEFAULT_INEQUALITY,
            (Op::Between, _) => DEFAULT_INEQUALITY * DEFAULT_INEQUALITY,
            (Op::In(_), [operand, list @ ..]) => {
                sum_over(list, |item| self.of_equal_exprs(operand, item))?
            }
            (Op::Any { how: Comparison::Equal, .. }, [_, array]) => {
                (array_length(array) as f64 / DEFAULT_DISTINCT).min(1.0)
            }
            (Op::IsNull, _) => 1.0 / DEFAULT_DISTINCT,
            (Op::Function(call), _) if !call.name.starts_with('!') => DEFAULT_MATCH,
            _ => DEFAULT_OTHER,
        })
    }

    /// In a join, each value of the side with fewer is taken to occur on the other side.
    fn of_equal_exprs(self, left: &Expr, right: &Expr) -> Result<f64> {
        let is_local = |expr: &Expr| expr.reads(|register| self.item_of(register).is_some());
        if !is_local(left) || !is_local(right) {
            return Ok(1.0 / DEFAULT_DISTINCT);
        }
        Ok(1.0 / self.distinct_values(left)?.max(self.distinct_values(right)?))
    }

    /// An expression is taken to have as many values as the most varied column in it.
    pub fn distinct_values(self, expr: &Expr) -> Result<f64> {
        match expr.as_register() {
            Some(register) => self.distinct_in(register),
            None => {
                expr.args.iter().try_fold(1.0, |most, arg| Ok(self.distinct_values(arg)?.max(most)))
            }
        }
    }

    /// The number of groups that `keys` divide `rows` rows into.
    pub fn groups<'e>(self, keys: impl IntoIterator<Item = &'e Expr>, rows: f64) -> Result<f64> {
        let combinations = keys.into_iter().map(|key| self.distinct_values(key));
        Ok(combinations.product::<Result<f64>>()?.min(rows))
    }

    fn distinct_in(self, column: Register) -> Result<f64> {
        let Some(item) = self.item_of(column) else { return Ok(1.0) };
        Ok(match (self.statistics(column)?, &item.source) {
            (Some(statistics), _) => statistics.distinct.min(self.rows_of(item)?).max(1.0),
            (None, Source::Table(_)) => DEFAULT_DISTINCT,
            (None, _) => self.rows_of(item)?,
        })
    }

    pub fn statistics(self, column: Register) -> Result<Option<Rc<ColumnStatistics>>> {
        let found = self.item_of(column).and_then(|item| Some((item, item.column_in(column)?)));
        let Some((item, column)) = found else { return Ok(None) };
        match (&item.source, item.derived().map(|table| &table.arms[..])) {
            (Source::Table(relation), _) => {
                self.planner.table_estimates(relation)?.column(self.planner.session, column)
            }
            (_, Some([only])) => match only.outputs[column].as_register() {
                Some(inner) => Estimator { items: &only.from, ..self }.statistics(inner),
                None => Ok(None),
            },
            _ => Ok(None),
        }
    }

    fn item_of(&self, register: Register) -> Option<&FromItem> {
        self.items.iter().find(|item| item.fills(register)).map(Rc::as_ref)
    }

    /// The value of `expr`, if it can be known now. An error is left for the execution to meet.
    pub fn constant(self, expr: &Expr) -> Option<Value> {
        let session = self.planner.session;
        match &expr.op {
            Op::Const(value) => Some(value.clone()),
            Op::Cast(cast) => cast.apply(self.constant(&expr.args[0])?, session).ok(),
            // Arithmetic on literals is common in bounds. Other functions may be slow.
            Op::Function(call)
                if call.function.volatility != Volatility::Volatile
                    && (expr.args.is_empty() || ["+", "-", "*", "/"].contains(&&*call.name)) =>
            {
                let args = expr.args.iter().map(|arg| self.constant(arg));
                call.function.call(&args.collect::<Option<Vec<_>>>()?, session).ok()
            }
            _ => None,
        }
    }
}

/// The selectivity of alternatives that are taken not to overlap.
fn sum_over(items: &[Expr], selectivity: impl Fn(&Expr) -> Result<f64>) -> Result<f64> {
    let chosen = items.iter().step_by(items.len().div_ceil(MAX_ITEMS_ESTIMATED));
    let scale = items.len() as f64 / chosen.len() as f64;
    Ok((chosen.map(selectivity).sum::<Result<f64>>()? * scale).min(1.0))
}

impl Range {
    fn whole(not_null: f64) -> Self {
        Self { above_lower: not_null, below_upper: not_null, not_null }
    }

    fn narrow(&mut self, statistics: &ColumnStatistics, how: Comparison, value: &Value) {
        let inclusive = matches!(how, Comparison::LessOrEqual | Comparison::Greater);
        let below = statistics.fraction_below(value, inclusive);
        match how {
            Comparison::Less | Comparison::LessOrEqual => {
                self.below_upper = self.below_upper.min(below);
            }
            _ => self.above_lower = self.above_lower.min(self.not_null - below),
        }
    }

    fn selectivity(&self) -> f64 {
        (self.above_lower + self.below_upper - self.not_null).max(0.0)
    }
}
