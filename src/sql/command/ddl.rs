//! Chooses the code for each statement that changes a definition, and has what they share.

use std::rc::Rc;

use crate::error::{Error, Result, SqlState};
use crate::sql::Session;
use crate::sql::portal::Tag;
use crate::sql::relation::{Relation, RelationDefinition, Use};
use crate::sql::syntax::ast::{Ddl, Name, RelationKind};
use crate::sql::types::RelationNames;
use crate::storage::TableId;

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

impl Session {
    pub(super) fn define(&self, ddl: &Ddl) -> Result<Tag> {
        let tag = tag_of(ddl);
        self.require_writable(tag)?;
        match ddl {
            Ddl::CreateTable { name, if_not_exists, columns, constraints } => {
                if self.may_create(name, *if_not_exists)? {
                    self.create_table(&name.name, columns, constraints)?;
                }
            }
            Ddl::CreateTableAs(create) => {
                if self.may_create(&create.name, create.if_not_exists)?
                    && let Some(rows) = self.create_table_as(create)?
                {
                    return Ok(Tag::counted("SELECT", rows));
                }
            }
            Ddl::CreateIndex { table, if_not_exists, key } => {
                let relation = self.open_table(table, Use::Index)?;
                if key.name.as_ref().map_or(Ok(true), |name| self.is_free(name, *if_not_exists))? {
                    self.add_key(&relation, key)?;
                }
            }
            Ddl::CreateSequence { name, if_not_exists, options } => {
                if self.may_create(name, *if_not_exists)? {
                    self.create_sequence(&name.name, options)?;
                }
            }
            Ddl::AlterTable { name, if_exists, actions } => {
                if let Some(relation) = self.open_to_alter(name, *if_exists, tag)? {
                    actions
                        .iter()
                        .try_for_each(|action| self.alter_table(relation.table.id, action))?;
                }
            }
            Ddl::AlterSequence { name, if_exists, change } => {
                if let Some(relation) = self.open_to_alter(name, *if_exists, tag)? {
                    self.alter_sequence(&relation, change)?;
                }
            }
            Ddl::AlterSchemaOwner(owner) => self.alter_schema_owner(owner)?,
            Ddl::Drop { kind: RelationKind::Index, names, if_exists, cascade } => {
                names.iter().try_for_each(|name| self.drop_index(name, *if_exists, *cascade))?;
            }
            Ddl::Drop { kind, names, if_exists, cascade } => {
                self.drop_relations(*kind, names, *if_exists, *cascade)?;
            }
            Ddl::Truncate { names, restart_identity, cascade } => {
                self.truncate(names, *restart_identity, *cascade)?;
            }
            Ddl::Comment(target, text) => self.comment(target, text.as_deref())?,
        }
        Ok(Tag::plain(tag))
    }

    /// What IF EXISTS and IF NOT EXISTS do: turn an error into a notice.
    pub(super) fn skip_or_fail(&self, skip: bool, error: Error) -> Result<()> {
        if !skip {
            return Err(error);
        }
        let exists = error.code == SqlState::DUPLICATE_TABLE;
        let code = if exists { error.code } else { SqlState::SUCCESSFUL_COMPLETION };
        self.notice(code, format!("{error}, skipping"));
        Ok(())
    }

    pub(super) fn is_taken(&self, name: &str) -> Result<bool> {
        self.relation_oid(name).map(|oid| oid.is_some())
    }

    /// A name that is taken is an error, unless `if_not_exists`.
    fn is_free(&self, name: &str, if_not_exists: bool) -> Result<bool> {
        if !self.is_taken(name)? {
            return Ok(true);
        }
        let message = format!("relation \"{name}\" already exists");
        self.skip_or_fail(if_not_exists, Error::new(SqlState::DUPLICATE_TABLE, message))
            .map(|()| false)
    }

    pub(super) fn may_create(&self, name: &Name, if_not_exists: bool) -> Result<bool> {
        let message = match name.schema.as_deref() {
            None if !self.server().searches_public() => {
                "no schema has been selected to create in".into()
            }
            None | Some("public") => return self.is_free(&name.name, if_not_exists),
            Some("pg_catalog") => {
                let message = format!("permission denied to create \"{name}\"");
                return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
            }
            Some(schema) => format!("schema \"{schema}\" does not exist"),
        };
        Err(name.at.error(SqlState::INVALID_SCHEMA_NAME, message))
    }

    /// As [`Session::open_relation`], but not a sequence.
    pub(super) fn open_table(&self, name: &Name, purpose: Use) -> Result<Rc<Relation>> {
        let relation = self.open_relation(name, purpose)?;
        relation.require_table().map(|()| relation)
    }

    fn open_to_alter(
        &self,
        name: &Name,
        if_exists: bool,
        command: &str,
    ) -> Result<Option<Rc<Relation>>> {
        match self.open_relation(name, Use::Redefine) {
            Ok(relation) => self.require_unread(&relation, command).map(|()| Some(relation)),
            Err(error) if error.code == SqlState::UNDEFINED_TABLE => {
                self.skip_or_fail(if_exists, error).map(|()| None)
            }
            Err(error) => Err(error),
        }
    }

    /// The present definition of a relation that cannot have been dropped, under an exclusive lock.
    pub(super) fn reopen(&self, id: TableId) -> Result<Rc<Relation>> {
        self.lock_relation(id, Use::Redefine)?.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, format!("relation with OID {id} does not exist"))
        })
    }

    /// Applies `change` to a relation's present definition, and returns the new one.
    pub(super) fn redefine(
        &self,
        id: TableId,
        change: impl FnOnce(&mut RelationDefinition),
    ) -> Result<Rc<Relation>> {
        let relation = self.reopen(id)?;
        let mut definition = relation.definition.clone();
        change(&mut definition);
        if definition == relation.definition {
            return Ok(relation);
        }
        self.decoded(self.storage().catalog().set_table_meta(&relation.table, definition.encode())?)
    }

    /// `ids` without those that have been dropped, and with `new`.
    pub(super) fn linked(&self, ids: &[TableId], new: TableId) -> Result<Vec<TableId>> {
        let mut kept = Vec::with_capacity(ids.len() + 1);
        for &id in ids.iter().filter(|&&id| id != new) {
            kept.extend(self.storage().catalog().table_with_id(id)?.map(|_| id));
        }
        kept.push(new);
        kept.sort_unstable();
        Ok(kept)
    }
}
