//! Typed expressions over registers.

use std::cmp::Ordering;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Query, Select};
use crate::sql::functions::{Function, Volatility};
use crate::sql::interface::ServerFunction;
use crate::sql::pg_catalog::CatalogFunction;
use crate::sql::sequence::SequenceFunction;
use crate::sql::syntax::ast::OperatorName;
use crate::sql::types::{Cast, Type, Value};

/// One of a running statement's variables: a column that it reads, a group key or an aggregate.
/// A statement and all its subqueries share one array of them, so an outer reference is an
/// ordinary read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Register(pub usize);

/// Every node keeps its operands in `args`, so one walk serves all kinds.
#[derive(Clone)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: Type,
}

#[derive(Clone)]
pub enum Op {
    Const(Value),
    Register(Register),
    Parameter(usize),
    Cast(Cast),
    /// The operands of this and the next five have one type, and are compared as [`Value`]s.
    Compare(Comparison),
    IsDistinct,
    /// The operand, then the low and the high end.
    Between,
    /// The operand, then the list.
    In(ListSearch),
    /// Compares the operand with each element of an array. With a memo, the comparison is equality
    /// and the array is made into a set once per execution.
    Any {
        how: Comparison,
        memo: Option<usize>,
    },
    /// GREATEST or LEAST.
    Extreme(Ordering),
    /// The cast makes the first operand comparable with the second.
    NullIf(Cast),
    /// The operand, then pairs of a value and a result, then the default. Each pair has a cast that
    /// makes the operand comparable with its value.
    Switch(Box<[Cast]>),
    /// Pairs of a condition and a result, then the default.
    Case,
    Coalesce,
    /// An array of the operands.
    Array,
    /// An array, then a position in it.
    Subscript,
    And,
    Or,
    Not,
    IsNull,
    /// IS TRUE or IS FALSE.
    Is(bool),
    /// A built-in function or operator.
    Function(Rc<BuiltinCall>),
    Catalog(&'static CatalogFunction),
    Server(Rc<ServerFunction>),
    Sequence(SequenceFunction),
    /// `args` holds the operand of IN, if any, and then the outer registers that the query reads.
    Subquery(Rc<Subquery>),
}

pub struct BuiltinCall {
    pub name: OperatorName,
    pub function: Function,
    /// Where the result is kept, if it is the same throughout an execution. It is worked out when it is
    /// first needed, so a call that is never reached raises no error.
    pub memo: Option<usize>,
}

/// How an IN list is searched.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ListSearch {
    Linear,
    /// The list is sorted, and holds only constants.
    Binary,
    /// The list reads no register, so it is made into a set once per execution.
    Hashed {
        memo: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    const SYMBOLS: [(Self, &str); 6] = [
        (Self::Equal, "="),
        (Self::NotEqual, "<>"),
        (Self::Less, "<"),
        (Self::LessOrEqual, "<="),
        (Self::Greater, ">"),
        (Self::GreaterOrEqual, ">="),
    ];

    pub fn from_symbol(symbol: &str) -> Option<Self> {
        Self::SYMBOLS.iter().find(|entry| entry.1 == symbol).map(|entry| entry.0)
    }

    pub fn symbol(self) -> &'static str {
        Self::SYMBOLS[self as usize].1
    }

    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// The comparison that holds where this one fails.
    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }

    /// The comparison that says the same with its operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Equal | Self::NotEqual => self,
        }
    }
}

pub struct Subquery {
    pub kind: SubqueryUse,
    /// Its plan as a subplan, which is run whenever the expression is evaluated.
    pub select: Select,
    /// Kept for IN and EXISTS, which the query around them may turn into joins.
    pub query: Option<Box<Query>>,
    pub is_volatile: bool,
    /// Where the result is kept for the rest of the statement, if it reads no outer register.
    pub memo: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubqueryUse {
    Scalar,
    Exists,
    Array,
    In,
}

impl Expr {
    pub fn new(op: Op, args: Vec<Expr>, ty: Type) -> Self {
        Self { op, args, ty }
    }

    pub fn constant(value: Value, ty: Type) -> Self {
        Self::new(Op::Const(value), Vec::new(), ty)
    }

    pub fn register(register: Register, ty: Type) -> Self {
        Self::new(Op::Register(register), Vec::new(), ty)
    }

    pub fn compare(left: Self, how: Comparison, right: Self) -> Self {
        Self::new(Op::Compare(how), vec![left, right], Type::Bool)
    }

    pub fn negate(self) -> Self {
        Self::new(Op::Not, vec![self], Type::Bool)
    }

    pub fn as_equality(&self) -> Option<(&Self, &Self)> {
        matches!(self.op, Op::Compare(Comparison::Equal)).then(|| (&self.args[0], &self.args[1]))
    }

    pub fn as_register(&self) -> Option<Register> {
        if let Op::Register(register) = self.op { Some(register) } else { None }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let Op::Const(value) = &self.op { Some(value) } else { None }
    }

    pub fn any(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    pub fn reads(&self, test: impl Fn(Register) -> bool) -> bool {
        self.any(&|node| node.as_register().is_some_and(&test))
    }

    /// Whether two evaluations over the same registers may differ, or have an effect.
    pub fn is_volatile(&self) -> bool {
        self.any(&|node| match &node.op {
            Op::Function(call) => call.function.volatility == Volatility::Volatile,
            Op::Server(_) | Op::Sequence(_) => true,
            // A result that is kept does not change.
            Op::Subquery(subquery) => subquery.is_volatile && subquery.memo.is_none(),
            _ => false,
        })
    }

    /// Whether the two are written alike, as GROUP BY and DISTINCT demand.
    pub fn same_as(&self, other: &Self) -> bool {
        let same_op = match (&self.op, &other.op) {
            (Op::Const(a), Op::Const(b)) => self.ty == other.ty && a.is_identical(b),
            (Op::Register(a), Op::Register(b)) => a == b,
            (Op::Parameter(a), Op::Parameter(b)) => a == b,
            (Op::Cast(_), Op::Cast(_)) => self.ty == other.ty,
            (Op::Compare(a), Op::Compare(b)) | (Op::Any { how: a, .. }, Op::Any { how: b, .. }) => {
                a == b
            }
            (Op::Extreme(a), Op::Extreme(b)) => a == b,
            (Op::Is(a), Op::Is(b)) => a == b,
            (Op::Function(a), Op::Function(b)) => {
                a.name == b.name && a.function.args == b.function.args
            }
            (Op::Catalog(a), Op::Catalog(b)) => a.name == b.name,
            (Op::Sequence(a), Op::Sequence(b)) => a == b,
            (Op::Server(a), Op::Server(b)) => a.name == b.name,
            (Op::Subquery(a), Op::Subquery(b)) => Rc::ptr_eq(a, b),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        same_op && Self::all_same(&self.args, &other.args)
    }

    pub fn all_same(these: &[Self], those: &[Self]) -> bool {
        these.len() == those.len() && these.iter().zip(those).all(|(a, b)| a.same_as(b))
    }

    /// The operands of an AND, or else the expression itself.
    pub fn conjuncts(&self) -> &[Self] {
        if let Op::And = self.op { &self.args } else { std::slice::from_ref(self) }
    }

    /// Appends the terms that this expression joins with AND.
    pub fn split_conjuncts(self, terms: &mut Vec<Expr>) {
        match self.op {
            Op::And => self.args.into_iter().for_each(|term| term.split_conjuncts(terms)),
            _ => terms.push(self),
        }
    }
}
