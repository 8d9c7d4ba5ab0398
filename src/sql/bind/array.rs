//! Binds the expressions over arrays: `ARRAY[...]`, subscripts, ANY and ALL.

use super::Binder;
use super::coerce::null;
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{Comparison, Expr, Op};
use crate::sql::syntax::ast::{self, Quantifier};
use crate::sql::types::{Coercion, Type, Value, check_array_length};

pub fn array_of(element: Type) -> Result<Type> {
    element.array().ok_or_else(|| Error::unsupported(format_args!("an array of {element}")))
}

impl Binder<'_> {
    /// A cast around the constructor gives the `element` type. Without one, the items decide.
    pub fn array(&mut self, items: &[ast::Expr], element: Option<Type>) -> Result<Expr> {
        check_array_length(items.len())?;
        let mut items = self.expressions(items)?;
        let element = match element {
            Some(ty) => {
                items.iter_mut().try_for_each(|item| self.coerce(item, ty, Coercion::Explicit))?;
                ty
            }
            None if items.is_empty() => {
                let message = "cannot determine type of empty array";
                return Err(Error::new(SqlState::INDETERMINATE_DATATYPE, message));
            }
            None => self.unify("ARRAY", &mut items)?,
        };
        let constants: Option<Vec<Value>> =
            items.iter().map(|item| item.as_constant().cloned()).collect();
        Ok(match constants {
            Some(values) => Expr::constant(values.into(), array_of(element)?),
            None => Expr::new(Op::Array, items, array_of(element)?),
        })
    }

    pub fn subscript(&mut self, [array, position]: &[ast::Expr; 2]) -> Result<Expr> {
        let array = self.expression(array)?;
        let Some(element) = array.ty.element() else {
            let message = format!(
                "cannot subscript type {} because it does not support subscripting",
                array.ty
            );
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        };
        let position = self.argument_of("an array subscript", Type::Int4, position)?;
        Ok(Expr::new(Op::Subscript, vec![array, position], element))
    }

    /// A comparison holds for all the elements if its negation holds for none.
    pub fn quantified(
        &mut self,
        symbol: &str,
        quantifier: Quantifier,
        [operand, array]: &[ast::Expr; 2],
    ) -> Result<Expr> {
        let Some(how) = Comparison::from_symbol(symbol) else {
            return Err(Error::unsupported(format_args!("{symbol} with ANY or ALL")));
        };
        let (operand, mut array) = (self.expression(operand)?, self.expression(array)?);
        let Some(element) = array.ty.element().or((array.ty == Type::Unknown).then_some(array.ty))
        else {
            let message = "op ANY/ALL (array) requires array on right side";
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
        };
        let mut compared = [operand, Expr { ty: element, ..null() }];
        self.make_comparable(symbol, &mut compared)?;
        let [operand, element] = compared;
        self.coerce(&mut array, array_of(element.ty)?, Coercion::Implicit)?;
        Ok(match quantifier {
            Quantifier::Any => self.planner.any_element(operand, how, array),
            Quantifier::All => self.planner.any_element(operand, how.negated(), array).negate(),
        })
    }
}
