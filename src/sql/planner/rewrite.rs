//! Rewrites quals into forms that the rest of the planner recognises. No result changes.

use std::rc::Rc;

use super::Planner;
use super::access::is_indexed;
use super::column_test::{Test, column_tests};
use crate::sql::plan::{Comparison, Expr, FromItem, Op};
use crate::sql::types::{Type, Value};

/// Terms that all the arms of an OR share are looked for among this many of the first arm's.
const MAX_COMMON_TERMS: usize = 16;

impl Planner<'_> {
    pub(super) fn rewrite_quals(&self, items: &[Rc<FromItem>], quals: Vec<Expr>) -> Vec<Expr> {
        let mut rewritten = Vec::with_capacity(quals.len());
        for qual in quals {
            let qual = self.or_as_in_list(items, &qual).unwrap_or(qual);
            if items.len() > 1 {
                rewritten.extend(common_terms(&qual).cloned());
            }
            rewritten.extend(like_bounds(items, &qual).into_iter().flatten());
            rewritten.push(qual);
        }
        rewritten
    }

    /// `a = 1 OR a = 2` is `a IN (1, 2)`.
    fn or_as_in_list(&self, items: &[Rc<FromItem>], qual: &Expr) -> Option<Expr> {
        let Op::Or = qual.op else { return None };
        let is_local = |slot| items.iter().any(|item| item.fills(slot));
        let first = column_tests(&qual.args[0], &is_local).next()?.column;
        let operand = qual.args[0].args.iter().find(|arg| arg.as_slot() == Some(first))?;
        let mut args = vec![operand.clone()];
        for arm in &qual.args {
            match column_tests(arm, &is_local).find(|found| found.column == first)?.test {
                Test::Equal(value) => args.push(value.clone()),
                Test::In(list) => args.extend_from_slice(list),
                Test::Bound(..) | Test::NotNull => return None,
            }
        }
        Some(self.in_list(args))
    }
}

/// `(a AND b) OR (a AND c)` implies `a`, which may be what joins two tables.
fn common_terms(qual: &Expr) -> impl Iterator<Item = &Expr> {
    let arms = if let Op::Or = qual.op { &qual.args[..] } else { &[] };
    let candidates = arms.first().into_iter().flat_map(Expr::conjuncts).take(MAX_COMMON_TERMS);
    candidates.filter(|term| {
        let has_term = |arm: &Expr| arm.conjuncts().iter().any(|other| other.same_as(term));
        arms[1..].iter().all(has_term) && !term.is_volatile()
    })
}

/// `a LIKE 'abc%'` implies `a >= 'abc' AND a < 'abd'`, since text is ordered by its bytes.
fn like_bounds(items: &[Rc<FromItem>], qual: &Expr) -> Option<[Expr; 2]> {
    let (Op::Function(call), [operand, pattern]) = (&qual.op, &qual.args[..]) else { return None };
    let (column, pattern) = (operand.as_slot()?, pattern.as_constant()?.as_str()?);
    if call.0 != "~~" || operand.ty != Type::Text || !items.iter().any(|i| is_indexed(i, column)) {
        return None;
    }
    let prefix = pattern.split(['%', '_', '\\']).next()?;
    let mut beyond = prefix.to_owned();
    let next_char = char::from_u32(u32::from(beyond.pop()?) + 1)?;
    beyond.push(next_char);
    let bound = |how, text: &str| {
        Expr::compare(operand.clone(), how, Expr::constant(text.into(), Type::Text))
    };
    Some([bound(Comparison::GreaterOrEqual, prefix), bound(Comparison::Less, &beyond)])
}

/// Whether `qual` fails for a row in which all the columns of `item` are NULL. A left join under
/// such a qual is an inner join.
pub fn rejects_nulls(qual: &Expr, item: &FromItem) -> bool {
    match (&qual.op, &qual.args[..]) {
        (Op::And, terms) => terms.iter().any(|term| rejects_nulls(term, item)),
        (Op::Or, arms) => arms.iter().all(|arm| rejects_nulls(arm, item)),
        (Op::Not, [Expr { op: Op::IsNull, args, .. }]) => is_null_with(&args[0], item),
        _ => is_null_with(qual, item),
    }
}

fn is_null_with(expr: &Expr, item: &FromItem) -> bool {
    let any_operand = || expr.args.iter().any(|arg| is_null_with(arg, item));
    match &expr.op {
        Op::Const(value) => *value == Value::Null,
        Op::Slot(slot) => item.fills(*slot),
        Op::Cast(_) | Op::Compare(_) | Op::Not => any_operand(),
        Op::Function(call) => call.1.is_strict() && any_operand(),
        Op::Between | Op::In(_) => is_null_with(&expr.args[0], item),
        _ => false,
    }
}
