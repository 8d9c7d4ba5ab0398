//! What the executor runs. A plan is immutable, and serves any number of executions.

pub mod access;
pub mod explain;
mod expr;
pub mod parallel;

use std::ops::Bound;
use std::rc::Rc;

pub use expr::{Comparison, Expr, Op, Slot, Subquery, SubqueryUse};
use serde::{Deserialize, Serialize};

use super::functions::Aggregate;
use super::host::{HostFunction, HostView};
use super::pg_catalog::CatalogTable;
use super::relation::{ColumnDef, Relation, Use};
use super::types::{Cast, Type};

/// A column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
}

pub struct Plan {
    pub root: Root,
    pub slots: usize,
    /// The number of subquery results and system views that an execution keeps.
    pub memos: usize,
    /// To be locked, and checked for permission, before each execution.
    pub tables: Vec<(Rc<Relation>, Use)>,
}

pub enum Root {
    Select(Select),
    Insert(Insert),
    Change(Change),
}

pub struct Select {
    /// Nested loops, outermost first. Never empty.
    pub steps: Vec<Step>,
    pub grouping: Option<Grouping>,
    /// The result's columns, then those that only the sort needs.
    pub outputs: Vec<Expr>,
    /// The number of the result's columns.
    pub width: usize,
    pub distinct: bool,
    /// Empty if no order is asked for, or an index supplies it.
    pub sort: Vec<SortKey>,
    pub limit: Option<Box<Expr>>,
    pub offset: Option<Box<Expr>>,
    pub for_update: bool,
}

#[derive(Clone, Copy)]
pub struct SortKey {
    pub output: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

/// One item of FROM. For each row of the steps before it, it puts its own rows into slots.
pub struct Step {
    pub source: Source,
    pub alias: Option<String>,
    pub columns: Rc<[ColumnDef]>,
    /// The columns that the statement uses. No other is decoded.
    pub fetches: Vec<Fetch>,
    /// What a row must satisfy to be joined. This includes whatever an index or a hash table has
    /// tested already: they only have to find a superset.
    pub conditions: Vec<Expr>,
    /// Present for LEFT JOIN: the terms of WHERE to test once NULLs have filled in for no match.
    pub outer: Option<Vec<Expr>>,
    /// If not empty, the source is read once into a hash table.
    pub hash_keys: Vec<HashKey>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fetch {
    pub column: usize,
    pub slot: Slot,
    pub ty: Type,
}

pub struct HashKey {
    /// Over the step's own row.
    pub build: Expr,
    /// Over earlier steps.
    pub probe: Expr,
}

pub enum Source {
    /// The one empty row of a SELECT without FROM.
    Nothing,
    Table(Rc<Relation>, Option<IndexScan>),
    Catalog {
        table: &'static CatalogTable,
        memo: usize,
    },
    View {
        view: Rc<HostView>,
        memo: usize,
    },
    /// `generate_series`, with its start, stop and step.
    Series(Vec<Expr>),
    Function(Rc<HostFunction>, Vec<Expr>),
    /// A function with one value.
    Value(Box<Expr>),
}

pub struct IndexScan {
    /// A position among the table's indexes.
    pub index: usize,
    /// The values of the index's leading columns.
    pub equal: Vec<Expr>,
    /// What is known of the column after them.
    pub next: Option<Box<Restriction>>,
    pub backward: bool,
}

pub enum Restriction {
    Range(Bound<Expr>, Bound<Expr>),
    OneOf(Vec<Expr>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grouping {
    /// Each key, and the slot in which outputs find it.
    pub keys: Vec<(Expr, Slot)>,
    pub aggregates: Vec<AggregateCall>,
    pub having: Option<Expr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AggregateCall {
    pub name: String,
    pub aggregate: Aggregate,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub slot: Slot,
}

/// The table that INSERT or COPY fills.
pub struct Target {
    pub relation: Rc<Relation>,
    /// The columns for which values are given, in their order.
    pub given: Vec<usize>,
    /// The other columns, if they have a default.
    pub defaults: Vec<(usize, Expr)>,
}

pub struct Insert {
    pub target: Target,
    pub rows: InsertRows,
    pub returning: Option<Returning>,
}

pub enum InsertRows {
    Values(Vec<Vec<Expr>>),
    /// With the cast from each output to its column.
    Select(Box<Select>, Vec<Cast>),
}

/// UPDATE or DELETE.
pub struct Change {
    pub scan: Step,
    /// `None` for DELETE.
    pub assignments: Option<Vec<(usize, Expr)>>,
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

impl Step {
    pub fn fills(&self, slot: Slot) -> bool {
        self.column_in(slot).is_some()
    }

    pub fn column_in(&self, slot: Slot) -> Option<usize> {
        self.fetches.iter().find(|fetch| fetch.slot == slot).map(|fetch| fetch.column)
    }
}
