//! From a bound query to a plan. `design/planner.md` walks through an example.

mod access;
mod column_test;
mod cost;
mod derived;
mod equivalence;
mod grouping;
mod hashed_exists;
mod implied_bounds;
mod join_graph;
mod join_search;
mod min_max;
mod pull_up;
mod rewrite;
mod selectivity;
mod simplify;
mod statistics;
mod upper;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

pub use statistics::StatisticsCache;

use super::Session;
use super::functions::{Function, Volatility};
use super::plan::{AssumedSize, BuiltinCall, Comparison, Expr, ListSearch, Op, Register};
use super::syntax::ast::OperatorName;
use super::types::{Type, Value};
use crate::storage::TableId;

/// An IN list with more items than this is worth a hash table.
const MAX_LINEAR_LIST: usize = 8;
/// A longer list of constants is hashed too, because sorting it could not be cancelled.
const MAX_SORTED_LIST: usize = 10_000;

/// The state that a statement and all its subqueries share while they are planned.
pub struct Planner<'a> {
    session: &'a Session,
    registers: Cell<usize>,
    memos: Cell<usize>,
    /// How many subqueries have become joins.
    pulled_up: Cell<usize>,
    derived_plans: derived::DerivedPlans,
    tables: RefCell<BTreeMap<TableId, Rc<statistics::TableEstimates>>>,
}

impl<'a> Planner<'a> {
    pub fn new(session: &'a Session) -> Self {
        let (registers, memos, pulled_up, derived_plans, tables) = Default::default();
        Self { session, registers, memos, pulled_up, derived_plans, tables }
    }

    /// Returns the first of `count` registers in a row.
    pub fn new_registers(&self, count: usize) -> Register {
        Register(self.registers.replace(self.registers.get() + count))
    }

    pub fn new_memo(&self) -> usize {
        self.memos.replace(self.memos.get() + 1)
    }

    pub fn register_count(&self) -> usize {
        self.registers.get()
    }

    pub fn memo_count(&self) -> usize {
        self.memos.get()
    }

    /// The sizes of the tables for which an estimate was made.
    pub fn assumed_sizes(&self) -> Vec<AssumedSize> {
        self.tables.borrow().values().map(|table| table.assumed_size()).collect()
    }

    /// A call that is made once in an execution, if its result cannot change.
    pub fn builtin_call(&self, name: OperatorName, function: Function, args: Vec<Expr>) -> Expr {
        let is_fixed = |arg: &Expr| match &arg.op {
            Op::Function(call) if !arg.args.is_empty() => call.memo.is_some(),
            _ => is_fixed(arg),
        };
        // Those without arguments are cheap.
        let is_kept = function.volatility != Volatility::Volatile
            && !args.is_empty()
            && args.iter().all(is_fixed);
        let (ty, memo) = (function.result, is_kept.then(|| self.new_memo()));
        Expr::new(Op::Function(Rc::new(BuiltinCall { name, function, memo })), args, ty)
    }

    /// `args[0] IN (args[1..])`, with the fastest search that the list allows.
    pub fn in_list(&self, mut args: Vec<Expr>) -> Expr {
        let list = &mut args[1..];

        let search = if list.len() <= MAX_SORTED_LIST
            && list.iter().all(|item| item.as_constant().is_some())
        {
            list.sort_by(|a, b| a.as_constant().cmp(&b.as_constant()));
            ListSearch::Binary
        } else if list.len() > MAX_LINEAR_LIST && list.iter().all(is_fixed) {
            ListSearch::Hashed { memo: self.new_memo() }
        } else {
            ListSearch::Linear
        };
        Expr::new(Op::In(search), args, Type::Bool)
    }

    /// `operand how ANY (array)`.
    pub fn any_element(&self, operand: Expr, how: Comparison, array: Expr) -> Expr {
        let items = array.as_constant().and_then(Value::as_array);
        let is_short = items.is_some_and(|items| items.len() <= MAX_LINEAR_LIST);
        let is_hashed = how == Comparison::Equal && is_fixed(&array) && !is_short;
        let memo = is_hashed.then(|| self.new_memo());
        Expr::new(Op::Any { how, memo }, vec![operand, array], Type::Bool)
    }
}

/// Whether `expr` has one value throughout an execution.
fn is_fixed(expr: &Expr) -> bool {
    !expr.reads(|_| true) && !expr.is_volatile()
}
