//! Binds INSERT, UPDATE and DELETE.

use std::mem;
use std::rc::Rc;

use super::Binder;
use super::coerce::assignment_mismatch;
use super::scope::{Clause, QueryScope};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{
    Change, Checks, Column, DoUpdate, Expr, Insert, InsertRows, InsertTarget, OnConflict,
    Returning, Root, Source,
};
use crate::sql::relation::{ColumnDef, ColumnDefault, Relation, Use};
use crate::sql::syntax::ast::{self, Arbiter, ExprKind, InsertSource};
use crate::sql::types::{Cast, Coercion};
use crate::storage::IndexId;

type BoundRoot = (Root, Option<Vec<Column>>);

/// The positions of the columns named, or of all if none is.
pub fn target_columns(relation: &Relation, names: &[ast::Ident]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..relation.columns.len()).collect());
    }
    let mut columns = Vec::with_capacity(names.len());
    let mut is_named = vec![false; relation.columns.len()];
    for name in names {
        let column = relation.column(name)?;
        if mem::replace(&mut is_named[column], true) {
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

fn is_always_generated(column: &ColumnDef) -> bool {
    matches!(column.default, ColumnDefault::Identity { always: true, .. })
}

fn generated_always(column: &ColumnDef, message: String) -> Error {
    let detail =
        format!("Column \"{}\" is an identity column defined as GENERATED ALWAYS.", column.name);
    Error::new(SqlState::GENERATED_ALWAYS, message).with_detail(detail)
}

/// Refuses a value other than DEFAULT for a column that is GENERATED ALWAYS.
fn check_identity_values(
    relation: &Relation,
    given: &[usize],
    source: &InsertSource,
) -> Result<()> {
    let has_value = |position: usize| match source {
        InsertSource::Values(rows) => {
            rows.iter().any(|row| !matches!(row[position].kind, ExprKind::Default))
        }
        InsertSource::Select(_) => true,
    };
    let mut columns = given.iter().map(|&at| &relation.columns[at]).enumerate();
    let Some((_, column)) =
        columns.find(|&(at, column)| is_always_generated(column) && has_value(at))
    else {
        return Ok(());
    };
    let message = format!("cannot insert a non-DEFAULT value into column \"{}\"", column.name);
    Err(generated_always(column, message).with_hint("Use OVERRIDING SYSTEM VALUE to override."))
}

fn arbiters(relation: &Relation, source: &ast::OnConflict) -> Result<Vec<IndexId>> {
    let ids: Vec<_> = match &source.arbiter {
        Arbiter::Any if source.update.is_some() => {
            let message =
                "ON CONFLICT DO UPDATE requires inference specification or constraint name";
            return Err(Error::new(SqlState::SYNTAX_ERROR, message)
                .with_hint("For example, ON CONFLICT (column_name)."));
        }
        Arbiter::Any => {
            return Ok(relation.table.indexes.iter().filter(|i| i.unique).map(|i| i.id).collect());
        }
        Arbiter::Columns(names) => {
            let columns: Vec<_> =
                names.iter().map(|name| relation.column(name)).collect::<Result<_>>()?;
            relation.unique_indexes_on(&columns).map(|index| index.id).collect()
        }
        Arbiter::Constraint(ast::Ident { text: name, at }) => {
            if !relation.has_constraint(name) {
                let message = format!(
                    "constraint \"{name}\" for table \"{}\" does not exist",
                    relation.name()
                );
                return Err(at.error(SqlState::UNDEFINED_OBJECT, message));
            }
            let index = relation.index_named(name).filter(|index| relation.is_constraint(index));
            let message = "constraint in ON CONFLICT clause has no associated index";
            vec![index.ok_or_else(|| at.error(SqlState::WRONG_OBJECT_TYPE, message))?.id]
        }
    };
    if ids.is_empty() {
        let message =
            "there is no unique or exclusion constraint matching the ON CONFLICT specification";
        return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
    }
    Ok(ids)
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
        if !source.overrides_identity {
            check_identity_values(&relation, &given, &source.source)?;
        }
        let on_conflict = source.on_conflict.as_ref();
        let on_conflict = on_conflict
            .map(|clause| self.on_conflict(&relation, &source.alias, clause))
            .transpose()?;
        let (returning, columns) =
            self.returning(&relation, &source.alias, &source.returning)?.unzip();
        let target = self.target(relation, given)?;
        Ok((Root::Insert(Insert { target, rows, on_conflict, returning }), columns))
    }

    fn on_conflict(
        &mut self,
        relation: &Rc<Relation>,
        alias: &Option<String>,
        source: &ast::OnConflict,
    ) -> Result<OnConflict> {
        let arbiters = arbiters(relation, source)?;
        let Some(update) = &source.update else { return Ok(OnConflict { arbiters, update: None }) };
        self.enter_table(relation, alias, Clause::Plain("UPDATE"))?;
        self.add_item("excluded", Source::Table(relation.clone()), relation.columns.clone())?;
        let (assignments, mut filter) =
            (self.assignments(relation, &update.assignments)?, Vec::new());
        self.filter(update.filter.as_ref(), &mut filter)?;
        let [excluded, existing] = [1, 0].map(|item| self.scope.items.swap_remove(item).fetches);
        Ok(OnConflict {
            arbiters,
            update: Some(DoUpdate { existing, excluded, filter, assignments }),
        })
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

    pub fn target(&mut self, relation: Rc<Relation>, given: Vec<usize>) -> Result<InsertTarget> {
        let (mut defaults, mut is_given) = (Vec::new(), vec![false; relation.columns.len()]);
        given.iter().for_each(|&position| is_given[position] = true);
        for (position, column) in relation.columns.iter().enumerate() {
            if column.default != ColumnDefault::Null && !is_given[position] {
                defaults.push((position, self.column_default(column)?));
            }
        }
        Ok(InsertTarget { checks: self.checks(&relation)?, relation, given, defaults })
    }

    /// An expression, or the word DEFAULT, that is to be stored in a column.
    fn new_value(
        &mut self,
        relation: &Rc<Relation>,
        column: usize,
        value: &ast::Expr,
    ) -> Result<Expr> {
        match value.kind {
            ExprKind::Default => self.column_default(&relation.columns[column]),
            _ => self.assigned(value, &relation.columns[column], "expression"),
        }
    }

    /// Makes `relation` the only table in scope.
    pub fn enter_table(
        &mut self,
        relation: &Rc<Relation>,
        alias: &Option<String>,
        clause: Clause,
    ) -> Result<()> {
        self.scope = QueryScope { clause, ..QueryScope::default() };
        let name = alias.as_deref().unwrap_or(relation.name());
        let source = Source::Table(relation.clone());
        let item = self.add_item(name, source, relation.columns.clone())?;
        (item.alias, item.is_target) = (alias.clone(), true);
        Ok(())
    }

    pub fn change(&mut self, source: &ast::Change) -> Result<BoundRoot> {
        let relation = self.open(&source.table, Use::Write)?;
        self.enter_table(&relation, &source.alias, Clause::Plain("UPDATE"))?;
        let mut terms = Vec::new();
        self.filter(source.filter.as_ref(), &mut terms)?;
        let assignments = source.assignments.as_ref().map(|list| self.assignments(&relation, list));
        let assignments = assignments.transpose()?;

        let target = Rc::new(self.scope.items.swap_remove(0));
        let (input, recheck) = self.planner.target_rows(target, terms)?;
        let (returning, columns) =
            self.returning(&relation, &source.alias, &source.returning)?.unzip();
        let checks =
            if assignments.is_some() { self.checks(&relation)? } else { Checks::default() };
        Ok((Root::Change(Change { input, recheck, assignments, checks, returning }), columns))
    }

    fn assignments(
        &mut self,
        relation: &Rc<Relation>,
        list: &[(ast::Ident, ast::Expr)],
    ) -> Result<Vec<(usize, Expr)>> {
        let mut assignments: Vec<(usize, Expr)> = Vec::with_capacity(list.len());
        let mut is_assigned = vec![false; relation.columns.len()];
        for (name, value) in list {
            let column = relation.column(name)?;
            if mem::replace(&mut is_assigned[column], true) {
                let message = format!("multiple assignments to same column \"{}\"", name.text);
                return Err(Error::new(SqlState::SYNTAX_ERROR, message));
            }
            let definition = &relation.columns[column];
            if is_always_generated(definition) && !matches!(value.kind, ExprKind::Default) {
                let message = format!("column \"{}\" can only be updated to DEFAULT", name.text);
                return Err(generated_always(definition, message));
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
        self.enter_table(relation, alias, Clause::Plain("RETURNING"))?;
        let outputs = self.outputs(items, &[])?;
        let fetches = self.scope.items.swap_remove(0).fetches;
        Ok(Some((Returning { fetches, outputs: outputs.exprs }, outputs.columns)))
    }
}
