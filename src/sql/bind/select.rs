//! Binds SELECT.

use std::rc::Rc;

use super::Binder;
use super::scope::{Clause, QueryScope, missing_table};
use crate::allowance;
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{Column, Expr, OrderBy, Query, Source};
use crate::sql::relation::Use;
use crate::sql::syntax::ast::{self, ExprKind, SelectItem, SubqueryKind};
use crate::sql::types::{Coercion, Type};

pub const MAX_LIST_LENGTH: usize = 1664;

pub struct Selected {
    pub query: Query,
    pub columns: Vec<Column>,
    /// The registers of enclosing queries that it reads.
    pub outer_registers: Vec<Expr>,
}

/// A bound select list or RETURNING list.
#[derive(Default)]
pub struct Outputs {
    pub exprs: Vec<Expr>,
    pub columns: Vec<Column>,
}

pub fn check_list_length(length: usize) -> Result<()> {
    if length <= MAX_LIST_LENGTH {
        return Ok(());
    }
    let message = format!("target lists can have at most {MAX_LIST_LENGTH} entries");
    Err(Error::new(SqlState::TOO_MANY_COLUMNS, message))
}

impl Binder<'_> {
    /// Outputs that are untyped literals take their type from `wanted`, or else become text.
    pub fn select(&mut self, source: &ast::Select, wanted: &[Type]) -> Result<Selected> {
        allowance::check()?;
        self.enclosing.push(std::mem::take(&mut self.scope));
        let selected = self.select_in_scope(source, wanted);
        let outer = self.enclosing.pop().unwrap_or_default();
        let QueryScope { outer_registers, .. } = std::mem::replace(&mut self.scope, outer);
        selected.map(|(query, columns)| Selected { query, columns, outer_registers })
    }

    fn select_in_scope(
        &mut self,
        source: &ast::Select,
        wanted: &[Type],
    ) -> Result<(Query, Vec<Column>)> {
        let mut terms = Vec::new();
        self.add_from(
            &source.from,
            if source.for_update { Use::Write } else { Use::Read },
            &mut terms,
        )?;
        let mut outputs = self.outputs(&source.items, wanted)?;
        self.filter(source.filter.as_ref(), &mut terms)?;
        let order_by = self.within(Clause::AfterGrouping, |b| b.sort_keys(source, &mut outputs))?;
        let (grouping, having) = self.grouping(source, &mut outputs)?.unzip();
        let limit = self.row_count("LIMIT", source.limit.as_ref())?;
        let offset = self.row_count("OFFSET", source.offset.as_ref())?;

        if self.scope.items.is_empty() {
            self.add_item("", Source::Nothing, Default::default())?;
        }
        let series = self.scope.series.take().map(Rc::new);
        if series.is_some() && grouping.is_some() {
            return Err(Error::unsupported(
                "a set-returning function in the select list of an aggregate",
            ));
        }
        let from: Vec<_> = self.scope.items.drain(..).map(Rc::new).collect();
        if source.for_update {
            if source.distinct || grouping.is_some() {
                return Err(Error::unsupported("FOR UPDATE with DISTINCT or aggregation"));
            }
            if from.len() > 1 || series.is_some() || from[0].relation().is_none() {
                return Err(Error::unsupported("FOR UPDATE of anything but a single table"));
            }
        }
        let query = Query {
            from,
            quals: terms,
            series,
            grouping,
            having: having.unwrap_or_default(),
            outputs: outputs.exprs,
            width: outputs.columns.len(),
            distinct: source.distinct,
            order_by,
            limit,
            offset,
            for_update: source.for_update,
            correlated: !self.scope.outer_registers.is_empty(),
        };
        Ok((query, outputs.columns))
    }

    /// Adds the terms of a WHERE.
    pub fn filter(&mut self, filter: Option<&ast::Expr>, terms: &mut Vec<Expr>) -> Result<()> {
        if let Some(filter) = filter {
            self.within(Clause::Plain("WHERE"), |b| b.argument_of("WHERE", Type::Bool, filter))?
                .split_conjuncts(terms);
        }
        Ok(())
    }

    pub fn outputs(&mut self, items: &[SelectItem], wanted: &[Type]) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        for item in items {
            match item {
                SelectItem::Star { table, at } => {
                    let visible: Vec<_> = self.scope.visible(table.as_deref()).collect();
                    if visible.is_empty() {
                        let bare = "SELECT * with no tables specified is not valid";
                        return Err(match table {
                            Some(table) => missing_table(table, *at),
                            None => at.error(SqlState::SYNTAX_ERROR, bare),
                        });
                    }
                    visible.into_iter().for_each(|item| self.expand_star(item, &mut outputs));
                }
                SelectItem::Expr { expr: source, alias } => {
                    self.collation = None;
                    let mut expr = self.expression(source)?;
                    if expr.ty == Type::Unknown {
                        let ty = wanted.get(outputs.exprs.len()).map_or(Type::Text, |ty| ty.base());
                        self.coerce(&mut expr, ty, Coercion::Assignment)
                            .map_err(|error| source.at.mark(error))?;
                    }
                    let name = alias.as_deref().unwrap_or_else(|| column_name(source).0);
                    let collation = self.collation.filter(|_| expr.ty.is_collatable());
                    outputs.columns.push(Column { name: name.to_owned(), ty: expr.ty, collation });
                    outputs.exprs.push(expr);
                }
            }
            check_list_length(outputs.exprs.len())?;
        }
        Ok(outputs)
    }

    fn expand_star(&mut self, item: usize, outputs: &mut Outputs) {
        for (position, column) in self.scope.items[item].columns.clone().iter().enumerate() {
            outputs.exprs.push(self.scope.items[item].fetch(position));
            let (name, ty, collation) = (column.name.clone(), column.ty, column.collation);
            outputs.columns.push(Column { name, ty, collation });
        }
    }

    fn sort_keys(&mut self, source: &ast::Select, outputs: &mut Outputs) -> Result<Vec<OrderBy>> {
        let is_union =
            source.from.iter().any(|item| matches!(item.source, ast::FromSource::UnionAll(_)));
        let mut keys = Vec::new();
        for &ast::OrderItem { ref expr, descending, nulls_first } in &source.order_by {
            let output = match outputs.referred_to("ORDER BY", expr)? {
                Some(output) => output,
                None if is_union => {
                    self.expression(expr)?;
                    return Err(expr.at.unsupported("an expression in the ORDER BY of a UNION"));
                }
                None => {
                    let mut key = self.expression(expr)?;
                    self.unknown_to_text(&mut key)?;
                    outputs.exprs.iter().position(|known| known.same_as(&key)).unwrap_or_else(
                        || {
                            outputs.exprs.push(key);
                            outputs.exprs.len() - 1
                        },
                    )
                }
            };
            if source.distinct && output >= outputs.columns.len() {
                let message =
                    "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
                return Err(expr.at.error(SqlState::INVALID_COLUMN_REFERENCE, message));
            }
            keys.push(OrderBy { output, descending, nulls_first });
            check_list_length(keys.len())?;
        }
        Ok(keys)
    }

    fn row_count(
        &mut self,
        clause: &'static str,
        count: Option<&ast::Expr>,
    ) -> Result<Option<Expr>> {
        let Some(source) = count else { return Ok(None) };
        let count =
            self.within(Clause::Plain(clause), |b| b.argument_of(clause, Type::Int8, source))?;
        if count.reads(|register| self.scope.fills(register)) {
            let message = format!("argument of {clause} must not contain variables");
            return Err(source.at.error(SqlState::INVALID_COLUMN_REFERENCE, message));
        }
        Ok(Some(count))
    }
}

