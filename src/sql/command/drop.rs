//! DROP and TRUNCATE, and what they do about the objects that depend on their targets.

use std::rc::Rc;

use crate::error::{Error, Result, SqlState};
use crate::sql::relation::{ColumnDefault, Commented, ForeignKey, Relation, Relations, Use};
use crate::sql::syntax::ast::{Name, RelationKind};
use crate::sql::types::quote_identifier;
use crate::sql::{Server, Session};
use crate::storage::{Index, TableId};

fn includes(relations: &[Rc<Relation>], id: TableId) -> bool {
    relations.iter().any(|relation| relation.table.id == id)
}

fn add_once(relations: &mut Vec<Rc<Relation>>, relation: Rc<Relation>) {
    if !includes(relations, relation.table.id) {
        relations.push(relation);
    }
}

/// As in `table "T"`.
fn describe(relation: &Relation) -> String {
    format!("{} {}", relation.noun(), quote_identifier(relation.name()))
}

/// Drops tables or sequences.
pub fn drop_relations(
    session: &Session,
    kind: RelationKind,
    names: &[Name],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let relations = &session.relations;
    let is_table = kind == RelationKind::Table;
    let (noun, command) =
        if is_table { ("table", "DROP TABLE") } else { ("sequence", "DROP SEQUENCE") };
    let mut doomed = Vec::new();
    for name in names {
        let Some(relation) = relations.find(name, Use::Redefine)? else {
            let message = format!("{noun} \"{}\" does not exist", name.name);
            session
                .server
                .skip_or_fail(if_exists, Error::new(SqlState::UNDEFINED_TABLE, message))?;
            continue;
        };
        relation.require_kind(kind)?;
        relations
            .owned_sequences(&relation)?
            .into_iter()
            .for_each(|owned| add_once(&mut doomed, owned));
        add_once(&mut doomed, relation);
    }
    for relation in &doomed {
        session.block.require_unread(relation, command)?;
        let is_spared = |id| !includes(&doomed, id);
        let is_dependent = |child, _: &ForeignKey| is_spared(child);
        drop_references_to(relations, relation, &describe(relation), is_dependent, cascade)?;
        let users = relation.sequence.iter().flat_map(|sequence| &sequence.used_by);
        for &user in users.filter(|&&user| is_spared(user)) {
            drop_defaults_that_use(relations, relation, user, cascade)?;
        }
        for key in relation.foreign_keys.iter().filter(|key| is_spared(key.parent)) {
            forget_child(relations, key.parent, relation.table.id)?;
        }
    }
    doomed.iter().try_for_each(|relation| session.storage.catalog().drop_table(&relation.table))
}

/// Fails unless `cascade`, and otherwise says that `dependent` goes too.
fn cascade_to(server: &dyn Server, dependent: &str, target: &str, cascade: bool) -> Result<()> {
    if cascade {
        server.inform(format!("drop cascades to {dependent}"));
        return Ok(());
    }
    let message = format!("cannot drop {target} because other objects depend on it");
    Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
        .with_detail(format!("{dependent} depends on {target}"))
        .with_hint("Use DROP ... CASCADE to drop the dependent objects too."))
}

/// `is_dependent` chooses among the foreign keys to `parent`, given each one's table.
fn drop_references_to(
    relations: &Relations,
    parent: &Relation,
    target: &str,
    is_dependent: impl Fn(TableId, &ForeignKey) -> bool,
    cascade: bool,
) -> Result<()> {
    for &id in &parent.referenced_by {
        let Some(child) = relations.lock(id, Use::Read)? else { continue };
        for key in child.foreign_keys_to(parent).filter(|key| is_dependent(id, key)) {
            let dependent = format!("constraint {} on {}", key.name, describe(&child));
            cascade_to(&*relations.server, &dependent, target, cascade)?;
            drop_foreign_key(relations, id, key)?;
        }
    }
    Ok(())
}

fn drop_foreign_key(relations: &Relations, child: TableId, key: &ForeignKey) -> Result<()> {
    relations.redefine(child, |definition| {
        definition.foreign_keys.retain(|other| other.name != key.name);
        definition.set_comment(Commented::Constraint(key.name.clone()), None);
    })?;
    let has_another =
        relations.reopen(child)?.foreign_keys.iter().any(|other| other.parent == key.parent);
    if has_another { Ok(()) } else { forget_child(relations, key.parent, child) }
}

fn forget_child(relations: &Relations, parent: TableId, child: TableId) -> Result<()> {
    relations.redefine(parent, |definition| definition.referenced_by.retain(|&id| id != child))
}

fn drop_defaults_that_use(
    relations: &Relations,
    sequence: &Relation,
    user: TableId,
    cascade: bool,
) -> Result<()> {
    let Some(table) = relations.lock(user, Use::Read)? else { return Ok(()) };
    let target = describe(sequence);
    for (position, column) in table.columns.iter().enumerate() {
        if !column.default.sequences().contains(&sequence.table.id) {
            continue;
        }
        let place = format!("column {} of {}", column.name, describe(&table));
        if let ColumnDefault::Identity { .. } = column.default {
            let message = format!("cannot drop {target} because {place} requires it");
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
        }
        cascade_to(&*relations.server, &format!("default value for {place}"), &target, cascade)?;
        relations.redefine(user, |table| {
            table.columns.column_mut(position).default = ColumnDefault::Null
        })?;
    }
    Ok(())
}

