//! Finds bounds on an indexed column that follow from a qual which no index can serve itself.

use std::rc::Rc;

use super::access::is_indexed;
use super::column_test::{Test, column_tests};
use crate::sql::functions::{IndexBound, like_prefix};
use crate::sql::plan::Comparison::{Greater, GreaterOrEqual, LessOrEqual};
use crate::sql::plan::{BuiltinCall, Expr, FromItem, Op};
use crate::sql::types::Type;

pub fn implied_bounds(items: &[Rc<FromItem>], qual: &Expr) -> Vec<Expr> {
    match (&qual.op, &qual.args[..]) {
        (Op::Function(call), [column, pattern]) => match &*call.name {
            "~~" | "starts_with" => of_like(items, column, pattern),
            "~" => {
                match pattern.as_constant().and_then(|pattern| regex_prefix(pattern.as_str()?)) {
                    Some(prefix) => {
                        of_like(items, column, &Expr::constant(prefix.into(), Type::Text))
                    }
                    None => Vec::new(),
                }
            }
            _ => Vec::new(),
        },
        (Op::Compare(_) | Op::Between, _) => of_converted_time(items, qual),
        _ => Vec::new(),
    }
}

/// The letters and digits that every match of an anchored regular expression begins with.
fn regex_prefix(pattern: &str) -> Option<&str> {
    let anchored = pattern.strip_prefix('^').filter(|_| !pattern.contains('|'))?;
    let end = anchored.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(anchored.len());
    // What follows may make the last of them optional.
    let is_sure = end == anchored.len() || anchored[end..].starts_with(['.', '[', '$']);
    Some(&anchored[..end.saturating_sub(usize::from(!is_sure))])
}

fn has_index(items: &[Rc<FromItem>], column: &Expr) -> bool {
    column.as_register().is_some_and(|register| items.iter().any(|item| is_indexed(item, register)))
}

fn bound(column: &Expr, side: IndexBound, value: &Expr) -> Expr {
    let (name, function) = (side.name().into(), side.function(value.ty, column.ty));
    let call = Op::Function(Rc::new(BuiltinCall { name, function, memo: None }));
    compare(column, side, Expr::new(call, vec![value.clone()], column.ty))
}

fn compare(column: &Expr, side: IndexBound, limit: Expr) -> Expr {
    let how = if side == IndexBound::Lower { GreaterOrEqual } else { LessOrEqual };
    Expr::compare(column.clone(), how, limit)
}

/// `a LIKE 'abc%'` implies `a BETWEEN 'abc' AND 'abd'`, since text is ordered by its bytes.
fn of_like(items: &[Rc<FromItem>], column: &Expr, pattern: &Expr) -> Vec<Expr> {
    let mut start = pattern;
    while let Op::Function(call) = &start.op
        && call.name == "||"
    {
        start = &start.args[0];
    }
    let known_start = start.as_constant().and_then(|text| text.as_str());
    let may_have_prefix = known_start.is_none_or(|text| !like_prefix(text).is_empty());
    let is_fixed = !pattern.is_volatile()
        && !pattern.reads(|register| items.iter().any(|item| item.fills(register)));
    if column.ty != Type::Text || !has_index(items, column) || !may_have_prefix || !is_fixed {
        return Vec::new();
    }
    let bound = |side| match pattern.as_constant().and_then(|text| text.as_str()) {
        Some(text) => compare(
            column,
            side,
            Expr::constant(IndexBound::of_like(side, text).into(), Type::Text),
        ),
        None => bound(column, side, pattern),
    };
    [IndexBound::Lower, IndexBound::Upper].map(bound).into()
}

/// `created > now()` converts a `date` or `timestamp` column to the type of the value. The bounds
/// convert the value to that of the column.
fn of_converted_time(items: &[Rc<FromItem>], qual: &Expr) -> Vec<Expr> {
    let is_converted = |arg: &Expr| match (&arg.op, &arg.args[..], arg.ty) {
        (Op::Cast(_), [column], Type::TIMESTAMP | Type::TIMESTAMPTZ) => {
            matches!(column.ty, Type::Date | Type::Timestamp(_)) && has_index(items, column)
        }
        _ => false,
    };
    let Some(position) = qual.args.iter().position(is_converted) else { return Vec::new() };
    let (column, mut bare) = (&qual.args[position].args[0], qual.clone());
    bare.args[position] = column.clone();
    let tests = column_tests(&bare, &|register| items.iter().any(|item| item.fills(register)));
    let bounds =
        tests.filter(|found| Some(found.column) == column.as_register()).flat_map(|found| {
            let (sides, value): (&[_], _) = match found.test {
                Test::Equal(value) => (&[IndexBound::Lower, IndexBound::Upper], value),
                Test::Bound(Greater | GreaterOrEqual, value) => (&[IndexBound::Lower], value),
                Test::Bound(_, value) => (&[IndexBound::Upper], value),
                _ => unreachable!("a comparison gives an equality or a bound"),
            };
            sides.iter().map(move |&side| bound(column, side, value))
        });
    bounds.collect()
}
