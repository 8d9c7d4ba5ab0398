//! Aggregate functions.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::arithmetic::float_sum;
use super::{ANY, overload};
use crate::error::Result;
use crate::sql::types::Type::{self, Bool, Float4, Float8, Int2, Int4, Int8, Text};
use crate::sql::types::{Numeric, Value, check_string_size};

const NUMERIC: Type = Type::NUMERIC;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum AggregateKind {
    Count,
    Sum,
    Average,
    Min,
    Max,
    Concatenate,
}

/// An aggregate, resolved for the types of its arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateFunction {
    /// The types to which the caller casts the arguments. Each cast is implicit.
    pub args: Vec<Type>,
    pub result: Type,
    kind: AggregateKind,
}

fn overloads(name: &str) -> Option<(AggregateKind, Vec<Vec<Type>>)> {
    let unary = |types: &[Type]| types.iter().map(|&ty| vec![ty]).collect();
    let summable = [Int2, Int4, Int8, NUMERIC, Float4, Float8, Type::Interval];
    let others = [Text, Type::BPCHAR, Type::Bytea, Type::Oid];
    let times = [Type::Date, Type::TIMESTAMP, Type::TIMESTAMPTZ];
    let ordered = || unary(&[&summable[..], &others, &times].concat());
    Some(match name {
        "count" => (AggregateKind::Count, vec![vec![], vec![ANY]]),
        "sum" => (AggregateKind::Sum, unary(&summable)),
        "avg" => (AggregateKind::Average, unary(&summable)),
        "min" => (AggregateKind::Min, ordered()),
        "max" => (AggregateKind::Max, ordered()),
        "bool_and" | "every" => (AggregateKind::Min, unary(&[Bool])),
        "bool_or" => (AggregateKind::Max, unary(&[Bool])),
        "string_agg" => (AggregateKind::Concatenate, vec![vec![Text, Text]]),
        _ => return None,
    })
}

pub fn is_aggregate(name: &str) -> bool {
    overloads(name).is_some()
}

/// `count(*)` has no arguments.
pub fn resolve_aggregate(name: &str, given: &[Type]) -> Result<AggregateFunction> {
    let given: Vec<_> = given.iter().map(|ty| ty.base()).collect();
    let (kind, mut signatures) =
        overloads(name).ok_or_else(|| overload::undefined_function(name, &given))?;
    let chosen =
        overload::choose(&signatures, &given).map_err(|why| why.function_error(name, &given))?;
    let args = if kind == AggregateKind::Count { given } else { signatures.swap_remove(chosen) };
    let result = match (kind, args.as_slice()) {
        (AggregateKind::Count, _) | (AggregateKind::Sum, [Int2 | Int4]) => Int8,
        (AggregateKind::Sum | AggregateKind::Average, [Int2 | Int4 | Int8]) => NUMERIC,
        (AggregateKind::Average, [Float4]) => Float8,
        _ => args[0],
    };
    Ok(AggregateFunction { args, result, kind })
}

impl AggregateFunction {
    /// Rounding aside.
    pub fn depends_on_order(&self) -> bool {
        self.kind == AggregateKind::Concatenate
    }

    /// `Less` for a minimum and `Greater` for a maximum.
    pub fn extreme(&self) -> Option<Ordering> {
        match self.kind {
            AggregateKind::Min => Some(Ordering::Less),
            AggregateKind::Max => Some(Ordering::Greater),
            _ => None,
        }
    }

    pub fn start(&self) -> Accumulator {
        Accumulator {
            kind: self.kind,
            result: self.result,
            count: 0,
            state: AccumulatorState::Empty,
        }
    }
}

/// The progress of one aggregate over one group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accumulator {
    kind: AggregateKind,
    result: Type,
    /// Rows whose argument was not NULL.
    count: i64,
    state: AccumulatorState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum AccumulatorState {
    Empty,
    /// Wide enough that no number of rows overflows it.
    IntegerSum(i128),
    /// Another sum, or the extreme so far.
    Value(Value),
    /// Every string with the separator that goes before it; the result omits the first separator.
    Text {
        joined: String,
        first_separator: usize,
    },
}