pub fn drop_constraint(
    relations: &Relations,
    relation: &Relation,
    name: &str,
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    if !relation.has_constraint(name) {
        let message =
            format!("constraint \"{name}\" of relation \"{}\" does not exist", relation.name());
        let error = Error::new(SqlState::UNDEFINED_OBJECT, message);
        return relations.server.skip_or_fail(if_exists, error);
    }
    if let Some(key) = relation.foreign_keys.iter().find(|key| key.name == name) {
        return drop_foreign_key(relations, relation.table.id, key);
    }
    if let Some(index) = relation.index_named(name).filter(|index| relation.is_constraint(index)) {
        let target = format!("constraint {name} on {}", describe(relation));
        return remove_index(relations, relation, index, &target, cascade);
    }
    relations.redefine(relation.table.id, |definition| {
        definition.checks.retain(|check| check.name != name);
        definition.set_comment(Commented::Constraint(name.to_owned()), None);
    })
}

/// The table that has the index so named, under an exclusive lock.
pub fn open_table_of_index(relations: &Relations, name: &Name) -> Result<Option<Rc<Relation>>> {
    let Some(table) = relations.table_of_index(&name.name)? else {
        let message = format!("\"{}\" is not an index", name.name);
        let is_other = relations.is_taken(&name.name)?;
        return if is_other {
            Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message))
        } else {
            Ok(None)
        };
    };
    relations.find(&Name { name: table.name.clone(), ..name.clone() }, Use::Redefine)
}

pub fn drop_index(session: &Session, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
    let (relation, name) = (open_table_of_index(&session.relations, name)?, &name.name);
    // It may have gone during the wait for the lock.
    let found =
        relation.as_ref().and_then(|relation| Some((relation, relation.index_named(name)?)));
    let Some((relation, index)) = found else {
        let message = format!("index \"{name}\" does not exist");
        let error = Error::new(SqlState::UNDEFINED_OBJECT, message);
        return session.server.skip_or_fail(if_exists, error);
    };
    if relation.is_constraint(index) {
        let table = describe(relation);
        let message =
            format!("cannot drop index {name} because constraint {name} on {table} requires it");
        return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
            .with_hint(format!("You can drop constraint {name} on {table} instead.")));
    }
    session.block.require_unread(relation, "DROP INDEX")?;
    remove_index(&session.relations, relation, index, &format!("index {name}"), cascade)
}

fn remove_index(
    relations: &Relations,
    relation: &Relation,
    index: &Index,
    target: &str,
    cascade: bool,
) -> Result<()> {
    let uses_index = |_, key: &ForeignKey| key.parent_index == index.id;
    drop_references_to(relations, relation, target, uses_index, cascade)?;
    relations.redefine(relation.table.id, |definition| {
        definition.unique_constraints.retain(|&id| id != index.id);
        definition.set_comment(Commented::Index(index.id), None);
        if relation.is_constraint(index) {
            definition.set_comment(Commented::Constraint(index.name.clone()), None);
        }
    })?;
    relations.storage.catalog().drop_index(&relation.table, index.id).map(drop)
}

pub fn truncate(
    session: &Session,
    names: &[Name],
    restart_identity: bool,
    cascade: bool,
) -> Result<()> {
    let relations = &session.relations;
    let mut tables = Vec::new();
    for name in names {
        add_once(&mut tables, relations.open_table(name, Use::Redefine)?);
    }
    let mut visited = 0;
    while let Some(parent) = tables.get(visited).cloned() {
        visited += 1;
        for &id in &parent.referenced_by {
            if !includes(&tables, id) {
                tables.push(child_to_truncate(relations, &parent, id, cascade)?);
            }
        }
    }
    for table in &tables {
        session.block.require_unread(table, "TRUNCATE")?;
        let sequences =
            if restart_identity { relations.owned_sequences(table)? } else { Vec::new() };
        for emptied in sequences.iter().chain([table]) {
            session.storage.catalog().truncate_table(&emptied.table)?;
        }
    }
    Ok(())
}

fn child_to_truncate(
    relations: &Relations,
    parent: &Relation,
    id: TableId,
    cascade: bool,
) -> Result<Rc<Relation>> {
    let child = relations.reopen(id)?;
    if !cascade {
        let (child, parent) = (child.name(), parent.name());
        let message = "cannot truncate a table referenced in a foreign key constraint";
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
            .with_detail(format!("Table \"{child}\" references \"{parent}\"."))
            .with_hint(format!("Truncate table \"{child}\" too, or use TRUNCATE ... CASCADE.")));
    }
    relations.check_access(&child, Use::Redefine)?;
    let message = format!("truncate cascades to table \"{}\"", child.name());
    relations.server.inform(message);
    Ok(child)
}