impl Outputs {
    /// The output that an item of ORDER BY or GROUP BY names by its position or its name.
    pub fn referred_to(&self, clause: &str, item: &ast::Expr) -> Result<Option<usize>> {
        match &item.kind {
            ExprKind::Integer(position) => match usize::try_from(*position) {
                Ok(position @ 1..) if position <= self.columns.len() => Ok(Some(position - 1)),
                _ => {
                    let message = format!("{clause} position {position} is not in select list");
                    Err(item.at.error(SqlState::INVALID_COLUMN_REFERENCE, message))
                }
            },
            ExprKind::Null | ExprKind::Bool(_) | ExprKind::Decimal(_) | ExprKind::String(_) => {
                Err(item
                    .at
                    .error(SqlState::SYNTAX_ERROR, format!("non-integer constant in {clause}")))
            }
            ExprKind::Column { table: None, name } => {
                let mut named =
                    (0..self.columns.len()).filter(|&at| self.columns[at].name == *name);
                let Some(first) = named.next() else { return Ok(None) };
                if named.all(|other| self.exprs[other].same_as(&self.exprs[first])) {
                    return Ok(Some(first));
                }
                Err(item
                    .at
                    .error(SqlState::AMBIGUOUS_COLUMN, format!("{clause} \"{name}\" is ambiguous")))
            }
            _ => Ok(None),
        }
    }
}

/// The name that PostgreSQL gives to an output, and whether it is good enough to survive a cast.
fn column_name(expr: &ast::Expr) -> (&str, bool) {
    const NAMELESS: (&str, bool) = ("?column?", false);
    let or_else = |inner, fallback| {
        Some(inner).filter(|name: &(_, bool)| name.1).unwrap_or((fallback, false))
    };
    match &expr.kind {
        ExprKind::Column { name, .. } => (name, true),
        ExprKind::Call(call) => (&call.name, true),
        ExprKind::Array(_) => ("array", true),
        ExprKind::Subscript(operands) => column_name(&operands[0]),
        ExprKind::Collate(operand, _) => column_name(operand),
        ExprKind::Keyword(keyword) => (keyword, true),
        ExprKind::Cast(operand, ty) => or_else(column_name(operand), ty.name.as_str()),
        ExprKind::Case(case) => {
            or_else(case.otherwise.as_ref().map_or(NAMELESS, column_name), "case")
        }
        ExprKind::Subquery(SubqueryKind::Exists, _) => ("exists", true),
        ExprKind::Subquery(SubqueryKind::Array, _) => ("array", true),
        ExprKind::Subquery(SubqueryKind::Scalar, select) => {
            first_column_name(select).map_or(NAMELESS, |name| (name, true))
        }
        _ => NAMELESS,
    }
}

fn first_column_name(select: &ast::Select) -> Option<&str> {
    if let SelectItem::Expr { expr, alias } = select.items.first()? {
        return Some(alias.as_deref().unwrap_or_else(|| column_name(expr).0));
    }
    let item = select.from.first()?;
    match (item.column_aliases.first(), &item.source) {
        (Some(alias), _) => Some(&alias.text),
        (None, ast::FromSource::Subquery(inner)) => first_column_name(inner),
        (None, ast::FromSource::UnionAll(arms)) => first_column_name(&arms[0]),
        (None, ast::FromSource::Values(_)) => Some("column1"),
        _ => None,
    }
}