impl Accumulator {
    /// Does what [`add`](Self::add) would, if that is only to count or to add an integer to a sum.
    /// Otherwise it does nothing, and returns false.
    #[inline]
    pub fn add_in_place(&mut self, args: &[Value]) -> bool {
        match (&mut self.state, args) {
            (_, [Value::Null, ..]) => return true,
            (AccumulatorState::IntegerSum(sum), [Value::Int(n)]) => *sum += i128::from(*n),
            _ if self.kind == AggregateKind::Count => {}
            _ => return false,
        }
        self.count += 1;
        true
    }

    /// Takes in one row's arguments, unless the first is NULL.
    pub fn add(&mut self, args: &[Value]) -> Result<()> {
        let row = match (self.kind, args) {
            (_, [Value::Null, ..]) => return Ok(()),
            (AggregateKind::Count, _) | (_, []) => AccumulatorState::Empty,
            (AggregateKind::Sum | AggregateKind::Average, [Value::Int(n)]) => {
                AccumulatorState::IntegerSum((*n).into())
            }
            (AggregateKind::Concatenate, [text, separator]) => {
                let [separator, text] = [separator, text].map(|s| s.as_str().unwrap_or_default());
                AccumulatorState::Text {
                    joined: [separator, text].concat(),
                    first_separator: separator.len(),
                }
            }
            (_, [value, ..]) => AccumulatorState::Value(value.clone()),
        };
        self.merge(Self { count: 1, state: row, ..*self })
    }

    /// Takes in the same aggregate's progress over later rows.
    #[inline]
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.count += later.count;
        match (&mut self.state, later.state) {
            (_, AccumulatorState::Empty) => {}
            (AccumulatorState::IntegerSum(sum), AccumulatorState::IntegerSum(more)) => *sum += more,
            (
                AccumulatorState::Text { joined, .. },
                AccumulatorState::Text { joined: more, .. },
            ) => {
                check_string_size(joined.len() + more.len())?;
                joined.push_str(&more);
            }
            (AccumulatorState::Value(value), AccumulatorState::Value(other)) => {
                match (self.kind, &*value, &other) {
                    (AggregateKind::Min, ..) if *value < other => {}
                    (AggregateKind::Max, ..) if *value > other => {}
                    (AggregateKind::Min | AggregateKind::Max, ..) => *value = other,
                    (_, Value::Float(a), Value::Float(b)) => {
                        *value = float_sum(self.result, *a, *b)?.into();
                    }
                    (_, Value::Numeric(a), Value::Numeric(b)) => *value = a.add(b)?.into(),
                    (_, Value::Interval(a), Value::Interval(b)) => *value = a.plus(*b)?.into(),
                    _ => return Err(other.mismatch(self.result)),
                }
            }
            (state, first) => *state = first,
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<Value> {
        let total = match &self.state {
            _ if self.kind == AggregateKind::Count => self.count.into(),
            AccumulatorState::Empty => Value::Null,
            AccumulatorState::IntegerSum(sum) if self.result == Int8 => {
                Int8.checked_int((*sum).try_into().ok())?.into()
            }
            AccumulatorState::IntegerSum(sum) => Numeric::from(*sum).into(),
            AccumulatorState::Value(value) => value.clone(),
            AccumulatorState::Text { joined, first_separator } => joined[*first_separator..].into(),
        };
        Ok(match (self.kind, total) {
            (AggregateKind::Average, Value::Float(sum)) => (sum / self.count as f64).into(),
            (AggregateKind::Average, Value::Numeric(sum)) => {
                sum.divide(&i128::from(self.count).into())?.into()
            }
            (AggregateKind::Average, Value::Interval(sum)) => {
                sum.divided_by(self.count as f64)?.into()
            }
            (_, total) => total,
        })
    }

    /// Roughly the bytes that this group costs.
    pub fn memory_size(&self) -> usize {
        size_of::<Self>()
            + match &self.state {
                AccumulatorState::Value(value) => value.memory_size(),
                AccumulatorState::Text { joined, .. } => joined.capacity(),
                AccumulatorState::Empty | AccumulatorState::IntegerSum(_) => 0,
            }
    }
}
