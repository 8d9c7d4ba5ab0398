//! Chooses the code for each statement that changes a definition.

use std::rc::Rc;

use super::comment::comment;
use super::constraint::add_key;
use super::drop::{drop_index, drop_relations, truncate};
use super::sequence::{alter_sequence, create_sequence};
use super::table::{alter_schema_owner, alter_table, create_table, create_table_as};
use crate::error::{Result, SqlState};
use crate::sql::Session;
use crate::sql::portal::Tag;
use crate::sql::relation::{Relation, Use};
use crate::sql::syntax::ast::{Ddl, Name, RelationKind};

fn tag_of(ddl: &Ddl) -> &'static str {
    match ddl {
        Ddl::CreateTable { .. } => "CREATE TABLE",
        Ddl::CreateTableAs(_) => "CREATE TABLE AS",
        Ddl::CreateIndex { .. } => "CREATE INDEX",
        Ddl::CreateSequence { .. } => "CREATE SEQUENCE",
        Ddl::AlterTable { .. } => "ALTER TABLE",
        Ddl::AlterSequence { .. } => "ALTER SEQUENCE",
        Ddl::AlterSchemaOwner(_) => "ALTER SCHEMA",
        Ddl::Drop { kind: RelationKind::Table, .. } => "DROP TABLE",
        Ddl::Drop { kind: RelationKind::Index, .. } => "DROP INDEX",
        Ddl::Drop { kind: RelationKind::Sequence, .. } => "DROP SEQUENCE",
        Ddl::Truncate { .. } => "TRUNCATE TABLE",
        Ddl::Comment(..) => "COMMENT",
    }
}

pub fn define(session: &Session, ddl: &Ddl) -> Result<Tag> {
    let relations = &session.relations;
    let tag = tag_of(ddl);
    session.block.require_writable(tag)?;
    match ddl {
        Ddl::CreateTable { name, if_not_exists, columns, constraints } => {
            if relations.may_create(name, *if_not_exists)? {
                create_table(session, &name.name, columns, constraints)?;
            }
        }
        Ddl::CreateTableAs(create) => {
            if relations.may_create(&create.name, create.if_not_exists)?
                && let Some(rows) = create_table_as(session, create)?
            {
                return Ok(Tag::counted("SELECT", rows));
            }
        }
        Ddl::CreateIndex { table, if_not_exists, key } => {
            let relation = relations.open_table(table, Use::Index)?;
            if key.name.as_ref().map_or(Ok(true), |name| relations.is_free(name, *if_not_exists))? {
                add_key(session, &relation, key)?;
            }
        }
        Ddl::CreateSequence { name, if_not_exists, options } => {
            if relations.may_create(name, *if_not_exists)? {
                create_sequence(relations, &name.name, options)?;
            }
        }
        Ddl::AlterTable { name, if_exists, actions } => {
            if let Some(relation) = open_to_alter(session, name, *if_exists, tag)? {
                actions
                    .iter()
                    .try_for_each(|action| alter_table(session, relation.table.id, action))?;
            }
        }
        Ddl::AlterSequence { name, if_exists, change } => {
            if let Some(relation) = open_to_alter(session, name, *if_exists, tag)? {
                alter_sequence(relations, &relation, change)?;
            }
        }
        Ddl::AlterSchemaOwner(owner) => alter_schema_owner(relations, owner)?,
        Ddl::Drop { kind: RelationKind::Index, names, if_exists, cascade } => {
            names.iter().try_for_each(|name| drop_index(session, name, *if_exists, *cascade))?;
        }
        Ddl::Drop { kind, names, if_exists, cascade } => {
            drop_relations(session, *kind, names, *if_exists, *cascade)?;
        }
        Ddl::Truncate { names, restart_identity, cascade } => {
            truncate(session, names, *restart_identity, *cascade)?;
        }
        Ddl::Comment(target, text) => comment(relations, target, text.as_deref())?,
    }
    Ok(Tag::plain(tag))
}

fn open_to_alter(
    session: &Session,
    name: &Name,
    if_exists: bool,
    command: &str,
) -> Result<Option<Rc<Relation>>> {
    match session.relations.open(name, Use::Redefine) {
        Ok(relation) => session.block.require_unread(&relation, command).map(|()| Some(relation)),
        Err(error) if error.code == SqlState::UNDEFINED_TABLE => {
            session.server.skip_or_fail(if_exists, error).map(|()| None)
        }
        Err(error) => Err(error),
    }
}
