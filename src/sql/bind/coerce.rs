//! Giving expressions the types that their surroundings need.

use super::Binder;
use crate::error::{Error, Result, SqlState};

use crate::sql::plan::{Expr, Op};
use crate::sql::relation::ColumnDef;
use crate::sql::syntax::ast;
use crate::sql::types::{Cast, Coercion, Type, Value, common_type};

pub fn types_of(exprs: &[Expr]) -> Vec<Type> {
    exprs.iter().map(|expr| expr.ty).collect()
}

pub fn assignment_mismatch(column: &ColumnDef, what: &str, found: Type) -> Error {
    let (name, ty, found) = (&column.name, column.ty.base(), found.base());
    let message = format!("column \"{name}\" is of type {ty} but {what} is of type {found}");
    Error::new(SqlState::DATATYPE_MISMATCH, message)
        .with_hint("You will need to rewrite or cast the expression.")
}

impl Binder<'_> {
    /// Converts `expr` in place. Returns false if no such conversion is allowed.
    pub fn try_coerce(&mut self, expr: &mut Expr, to: Type, how: Coercion) -> Result<bool> {
        self.session.server.check_interrupts()?;
        if expr.ty == Type::Unknown {
            self.settle_unknown(expr, to.base())?;
        }
        if expr.ty == to {
            return Ok(true);
        }
        let Some(cast) = Cast::find(expr.ty, to, how) else { return Ok(false) };
        match &mut expr.op {
            _ if cast.is_noop() => {}
            Op::Const(value) if cast.is_immutable() => {
                *value = cast.apply(value.clone(), self.session)?;
                self.grow(value.memory_size())?;
            }
            _ => {
                let operand = std::mem::replace(expr, Expr::new(Op::Cast(cast), Vec::new(), to));
                expr.args = vec![operand];
            }
        }
        expr.ty = to;
        Ok(true)
    }

    /// A string literal, a NULL or a parameter takes the first type asked of it.
    fn settle_unknown(&mut self, expr: &mut Expr, to: Type) -> Result<()> {
        expr.ty = to;
        match &mut expr.op {
            Op::Const(value) => {
                if let Some(text) = value.as_str() {
                    let parsed = to.parse(text, self.session)?;
                    if let Some(settled) = &mut self.settled_literals {
                        let is_time = matches!(parsed, Value::Date(_) | Value::Timestamp(_));
                        settled.push_back((
                            text.to_owned(),
                            is_time.then(|| to.to_text(&parsed, self.session)),
                        ));
                    }
                    *value = parsed;
                }
            }
            Op::Parameter(index) => match &mut self.parameters[*index] {
                unknown @ Type::Unknown => *unknown = to,
                known => expr.ty = *known,
            },
            _ => {}
        }
        Ok(())
    }

    pub fn coerce(&mut self, expr: &mut Expr, to: Type, how: Coercion) -> Result<()> {
        if self.try_coerce(expr, to, how)? {
            return Ok(());
        }
        let message = format!("cannot cast type {} to {}", expr.ty.base(), to.base());
        Err(Error::new(SqlState::CANNOT_COERCE, message))
    }

    /// Converts the arguments of a call to the types that it was resolved to.
    pub fn coerce_arguments(&mut self, args: &mut [Expr], types: &[Type]) -> Result<()> {
        let mut pairs = args.iter_mut().zip(types);
        pairs.try_for_each(|(arg, &ty)| self.coerce(arg, ty, Coercion::Implicit))
    }

    pub fn unknown_to_text(&mut self, expr: &mut Expr) -> Result<()> {
        if expr.ty == Type::Unknown { self.settle_unknown(expr, Type::Text) } else { Ok(()) }
    }

    /// Converts the results of a CASE, or the like, to one type.
    pub fn unify(&mut self, construct: &str, exprs: &mut [Expr]) -> Result<Type> {
        let ty = common_type(construct, &types_of(exprs))?;
        exprs.iter_mut().try_for_each(|expr| self.coerce(expr, ty, Coercion::Implicit))?;
        Ok(ty)
    }

    /// Binds the argument of `construct`, which takes only `ty`.
    pub fn argument_of(&mut self, construct: &str, ty: Type, source: &ast::Expr) -> Result<Expr> {
        let mut expr = self.expression(source)?;
        if self.try_coerce(&mut expr, ty, Coercion::Assignment).map_err(|e| source.at.mark(e))? {
            return Ok(expr);
        }
        let found = expr.ty.base();
        let message = format!("argument of {construct} must be type {ty}, not type {found}");
        Err(source.at.error(SqlState::DATATYPE_MISMATCH, message))
    }

    /// Binds a value for `column`. `what` names it in an error.
    pub fn assigned(&mut self, source: &ast::Expr, column: &ColumnDef, what: &str) -> Result<Expr> {
        let mut expr = self.expression(source)?;
        match self.try_coerce(&mut expr, column.ty, Coercion::Assignment) {
            Ok(true) => Ok(expr),
            Ok(false) => Err(source.at.mark(assignment_mismatch(column, what, expr.ty))),
            Err(error) => Err(source.at.mark(error)),
        }
    }
}

pub fn null() -> Expr {
    Expr::constant(Value::Null, Type::Unknown)
}
