//! A bound query: what the binder hands to the planner. It says which rows are wanted, but not
//! how to find them.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Expr, Select, Slot, SortKey};
use crate::sql::functions::AggregateFunction;
use crate::sql::host::{HostFunction, HostView};
use crate::sql::pg_catalog::CatalogTable;
use crate::sql::relation::{ColumnDef, Relation};
use crate::sql::types::Type;

#[derive(Clone)]
pub struct Query {
    /// In the order written. Never empty.
    pub from: Vec<Rc<FromItem>>,
    /// The terms that WHERE and the ON of inner joins connect with AND.
    pub quals: Vec<Expr>,
    /// A `generate_series` in the select list. It multiplies the rows that pass the quals.
    pub series: Option<Rc<FromItem>>,
    pub grouping: Option<Grouping>,
    pub having: Option<Expr>,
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
    pub columns: Rc<[ColumnDef]>,
    /// The slot of the first column. The others follow it.
    pub first_slot: Slot,
    /// The columns that the statement uses, in the table's order. No other is decoded.
    pub fetches: Vec<Fetch>,
    /// The terms of its ON, if it is the right side of a LEFT JOIN.
    pub left_join_quals: Option<Vec<Expr>>,
    /// Whether the statement updates, deletes or locks its rows.
    pub is_target: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fetch {
    pub column: usize,
    pub slot: Slot,
    pub ty: Type,
}

pub enum Source {
    /// The one empty row of a SELECT without FROM.
    Nothing,
    Table(Rc<Relation>),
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
    /// A query that is planned on its own, with an estimate of its rows.
    Subquery {
        select: Select,
        rows: f64,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grouping {
    /// Each key, and the slot in which outputs find it.
    pub keys: Vec<(Expr, Slot)>,
    pub aggregates: Vec<AggregateCall>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AggregateCall {
    pub name: String,
    pub aggregate: AggregateFunction,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub slot: Slot,
}

impl Query {
    /// Whether two runs over the same outer row may differ, or have an effect.
    pub fn is_volatile(&self) -> bool {
        let mut items = self.from.iter().chain(&self.series);
        let grouped = self.grouping.iter().flat_map(Grouping::inputs).chain(&self.having);
        let counts = self.limit.iter().chain(&self.offset);
        let mut exprs = self.quals.iter().chain(&self.outputs).chain(grouped).chain(counts);
        exprs.any(Expr::is_volatile)
            || items.any(|item| {
                matches!(item.source, Source::Function(..)) || item.exprs().any(Expr::is_volatile)
            })
    }
}

impl OrderBy {
    pub fn to_key(self, outputs: &[Expr]) -> SortKey {
        let Self { output, descending, nulls_first } = self;
        SortKey { expr: outputs[output].clone(), descending, nulls_first }
    }
}

impl FromItem {
    pub fn new(source: Source, columns: Rc<[ColumnDef]>, first_slot: Slot) -> Self {
        let (alias, fetches, left_join_quals, is_target) = Default::default();
        Self { source, alias, columns, first_slot, fetches, left_join_quals, is_target }
    }

    pub fn relation(&self) -> Option<&Rc<Relation>> {
        if let Source::Table(relation) = &self.source { Some(relation) } else { None }
    }

    pub fn slot_of(&self, column: usize) -> Slot {
        Slot(self.first_slot.0 + column)
    }

    pub fn column_in(&self, slot: Slot) -> Option<usize> {
        slot.0.checked_sub(self.first_slot.0).filter(|&column| column < self.columns.len())
    }

    pub fn fills(&self, slot: Slot) -> bool {
        self.column_in(slot).is_some()
    }

    /// Has scans of this item decode a column, and returns the expression that reads it.
    pub fn fetch(&mut self, column: usize) -> Expr {
        let (slot, ty) = (self.slot_of(column), self.columns[column].ty);
        if let Err(position) = self.fetches.binary_search_by_key(&column, |fetch| fetch.column) {
            self.fetches.insert(position, Fetch { column, slot, ty });
        }
        Expr::slot(slot, ty)
    }

    /// The arguments of a function. They may read the items that are written before it.
    pub fn arguments(&self) -> &[Expr] {
        match &self.source {
            Source::Series(args) | Source::Function(_, args) => args,
            Source::Value(call) => std::slice::from_ref(call),
            _ => &[],
        }
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments().iter().chain(self.left_join_quals.iter().flatten())
    }
}

impl Grouping {
    /// What is evaluated for each row.
    pub fn inputs(&self) -> impl Iterator<Item = &Expr> {
        let args = self.aggregates.iter().flat_map(|call| &call.args);
        self.keys.iter().map(|key| &key.0).chain(args)
    }
}
