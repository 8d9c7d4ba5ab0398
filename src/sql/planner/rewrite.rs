//! Rewrites quals into forms that the rest of the planner recognises. No result changes.

use std::rc::Rc;

use super::Planner;

use super::column_test::{Test, column_tests};
use super::implied_bounds::implied_bounds;
use crate::error::Result;
use crate::sql::plan::{Expr, FromItem, Op};
use crate::sql::types::{Type, Value};

/// Terms that all the arms of an OR share are looked for among this many of the first arm's.
const MAX_COMMON_TERMS: usize = 16;

impl Planner<'_> {
    pub(super) fn rewrite_quals(
        &self,
        items: &[Rc<FromItem>],
        quals: Vec<Expr>,
    ) -> Result<Vec<Expr>> {
        let (mut terms, mut rewritten) = (Vec::new(), Vec::with_capacity(quals.len()));
        for qual in quals {
            self.simplify(qual, false)?.split_conjuncts(&mut terms);
        }
        for qual in terms {
            self.session.server.check_interrupts()?;
            let qual = self.or_as_in_list(items, &qual).unwrap_or(qual);
            if items.len() > 1 {
                rewritten.extend(common_terms(&qual).cloned());
                for item in items {
                    self.session.server.check_interrupts()?;
                    rewritten.extend(implied_restriction(&qual, item));
                }
            }
            rewritten.extend(implied_bounds(items, &qual));
            rewritten.push(qual);
        }
        Ok(rewritten)
    }

    /// `a = 1 OR a = 2` is `a IN (1, 2)`.
    fn or_as_in_list(&self, items: &[Rc<FromItem>], qual: &Expr) -> Option<Expr> {
        let Op::Or = qual.op else { return None };
        let is_local = |register| items.iter().any(|item| item.fills(register));
        let first = column_tests(&qual.args[0], &is_local).next()?.column;
        let operand = qual.args[0].args.iter().find(|arg| arg.as_register() == Some(first))?;
        let mut args = vec![operand.clone()];
        for arm in &qual.args {
            match column_tests(arm, &is_local).find(|found| found.column == first)?.test {
                Test::Equal(value) => args.push(value.clone()),
                Test::In(list) => args.extend_from_slice(list),
                _ => return None,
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

/// `(x.a = 1 AND y.b = 2) OR (x.a = 3 AND y.b = 4)` implies `x.a = 1 OR x.a = 3`, which can be tested
/// before the join.
fn implied_restriction(qual: &Expr, item: &FromItem) -> Option<Expr> {
    let is_own = |expr: &Expr| !expr.reads(|register| !item.fills(register));
    if !matches!(qual.op, Op::Or) || is_own(qual) || qual.is_volatile() {
        return None;
    }
    let own_terms = |arm: &Expr| {
        let terms: Vec<_> = arm.conjuncts().iter().filter(|term| is_own(term)).cloned().collect();
        (!terms.is_empty()).then(|| Expr::new(Op::And, terms, Type::Bool))
    };
    Some(Expr::new(Op::Or, qual.args.iter().map(own_terms).collect::<Option<_>>()?, Type::Bool))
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
        Op::Register(register) => item.fills(*register),
        Op::Cast(_) | Op::Compare(_) | Op::Not => any_operand(),
        Op::Function(call) => call.function.is_strict() && any_operand(),
        Op::Between | Op::In(_) => is_null_with(&expr.args[0], item),
        _ => false,
    }
}
