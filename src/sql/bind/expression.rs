//! Binds expressions.

use std::rc::Rc;

use super::Binder;
use super::array::array_of;
use super::coerce::{null, types_of};
use super::select::Selected;
use crate::error::{Error, Result, SqlState};
use crate::sql::functions::resolve_operator;
use crate::sql::plan::{Comparison, Expr, Op, Query, Subquery, SubqueryUse};
use crate::sql::relation::resolve_type;
use crate::sql::syntax::ast::{self, ExprKind, OperatorName, SubqueryKind};
use crate::sql::types::{Coercion, Type, Value};

fn boolean(op: Op, args: Vec<Expr>) -> Expr {
    Expr::new(op, args, Type::Bool)
}

impl Binder<'_> {
    pub fn expression(&mut self, source: &ast::Expr) -> Result<Expr> {
        self.session.server.check_interrupts()?;
        // Each arm is a call, to keep this frame small: it is on the stack once per level.
        let bound = match &source.kind {
            ExprKind::Column { table, name } => self.column(table.as_deref(), name, source.at),
            ExprKind::Parameter(index) => self.parameter(*index),
            ExprKind::Prefix(symbol, operand) => {
                self.operator(symbol, std::slice::from_ref(operand))
            }
            ExprKind::Infix(symbol, operands) => match Comparison::from_symbol(symbol) {
                Some(how) => self.comparison(Op::Compare(how), how.symbol(), &operands[..]),
                None => self.operator(symbol, &operands[..]),
            },
            ExprKind::And(terms) => self.logical(Op::And, "AND", terms),
            ExprKind::Or(terms) => self.logical(Op::Or, "OR", terms),
            ExprKind::Not(term) => self.logical(Op::Not, "NOT", std::slice::from_ref(term)),
            ExprKind::Is(term, truth) => {
                self.logical(truth.map_or(Op::IsNull, Op::Is), "IS", std::slice::from_ref(term))
            }
            ExprKind::IsNull(operand) => self.null_test(operand),
            ExprKind::IsDistinct(operands) => self.comparison(Op::IsDistinct, "=", &operands[..]),
            ExprKind::Between(operands) => self.between(operands),
            ExprKind::InList(operand, list) => self.in_list(operand, list),
            ExprKind::InSelect(operand, select) => self.in_select(operand, select),
            ExprKind::Quantified(symbol, quantifier, operands) => {
                self.quantified(symbol, *quantifier, operands)
            }
            ExprKind::Row(_) => {
                Err(Error::unsupported("a row constructor outside `(columns) IN (rows)`"))
            }
            ExprKind::Array(items) => self.array(items, None),
            ExprKind::Subscript(operands) => self.subscript(operands),
            ExprKind::Subquery(kind, select) => self.value_subquery(*kind, select),
            ExprKind::Case(case) => self.case(case),
            ExprKind::Cast(operand, ty) => self.cast(operand, ty),
            ExprKind::Collate(operand, collation) => self.collate(operand, *collation),
            ExprKind::Call(call) => self.call(call),
            ExprKind::Keyword(keyword) => self.named_function(keyword, Vec::new()),
            literal => bind_literal(literal),
        };
        bound.map_err(|error| source.at.mark(error))
    }

    fn parameter(&mut self, index: usize) -> Result<Expr> {
        if self.scope.clause.stored_in().is_some() {
            let message = format!("there is no parameter ${}", index + 1);
            return Err(Error::new(SqlState::UNDEFINED_PARAMETER, message));
        }
        if index >= self.parameters.len() {
            self.parameters.resize(index + 1, Type::Unknown);
        }
        Ok(Expr::new(Op::Parameter(index), Vec::new(), self.parameters[index]))
    }

    fn operator(&mut self, symbol: &OperatorName, operands: &[ast::Expr]) -> Result<Expr> {
        let args = self.expressions(operands)?;
        let function = resolve_operator(symbol, &types_of(&args))?;
        self.apply(symbol.clone(), function, args)
    }

    fn comparison(&mut self, op: Op, symbol: &str, operands: &[ast::Expr]) -> Result<Expr> {
        let mut args = self.expressions(operands)?;
        self.make_comparable(symbol, &mut args)?;
        Ok(boolean(op, args))
    }

    fn in_list(&mut self, operand: &ast::Expr, list: &[ast::Expr]) -> Result<Expr> {
        if let ExprKind::Row(columns) = &operand.kind
            && columns.iter().all(|column| matches!(column.kind, ExprKind::Column { .. }))
        {
            return self.row_in_list(columns, list);
        }
        let args = self.expressions(std::iter::once(operand).chain(list))?;
        self.in_lists(args)
    }

    /// `(a, b) IN ((1, 2), (3, 4))`, which is how an ORM loads rows by a key of several columns.
    fn row_in_list(&mut self, columns: &[ast::Expr], list: &[ast::Expr]) -> Result<Expr> {
        let mut arms = Vec::with_capacity(list.len());
        for row in list {
            let values = match &row.kind {
                ExprKind::Row(values) if values.len() == columns.len() => values,
                _ => {
                    return Err(row.at.error(
                        SqlState::SYNTAX_ERROR,
                        "unequal number of entries in row expressions",
                    ));
                }
            };
            let equal = |(column, value)| {
                let mut pair = self.expressions([column, value])?;
                self.make_comparable("=", &mut pair)
                    .map(|()| boolean(Op::Compare(Comparison::Equal), pair))
            };
            arms.push(boolean(
                Op::And,
                columns.iter().zip(values).map(equal).collect::<Result<_>>()?,
            ));
        }
        Ok(boolean(Op::Or, arms))
    }

    fn logical(&mut self, op: Op, construct: &str, terms: &[ast::Expr]) -> Result<Expr> {
        let terms = terms.iter().map(|term| self.argument_of(construct, Type::Bool, term));
        Ok(boolean(op, terms.collect::<Result<_>>()?))
    }

    fn null_test(&mut self, operand: &ast::Expr) -> Result<Expr> {
        Ok(boolean(Op::IsNull, vec![self.expression(operand)?]))
    }

    fn cast(&mut self, operand: &ast::Expr, ty: &ast::TypeName) -> Result<Expr> {
        let ty = resolve_type(ty)?;
        let mut expr = match &operand.kind {
            ExprKind::Array(items) => self.array(items, ty.element())?,
            _ => self.expression(operand)?,
        };
        let is_literal = expr.ty == Type::Unknown;
        let cast = self.coerce(&mut expr, ty, Coercion::Explicit);
        cast.map_err(|error| if is_literal { operand.at.mark(error) } else { error })?;
        Ok(expr)
    }

    /// Every collation orders text by its bytes, so only the column of a new table keeps it.
    fn collate(&mut self, operand: &ast::Expr, collation: ast::Collation) -> Result<Expr> {
        let expr = self.expression(operand)?;
        self.collation = Some(collation);
        expr.ty.require_collatable().map(|()| expr)
    }

    fn case(&mut self, case: &ast::Case) -> Result<Expr> {
        let mut tests = self.expressions(&case.operand)?;
        let mut results = Vec::new();
        for (test, result) in &case.branches {
            tests.push(match case.operand {
                Some(_) => self.expression(test)?,
                None => self.argument_of("CASE/WHEN", Type::Bool, test)?,
            });
            results.push(self.expression(result)?);
        }
        // The default goes first, because PostgreSQL gives it the first say in the type.
        let default = case.otherwise.as_ref().map_or(Ok(null()), |e| self.expression(e))?;
        results.insert(0, default);
        let ty = self.unify("CASE", &mut results)?;
        let default = results.remove(0);

        let (mut op, mut args) = (Op::Case, Vec::new());
        if case.operand.is_some() {
            let mut operand = tests.remove(0);
            self.unknown_to_text(&mut operand)?;
            let casts = tests.iter_mut().map(|test| self.equated(operand.ty, test));
            (op, args) = (Op::Switch(casts.collect::<Result<_>>()?), vec![operand]);
        }
        args.extend(tests.into_iter().zip(results).flat_map(<[Expr; 2]>::from));
        args.push(default);
        Ok(Expr::new(op, args, ty))
    }

    fn subquery(&mut self, kind: SubqueryUse, source: &ast::Select) -> Result<Selected> {
        if let Some(place) = self.scope.clause.stored_in() {
            let message = format!("cannot use subquery in {place}");
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        if source.for_update {
            return Err(Error::unsupported("FOR UPDATE in a subquery"));
        }
        let mut selected = self.select(source, &[])?;
        if kind == SubqueryUse::Exists {
            selected.query.ungroup_for_exists();
        } else if selected.query.width != 1 {
            return Err(Error::new(SqlState::SYNTAX_ERROR, "subquery must return only one column"));
        }
        Ok(selected)
    }

    fn plan_subquery(&self, kind: SubqueryUse, query: Query) -> Result<Op> {
        let memo = (!query.correlated).then(|| self.planner.new_memo());
        let is_volatile = query.is_volatile();
        let may_join = matches!(kind, SubqueryUse::In | SubqueryUse::Exists);
        let kept = may_join.then(|| Box::new(query.clone()));
        let select = self.planner.select(query, kind == SubqueryUse::Exists)?;
        Ok(Op::Subquery(Rc::new(Subquery { kind, select, query: kept, is_volatile, memo })))
    }

    fn value_subquery(&mut self, kind: SubqueryKind, source: &ast::Select) -> Result<Expr> {
        let kind = match kind {
            SubqueryKind::Scalar => SubqueryUse::Scalar,
            SubqueryKind::Exists => SubqueryUse::Exists,
            SubqueryKind::Array => SubqueryUse::Array,
        };
        let Selected { query, outer_registers, .. } = self.subquery(kind, source)?;
        if kind == SubqueryUse::Exists
            && let Some((operand, values)) = self.planner.exists_as_in(&query)?
        {
            let is_in = boolean(self.plan_subquery(SubqueryUse::In, values)?, vec![operand]);
            return Ok(boolean(Op::Is(true), vec![is_in]));
        }
        let ty = match (kind, query.outputs.first().map(|output| output.ty)) {
            (SubqueryUse::Scalar, Some(ty)) => ty,
            (SubqueryUse::Array, Some(element)) => array_of(element)?,
            _ => Type::Bool,
        };
        Ok(Expr::new(self.plan_subquery(kind, query)?, outer_registers, ty))
    }

    fn in_select(&mut self, operand: &ast::Expr, source: &ast::Select) -> Result<Expr> {
        let operand = self.expression(operand)?;
        let Selected { mut query, outer_registers: mut args, .. } =
            self.subquery(SubqueryUse::In, source)?;
        let mut compared = [operand, query.outputs[0].clone()];
        self.make_comparable("=", &mut compared)?;
        let [operand, output] = compared;
        query.convert_output(0, output);
        args.insert(0, operand);
        Ok(boolean(self.plan_subquery(SubqueryUse::In, query)?, args))
    }
}

fn bind_literal(literal: &ExprKind) -> Result<Expr> {
    let (value, ty) = match literal {
        ExprKind::Null => return Ok(null()),
        ExprKind::Bool(value) => (Value::Bool(*value), Type::Bool),
        ExprKind::Integer(value) if i32::try_from(*value).is_ok() => {
            (Value::Int(*value), Type::Int4)
        }
        ExprKind::Integer(value) => (Value::Int(*value), Type::Int8),
        ExprKind::Decimal(text) => Value::number_literal(text)?,
        ExprKind::String(text) => (text.as_str().into(), Type::Unknown),
        _ => {
            return Err(Error::new(
                SqlState::SYNTAX_ERROR,
                "DEFAULT is not allowed in this context",
            ));
        }
    };
    Ok(Expr::constant(value, ty))
}
