//! What SQL keeps about a table or a sequence. This is a disk format: `design/schema.md` has the
//! rules for changing it.

use serde::{Deserialize, Serialize};

use super::Columns;
use crate::sql::syntax::ast::{Collation, ReferentialAction};
use crate::sql::types::Type;
use crate::storage::{IndexId, TableId};

/// `sql::upgrade` rewrites version 1 at start.
const VERSION: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelationDefinition {
    /// A role's oid.
    pub owner: u32,
    /// Whether the table is the server's own, which SQL may read but not change.
    pub system: bool,
    pub columns: Columns,
    /// In order of name, which is the order in which they are tested.
    pub checks: Vec<CheckConstraint>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The tables that have a foreign key to this one.
    pub referenced_by: Vec<TableId>,
    /// The indexes that were made by a UNIQUE constraint.
    pub unique_constraints: Vec<IndexId>,
    /// The sequences that its columns own. Some may since have been dropped or disowned.
    pub owned_sequences: Vec<TableId>,
    pub comments: Vec<(Commented, String)>,
    /// Present if it is a sequence.
    pub sequence: Option<SequenceDefinition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDef {
    pub name: String,
    #[serde(with = "by_oid")]
    pub ty: Type,
    pub not_null: bool,
    pub default: ColumnDefault,
    /// `None` for that of its type. This and the next are stored as a [`ColumnExtra`].
    #[serde(skip)]
    pub collation: Option<Collation>,
    /// `None` if its NOT NULL constraint was given no name.
    #[serde(skip)]
    pub not_null_name: Option<String>,
}

/// A column's position, collation and NOT NULL name. One follows the definition for each column that has either.
type ColumnExtra = (usize, Option<Collation>, Option<String>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnDefault {
    Null,
    /// As it was written, with the sequences that it names. A serial column's is a `nextval`.
    Expression {
        text: String,
        sequences: Vec<TableId>,
    },
    Identity {
        sequence: TableId,
        always: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckConstraint {
    pub name: String,
    /// As it was written.
    pub text: String,
    /// Those that it reads.
    pub columns: Vec<usize>,
}

/// Kept by the child: the table whose rows refer to those of the parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<usize>,
    pub parent: TableId,
    pub parent_columns: Vec<usize>,
    /// A unique index on `parent_columns`, in any order.
    pub parent_index: IndexId,
    /// Whether a key with both a NULL and a value is refused.
    pub match_full: bool,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

/// The part of a relation that a comment is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Commented {
    Relation,
    Column(usize),
    Index(IndexId),
    Constraint(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequenceDefinition {
    #[serde(with = "by_oid")]
    pub ty: Type,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub start: i64,
    /// Only shown and dumped: no session takes values ahead.
    pub cache: i64,
    pub cycle: bool,
    /// The table and column with which it is dropped.
    pub owned_by: Option<(TableId, usize)>,
    /// The tables with a default that names it. Some may since have been dropped or changed.
    pub used_by: Vec<TableId>,
}

/// A type is stored as PostgreSQL's oid and modifier, which never change.
mod by_oid {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Type;

    pub fn serialize<S: Serializer>(ty: &Type, serializer: S) -> Result<S::Ok, S::Error> {
        (ty.oid(), ty.typmod()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Type, D::Error> {
        let (oid, typmod) = Deserialize::deserialize(deserializer)?;
        Ok(Type::from_oid(oid).ok_or_else(|| D::Error::custom("unknown type"))?.with_typmod(typmod))
    }
}

impl RelationDefinition {
    pub fn encode(&self) -> Vec<u8> {
        let extra = |(at, c): (_, &ColumnDef)| (at, c.collation, c.not_null_name.clone());
        let extras = self.columns.iter().enumerate().map(extra);
        let mut extras =
            extras.filter(|extra: &ColumnExtra| extra.1.is_some() || extra.2.is_some());
        let meta = postcard::to_extend(self, vec![VERSION]);
        meta.and_then(|meta| extras.try_fold(meta, |meta, extra| postcard::to_extend(&extra, meta)))
            .expect("a vector has room")
    }

    pub fn decode(meta: &[u8]) -> Option<Self> {
        let (mut definition, mut rest) =
            postcard::take_from_bytes::<Self>(meta.strip_prefix(&[VERSION])?).ok()?;
        while !rest.is_empty() {
            let ((at, collation, not_null_name), after) =
                postcard::take_from_bytes::<ColumnExtra>(rest).ok()?;
            definition.columns.get(at)?;
            let column = definition.columns.column_mut(at);
            (column.collation, column.not_null_name, rest) = (collation, not_null_name, after);
        }
        Some(definition)
    }

    pub fn comment(&self, about: &Commented) -> Option<&str> {
        self.comments.iter().find(|comment| comment.0 == *about).map(|comment| &*comment.1)
    }

    pub fn set_comment(&mut self, about: Commented, text: Option<&str>) {
        if self.comment(&about) == text {
            return;
        }
        self.comments.retain(|comment| comment.0 != about);
        self.comments.extend(text.map(|text| (about, text.to_owned())));
    }
}

impl ColumnDef {
    pub fn plain(name: &str, ty: Type) -> Self {
        let (name, default) = (name.to_owned(), ColumnDefault::Null);
        Self { name, ty, not_null: false, default, collation: None, not_null_name: None }
    }
}

impl ColumnDefault {
    pub fn sequences(&self) -> &[TableId] {
        match self {
            Self::Null => &[],
            Self::Expression { sequences, .. } => sequences,
            Self::Identity { sequence, .. } => std::slice::from_ref(sequence),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_of_a_definition_never_change_and_a_cut_one_is_refused() {
        let column = |name, ty, default| ColumnDef { default, ..ColumnDef::plain(name, ty) };
        let expression = ColumnDefault::Expression { text: "é".into(), sequences: vec![3] };
        let mut definition = RelationDefinition {
            owner: 10,
            system: false,
            columns: Columns::from([
                column("a", Type::Int4, ColumnDefault::Identity { sequence: 2, always: true }),
                column("b", Type::Varchar(Some(7)), expression),
            ]),
            checks: vec![CheckConstraint { name: "c".into(), text: "x".into(), columns: vec![1] }],
            foreign_keys: vec![ForeignKey {
                name: "f".into(),
                columns: vec![0],
                parent: 4,
                parent_columns: vec![1],
                parent_index: 5,
                match_full: true,
                on_delete: ReferentialAction::Cascade,
                on_update: ReferentialAction::SetDefault,
            }],
            referenced_by: vec![6],
            unique_constraints: vec![7],
            owned_sequences: vec![2],
            comments: vec![(Commented::Constraint("c".into()), "n".into())],
            sequence: Some(SequenceDefinition {
                owned_by: Some((8, 1)),
                used_by: vec![9],
                ..SequenceDefinition::ascending(Type::Int2)
            }),
        };
        let stored = b"\x02\x0a\0\x02\x01a\x17\x01\0\x02\x02\x01\x01b\x93\x08\x16\0\x01\x02\xc3\xa9\x01\x03\
            \x01\x01c\x01x\x01\x01\x01\x01f\x01\0\x04\x01\x01\x05\x01\x02\x04\x01\x06\x01\x07\x01\x02\
            \x01\x03\x01c\x01n\x01\x15\x01\x02\x02\xfe\xff\x03\x02\x02\0\x01\x08\x01\x01\x09";
        assert_eq!(definition.encode(), stored);
        assert_eq!(RelationDefinition::decode(stored), Some(definition.clone()));
        assert!((0..stored.len()).all(|cut| RelationDefinition::decode(&stored[..cut]).is_none()));

        definition.columns.column_mut(0).not_null_name = Some("n".into());
        definition.columns.column_mut(1).collation = Some(Collation::Posix);
        let stored = [stored, &b"\0\0\x01\x01n\x01\x01\x02\0"[..]].concat();
        assert_eq!(definition.encode(), stored);
        assert_eq!(RelationDefinition::decode(&stored), Some(definition));
    }
}
