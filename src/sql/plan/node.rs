//! The nodes of a plan tree. A node yields a row by filling registers, where the nodes above read it.

use std::rc::Rc;

use super::{Comparison, Expr, FromItem, Grouping, Register};

/// Cheap to clone: candidate plans share their subtrees, and so does a running statement.
#[derive(Clone)]
pub enum Node {
    Scan(Rc<Scan>),
    NestedLoop(Rc<NestedLoop>),
    HashJoin(Rc<HashJoin>),
    Append(Rc<Append>),
    Filter(Rc<Filter>),
    /// Its quals read nothing of the input, so they are tested once, before the input starts.
    OneTimeFilter(Rc<Filter>),
    Project(Rc<Project>),
    Aggregate(Rc<Aggregate>),
    /// Keeps the first row of each key. Input that is sorted by the leading keys stays sorted.
    Distinct(Rc<Sort>),
    Sort(Rc<Sort>),
    LockRows(Rc<LockRows>),
    Limit(Rc<Limit>),
}

pub struct Scan {
    pub item: Rc<FromItem>,
    pub access: ScanMethod,
    /// This includes whatever an index has tested already, so the index may find a superset.
    pub filter: Vec<Expr>,
}

pub enum ScanMethod {
    Sequential,
    Index(IndexScan),
    /// One index scan for each arm of the OR that is `filter[qual]`. An arm that does not read the
    /// table, such as `$1 IS NULL`, has none: if it holds, the whole table is read.
    IndexUnion {
        qual: usize,
        arms: Vec<Option<IndexScan>>,
    },
}

#[derive(Default)]
pub struct IndexScan {
    /// A position among the table's indexes.
    pub index: usize,
    /// The values of the index's leading columns.
    pub prefix: Vec<KeyValues>,
    /// Bounds on the column after them. The tightest are picked once their values are known.
    pub bounds: Vec<(Comparison, Expr)>,
    /// Whether to leave out the NULLs of that column, as any bound does too.
    pub not_null: bool,
    /// Whether to read only those NULLs. They come last, so the scan goes backward until they end.
    pub only_null: bool,
    pub backward: bool,
}

pub enum KeyValues {
    One(Expr),
    AnyOf(Vec<Expr>),
    /// The elements of an array.
    Elements(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    /// An outer row without a match is joined to NULLs.
    Left,
    /// Each outer row that has a match, once.
    Semi,
    /// Each outer row that has no match.
    Anti,
}

/// Runs `inner` anew for each outer row. The join's quals are inside it, reading the outer registers.
pub struct NestedLoop {
    pub kind: JoinKind,
    pub outer: Node,
    pub inner: Node,
    pub inner_row: RowRegisters,
}

/// Without keys, every pair of rows is tried: a nested loop over a materialized input.
pub struct HashJoin {
    pub kind: JoinKind,
    pub build: HashInput,
    pub probe: HashInput,
    /// PostgreSQL calls this a right join.
    pub builds_outer: bool,
    /// What a pair with equal keys must satisfy to be a match.
    pub join_filter: Vec<Expr>,
}

pub struct HashInput {
    pub node: Node,
    pub keys: Vec<Expr>,
    pub row: RowRegisters,
}

/// What a node must save in order to yield a row later.
#[derive(Default)]
pub struct RowRegisters {
    pub registers: Vec<Register>,
    /// Whether the stored row that the statement will update, delete or lock goes with them.
    pub has_target: bool,
}

/// The rows of each input in turn. All the inputs fill the same registers.
pub struct Append {
    pub inputs: Vec<Node>,
}

pub struct Filter {
    pub input: Node,
    pub quals: Vec<Expr>,
}

pub struct Project {
    pub input: Node,
    pub projection: Projection,
}

/// Expressions, each with the register that takes its value.
pub type Projection = Vec<(Expr, Register)>;

pub struct Aggregate {
    pub input: Node,
    pub grouping: Grouping,
    /// Whether each group's rows come together, so that it can be yielded as soon as they end.
    pub is_sorted: bool,
}

pub struct Sort {
    pub input: Node,
    pub keys: Vec<SortKey>,
    /// How many of the leading keys the input is sorted by already.
    pub presorted: usize,
    pub row: RowRegisters,
}

#[derive(Clone)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

pub struct LockRows {
    pub input: Node,
    /// The target, and all the quals that a newer version of one of its rows must pass.
    pub recheck: Rc<Scan>,
    /// What was computed below this node, and must be computed again from a newer version.
    pub projection: Projection,
}

pub struct Limit {
    pub input: Node,
    pub count: Option<Expr>,
    pub offset: Option<Expr>,
}

impl SortKey {
    pub fn ascending(expr: Expr) -> Self {
        Self { expr, descending: false, nulls_first: false }
    }
}

impl Node {
    pub fn scan(item: &Rc<FromItem>, access: ScanMethod, filter: Vec<Expr>) -> Self {
        Self::Scan(Rc::new(Scan { item: item.clone(), access, filter }))
    }

    pub fn filtered(self, quals: Vec<Expr>) -> Self {
        if quals.is_empty() { self } else { Self::Filter(Rc::new(Filter { input: self, quals })) }
    }

    /// Tells this node from the others of its plan.
    pub fn id(&self) -> *const () {
        match self {
            Self::Scan(node) => Rc::as_ptr(node).cast(),
            Self::NestedLoop(node) => Rc::as_ptr(node).cast(),
            Self::HashJoin(node) => Rc::as_ptr(node).cast(),
            Self::Append(node) => Rc::as_ptr(node).cast(),
            Self::Filter(node) | Self::OneTimeFilter(node) => Rc::as_ptr(node).cast(),
            Self::Project(node) => Rc::as_ptr(node).cast(),
            Self::Aggregate(node) => Rc::as_ptr(node).cast(),
            Self::Distinct(node) | Self::Sort(node) => Rc::as_ptr(node).cast(),
            Self::LockRows(node) => Rc::as_ptr(node).cast(),
            Self::Limit(node) => Rc::as_ptr(node).cast(),
        }
    }

    pub fn inputs(&self) -> Vec<&Node> {
        match self {
            Self::Scan(_) => Vec::new(),
            Self::NestedLoop(join) => vec![&join.outer, &join.inner],
            Self::HashJoin(join) => vec![&join.probe.node, &join.build.node],
            Self::Append(append) => append.inputs.iter().collect(),
            Self::Filter(node) | Self::OneTimeFilter(node) => vec![&node.input],
            Self::Project(node) => vec![&node.input],
            Self::Aggregate(node) => vec![&node.input],
            Self::Distinct(node) | Self::Sort(node) => vec![&node.input],
            Self::LockRows(node) => vec![&node.input],
            Self::Limit(node) => vec![&node.input],
        }
    }
}

impl RowRegisters {
    /// The fetched columns of `items`.
    pub fn of_items<'a>(items: impl IntoIterator<Item = &'a Rc<FromItem>>) -> Self {
        let mut row = Self::default();
        for item in items {
            row.registers.extend(item.fetches.iter().map(|fetch| fetch.register));
            row.has_target |= item.is_target;
        }
        row
    }
}
