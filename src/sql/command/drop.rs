//! DROP and TRUNCATE, and what they do about the objects that depend on their targets.

use std::rc::Rc;

use crate::error::{Error, Result, SqlState};
use crate::sql::Session;
use crate::sql::relation::{ColumnDefault, Commented, ForeignKey, Relation, Use};
use crate::sql::syntax::ast::{Name, RelationKind};
use crate::sql::types::quote_identifier;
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

impl Session {
    /// Drops tables or sequences.
    pub(super) fn drop_relations(
        &self,
        kind: RelationKind,
        names: &[Name],
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let mut doomed = Vec::new();
        for name in names {
            let Some(relation) = self.find_relation(name, Use::Redefine)? else {
                let noun = if kind == RelationKind::Table { "table" } else { "sequence" };
                let message = format!("{noun} \"{}\" does not exist", name.name);
                self.skip_or_fail(if_exists, Error::new(SqlState::UNDEFINED_TABLE, message))?;
                continue;
            };
            relation.require_kind(kind)?;
            self.owned_sequences(&relation)?
                .into_iter()
                .for_each(|owned| add_once(&mut doomed, owned));
            add_once(&mut doomed, relation);
        }
        for relation in &doomed {
            self.require_unread(
                relation,
                if kind == RelationKind::Table { "DROP TABLE" } else { "DROP SEQUENCE" },
            )?;
            let is_spared = |id| !includes(&doomed, id);
            let is_dependent = |child, _: &ForeignKey| is_spared(child);
            self.drop_references_to(relation, &describe(relation), is_dependent, cascade)?;
            let users = relation.sequence.iter().flat_map(|sequence| &sequence.used_by);
            for &user in users.filter(|&&user| is_spared(user)) {
                self.drop_defaults_that_use(relation, user, cascade)?;
            }
            for key in relation.foreign_keys.iter().filter(|key| is_spared(key.parent)) {
                self.forget_child(key.parent, relation.table.id)?;
            }
        }
        doomed.iter().try_for_each(|relation| self.storage().catalog().drop_table(&relation.table))
    }

