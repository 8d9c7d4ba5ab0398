//! Puts a qual into its simplest form. A qual rejects a row if it is NULL, so there NULL is false.

use super::Planner;
use crate::error::Result;
use crate::sql::plan::{Comparison, Expr, Op};
use crate::sql::types::{Type, Value};

fn truth(value: bool) -> Expr {
    Expr::constant(value.into(), Type::Bool)
}

impl Planner<'_> {
    /// Moves NOT inward, flattens nested ANDs and ORs, and drops the terms that constants settle.
    /// `negated` says that `expr` stands under a NOT.
    pub(super) fn simplify(&self, mut expr: Expr, negated: bool) -> Result<Expr> {
        self.session.server.check_interrupts()?;
        let constant = |at: usize| expr.args.get(at).and_then(Expr::as_constant);
        Ok(match (&expr.op, constant(0), constant(1)) {
            (Op::Const(value), ..) => truth(value.as_bool() == Some(!negated)),
            (Op::Not, ..) => self.simplify(expr.args.remove(0), !negated)?,
            (Op::Is(true), ..) if !negated => self.simplify(expr.args.remove(0), false)?,
            (Op::IsNull, Some(value), _) => truth(value.is_null() != negated),
            (Op::Compare(_), Some(Value::Null), _) | (Op::Compare(_), _, Some(Value::Null)) => {
                truth(false)
            }
            (Op::Compare(how), Some(a), Some(b)) => truth(how.holds(a.cmp(b)) != negated),
            (Op::Compare(Comparison::Equal), _, Some(Value::Bool(true)))
                if expr.args[0].as_register().is_none() =>
            {
                self.simplify(expr.args.remove(0), negated)?
            }
            (&Op::Compare(how), ..) if negated => Expr { op: Op::Compare(how.negated()), ..expr },
            (Op::Between, ..) if negated && expr.args[0].as_register().is_some() => {
                let beyond = |how, end: usize| {
                    Expr::compare(expr.args[0].clone(), how, expr.args[end].clone())
                };
                Expr::new(
                    Op::Or,
                    vec![beyond(Comparison::Less, 1), beyond(Comparison::Greater, 2)],
                    Type::Bool,
                )
            }
            (Op::And, ..) => self.simplify_terms(expr.args, negated, negated)?,
            (Op::Or, ..) => self.simplify_terms(expr.args, negated, !negated)?,
            _ if negated => expr.negate(),
            _ => expr,
        })
    }

    fn simplify_terms(&self, terms: Vec<Expr>, negated: bool, is_or: bool) -> Result<Expr> {
        let mut kept = Vec::with_capacity(terms.len());
        for term in terms {
            let mut term = self.simplify(term, negated)?;
            match (&term.op, is_or) {
                (&Op::Const(Value::Bool(value)), _) if value == is_or => return Ok(term),
                (Op::Const(_), _) => {}
                (Op::Or, true) | (Op::And, false) => kept.append(&mut term.args),
                _ => kept.push(term),
            }
        }
        Ok(match kept.len() {
            0 => truth(!is_or),
            1 => kept.remove(0),
            _ => Expr::new(if is_or { Op::Or } else { Op::And }, kept, Type::Bool),
        })
    }
}
