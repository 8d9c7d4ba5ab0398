//! What the executor runs. A plan is immutable, and serves any number of executions.

mod expr;
mod node;
pub mod parallel;
mod query;

use std::rc::Rc;

pub use expr::{BuiltinCall, Comparison, Expr, ListSearch, Op, Register, Subquery, SubqueryUse};
pub use node::{
    Aggregate, Append, Filter, HashInput, HashJoin, IndexScan, JoinKind, KeyValues, Limit,
    LockRows, NestedLoop, Node, Project, Projection, RowRegisters, Scan, ScanMethod, Sort, SortKey,
};
pub use query::{
    AggregateCall, DerivedTable, Fetch, FromItem, Grouping, LeftJoin, OrderBy, Query, Source,
};

use super::relation::{ColumnDef, Relation, Use};
use super::syntax::ast::Collation;
use super::types::{Cast, Type};
use crate::storage::{IndexId, Table};

/// A column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// `None` for that of its type.
    pub collation: Option<Collation>,
}

impl Column {
    /// As a column of a table that the query makes.
    pub fn definition(&self, name: &str) -> ColumnDef {
        ColumnDef { collation: self.collation, ..ColumnDef::plain(name, self.ty) }
    }
}

pub struct Plan {
    pub root: Root,
    pub registers: usize,
    /// The number of subquery results and system views that an execution keeps.
    pub memos: usize,
    /// To be locked, and checked for permission, before each execution.
    pub tables: Vec<(Rc<Relation>, Use)>,
    pub assumed_sizes: Vec<AssumedSize>,
    /// Whether it reads `pg_dump_script`, which takes the snapshot once it has its locks.
    pub defers_snapshot: bool,
}

/// The size that a table had when estimates were made for it.
pub struct AssumedSize {
    pub table: Rc<Table>,
    pub blocks: u32,
}

pub enum Root {
    Select(Select),
    Insert(Insert),
    Change(Change),
}

#[derive(Clone)]
pub struct Select {
    pub root: Node,
    /// The result's columns, over the registers that `root` fills.
    pub outputs: Vec<Expr>,
    pub for_update: bool,
}

/// The table that INSERT or COPY fills.
pub struct InsertTarget {
    pub relation: Rc<Relation>,
    /// The columns for which values are given, in their order.
    pub given: Vec<usize>,
    /// The other columns, if they have a default.
    pub defaults: Vec<(usize, Expr)>,
    pub checks: Checks,
}

/// A target that is bound by itself, with the size of the state that its expressions need.
pub struct BoundTarget {
    pub target: InsertTarget,
    pub registers: usize,
    pub memos: usize,
}

/// A table's CHECK constraints, in the order of its definition.
#[derive(Default)]
pub struct Checks {
    pub fetches: Vec<Fetch>,
    pub conditions: Vec<Expr>,
}

pub struct Insert {
    pub target: InsertTarget,
    pub rows: InsertRows,
    pub on_conflict: Option<OnConflict>,
    pub returning: Option<Returning>,
}

pub struct OnConflict {
    /// The unique indexes whose conflicts it handles.
    pub arbiters: Vec<IndexId>,
    /// `None` for DO NOTHING.
    pub update: Option<DoUpdate>,
}

pub struct DoUpdate {
    /// What it reads of the row that is there, and of the one that was to be inserted.
    pub existing: Vec<Fetch>,
    pub excluded: Vec<Fetch>,
    pub filter: Vec<Expr>,
    pub assignments: Vec<(usize, Expr)>,
}

pub enum InsertRows {
    Values(Vec<Vec<Expr>>),
    /// With the cast from each output to its column.
    Select(Box<Select>, Vec<Cast>),
}

/// UPDATE or DELETE.
pub struct Change {
    /// Yields the rows to change.
    pub input: Node,
    /// The table, and all the quals that a newer version of one of those rows must pass.
    pub recheck: Rc<Scan>,
    /// `None` for DELETE.
    pub assignments: Option<Vec<(usize, Expr)>>,
    pub checks: Checks,
    pub returning: Option<Returning>,
}

pub struct Returning {
    pub fetches: Vec<Fetch>,
    pub outputs: Vec<Expr>,
}

impl Root {
    pub fn command(&self) -> &'static str {
        match self {
            Self::Select(select) if select.for_update => "SELECT FOR UPDATE",
            Self::Select(_) => "SELECT",
            Self::Insert(_) => "INSERT",
            Self::Change(Change { assignments: Some(_), .. }) => "UPDATE",
            Self::Change(_) => "DELETE",
        }
    }
}

impl AssumedSize {
    /// Whether the table has doubled or halved, so that another plan may be better.
    pub fn is_outgrown(&self, blocks: u32) -> bool {
        blocks != self.blocks && blocks.max(self.blocks) / 2 >= blocks.min(self.blocks)
    }
}