    /// Fails unless `cascade`, and otherwise says that `dependent` goes too.
    fn cascade_to(&self, dependent: &str, target: &str, cascade: bool) -> Result<()> {
        if cascade {
            self.notice(SqlState::SUCCESSFUL_COMPLETION, format!("drop cascades to {dependent}"));
            return Ok(());
        }
        let message = format!("cannot drop {target} because other objects depend on it");
        Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
            .with_detail(format!("{dependent} depends on {target}"))
            .with_hint("Use DROP ... CASCADE to drop the dependent objects too."))
    }

    /// `is_dependent` chooses among the foreign keys to `parent`, given each one's table.
    fn drop_references_to(
        &self,
        parent: &Relation,
        target: &str,
        is_dependent: impl Fn(TableId, &ForeignKey) -> bool,
        cascade: bool,
    ) -> Result<()> {
        for &id in &parent.referenced_by {
            let Some(child) = self.lock_relation(id, Use::Read)? else { continue };
            for key in child.foreign_keys_to(parent).filter(|key| is_dependent(id, key)) {
                self.cascade_to(
                    &format!("constraint {} on {}", key.name, describe(&child)),
                    target,
                    cascade,
                )?;
                self.drop_foreign_key(id, key)?;
            }
        }
        Ok(())
    }

    fn drop_foreign_key(&self, child: TableId, key: &ForeignKey) -> Result<()> {
        let changed = self.redefine(child, |definition| {
            definition.foreign_keys.retain(|other| other.name != key.name);
            definition.set_comment(Commented::Constraint(key.name.clone()), None);
        })?;
        let has_another = changed.foreign_keys.iter().any(|other| other.parent == key.parent);
        if has_another { Ok(()) } else { self.forget_child(key.parent, child) }
    }

    fn forget_child(&self, parent: TableId, child: TableId) -> Result<()> {
        self.redefine(parent, |definition| definition.referenced_by.retain(|&id| id != child))
            .map(drop)
    }

    fn drop_defaults_that_use(
        &self,
        sequence: &Relation,
        user: TableId,
        cascade: bool,
    ) -> Result<()> {
        let Some(table) = self.lock_relation(user, Use::Read)? else { return Ok(()) };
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
            self.cascade_to(&format!("default value for {place}"), &target, cascade)?;
            self.redefine(user, |table| {
                table.columns.column_mut(position).default = ColumnDefault::Null
            })?;
        }
        Ok(())
    }

    pub(super) fn drop_constraint(
        &self,
        relation: &Relation,
        name: &str,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        if !relation.has_constraint(name) {
            let message =
                format!("constraint \"{name}\" of relation \"{}\" does not exist", relation.name());
            return self.skip_or_fail(if_exists, Error::new(SqlState::UNDEFINED_OBJECT, message));
        }
        if let Some(key) = relation.foreign_keys.iter().find(|key| key.name == name) {
            return self.drop_foreign_key(relation.table.id, key);
        }
        if let Some(index) =
            relation.index_named(name).filter(|index| relation.is_constraint(index))
        {
            let target = format!("constraint {name} on {}", describe(relation));
            return self.remove_index(relation, index, &target, cascade);
        }
        self.redefine(relation.table.id, |definition| {
            definition.checks.retain(|check| check.name != name);
            definition.set_comment(Commented::Constraint(name.to_owned()), None);
        })
        .map(drop)
    }

    /// The table that has the index so named, under an exclusive lock.
    pub(super) fn open_table_of_index(&self, name: &Name) -> Result<Option<Rc<Relation>>> {
        let Some(table) = self.table_of_index(&name.name)? else {
            let message = format!("\"{}\" is not an index", name.name);
            let is_other = self.is_taken(&name.name)?;
            return if is_other {
                Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message))
            } else {
                Ok(None)
            };
        };
        self.find_relation(&Name { name: table.name.clone(), ..name.clone() }, Use::Redefine)
    }

    pub(super) fn drop_index(&self, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
        let (relation, name) = (self.open_table_of_index(name)?, &name.name);
        // It may have gone during the wait for the lock.
        let found =
            relation.as_ref().and_then(|relation| Some((relation, relation.index_named(name)?)));
        let Some((relation, index)) = found else {
            let message = format!("index \"{name}\" does not exist");
            return self.skip_or_fail(if_exists, Error::new(SqlState::UNDEFINED_OBJECT, message));
        };
        if index.primary {
            let table = describe(relation);
            let message = format!(
                "cannot drop index {name} because constraint {name} on {table} requires it"
            );
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
        }
        self.require_unread(relation, "DROP INDEX")?;
        self.remove_index(relation, index, &format!("index {name}"), cascade)
    }

    fn remove_index(
        &self,
        relation: &Relation,
        index: &Index,
        target: &str,
        cascade: bool,
    ) -> Result<()> {
        self.drop_references_to(relation, target, |_, key| key.parent_index == index.id, cascade)?;
        self.redefine(relation.table.id, |definition| {
            definition.unique_constraints.retain(|&id| id != index.id);
            definition.set_comment(Commented::Index(index.id), None);
            if relation.is_constraint(index) {
                definition.set_comment(Commented::Constraint(index.name.clone()), None);
            }
        })?;
        self.storage().catalog().drop_index(&relation.table, index.id).map(drop)
    }

    pub(super) fn truncate(
        &self,
        names: &[Name],
        restart_identity: bool,
        cascade: bool,
    ) -> Result<()> {
        let mut tables = Vec::new();
        for name in names {
            add_once(&mut tables, self.open_table(name, Use::Redefine)?);
        }
        let mut visited = 0;
        while let Some(parent) = tables.get(visited).cloned() {
            visited += 1;
            for &id in &parent.referenced_by {
                if !includes(&tables, id) {
                    tables.push(self.child_to_truncate(&parent, id, cascade)?);
                }
            }
        }
        for table in &tables {
            self.require_unread(table, "TRUNCATE")?;
            let sequences =
                if restart_identity { self.owned_sequences(table)? } else { Vec::new() };
            for emptied in sequences.iter().chain([table]) {
                self.storage().catalog().truncate_table(&emptied.table)?;
            }
        }
        Ok(())
    }

    fn child_to_truncate(
        &self,
        parent: &Relation,
        id: TableId,
        cascade: bool,
    ) -> Result<Rc<Relation>> {
        let child = self.reopen(id)?;
        if !cascade {
            let (child, parent) = (child.name(), parent.name());
            let message = "cannot truncate a table referenced in a foreign key constraint";
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .with_detail(format!("Table \"{child}\" references \"{parent}\"."))
                .with_hint(format!(
                    "Truncate table \"{child}\" too, or use TRUNCATE ... CASCADE."
                )));
        }
        self.check_access(&child, Use::Redefine)?;
        let message = format!("truncate cascades to table \"{}\"", child.name());
        self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
        Ok(child)
    }
}
