//! CREATE TABLE, and the parts of ALTER TABLE that change columns and owners.

use std::collections::HashSet;
use std::rc::Rc;

use super::constraint::{add_constraint, duplicate_constraint, set_not_null};
use super::drop::drop_constraint;
use super::sequence::{add_identity, make_serial, note_sequence_uses};
use crate::error::{Error, Result, SqlState};
use crate::sql::exec::{Executor, Inserter, Rows};
use crate::sql::plan::Root;
use crate::sql::relation::{
    ColumnDef, ColumnDefault, Columns, Commented, Relation, RelationDefinition, Relations,
    resolve_type,
};
use crate::sql::roles::{all_roles, undefined_role};
use crate::sql::syntax::ast::{
    AlterAction, ColumnChange, ColumnSpec, Constraint, CreateTableAs, Key, KeyKind, NewOwner,
};
use crate::sql::types::Type;
use crate::sql::{Session, bind};
use crate::storage::TableId;

const MAX_COLUMNS: usize = 1600;

fn serial_type(spec: &ColumnSpec) -> Option<Type> {
    match spec.ty.name.as_str() {
        _ if !spec.ty.modifiers.is_empty() => None,
        "smallserial" | "serial2" => Some(Type::Int2),
        "serial" | "serial4" => Some(Type::Int4),
        "bigserial" | "serial8" => Some(Type::Int8),
        _ => None,
    }
}

pub fn create_table(
    session: &Session,
    name: &str,
    specs: &[ColumnSpec],
    constraints: &[Constraint],
) -> Result<()> {
    let relations = &session.relations;
    let columns = specs.iter().map(|spec| column_def(session, spec)).collect::<Result<_>>()?;
    let relation = create_with_columns(relations, name, columns)?;
    let id = relation.table.id;
    for (position, spec) in specs.iter().enumerate() {
        if let Some(name) = &spec.not_null_name
            && relation.not_null_named(name) != Some(position)
        {
            return Err(duplicate_constraint(&relation, name));
        }
        note_sequence_uses(relations, id, &relation.columns[position].default)?;
        if let Some(identity) = &spec.identity {
            add_identity(relations, &relation, position, identity)?;
        } else if serial_type(spec).is_some() {
            make_serial(relations, &relation, position)?;
        }
    }
    // PostgreSQL's order, which decides who gets a name, and lets a table refer to its own key.
    let mut constraints: Vec<_> = constraints.iter().collect();
    constraints.sort_by_key(|constraint| match constraint {
        Constraint::Check { .. } => 0,
        Constraint::Key(Key { kind: KeyKind::PrimaryKey, .. }) => 1,
        Constraint::Key(_) => 2,
        Constraint::ForeignKey(_) => 3,
    });
    constraints.into_iter().try_for_each(|one| add_constraint(session, &relations.reopen(id)?, one))
}

fn create_with_columns(
    relations: &Relations,
    name: &str,
    columns: Columns,
) -> Result<Rc<Relation>> {
    if columns.len() > MAX_COLUMNS {
        let message = format!("tables can have at most {MAX_COLUMNS} columns");
        return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
    }
    let mut names = HashSet::new();
    for ColumnDef { name, ty, .. } in &*columns {
        if !names.insert(name) {
            let message = format!("column \"{name}\" specified more than once");
            return Err(Error::new(SqlState::DUPLICATE_COLUMN, message));
        }
        if !ty.is_storable() {
            return Err(Error::unsupported(format_args!("a column of type {ty}")));
        }
    }
    let definition =
        RelationDefinition { owner: relations.role.oid(), columns, ..Default::default() };
    relations.create(name, &definition)
}

/// A serial or identity column gets its default once the table exists.
fn column_def(session: &Session, spec: &ColumnSpec) -> Result<ColumnDef> {
    let (name, serial) = (&spec.name.text, serial_type(spec));
    let mut column = ColumnDef::plain(name, serial.map_or_else(|| resolve_type(&spec.ty), Ok)?);
    let is_generated = serial.is_some() || spec.identity.is_some();
    let is_both = serial.is_some() && spec.identity.is_some();
    if is_both || is_generated && (spec.default.is_some() || spec.not_null == Some(false)) {
        let kind = if spec.identity.is_some() { "identity" } else { "serial" };
        let message = format!("{kind} column \"{name}\" can have neither a default nor NULL");
        return Err(spec.name.at.error(SqlState::SYNTAX_ERROR, message));
    }
    column.not_null = is_generated || spec.not_null == Some(true);
    column.not_null_name.clone_from(&spec.not_null_name);
    column.collation = spec.collation;
    if spec.collation.is_some() {
        column.ty.require_collatable().map_err(|error| spec.ty.at.mark(error))?;
    }
    if let Some(default) = &spec.default {
        column.default = bind::default(session, default, &column)?;
    }
    Ok(column)
}

