//! Binds INSERT, UPDATE and DELETE.

use std::rc::Rc;

use super::Binder;
use super::coerce::assignment_mismatch;
use super::scope::{Clause, Scope};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{
    Change, Column, Expr, Insert, InsertRows, Op, Returning, Root, Source, Target,
};
use crate::sql::relation::{ColumnDef, ColumnDefault, Relation, Use};
use crate::sql::syntax::ast::{self, ExprKind, InsertSource};
use crate::sql::syntax::parse_expression;
use crate::sql::types::{Cast, Coercion, Type, Value};

type BoundRoot = (Root, Option<Vec<Column>>);

/// The positions of the columns named, or of all if none is.
pub fn target_columns(relation: &Relation, names: &[ast::Ident]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..relation.columns.len()).collect());
    }
    let mut columns = Vec::with_capacity(names.len());
    for name in names {
        let column = relation.column(name)?;
        if columns.contains(&column) {
            let message = format!("column \"{}\" specified more than once", name.text);
            return Err(name.at.error(SqlState::DUPLICATE_COLUMN, message));
        }
        columns.push(column);
    }
    Ok(columns)
}

/// Fits the target columns to rows of `width` values.
fn fit_columns(given: &mut Vec<usize>, width: usize, source: &ast::Insert) -> Result<()> {
    let message = if width > given.len() {
        "INSERT has more expressions than target columns"
    } else if width < source.columns.len() {
        "INSERT has more target columns than expressions"
    } else {
        given.truncate(width);
        return Ok(());
    };
    Err(Error::new(SqlState::SYNTAX_ERROR, message))
}

