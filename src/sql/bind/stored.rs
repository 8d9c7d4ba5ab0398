//! Binds the expressions that a table's definition keeps as text: defaults and checks.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Binder;
use super::scope::Clause;
use crate::error::{Error, Result};
use crate::sql::Session;
use crate::sql::plan::{Checks, Expr, Op};
use crate::sql::relation::{CheckConstraint, ColumnDef, ColumnDefault, Relation, quote_literal};
use crate::sql::sequence::SequenceFunction;
use crate::sql::syntax::ast::{self, WrittenExpr};
use crate::sql::syntax::{parse_expression, replace_strings};
use crate::sql::types::{Coercion, Type, Value};
use crate::storage::TableId;

/// Binds a new DEFAULT.
pub fn default(
    session: &Session,
    written: &WrittenExpr,
    column: &ColumnDef,
) -> Result<ColumnDefault> {
    let mut binder = Binder::for_definition(session);
    let mut sequences = Vec::new();
    collect_sequences(&binder.default_expression(&written.expr, column)?, &mut sequences);
    Ok(ColumnDefault::Expression { text: binder.with_times_fixed(&written.text)?, sequences })
}

/// Binds a new CHECK. The caller names it.
pub fn check(
    session: &Session,
    relation: &Rc<Relation>,
    written: &WrittenExpr,
) -> Result<CheckConstraint> {
    let mut binder = Binder::for_definition(session);
    binder.enter_table(relation, &None, Clause::Check)?;
    binder.argument_of("CHECK", Type::Bool, &written.expr)?;
    let columns = binder.scope.items[0].fetches.iter().map(|fetch| fetch.column).collect();
    Ok(CheckConstraint {
        name: String::new(),
        text: binder.with_times_fixed(&written.text)?,
        columns,
    })
}

fn collect_sequences(expr: &Expr, found: &mut Vec<TableId>) {
    if let Op::Sequence(_) = expr.op {
        found.extend(expr.args[0].as_constant().and_then(Value::as_int).map(|id| id as TableId));
    }
    expr.args.iter().for_each(|arg| collect_sequences(arg, found));
}

/// Each string literal that has been given a type, with its full spelling if it is a date or time.
pub type SettledLiterals = VecDeque<(String, Option<String>)>;

impl<'a> Binder<'a> {
    fn for_definition(session: &'a Session) -> Self {
        Self { settled_literals: Some(SettledLiterals::new()), ..Self::new(session, Vec::new()) }
    }

    /// What `'now'`, or a time with no zone, means is settled when the definition is made.
    fn with_times_fixed(self, text: &str) -> Result<String> {
        let mut settled = self.settled_literals.unwrap_or_default();
        replace_strings(text, |literal| {
            let position = settled.iter().position(|(written, _)| written == literal)?;
            settled.remove(position)?.1.as_deref().map(quote_literal)
        })
    }

    /// Parses `text` and binds it with `bind`.
    fn stored(
        &mut self,
        text: &str,
        bind: impl FnOnce(&mut Self, &ast::Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        self.grow(text.len() * size_of::<Expr>())?;
        parse_expression(text).and_then(|source| bind(self, &source)).map_err(|mut error: Error| {
            // It would point into the stored text, not the statement's.
            error.position = None;
            error
        })
    }

    pub fn column_default(&mut self, column: &ColumnDef) -> Result<Expr> {
        match &column.default {
            ColumnDefault::Null => Ok(Expr::constant(Value::Null, column.ty)),
            ColumnDefault::Identity { sequence, .. } => {
                let sequence = Expr::constant((*sequence).into(), Type::RegClass);
                let mut next =
                    Expr::new(Op::Sequence(SequenceFunction::Nextval), vec![sequence], Type::Int8);
                self.coerce(&mut next, column.ty, Coercion::Assignment).map(|()| next)
            }
            ColumnDefault::Expression { text, .. } => {
                self.stored(text, |binder, default| binder.default_expression(default, column))
            }
        }
    }

    fn default_expression(&mut self, default: &ast::Expr, column: &ColumnDef) -> Result<Expr> {
        self.within(Clause::Default, |binder| {
            binder.assigned(default, column, "default expression")
        })
    }

    /// Replaces the scope.
    pub fn checks(&mut self, relation: &Rc<Relation>) -> Result<Checks> {
        if relation.checks.is_empty() {
            return Ok(Checks::default());
        }
        self.enter_table(relation, &None, Clause::Check)?;
        let condition = |check: &CheckConstraint| {
            self.stored(&check.text, |binder, source| {
                binder.argument_of("CHECK", Type::Bool, source)
            })
        };
        let conditions = relation.checks.iter().map(condition).collect::<Result<_>>()?;
        Ok(Checks { fetches: self.scope.items.swap_remove(0).fetches, conditions })
    }

    pub fn sequence_call(
        &mut self,
        function: SequenceFunction,
        mut args: Vec<Expr>,
    ) -> Result<Expr> {
        let (signatures, result) = function.signatures();
        self.choose_signature(function.name(), signatures, &mut args)?;
        // A definition runs with the rights of whoever writes to the table. So it may only draw
        // from a sequence that is known, and found to be its owner's, when the definition is made.
        let draws = matches!(function, SequenceFunction::Nextval | SequenceFunction::Currval)
            && args[0].as_constant().is_some();
        if let Some(place) = self.scope.clause.stored_in()
            && !(draws && self.scope.clause == Clause::Default)
        {
            return Err(Error::unsupported(format_args!(
                "this use of {} in a {place}",
                function.name()
            )));
        }
        Ok(Expr::new(Op::Sequence(function), args, result))
    }
}
