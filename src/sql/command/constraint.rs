//! Adding indexes and constraints to a table, and testing the rows that it has.

use std::rc::Rc;

use crate::error::{Error, Result, SqlState};
use crate::sql::exec::{Executor, Reference, describe_duplicate};
use crate::sql::relation::{ForeignKey, Relation, Relations, Use, choose_name};
use crate::sql::syntax::ast::{Constraint, ForeignKeySpec, Ident, Key, KeyKind, WrittenExpr};
use crate::sql::{Session, bind};
use crate::storage::{Index, IndexColumn, IndexDefinition, Row};

const MAX_KEY_COLUMNS: usize = 32;

pub fn add_constraint(
    session: &Session,
    relation: &Rc<Relation>,
    constraint: &Constraint,
) -> Result<()> {
    let name = match constraint {
        Constraint::Key(Key { name, .. })
        | Constraint::Check { name, .. }
        | Constraint::ForeignKey(ForeignKeySpec { name, .. }) => name,
    };
    // A key's name is also its index's, and that clash has an error of its own.
    let is_index =
        |name| matches!(constraint, Constraint::Key(_)) && relation.index_named(name).is_some();
    if let Some(name) =
        name.as_deref().filter(|&name| relation.has_constraint(name) && !is_index(name))
    {
        return Err(duplicate_constraint(relation, name));
    }
    match constraint {
        Constraint::Key(key) => add_key(session, relation, key),
        Constraint::Check { name, condition } => add_check(session, relation, name, condition),
        Constraint::ForeignKey(spec) => add_foreign_key(session, relation, spec),
    }
}

pub fn duplicate_constraint(relation: &Relation, name: &str) -> Error {
    let message =
        format!("constraint \"{name}\" for relation \"{}\" already exists", relation.name());
    Error::new(SqlState::DUPLICATE_OBJECT, message)
}

/// Visits all rows that have been committed, even under REPEATABLE READ.
fn each_row(
    relations: &Relations,
    relation: &Relation,
    mut visit: impl FnMut(&Row) -> Result<()>,
) -> Result<()> {
    let transaction = relations.storage.transaction();
    let mut cursor = relations.storage.table(&relation.table).scan(&transaction.current_snapshot());
    while let Some(row) = cursor.next(transaction)? {
        relations.server.check_interrupts()?;
        visit(&row)?;
    }
    Ok(())
}

pub fn add_key(session: &Session, relation: &Relation, key: &Key) -> Result<()> {
    let relations = &session.relations;
    let (positions, primary) = (key_columns(relation, key)?, key.kind == KeyKind::PrimaryKey);
    if primary {
        if relation.table.indexes.iter().any(|index| index.primary) {
            let message =
                format!("multiple primary keys for table \"{}\" are not allowed", relation.name());
            return Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message));
        }
        set_not_null(relations, relation, &positions)?;
    }
    let column =
        |&at: &usize| IndexColumn { column: at as u16, form: relation.columns[at].ty.key_form() };
    let definition = IndexDefinition {
        name: key.name.clone().map_or_else(|| choose_index_name(relations, relation, key), Ok)?,
        unique: key.kind != KeyKind::Index,
        primary,
        columns: positions.iter().map(column).collect(),
    };
    let created = session.storage.catalog().create_index(&relation.table, definition);
    let table =
        created.map_err(|error| describe_duplicate(session, relation, error, "is duplicated"))?;
    if let (KeyKind::UniqueConstraint, Some(index)) = (key.kind, table.indexes.last()) {
        relations.redefine(table.id, |definition| definition.unique_constraints.push(index.id))?;
    }
    Ok(())
}

fn choose_index_name(relations: &Relations, relation: &Relation, key: &Key) -> Result<String> {
    let (columns, label) = match key.kind {
        KeyKind::PrimaryKey => (&[][..], "pkey"),
        KeyKind::UniqueConstraint => (&key.columns[..], "key"),
        KeyKind::UniqueIndex | KeyKind::Index => (&key.columns[..], "idx"),
    };
    let is_taken = |name: &str| Ok(relation.has_constraint(name) || relations.is_taken(name)?);
    choose_name(relation.name(), columns.iter().map(|column| &*column.text), label, is_taken)
}

pub fn set_not_null(relations: &Relations, relation: &Relation, positions: &[usize]) -> Result<()> {
    if positions.iter().all(|&at| relation.columns[at].not_null) {
        return Ok(());
    }
    each_row(relations, relation, |row| {
        let Some(&at) = positions.iter().find(|&&at| row.field(at).is_none()) else {
            return Ok(());
        };
        let (column, table) = (&relation.columns[at].name, relation.name());
        let message = format!("column \"{column}\" of relation \"{table}\" contains null values");
        Err(Error::new(SqlState::NOT_NULL_VIOLATION, message))
    })?;
    relations.redefine(relation.table.id, |definition| {
        positions.iter().for_each(|&at| definition.columns.column_mut(at).not_null = true);
    })
}

