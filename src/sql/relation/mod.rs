//! What SQL knows about a table beyond what storage does, and how tables are opened.

mod columns;
mod definition;
mod names;
mod sql_text;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::rc::Rc;

pub use self::columns::Columns;
pub use self::definition::{
    CheckConstraint, ColumnDef, ColumnDefault, Commented, ForeignKey, RelationDefinition,
    SequenceDefinition,
};
pub use self::names::choose_name;
pub use self::sql_text::quote_literal;
use super::syntax::ast::{self, RelationKind};
use super::types::Type;
use super::{Role, Session, pg_catalog};
use crate::error::{Error, Result, SqlState};
use crate::storage::{Index, Table, TableId, TableLockMode};

/// A table or a sequence.
pub struct Relation {
    pub table: Rc<Table>,
    pub definition: RelationDefinition,
    /// The columns whose changes a foreign key from or to it may care about, in order.
    pub key_columns: Vec<usize>,
}

impl Deref for Relation {
    type Target = RelationDefinition;

    fn deref(&self) -> &RelationDefinition {
        &self.definition
    }
}

/// Why a statement opens a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    Vacuum,
    Index,
    /// ALTER, DROP or TRUNCATE.
    Redefine,
}

impl Use {
    pub fn lock_mode(self) -> TableLockMode {
        match self {
            Self::Read => TableLockMode::Read,
            Self::Write => TableLockMode::Write,
            Self::Vacuum => TableLockMode::Vacuum,
            Self::Index => TableLockMode::Define,
            Self::Redefine => TableLockMode::Exclusive,
        }
    }
}

pub fn resolve_type(name: &ast::TypeName) -> Result<Type> {
    Type::named(name).map_err(|error| name.at.mark(error))
}

impl Relation {
    pub fn decode(table: Rc<Table>) -> Result<Self> {
        let Some(definition) = RelationDefinition::decode(&table.meta) else {
            let message = format!("the definition of table \"{}\" is unreadable", table.name);
            return Err(Error::new(SqlState::DATA_CORRUPTED, message));
        };
        let is_referenced = !definition.referenced_by.is_empty();
        let referenced = table.indexes.iter().filter(|index| is_referenced && index.unique);
        let referenced = referenced.flat_map(|index| &index.columns).map(|key| key.column.into());
        let referencing = definition.foreign_keys.iter().flat_map(|key| &key.columns).copied();
        let mut key_columns: Vec<usize> = referenced.chain(referencing).collect();
        key_columns.sort_unstable();
        key_columns.dedup();
        Ok(Self { table, definition, key_columns })
    }

    pub fn name(&self) -> &str {
        &self.table.name
    }

    fn schema(&self) -> &'static str {
        if self.system { "pg_catalog" } else { "public" }
    }

    pub fn noun(&self) -> &'static str {
        if self.sequence.is_some() { "sequence" } else { "table" }
    }

    pub fn require_table(&self) -> Result<()> {
        if self.sequence.is_none() {
            return Ok(());
        }
        Err(Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is not a table", self.name()))
            .with_detail("It is a sequence."))
    }

    pub fn require_kind(&self, kind: RelationKind) -> Result<()> {
        if kind == RelationKind::Sequence {
            self.as_sequence().map(drop)
        } else {
            self.require_table()
        }
    }

    /// The position of a column that a statement names.
    pub fn column(&self, name: &ast::Ident) -> Result<usize> {
        self.column_named(&name.text).map_err(|error| name.at.mark(error))
    }

    pub fn column_named(&self, name: &str) -> Result<usize> {
        self.columns.named(name).next().ok_or_else(|| {
            let message =
                format!("column \"{name}\" of relation \"{}\" does not exist", self.name());
            Error::new(SqlState::UNDEFINED_COLUMN, message)
        })
    }

    pub fn index_named(&self, name: &str) -> Option<&Index> {
        self.table.indexes.iter().find(|index| index.name == name)
    }

    /// Whether `index` enforces a PRIMARY KEY or UNIQUE constraint, which has its name.
    pub fn is_constraint(&self, index: &Index) -> bool {
        index.primary || self.unique_constraints.contains(&index.id)
    }

    pub fn has_constraint(&self, name: &str) -> bool {
        self.checks.iter().any(|check| check.name == name)
            || self.foreign_keys.iter().any(|key| key.name == name)
            || self.index_named(name).is_some_and(|index| self.is_constraint(index))
    }

    /// The unique indexes on exactly `columns`, in any order.
    pub fn unique_indexes_on(&self, columns: &[usize]) -> impl Iterator<Item = &Index> {
        let set = |columns: &mut dyn Iterator<Item = usize>| columns.collect::<BTreeSet<_>>();
        let wanted = set(&mut columns.iter().copied());
        self.table.indexes.iter().filter(move |index| {
            index.unique && set(&mut index.columns.iter().map(|key| key.column.into())) == wanted
        })
    }

    pub fn foreign_keys_to(&self, parent: &Self) -> impl Iterator<Item = &ForeignKey> {
        self.foreign_keys.iter().filter(|key| key.parent == parent.table.id)
    }
}