impl Binder<'_> {
    pub fn insert(&mut self, source: &ast::Insert) -> Result<BoundRoot> {
        let relation = self.open(&source.table, Use::Write)?;
        let mut given = target_columns(&relation, &source.columns)?;
        let rows = match &source.source {
            InsertSource::Values(rows) => {
                fit_columns(&mut given, rows[0].len(), source)?;
                self.scope.clause = Clause::Plain("VALUES");
                let rows = rows.iter().map(|row| self.values_row(&relation, &given, row));
                InsertRows::Values(rows.collect::<Result<_>>()?)
            }
            InsertSource::Select(select) => {
                let wanted: Vec<_> = given.iter().map(|&at| relation.columns[at].ty).collect();
                let selected = self.select(select, &wanted)?;
                fit_columns(&mut given, selected.columns.len(), source)?;
                let casts = selected.columns.iter().zip(&given).map(|(output, &at)| {
                    let column = &relation.columns[at];
                    Cast::find(output.ty, column.ty, Coercion::Assignment)
                        .ok_or_else(|| assignment_mismatch(column, "expression", output.ty))
                });
                let casts = casts.collect::<Result<_>>()?;
                InsertRows::Select(Box::new(self.planner.select(selected.query, false)?), casts)
            }
        };
        let (returning, columns) =
            self.returning(&relation, &source.alias, &source.returning)?.unzip();
        let target = self.target(relation, given)?;
        Ok((Root::Insert(Insert { target, rows, returning }), columns))
    }

    fn values_row(
        &mut self,
        relation: &Rc<Relation>,
        given: &[usize],
        row: &[ast::Expr],
    ) -> Result<Vec<Expr>> {
        if row.len() != given.len() {
            return Err(row[0]
                .at
                .error(SqlState::SYNTAX_ERROR, "VALUES lists must all be the same length"));
        }
        row.iter()
            .zip(given)
            .map(|(value, &column)| self.new_value(relation, column, value))
            .collect()
    }

    pub fn target(&mut self, relation: Rc<Relation>, given: Vec<usize>) -> Result<Target> {
        let mut defaults = Vec::new();
        for (position, column) in relation.columns.iter().enumerate() {
            if column.default != ColumnDefault::Null && !given.contains(&position) {
                defaults.push((position, self.column_default(&relation, position)?));
            }
        }
        Ok(Target { relation, given, defaults })
    }

    /// An expression, or the word DEFAULT, that is to be stored in a column.
    fn new_value(
        &mut self,
        relation: &Rc<Relation>,
        column: usize,
        value: &ast::Expr,
    ) -> Result<Expr> {
        match value.kind {
            ExprKind::Default => self.column_default(relation, column),
            _ => self.assigned(value, &relation.columns[column], "expression"),
        }
    }

    fn column_default(&mut self, relation: &Rc<Relation>, position: usize) -> Result<Expr> {
        let column = &relation.columns[position];
        match &column.default {
            ColumnDefault::Null => Ok(Expr::constant(Value::Null, column.ty)),
            ColumnDefault::Serial => {
                let mut next = Expr::new(
                    Op::NextValue(relation.clone(), position as u16),
                    Vec::new(),
                    Type::Int8,
                );
                self.coerce(&mut next, column.ty, Coercion::Assignment).map(|()| next)
            }
            ColumnDefault::Expression(text) => self
                .grow(text.len() * size_of::<Expr>())
                .and_then(|()| parse_expression(text))
                .and_then(|default| self.default_expression(&default, column))
                .map_err(|mut error| {
                    // It would point into the default's text, not the statement's.
                    error.position = None;
                    error
                }),
        }
    }

    pub fn default_expression(&mut self, default: &ast::Expr, column: &ColumnDef) -> Result<Expr> {
        self.within(Clause::Default, |binder| {
            binder.assigned(default, column, "default expression")
        })
    }

    /// Makes `relation` the only table in scope.
    fn enter_table(
        &mut self,
        relation: &Rc<Relation>,
        alias: &Option<String>,
        clause: &'static str,
    ) -> Result<()> {
        self.scope = Scope { clause: Clause::Plain(clause), ..Scope::default() };
        let name = alias.as_deref().unwrap_or(relation.name());
        let source = Source::Table(relation.clone());
        let item = self.add_item(name, source, relation.columns.clone())?;
        (item.alias, item.is_target) = (alias.clone(), true);
        Ok(())
    }

    pub fn change(&mut self, source: &ast::Change) -> Result<BoundRoot> {
        let relation = self.open(&source.table, Use::Write)?;
        self.enter_table(&relation, &source.alias, "UPDATE")?;
        let mut terms = Vec::new();
        self.filter(source.filter.as_ref(), &mut terms)?;
        let assignments = source.assignments.as_ref().map(|list| self.assignments(&relation, list));
        let assignments = assignments.transpose()?;

        let target = Rc::new(self.scope.items.swap_remove(0));
        let (input, recheck) = self.planner.target_rows(target, terms)?;
        let (returning, columns) =
            self.returning(&relation, &source.alias, &source.returning)?.unzip();
        Ok((Root::Change(Change { input, recheck, assignments, returning }), columns))
    }

    fn assignments(
        &mut self,
        relation: &Rc<Relation>,
        list: &[(ast::Ident, ast::Expr)],
    ) -> Result<Vec<(usize, Expr)>> {
        let mut assignments: Vec<(usize, Expr)> = Vec::with_capacity(list.len());
        for (name, value) in list {
            let column = relation.column(name)?;
            if assignments.iter().any(|earlier| earlier.0 == column) {
                let message = format!("multiple assignments to same column \"{}\"", name.text);
                return Err(Error::new(SqlState::SYNTAX_ERROR, message));
            }
            assignments.push((column, self.new_value(relation, column, value)?));
        }
        Ok(assignments)
    }

    fn returning(
        &mut self,
        relation: &Rc<Relation>,
        alias: &Option<String>,
        items: &[ast::SelectItem],
    ) -> Result<Option<(Returning, Vec<Column>)>> {
        if items.is_empty() {
            return Ok(None);
        }
        self.enter_table(relation, alias, "RETURNING")?;
        let outputs = self.outputs(items, &[])?;
        let fetches = self.scope.items.swap_remove(0).fetches;
        Ok(Some((Returning { fetches, outputs: outputs.exprs }, outputs.columns)))
    }
}