fn add_check(
    session: &Session,
    relation: &Rc<Relation>,
    name: &Option<String>,
    condition: &WrittenExpr,
) -> Result<()> {
    let mut check = bind::check(session, relation, condition)?;
    let named_after = if check.columns.len() == 1 { &check.columns[..] } else { &[] };
    check.name = constraint_name(relation, name, named_after, "check")?;
    session.relations.redefine(relation.table.id, |definition| {
        definition.checks.push(check);
        definition.checks.sort_by(|a, b| a.name.cmp(&b.name));
    })?;
    let relation = session.relations.reopen(relation.table.id)?;
    let bound = bind::target(session, relation.clone(), (0..relation.columns.len()).collect())?;
    let mut executor = Executor::for_target(session, &bound);
    each_row(&session.relations, &relation, |row| {
        let Some(failed) = executor.failed_check(&bound.target.checks, row.fields())? else {
            return Ok(());
        };
        let (name, table) = (&relation.checks[failed].name, relation.name());
        let message =
            format!("check constraint \"{name}\" of relation \"{table}\" is violated by some row");
        Err(Error::new(SqlState::CHECK_VIOLATION, message))
    })
}

fn add_foreign_key(session: &Session, child: &Relation, spec: &ForeignKeySpec) -> Result<()> {
    let relations = &session.relations;
    let parent = relations.open_table(&spec.parent, Use::Redefine)?;
    let columns = positions(child, &spec.columns)?;
    let (index, parent_columns) = referenced_key(&parent, &spec.parent_columns)?;
    if columns.len() != parent_columns.len() {
        let message = "number of referencing and referenced columns for foreign key disagree";
        return Err(Error::new(SqlState::INVALID_FOREIGN_KEY, message));
    }
    let key = ForeignKey {
        name: constraint_name(child, &spec.name, &columns, "fkey")?,
        columns,
        parent: parent.table.id,
        parent_columns,
        parent_index: index.id,
        match_full: spec.match_full,
        on_delete: spec.on_delete,
        on_update: spec.on_update,
    };
    // Both tables are locked against all other use, so no parent row needs a lock.
    let reference = Reference::new(session, child, &key, &parent)?;
    let (snapshot, mut last_found) = (session.storage.transaction().current_snapshot(), None);
    each_row(relations, child, |row| {
        let values = reference.child_values(row)?;
        if last_found.as_ref() != Some(&values) {
            reference.validate(&values, &snapshot)?;
            last_found = Some(values);
        }
        Ok(())
    })?;
    let referenced_by = relations.linked(&parent.referenced_by, child.table.id)?;
    relations.redefine(parent.table.id, |definition| definition.referenced_by = referenced_by)?;
    relations.redefine(child.table.id, |definition| definition.foreign_keys.push(key))
}

fn constraint_name(
    relation: &Relation,
    given: &Option<String>,
    columns: &[usize],
    label: &str,
) -> Result<String> {
    let columns = columns.iter().map(|&at| &*relation.columns[at].name);
    let choose =
        || choose_name(relation.name(), columns, label, |name| Ok(relation.has_constraint(name)));
    given.clone().map_or_else(choose, Ok)
}

fn positions(relation: &Relation, names: &[Ident]) -> Result<Vec<usize>> {
    if names.len() > MAX_KEY_COLUMNS {
        let message = format!("cannot use more than {MAX_KEY_COLUMNS} columns in an index");
        return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
    }
    names.iter().map(|name| relation.column(name)).collect()
}

fn key_columns(relation: &Relation, key: &Key) -> Result<Vec<usize>> {
    let positions = positions(relation, &key.columns)?;
    let repeated = (0..positions.len()).find(|&at| positions[..at].contains(&positions[at]));
    if let (Some(at), KeyKind::PrimaryKey | KeyKind::UniqueConstraint) = (repeated, key.kind) {
        let name = &key.columns[at];
        let message = format!("column \"{}\" appears twice in a key", name.text);
        return Err(name.at.error(SqlState::DUPLICATE_COLUMN, message));
    }
    Ok(positions)
}

/// The unique index on the columns named, or the primary key if none is, and those columns.
fn referenced_key<'p>(parent: &'p Relation, names: &[Ident]) -> Result<(&'p Index, Vec<usize>)> {
    let (mut indexes, table) = (parent.table.indexes.iter(), parent.name());
    if names.is_empty() {
        let index = indexes.find(|index| index.primary).ok_or_else(|| {
            let message = format!("there is no primary key for referenced table \"{table}\"");
            Error::new(SqlState::UNDEFINED_OBJECT, message)
        })?;
        return Ok((index, index.columns.iter().map(|key| key.column.into()).collect()));
    }
    let columns = positions(parent, names)?;
    let has_repeats = (0..columns.len()).any(|at| columns[..at].contains(&columns[at]));
    let index =
        parent.unique_indexes_on(&columns).next().filter(|_| !has_repeats).ok_or_else(|| {
            let message = format!(
                "there is no unique constraint matching given keys for referenced table \"{table}\""
            );
            Error::new(SqlState::INVALID_FOREIGN_KEY, message)
        })?;
    Ok((index, columns))
}
