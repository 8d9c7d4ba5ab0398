//! `pg_constraint`, and the text of a constraint.
//!
//! A constraint is stored without an oid. One that an index enforces takes the index's. Any other
//! has one made of its table's id and its position there, with the top bit set.

use std::rc::Rc;

use super::CatalogTable;
use super::functions::relation_with;
use super::relations::schema_of;
use crate::error::Result;
use crate::sql::relation::{CheckConstraint, ForeignKey, Relation, Relations};
use crate::sql::types::Type::{self, Bool, Char, Int2, Name, Oid};
use crate::sql::types::Value;
use crate::storage::Index;

const DERIVED_OID: u32 = 1 << 31;
const POSITION_BITS: u32 = 11;
const TABLE_BITS: u32 = 31 - POSITION_BITS;

pub(super) const TABLES: &[CatalogTable] = &[catalog_table!(
    pg_constraint,
    |relations| for (table, constraint) in with_constraints(&relations.all()?), {
        oid: Oid => constraint.oid,
        conname: Name => constraint.name(table),
        connamespace: Oid => schema_of(table),
        contype: Char => constraint.type_code(),
        condeferrable: Bool => false,
        condeferred: Bool => false,
        convalidated: Bool => true,
        conrelid: Oid => table.table.id,
        conindid: Oid => match constraint.rule {
            ConstraintRule::Key(index) => index.id,
            ConstraintRule::ForeignKey(key) => key.parent_index,
            _ => 0,
        },
        conparentid: Oid => 0,
        confrelid: Oid => constraint.foreign_key().map_or(0, |key| key.parent),
        conislocal: Bool => true,
        coninhcount: Int2 => 0,
        connoinherit: Bool => matches!(constraint.rule, ConstraintRule::Key(_) | ConstraintRule::ForeignKey(_)),
        conperiod: Bool => false,
        conkey: Type::INT2_ARRAY => column_numbers(&constraint.columns()),
        confkey: Type::INT2_ARRAY => constraint.foreign_key().map(|key| column_numbers(&key.parent_columns)),
    }
)];

pub(super) struct ConstraintEntry<'r> {
    oid: u32,
    rule: ConstraintRule<'r>,
}

#[derive(Clone, Copy)]
enum ConstraintRule<'r> {
    /// PRIMARY KEY or UNIQUE.
    Key(&'r Index),
    Check(&'r CheckConstraint),
    ForeignKey(&'r ForeignKey),
    NotNull(usize),
}

fn constraints_of(table: &Relation) -> impl Iterator<Item = ConstraintEntry<'_>> {
    let keys = table.table.indexes.iter().filter(|index| table.is_constraint(index));
    let keys =
        keys.map(|index| ConstraintEntry { oid: index.id, rule: ConstraintRule::Key(index) });
    let not_null = (0..table.columns.len())
        .filter(|&at| table.sequence.is_none() && table.columns[at].not_null);
    let others = (table.checks.iter().map(ConstraintRule::Check))
        .chain(table.foreign_keys.iter().map(ConstraintRule::ForeignKey))
        .chain(not_null.map(ConstraintRule::NotNull));
    let first_oid = DERIVED_OID | table.table.id << POSITION_BITS;
    keys.chain(others.zip(0..).map(move |(rule, position)| ConstraintEntry {
        oid: first_oid | (position % (1 << POSITION_BITS)),
        rule,
    }))
}

fn with_constraints(
    tables: &[Rc<Relation>],
) -> impl Iterator<Item = (&Relation, ConstraintEntry<'_>)> {
    tables
        .iter()
        .flat_map(|table| constraints_of(table).map(move |constraint| (&**table, constraint)))
}

fn column_numbers(positions: &[usize]) -> Vec<Value> {
    positions.iter().map(|&at| (at as i64 + 1).into()).collect()
}

/// Applies `read` to the constraint with this oid, if there is one.
pub(super) fn with_constraint(
    relations: &Relations,
    oid: u32,
    read: impl Fn(&Relation, &ConstraintEntry) -> Result<Option<String>>,
) -> Result<Option<String>> {
    // A derived oid has only the low bits of the table's id.
    let (first_id, step) = match oid.checked_sub(DERIVED_OID) {
        Some(derived) => (derived >> POSITION_BITS, 1 << TABLE_BITS),
        None => (oid, usize::MAX),
    };
    for id in (first_id..DERIVED_OID).step_by(step) {
        relations.server.check_interrupts()?;
        if let Some(table) = relation_with(relations, id)?
            && let Some(constraint) =
                constraints_of(&table).find(|constraint| constraint.oid == oid)
        {
            return read(&table, &constraint);
        }
    }
    Ok(None)
}

impl ConstraintEntry<'_> {
    pub fn name(&self, table: &Relation) -> String {
        match self.rule {
            ConstraintRule::Key(index) => index.name.clone(),
            ConstraintRule::Check(check) => check.name.clone(),
            ConstraintRule::ForeignKey(key) => key.name.clone(),
            ConstraintRule::NotNull(at) => table.not_null_name(at).unwrap_or_default(),
        }
    }

    fn type_code(&self) -> &'static str {
        match self.rule {
            ConstraintRule::Key(index) if index.primary => "p",
            ConstraintRule::Key(_) => "u",
            ConstraintRule::Check(_) => "c",
            ConstraintRule::ForeignKey(_) => "f",
            ConstraintRule::NotNull(_) => "n",
        }
    }

    fn foreign_key(&self) -> Option<&ForeignKey> {
        if let ConstraintRule::ForeignKey(key) = self.rule { Some(key) } else { None }
    }

    fn columns(&self) -> Vec<usize> {
        match self.rule {
            ConstraintRule::Key(index) => {
                index.columns.iter().map(|key| key.column.into()).collect()
            }
            ConstraintRule::Check(check) => check.columns.clone(),
            ConstraintRule::ForeignKey(key) => key.columns.clone(),
            ConstraintRule::NotNull(at) => vec![at],
        }
    }

    /// As it would follow `ADD CONSTRAINT name`.
    pub fn sql(&self, relations: &Relations, table: &Relation) -> Result<Option<String>> {
        Ok(match self.rule {
            ConstraintRule::Key(index) => table.key_sql(index),
            ConstraintRule::Check(check) => Some(format!("CHECK ({})", check.text)),
            ConstraintRule::ForeignKey(key) => relation_with(relations, key.parent)?
                .map(|parent| table.foreign_key_sql(key, &parent)),
            ConstraintRule::NotNull(at) => Some(format!("NOT NULL {}", table.column_list([at]))),
        })
    }
}