fn system_catalog(name: &str) -> Error {
    let message = format!("permission denied: \"{name}\" is a system catalog");
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

fn permission_denied(table: &str) -> Error {
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied for table {table}"))
        .with_hint("Only a table's owner and superusers can use it.")
}

/// Fails unless `role` may read `table`.
pub fn check_access(table: &Table, role: &Role) -> Result<()> {
    let is_owner =
        RelationDefinition::decode(&table.meta).is_some_and(|known| known.owner == role.oid);
    if is_owner || role.superuser { Ok(()) } else { Err(permission_denied(&table.name)) }
}

pub fn is_user_table(table: &Table) -> bool {
    RelationDefinition::decode(&table.meta)
        .is_some_and(|known| !known.system && known.sequence.is_none())
}

impl Session {
    /// Every table and sequence, with no lock taken.
    pub fn relations(&self) -> Result<Vec<Rc<Relation>>> {
        let tables = self.storage().catalog().tables()?.into_iter();
        tables.map(|table| Relation::decode(table).map(Rc::new)).collect()
    }

    /// Locks a table until the transaction ends, if this role may use it.
    pub(super) fn open_relation(&self, name: &ast::Name, purpose: Use) -> Result<Rc<Relation>> {
        self.find_relation(name, purpose)?.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist"))
        })
    }

    pub(super) fn find_relation(
        &self,
        name: &ast::Name,
        purpose: Use,
    ) -> Result<Option<Rc<Relation>>> {
        if name.name.starts_with("pg_")
            && name.may_be_in("pg_catalog")
            && pg_catalog::builtin_oid(self, &name.name).is_some()
        {
            return Err(system_catalog(&name.name));
        }
        // Queueing for a strong lock holds up the table's owner, so a stranger must not get that far.
        if !matches!(purpose, Use::Read | Use::Write)
            && let Some(table) = self.storage().catalog().table_with_name(&name.name)?
            && table.name == name.name
        {
            self.check_access(&Relation::decode(table)?, purpose)?;
        }
        let Some(table) = self.storage().catalog().open_table(&name.name, purpose.lock_mode())?
        else {
            return self.refuse_index(name).map(|()| None);
        };
        let relation = self.decoded(table)?;
        let is_hidden =
            name.schema.is_none() && !relation.system && !self.server().searches_public();
        if is_hidden || !name.may_be_in(relation.schema()) {
            return Ok(None);
        }
        self.check_access(&relation, purpose)?;
        Ok(Some(relation))
    }

    /// Locks a relation until the transaction ends, whoever owns it.
    pub(super) fn lock_relation(&self, id: TableId, purpose: Use) -> Result<Option<Rc<Relation>>> {
        let table = self.storage().catalog().open_table_by_id(id, purpose.lock_mode())?;
        table.map(|table| self.decoded(table)).transpose()
    }

    /// Takes no lock.
    pub(super) fn relation_with_id(&self, id: TableId) -> Result<Option<Rc<Relation>>> {
        let table = self.storage().catalog().table_with_id(id)?.filter(|table| table.id == id);
        table.map(|table| self.decoded(table)).transpose()
    }

    fn refuse_index(&self, name: &ast::Name) -> Result<()> {
        if name.may_be_in("public") && self.table_of_index(&name.name)?.is_some() {
            return Err(Error::new(
                SqlState::WRONG_OBJECT_TYPE,
                format!("\"{}\" is not a table", name.name),
            )
            .with_detail("It is an index."));
        }
        Ok(())
    }

    pub(super) fn table_of_index(&self, index: &str) -> Result<Option<Rc<Table>>> {
        let table = self.storage().catalog().table_with_name(index)?;
        Ok(table.filter(|table| table.indexes.iter().any(|known| known.name == index)))
    }

    /// Decodes a definition once for as long as storage hands out the same one.
    pub(super) fn decoded(&self, table: Rc<Table>) -> Result<Rc<Relation>> {
        const CACHED: usize = 32;
        let mut recent = self.recent_relations.borrow_mut();
        if let Some(known) = recent.iter().find(|known| Rc::ptr_eq(&known.table, &table)) {
            return Ok(known.clone());
        }
        recent.truncate(CACHED - 1);
        recent.push_front(Rc::new(Relation::decode(table)?));
        Ok(recent[0].clone())
    }

    pub(super) fn check_access(&self, relation: &Relation, purpose: Use) -> Result<()> {
        if relation.system && !matches!(purpose, Use::Read | Use::Vacuum) {
            return Err(system_catalog(relation.name()));
        }
        if relation.owner == self.role_oid() || self.caller()?.superuser {
            return Ok(());
        }
        Err(permission_denied(relation.name()))
    }
}
