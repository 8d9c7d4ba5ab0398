//! Binds the constructs that compare one operand with others.
//!
//! The operand meets each of the others in the type that an operator would choose for the two. One
//! type for all would give other answers: `char(n)` ignores trailing spaces beside a `varchar`, but
//! not beside a `text`, and `'0.1'` is a different number beside a `real` and a `double precision`.

use std::cell::Cell;

use super::Binder;
use super::coerce::types_of;
use crate::error::Result;
use crate::sql::functions::resolve_operator;
use crate::sql::plan::{Comparison, Expr, Op};
use crate::sql::syntax::ast;
use crate::sql::types::{Cast, Coercion, Type, common_type};

/// Integers of any two widths compare as they are.
fn are_alike(a: Type, b: Type) -> bool {
    a == b || a.is_integer() && b.is_integer()
}

fn comparison_type(symbol: &str, left: Type, right: Type) -> Result<Type> {
    if left.is_integer() && right.is_integer() {
        return Ok(Type::Int8);
    }
    Ok(resolve_operator(symbol, &[left, right])?.args[0])
}

impl Binder<'_> {
    fn convert(&mut self, expr: &mut Expr, to: Type) -> Result<()> {
        if are_alike(expr.ty, to) { Ok(()) } else { self.coerce(expr, to, Coercion::Implicit) }
    }

    /// Converts two operands to the type in which they are compared.
    pub fn make_comparable(&mut self, symbol: &str, pair: &mut [Expr]) -> Result<()> {
        let ty = comparison_type(symbol, pair[0].ty, pair[1].ty)?;
        pair.iter_mut().try_for_each(|operand| self.convert(operand, ty))
    }

    /// Converts `other`, and returns the cast that makes a value of type `operand` comparable with it.
    pub fn equated(&mut self, operand: Type, other: &mut Expr) -> Result<Cast> {
        let ty = comparison_type("=", operand, other.ty)?;
        self.convert(other, ty)?;
        Ok(Cast::find(operand, ty, Coercion::Implicit).expect("the operator takes it"))
    }

    /// Nested copies multiply, so they count towards the limit on a plan's size.
    fn copy(&mut self, expr: &Expr) -> Result<Expr> {
        let nodes = Cell::new(0);
        expr.any(&|_| nodes.replace(nodes.get() + 1) == usize::MAX);
        self.grow(nodes.get() * size_of::<Expr>()).map(|()| expr.clone())
    }

    pub fn between(&mut self, operands: &[ast::Expr; 3]) -> Result<Expr> {
        let mut args = self.expressions(operands)?;
        let low = comparison_type(">=", args[0].ty, args[1].ty)?;
        let high = comparison_type("<=", args[0].ty, args[2].ty)?;
        if are_alike(low, high) && !args[0].is_volatile() {
            args.iter_mut()
                .zip([low, low, high])
                .try_for_each(|(arg, ty)| self.convert(arg, ty))?;
            return Ok(Expr::new(Op::Between, args, Type::Bool));
        }
        let operand = args.remove(0);
        let test = |(how, end): (Comparison, Expr)| {
            let mut pair = vec![self.copy(&operand)?, end];
            self.make_comparable(how.symbol(), &mut pair)?;
            Ok(Expr::new(Op::Compare(how), pair, Type::Bool))
        };
        let ends = [Comparison::GreaterOrEqual, Comparison::LessOrEqual].into_iter().zip(args);
        Ok(Expr::new(Op::And, ends.map(test).collect::<Result<_>>()?, Type::Bool))
    }

    /// `args[0] IN (args[1..])`, as an OR of lists that each have one type.
    pub fn in_lists(&mut self, mut args: Vec<Expr>) -> Result<Expr> {
        let is_volatile = args[0].is_volatile();
        if !is_volatile && args.iter().all(|arg| arg.ty.is_integer()) {
            return Ok(self.planner.in_list(args));
        }
        // PostgreSQL first makes an array of the items that do not depend on the row, if it can.
        let operand = args.remove(0);
        let is_local = |register| !self.enclosing.iter().any(|outer| outer.fills(register));
        let (varying, mut fixed): (Vec<_>, Vec<_>) =
            args.into_iter().partition(|item| item.reads(is_local));
        if fixed.len() > 1
            && let Ok(ty) = common_type("IN", &[vec![operand.ty], types_of(&fixed)].concat())
        {
            fixed.iter_mut().try_for_each(|item| self.convert(item, ty.base()))?;
        }
        let (mut lists, array_length) = (Vec::<Vec<Expr>>::new(), fixed.len());
        for (position, mut item) in fixed.into_iter().chain(varying).enumerate() {
            self.session.server.check_interrupts()?;
            let ty = comparison_type("=", operand.ty, item.ty)?;
            self.convert(&mut item, ty)?;
            // Outside that array, it evaluates the operand anew for each item.
            let may_share = !is_volatile || position < array_length;
            match lists.iter_mut().find(|list| !may_share || are_alike(list[1].ty, ty)) {
                Some(list) if may_share => list.push(item),
                _ => {
                    let mut operand = self.copy(&operand)?;
                    self.convert(&mut operand, ty)?;
                    lists.push(vec![operand, item]);
                }
            }
        }
        let mut arms: Vec<_> = lists.into_iter().map(|list| self.planner.in_list(list)).collect();
        Ok(if arms.len() == 1 { arms.remove(0) } else { Expr::new(Op::Or, arms, Type::Bool) })
    }

    pub fn null_if(&mut self, mut args: Vec<Expr>) -> Result<Expr> {
        // The result is the first operand as `=` takes it. PostgreSQL has operators that take these
        // as they are beside a wider type.
        if !matches!(args[0].ty, Type::Float4 | Type::Date | Type::Timestamp(_) | Type::Name) {
            self.make_comparable("=", &mut args)?;
        }
        let ty = args[0].ty;
        Ok(Expr::new(Op::NullIf(self.equated(ty, &mut args[1])?), args, ty))
    }
}
