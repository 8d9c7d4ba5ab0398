//! Chooses how each step finds its rows.
//!
//! The choice is by rule: there are no statistics, and tables are joined in the order written.

use std::ops::Bound;

use super::{Comparison, Expr, HashKey, IndexScan, Op, Restriction, SortKey, Source, Step};
use crate::storage::Index;

/// Hands each term of WHERE to the first step at which all its inputs are known.
pub fn place_conditions(steps: &mut [Step], terms: Vec<Expr>) {
    if let [only] = steps {
        only.conditions = terms;
        return;
    }
    for term in terms {
        let position = match term.is_volatile() {
            true => steps.len() - 1,
            false => {
                steps.iter().rposition(|step| term.reads(|slot| step.fills(slot))).unwrap_or(0)
            }
        };
        let step = &mut steps[position];
        step.outer.as_mut().unwrap_or(&mut step.conditions).push(term);
    }
}

/// The order that a query wants of its first step.
#[derive(Clone, Copy, Default)]
pub struct Order<'a> {
    pub keys: &'a [SortKey],
    pub outputs: &'a [Expr],
}

/// Picks indexes and hash keys. Returns whether the rows will come in `order`.
pub fn choose(steps: &mut [Step], order: Order) -> bool {
    let mut ordered = false;
    for (position, step) in steps.iter_mut().enumerate() {
        let wanted = if position == 0 { order } else { Order::default() };
        match (best_index(step, wanted), &mut step.source) {
            (Some((scan, in_order)), Source::Table(_, path)) => {
                *path = Some(scan);
                ordered |= in_order;
            }
            (_, Source::Table(..) | Source::Catalog { .. } | Source::View { .. })
                if position > 0 =>
            {
                step.hash_keys = step.conditions.iter().filter_map(|c| hash_key(step, c)).collect();
            }
            _ => {}
        }
    }
    ordered
}

/// Whether `expr` has one value for the whole of a scan of `step`.
fn is_fixed(step: &Step, expr: &Expr) -> bool {
    !expr.reads(|slot| step.fills(slot)) && !expr.is_volatile()
}

fn is_column(step: &Step, expr: &Expr, column: usize) -> bool {
    expr.as_slot().and_then(|slot| step.column_in(slot)) == Some(column)
}

/// The step's conditions of the form `column <comparison> fixed value`.
fn comparisons(step: &Step, column: usize) -> impl Iterator<Item = (Comparison, &Expr)> {
    let compared = step.conditions.iter().flat_map(move |term| match (&term.op, &term.args[..]) {
        (&Op::Compare(how), [left, right]) if is_column(step, left, column) => {
            [Some((how, right)), None]
        }
        (&Op::Compare(how), [left, right]) if is_column(step, right, column) => {
            [Some((how.mirrored(), left)), None]
        }
        (Op::Between, [operand, low, high]) if is_column(step, operand, column) => {
            [Some((Comparison::GreaterOrEqual, low)), Some((Comparison::LessOrEqual, high))]
        }
        _ => [None, None],
    });
    compared.flatten().filter(|(_, value)| is_fixed(step, value))
}

fn restriction(step: &Step, column: usize) -> Option<Restriction> {
    let list = step.conditions.iter().find_map(|term| match (&term.op, &term.args[..]) {
        (Op::In { .. }, [operand, list @ ..]) if is_column(step, operand, column) => {
            list.iter().all(|value| is_fixed(step, value)).then_some(list)
        }
        _ => None,
    });
    if let Some(list) = list {
        return Some(Restriction::OneOf(list.to_vec()));
    }
    let (mut low, mut high) = (Bound::Unbounded, Bound::Unbounded);
    for (how, value) in comparisons(step, column) {
        match how {
            Comparison::Greater => low = Bound::Excluded(value),
            Comparison::GreaterOrEqual => low = Bound::Included(value),
            Comparison::Less => high = Bound::Excluded(value),
            Comparison::LessOrEqual => high = Bound::Included(value),
            Comparison::Equal | Comparison::NotEqual => {}
        }
    }
    match (low, high) {
        (Bound::Unbounded, Bound::Unbounded) => None,
        _ => Some(Restriction::Range(low.cloned(), high.cloned())),
    }
}

/// How good an index is. The fields are in order of importance.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    finds_one_row: bool,
    equal_columns: usize,
    bounds: u8,
    in_order: bool,
}

fn best_index(step: &Step, order: Order) -> Option<(IndexScan, bool)> {
    let Source::Table(relation, _) = &step.source else { return None };
    let indexes = relation.table.indexes.iter().enumerate();
    let candidates = indexes.rev().map(|(position, index)| consider(step, position, index, order));
    let (merit, scan) = candidates.max_by_key(|(merit, _)| *merit)?;
    (merit > Merit::default()).then_some((scan, merit.in_order))
}

fn consider(step: &Step, position: usize, index: &Index, order: Order) -> (Merit, IndexScan) {
    let columns = || index.columns.iter().map(|key| usize::from(key.column));
    let equal_value = |column| comparisons(step, column).find(|(how, _)| *how == Comparison::Equal);
    let equal: Vec<_> = columns().map_while(equal_value).map(|(_, value)| value.clone()).collect();
    let next = columns().nth(equal.len()).and_then(|column| restriction(step, column));

    let backward = order.keys.first().is_some_and(|key| key.descending);
    let supplies = |skipped: usize| {
        let mut columns = columns().skip(skipped);
        order.keys.iter().all(|key| {
            columns.next().is_some_and(|column| {
                // An index holds NULLs last.
                let nulls_agree = key.nulls_first == backward || step.columns[column].not_null;
                let is_key = is_column(step, &order.outputs[key.output], column);
                is_key && key.descending == backward && nulls_agree
            })
        })
    };
    let merit = Merit {
        finds_one_row: index.unique && equal.len() == index.columns.len(),
        equal_columns: equal.len(),
        bounds: match &next {
            None => 0,
            Some(
                Restriction::Range(Bound::Unbounded, _) | Restriction::Range(_, Bound::Unbounded),
            ) => 1,
            Some(Restriction::Range(..)) => 2,
            Some(Restriction::OneOf(_)) => 3,
        },
        in_order: !order.keys.is_empty() && (0..=equal.len()).any(supplies),
    };
    let backward = backward && merit.in_order;
    (merit, IndexScan { index: position, equal, next: next.map(Box::new), backward })
}

fn hash_key(step: &Step, term: &Expr) -> Option<HashKey> {
    let (Op::Compare(Comparison::Equal), [left, right]) = (&term.op, &term.args[..]) else {
        return None;
    };
    [(left, right), (right, left)].into_iter().find_map(|(build, probe)| {
        let own = !build.reads(|slot| !step.fills(slot)) && !build.is_volatile();
        // Comparing with a constant is only a filter, and not worth a table in memory.
        let joins = probe.reads(|_| true) && is_fixed(step, probe);
        (own && joins).then(|| HashKey { build: build.clone(), probe: probe.clone() })
    })
}
