//! What SQL knows about a table beyond what storage does.

mod columns;
mod definition;
mod names;
mod open;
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
pub use self::open::{Relations, check_access, undefined_relation};
pub use self::sql_text::quote_literal;
use super::syntax::ast::{self, RelationKind};
use super::types::Type;
use crate::error::{Error, Result, SqlState};
use crate::storage::{Index, Table, TableLockMode};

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
        self.sequence
            .as_ref()
            .map_or(Ok(()), |_| Err(not_a_table(self.name(), "It is a sequence.")))
    }

    pub fn as_sequence(&self) -> Result<&SequenceDefinition> {
        self.sequence.as_ref().ok_or_else(|| not_a_sequence(self.name()))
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

    /// `None` if the column at `position` may be NULL.
    pub fn not_null_name(&self, position: usize) -> Option<String> {
        let column = Some(&self.columns[position]).filter(|column| column.not_null)?;
        let usual = || choose_name(self.name(), [&*column.name], "not_null", |_| Ok(false)).ok();
        column.not_null_name.clone().or_else(usual)
    }

    /// The column whose NOT NULL constraint has this name.
    pub fn not_null_named(&self, name: &str) -> Option<usize> {
        (0..self.columns.len()).find(|&at| self.not_null_name(at).as_deref() == Some(name))
    }

    pub fn has_constraint(&self, name: &str) -> bool {
        self.checks.iter().any(|check| check.name == name)
            || self.not_null_named(name).is_some()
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

fn not_a_table(name: &str, detail: &str) -> Error {
    Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{name}\" is not a table"))
        .with_detail(detail)
}

fn not_a_sequence(name: &str) -> Error {
    Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{name}\" is not a sequence"))
}

pub fn is_user_table(table: &Table) -> bool {
    RelationDefinition::decode(&table.meta)
        .is_some_and(|known| !known.system && known.sequence.is_none())
}
