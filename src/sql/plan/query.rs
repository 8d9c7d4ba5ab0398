//! A bound query: what the binder hands to the planner. It says which rows are wanted, but not
//! how to find them.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Expr, Op, Register, SortKey};
use crate::sql::functions::AggregateFunction;
use crate::sql::interface::{ServerFunction, ServerView};
use crate::sql::pg_catalog::CatalogTable;
use crate::sql::relation::{Columns, Relation};
use crate::sql::types::Type;

#[derive(Clone)]
pub struct Query {
    /// In the order written. Never empty.
    pub from: Vec<Rc<FromItem>>,
    /// The terms that WHERE and the ON of inner joins connect with AND.
    pub quals: Vec<Expr>,
    /// A function in the select list that returns a set. It multiplies the rows that pass the quals.
    pub series: Option<Rc<FromItem>>,
    pub grouping: Option<Grouping>,
    /// The terms that HAVING connects with AND.
    pub having: Vec<Expr>,
    /// The result's columns, then those that only ORDER BY needs.
    pub outputs: Vec<Expr>,
    /// The number of the result's columns.
    pub width: usize,
    pub distinct: bool,
    pub order_by: Vec<OrderBy>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    pub for_update: bool,
    /// Whether it reads a column of an enclosing query, and so runs once for each row of that.
    pub correlated: bool,
}

