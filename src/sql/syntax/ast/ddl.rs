//! The statements that define tables, indexes and sequences.

use super::{Expr, Ident, Name, Query, TypeName};

#[derive(Debug)]
pub enum Ddl {
    CreateTable {
        name: Name,
        if_not_exists: bool,
        columns: Vec<ColumnSpec>,
        constraints: Vec<Constraint>,
    },
    CreateTableAs(CreateTableAs),
    CreateIndex {
        table: Name,
        if_not_exists: bool,
        key: Key,
    },
    CreateSequence {
        name: Name,
        if_not_exists: bool,
        options: Box<SequenceOptions>,
    },
    AlterTable {
        name: Name,
        if_exists: bool,
        actions: Vec<AlterAction>,
    },
    AlterSequence {
        name: Name,
        if_exists: bool,
        change: SequenceChange,
    },
    /// ALTER SCHEMA public OWNER TO.
    AlterSchemaOwner(NewOwner),
    Drop {
        kind: RelationKind,
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },
    Truncate {
        names: Vec<Name>,
        restart_identity: bool,
        cascade: bool,
    },
    /// No text removes the comment.
    Comment(CommentTarget, Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Table,
    Index,
    Sequence,
}

#[derive(Debug)]
pub struct CreateTableAs {
    pub name: Name,
    pub if_not_exists: bool,
    pub column_names: Vec<Ident>,
    pub query: Query,
    pub with_data: bool,
}

#[derive(Debug)]
pub struct ColumnSpec {
    pub name: Ident,
    pub ty: TypeName,
    /// `Some(false)` for an explicit NULL.
    pub not_null: Option<bool>,
    pub not_null_name: Option<String>,
    pub collation: Option<Collation>,
    pub default: Option<WrittenExpr>,
    pub identity: Option<Identity>,
}

/// Each of these orders text by its bytes. A definition stores the variant's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Collation {
    Default,
    C,
    Posix,
}

impl Collation {
    pub const ALL: [Self; 3] = [Self::Default, Self::C, Self::Posix];

    pub fn name(self) -> &'static str {
        ["default", "C", "POSIX"][self as usize]
    }

    pub fn oid(self) -> u32 {
        [100, 950, 951][self as usize]
    }
}

/// An expression that a definition keeps as text.
#[derive(Debug)]
pub struct WrittenExpr {
    pub expr: Expr,
    pub text: String,
}

#[derive(Debug)]
pub struct Identity {
    /// GENERATED ALWAYS, and not BY DEFAULT.
    pub always: bool,
    pub options: Box<SequenceOptions>,
}

#[derive(Debug)]
pub enum Constraint {
    Key(Key),
    Check { name: Option<String>, condition: WrittenExpr },
    ForeignKey(ForeignKeySpec),
}

/// An index, or the constraint that it enforces.
#[derive(Debug)]
pub struct Key {
    pub name: Option<String>,
    pub kind: KeyKind,
    pub columns: Vec<Ident>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    PrimaryKey,
    UniqueConstraint,
    UniqueIndex,
    Index,
}

#[derive(Debug)]
pub struct ForeignKeySpec {
    pub name: Option<String>,
    pub columns: Vec<Ident>,
    pub parent: Name,
    /// Empty for the primary key.
    pub parent_columns: Vec<Ident>,
    pub match_full: bool,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

/// What becomes of the rows that refer to a key when it is deleted or changed. This is stored, by
/// its position in the list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ReferentialAction {
    #[default]
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Debug)]
pub enum AlterAction {
    AddConstraint(Constraint),
    DropConstraint { name: String, if_exists: bool, cascade: bool },
    Owner(NewOwner),
    Column(Ident, ColumnChange),
}

#[derive(Debug)]
pub enum ColumnChange {
    /// SET DEFAULT or DROP DEFAULT.
    Default(Option<WrittenExpr>),
    /// SET NOT NULL or DROP NOT NULL.
    NotNull(bool),
    AddIdentity(Identity),
}

/// No name means CURRENT_USER.
#[derive(Debug)]
pub struct NewOwner(pub Option<String>);

#[derive(Debug)]
pub enum SequenceChange {
    Options(Box<SequenceOptions>),
    Owner(NewOwner),
}

/// An inner `None` is NO MINVALUE, NO MAXVALUE, a bare RESTART, or OWNED BY NONE.
#[derive(Debug, Default)]
pub struct SequenceOptions {
    /// SEQUENCE NAME, which only an identity column takes.
    pub name: Option<Name>,
    pub ty: Option<TypeName>,
    pub increment: Option<i64>,
    pub min: Option<Option<i64>>,
    pub max: Option<Option<i64>>,
    pub start: Option<i64>,
    pub restart: Option<Option<i64>>,
    pub cache: Option<i64>,
    pub cycle: Option<bool>,
    pub owned_by: Option<Option<(Name, Ident)>>,
}

#[derive(Debug)]
pub enum CommentTarget {
    Relation(RelationKind, Name),
    Column(Name, Ident),
    Constraint(Name, String),
    Extension(String),
    PublicSchema,
}
