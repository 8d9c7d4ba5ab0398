//! Which aggregations parallel workers can share, and the form in which they get expressions.
//!
//! A worker gets the leader's plan, not the statement: planning again could give another meaning to
//! a name or a literal.

use std::cmp::Ordering;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{
    Aggregate, AggregateCall, BuiltinCall, Comparison, Expr, ListSearch, Node, Op, Register,
    ScanMethod,
};
use crate::sql::Session;
use crate::sql::functions::{Function, Volatility, resolve_function, resolve_operator};
use crate::sql::syntax::ast::OperatorName;
use crate::sql::types::{Cast, Type, Value};

/// A worker is worth its start for each 8 MB of the table.
const BLOCKS_PER_WORKER: u32 = 1024;

/// How many workers to ask for, given the table's size and the session's settings at this moment.
pub fn workers_for(session: &Session, Aggregate { input, grouping, .. }: &Aggregate) -> u32 {
    let Node::Scan(scan) = input else { return 0 };
    let (Some(relation), ScanMethod::Sequential) = (scan.item.relation(), &scan.access) else {
        return 0;
    };
    let worthwhile = session.storage.table(&relation.table).blocks() / BLOCKS_PER_WORKER;
    let workers = worthwhile.min(session.server.max_parallel_workers());
    let can_merge = |call: &AggregateCall| !call.distinct && !call.aggregate.depends_on_order();
    let mut inputs = scan.filter.iter().chain(grouping.inputs());
    let possible = workers > 0
        && grouping.aggregates.iter().all(can_merge)
        && !inputs.any(|input| input.any(&|node| PortableOp::of(&node.op).is_none()));
    if possible { workers } else { 0 }
}

/// An [`Op`] that needs nothing of the session, and so gives the same in any process.
#[derive(Serialize, Deserialize)]
enum PortableOp {
    Const(Value),
    Register(Register),
    Parameter(usize),
    Cast(Cast),
    Compare(Comparison),
    IsDistinct,
    Between,
    In(ListSearch),
    Any(Comparison, Option<usize>),
    NullIf(Cast),
    Extreme { greatest: bool },
    Switch(Box<[Cast]>),
    Case,
    Coalesce,
    Array,
    Subscript,
    And,
    Or,
    Not,
    IsNull,
    Is(bool),
    Function(OperatorName, Vec<Type>, Option<usize>),
}

fn find_function(name: &str, args: &[Type]) -> Option<Function> {
    resolve_function(name, args).or_else(|_| resolve_operator(name, args)).ok()
}

impl PortableOp {
    fn of(op: &Op) -> Option<Self> {
        Some(match op {
            Op::Const(value) => Self::Const(value.clone()),
            Op::Register(register) => Self::Register(*register),
            Op::Parameter(index) => Self::Parameter(*index),
            Op::Cast(cast) => cast.is_immutable().then_some(Self::Cast(*cast))?,
            Op::Compare(how) => Self::Compare(*how),
            Op::IsDistinct => Self::IsDistinct,
            Op::Between => Self::Between,
            Op::In(search) => Self::In(*search),
            Op::Any { how, memo } => Self::Any(*how, *memo),
            Op::Array => Self::Array,
            Op::Subscript => Self::Subscript,
            Op::NullIf(cast) => cast.is_immutable().then_some(Self::NullIf(*cast))?,
            Op::Extreme(side) => Self::Extreme { greatest: side.is_gt() },
            Op::Switch(casts) => {
                casts.iter().all(|c| c.is_immutable()).then(|| Self::Switch(casts.clone()))?
            }
            Op::Case => Self::Case,
            Op::Coalesce => Self::Coalesce,
            Op::And => Self::And,
            Op::Or => Self::Or,
            Op::Not => Self::Not,
            Op::IsNull => Self::IsNull,
            Op::Is(truth) => Self::Is(*truth),
            Op::Function(call) => {
                let BuiltinCall { name, function, memo } = &**call;
                let portable = function.volatility == Volatility::Immutable
                    && find_function(name, &function.args)? == *function;
                portable.then(|| Self::Function(name.clone(), function.args.clone(), *memo))?
            }
            Op::Catalog(_) | Op::Server(_) | Op::Sequence(_) | Op::Subquery(_) => return None,
        })
    }

    fn into_op(self) -> Option<Op> {
        Some(match self {
            Self::Const(value) => Op::Const(value),
            Self::Register(register) => Op::Register(register),
            Self::Parameter(index) => Op::Parameter(index),
            Self::Cast(cast) => Op::Cast(cast),
            Self::Compare(how) => Op::Compare(how),
            Self::IsDistinct => Op::IsDistinct,
            Self::Between => Op::Between,
            Self::In(search) => Op::In(search),
            Self::Any(how, memo) => Op::Any { how, memo },
            Self::Array => Op::Array,
            Self::Subscript => Op::Subscript,
            Self::NullIf(cast) => Op::NullIf(cast),
            Self::Extreme { greatest: true } => Op::Extreme(Ordering::Greater),
            Self::Extreme { greatest: false } => Op::Extreme(Ordering::Less),
            Self::Switch(casts) => Op::Switch(casts),
            Self::Case => Op::Case,
            Self::Coalesce => Op::Coalesce,
            Self::And => Op::And,
            Self::Or => Op::Or,
            Self::Not => Op::Not,
            Self::IsNull => Op::IsNull,
            Self::Is(truth) => Op::Is(truth),
            Self::Function(name, args, memo) => {
                let function = find_function(&name, &args)?;
                Op::Function(Rc::new(BuiltinCall { name, function, memo }))
            }
        })
    }
}

/// An expression's nodes, each after its operands and with their number. It is flat, so that
/// reading it takes no stack.
#[derive(Serialize, Deserialize)]
struct Postfix(Vec<(PortableOp, usize, Type)>);

impl Postfix {
    fn push(&mut self, expr: &Expr) -> Option<()> {
        for arg in &expr.args {
            self.push(arg)?;
        }
        self.0.push((PortableOp::of(&expr.op)?, expr.args.len(), expr.ty));
        Some(())
    }

    fn into_expr(self) -> Option<Expr> {
        let mut operands = Vec::new();
        for (op, count, ty) in self.0 {
            let args = operands.split_off(operands.len().checked_sub(count)?);
            operands.push(Expr::new(op.into_op()?, args, ty));
        }
        operands.pop()
    }
}

impl Serialize for Expr {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut postfix = Postfix(Vec::new());
        postfix.push(self).ok_or_else(|| serde::ser::Error::custom("it needs the session"))?;
        postfix.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expr = Postfix::deserialize(deserializer)?.into_expr();
        expr.ok_or_else(|| serde::de::Error::custom("invalid expression"))
    }
}