/// Returns the number of rows, or `None` for WITH NO DATA.
pub fn create_table_as(session: &Session, create: &CreateTableAs) -> Result<Option<u64>> {
    let bound = bind::query(session, &create.query, Vec::new())?;
    let (Root::Select(select), Some(outputs)) = (&bound.plan.root, &bound.columns) else {
        unreachable!("the parser takes only a SELECT")
    };
    if !bound.parameters.is_empty() {
        return Err(Error::unsupported("CREATE TABLE AS with parameters"));
    }
    if create.column_names.len() > outputs.len() {
        return Err(Error::new(SqlState::SYNTAX_ERROR, "too many column names were specified"));
    }
    let columns = outputs.iter().enumerate().map(|(position, output)| {
        let name = create.column_names.get(position).map_or(&output.name, |name| &name.text);
        output.definition(name)
    });
    let relation = create_with_columns(&session.relations, &create.name.name, columns.collect())?;
    if !create.with_data {
        return Ok(None);
    }
    let target = bind::target(session, relation, (0..outputs.len()).collect())?;
    let mut reader = Executor::for_plan(session, &bound.plan, Vec::new())?;
    let mut writer = Executor::for_target(session, &target);
    let (mut rows, mut inserter) =
        (Rows::open(&mut reader, select)?, Inserter::new(&target.target));
    while let Some(values) = rows.next(&mut reader, select)? {
        inserter.fill_row(&mut writer, values)?;
        inserter.insert_row(&mut writer)?;
    }
    inserter.finish(session).map(Some)
}

pub fn alter_table(session: &Session, id: TableId, action: &AlterAction) -> Result<()> {
    let relations = &session.relations;
    let relation = relations.reopen(id)?;
    // `pg_dump` 15 changes a sequence's owner with ALTER TABLE.
    if !matches!(action, AlterAction::Owner(_)) {
        relation.require_table()?;
    }
    match action {
        AlterAction::AddConstraint(constraint) => add_constraint(session, &relation, constraint),
        AlterAction::DropConstraint { name, .. }
            if let Some(position) = relation.not_null_named(name) =>
        {
            alter_column(session, &relation, position, &ColumnChange::NotNull(false))
        }
        AlterAction::DropConstraint { name, if_exists, cascade } => {
            drop_constraint(relations, &relation, name, *if_exists, *cascade)
        }
        AlterAction::Owner(owner) => change_owner(relations, &relation, owner),
        AlterAction::Column(name, change) => {
            alter_column(session, &relation, relation.column(name)?, change)
        }
    }
}

fn alter_column(
    session: &Session,
    relation: &Relation,
    position: usize,
    change: &ColumnChange,
) -> Result<()> {
    let relations = &session.relations;
    let (id, column) = (relation.table.id, &relation.columns[position]);
    let refuse = |code, reason: &str| {
        let message =
            format!("column \"{}\" of relation \"{}\" {reason}", column.name, relation.name());
        Err(Error::new(code, message))
    };
    let is_in_primary_key = relation.table.indexes.iter().any(|index| {
        index.primary && index.columns.iter().any(|key| usize::from(key.column) == position)
    });
    let unready = SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE;
    match (change, &column.default) {
        (ColumnChange::NotNull(true), _) => set_not_null(relations, relation, &[position]),
        (ColumnChange::AddIdentity(_), _) if !column.not_null => {
            refuse(unready, "must be declared NOT NULL before identity can be added")
        }
        (ColumnChange::AddIdentity(identity), ColumnDefault::Null) => {
            add_identity(relations, relation, position, identity)
        }
        (ColumnChange::AddIdentity(_), _) => refuse(unready, "already has a default value"),
        (_, ColumnDefault::Identity { .. }) => {
            refuse(SqlState::SYNTAX_ERROR, "is an identity column")
        }
        (ColumnChange::NotNull(false), _) if is_in_primary_key => {
            refuse(SqlState::INVALID_TABLE_DEFINITION, "is in a primary key")
        }
        (ColumnChange::NotNull(false), _) => relations.redefine(id, |table| {
            if let Some(name) = relation.not_null_name(position) {
                table.set_comment(Commented::Constraint(name), None);
            }
            let column = table.columns.column_mut(position);
            (column.not_null, column.not_null_name) = (false, None);
        }),
        (ColumnChange::Default(written), _) => {
            let default = written.as_ref().map(|written| bind::default(session, written, column));
            let default = default.unwrap_or(Ok(ColumnDefault::Null))?;
            note_sequence_uses(relations, id, &default)?;
            relations.redefine(id, |table| table.columns.column_mut(position).default = default)
        }
    }
}

/// A table's sequences go with it.
pub fn change_owner(relations: &Relations, relation: &Relation, new: &NewOwner) -> Result<()> {
    let owner = new_owner(relations, new)?;
    if owner != relation.owner && relation.sequence.as_ref().is_some_and(|s| s.owned_by.is_some()) {
        return Err(Error::unsupported("changing the owner of a sequence that a column owns")
            .with_hint("Change the owner of its table."));
    }
    let sequences = relations.owned_sequences(relation)?;
    let mut ids = sequences.iter().map(|sequence| sequence.table.id).chain([relation.table.id]);
    ids.try_for_each(|id| relations.redefine(id, |definition| definition.owner = owner))
}

fn new_owner(relations: &Relations, NewOwner(name): &NewOwner) -> Result<u32> {
    let Some(name) = name else { return Ok(relations.role.oid()) };
    let role = all_roles(&relations.storage)?.into_iter().find(|role| role.name == *name);
    let role = role.ok_or_else(|| {
        undefined_role(name).with_hint("Create the role first, or run pg_dump with --no-owner.")
    })?;
    if role.oid != relations.role.oid() {
        relations.role.require_superuser("give an object to another role")?;
    }
    Ok(role.oid)
}

/// `pg_dump` writes this for a schema that was dropped and made again.
pub fn alter_schema_owner(relations: &Relations, owner: &NewOwner) -> Result<()> {
    new_owner(relations, owner)?;
    let message = "schema public keeps its owner, and every role can create tables in it";
    relations.server.inform(message);
    Ok(())
}