#[derive(Clone, Copy)]
pub struct OrderBy {
    pub output: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

pub struct FromItem {
    pub source: Source,
    pub alias: Option<String>,
    pub columns: Columns,
    /// The register of the first column. The others follow it.
    pub first_register: Register,
    /// The columns that the statement uses, in the table's order. No other is decoded.
    pub fetches: Vec<Fetch>,
    /// Present if the right side of a LEFT JOIN begins with this item.
    pub left_join: Option<LeftJoin>,
    /// Whether it is anywhere on such a right side, so that any of its columns may be NULL.
    pub is_nullable: bool,
    /// Whether the statement updates, deletes or locks its rows.
    pub is_target: bool,
}

pub struct LeftJoin {
    /// The terms of its ON, and those of the inner joins within its right side.
    pub quals: Vec<Expr>,
    /// How many items its right side has. Only a join in parentheses has more than one.
    pub items: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fetch {
    pub column: usize,
    pub register: Register,
    pub ty: Type,
}

pub enum Source {
    /// The one empty row of a SELECT without FROM.
    Nothing,
    Table(Rc<Relation>),
    /// One row, with the sequence's position.
    Sequence(Rc<Relation>),
    Catalog {
        table: &'static CatalogTable,
        memo: usize,
    },
    View {
        view: Rc<ServerView>,
        memo: usize,
    },
    /// `generate_series`, with its start, stop and step. A second column numbers the rows.
    Series(Vec<Expr>),
    /// The elements of an array. A second column numbers them.
    Unnest(Box<Expr>),
    /// The rows of VALUES, end to end.
    Values(Vec<Expr>),
    Function(Rc<ServerFunction>, Vec<Expr>),
    /// A function with one value.
    Value(Box<Expr>),
    Derived(DerivedTable),
}

/// A subquery in FROM, or the arms of a UNION ALL.
pub struct DerivedTable {
    pub arms: Vec<Query>,
    /// The registers of enclosing queries that they read.
    pub outer_registers: Vec<Expr>,
    is_volatile: bool,
}

impl DerivedTable {
    pub fn new(arms: Vec<Query>, outer_registers: Vec<Expr>) -> Self {
        Self { is_volatile: arms.iter().any(Query::is_volatile), arms, outer_registers }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grouping {
    /// Each key, and the register in which outputs find it.
    pub keys: Vec<(Expr, Register)>,
    pub aggregates: Vec<AggregateCall>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AggregateCall {
    pub name: String,
    pub aggregate: AggregateFunction,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub register: Register,
}

impl Query {
    /// Drops a GROUP BY if there is a group exactly when there is a row, so that EXISTS can be a join.
    pub fn ungroup_for_exists(&mut self) {
        let has_keys = self.grouping.as_ref().is_some_and(|grouping| !grouping.keys.is_empty());
        if has_keys && self.having.is_empty() && self.offset.is_none() && self.series.is_none() {
            (self.outputs, self.width) = (vec![Expr::constant(true.into(), Type::Bool)], 1);
            (self.grouping, self.distinct, self.order_by) = (None, false, Vec::new());
        }
    }

    /// Whether two runs over the same outer row may differ, or have an effect.
    pub fn is_volatile(&self) -> bool {
        let mut items = self.from.iter().chain(&self.series);
        let grouped = self.grouping.iter().flat_map(Grouping::inputs).chain(&self.having);
        let counts = self.limit.iter().chain(&self.offset);
        let mut exprs = self.quals.iter().chain(&self.outputs).chain(grouped).chain(counts);
        exprs.any(Expr::is_volatile) || items.any(|item| item.is_volatile())
    }

    /// Replaces an output with a conversion of it. ORDER BY and DISTINCT go on seeing the original.
    pub fn convert_output(&mut self, position: usize, converted: Expr) {
        let is_cast = matches!(converted.op, Op::Cast(_));
        let original = std::mem::replace(&mut self.outputs[position], converted);
        if is_cast && (self.distinct || !self.order_by.is_empty()) {
            let keys = self.order_by.iter_mut().filter(|by| by.output == position);
            keys.for_each(|by| by.output = self.outputs.len());
            self.outputs.push(original);
        }
    }
}

impl OrderBy {
    pub fn to_key(self, outputs: &[Expr]) -> SortKey {
        let Self { output, descending, nulls_first } = self;
        SortKey { expr: outputs[output].clone(), descending, nulls_first }
    }
}

impl FromItem {
    pub fn new(source: Source, columns: Columns, first_register: Register) -> Self {
        let (alias, fetches, left_join, is_nullable, is_target) = Default::default();
        Self { source, alias, columns, first_register, fetches, left_join, is_nullable, is_target }
    }

    pub fn relation(&self) -> Option<&Rc<Relation>> {
        if let Source::Table(relation) = &self.source { Some(relation) } else { None }
    }

    pub fn derived(&self) -> Option<&DerivedTable> {
        if let Source::Derived(derived) = &self.source { Some(derived) } else { None }
    }

    /// Whether two scans may differ, or have an effect.
    pub fn is_volatile(&self) -> bool {
        matches!(
            self.source,
            Source::Function(..) | Source::Derived(DerivedTable { is_volatile: true, .. })
        ) || self.exprs().any(Expr::is_volatile)
    }

    pub fn register_of(&self, column: usize) -> Register {
        Register(self.first_register.0 + column)
    }

    pub fn column_in(&self, register: Register) -> Option<usize> {
        register.0.checked_sub(self.first_register.0).filter(|&column| column < self.columns.len())
    }

    pub fn fills(&self, register: Register) -> bool {
        self.column_in(register).is_some()
    }

    /// Has scans of this item decode a column, and returns the expression that reads it.
    pub fn fetch(&mut self, column: usize) -> Expr {
        let (register, ty) = (self.register_of(column), self.columns[column].ty);
        if let Err(position) = self.fetches.binary_search_by_key(&column, |fetch| fetch.column) {
            self.fetches.insert(position, Fetch { column, register, ty });
        }
        Expr::register(register, ty)
    }

    /// What its rows depend on. A function's arguments may read the items that are written before it.
    pub fn arguments(&self) -> &[Expr] {
        match &self.source {
            Source::Series(args) | Source::Function(_, args) | Source::Values(args) => args,
            Source::Value(arg) | Source::Unnest(arg) => std::slice::from_ref(arg),
            Source::Derived(derived) => &derived.outer_registers,
            _ => &[],
        }
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments().iter().chain(self.left_join.iter().flat_map(|join| &join.quals))
    }
}

impl Grouping {
    /// What is evaluated for each row.
    pub fn inputs(&self) -> impl Iterator<Item = &Expr> {
        let args = self.aggregates.iter().flat_map(|call| &call.args);
        self.keys.iter().map(|key| &key.0).chain(args)
    }
}
