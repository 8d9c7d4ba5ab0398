//! One datum, with the order and equality that sorting and grouping use.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::time::SystemTime;

use super::{Interval, Numeric, Type, float, text_format, timestamp_from};
use crate::error::{Error, Result, SqlState};

/// A value is cheap to clone. It does not record its exact type: the plan does.
///
/// NULL equals NULL and sorts last. So does NaN among numbers.
#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// Every integer type, `oid`, and `regclass` and its like.
    Int(i64),
    /// Both float types; a `real` is widened exactly.
    Float(f64),
    Numeric(Rc<Numeric>),
    /// `text`, `varchar`, `name`, `"char"`, `unknown`, and `void`, which is empty.
    Text(Rc<str>),
    /// `char(n)`, with its padding.
    Bpchar(Rc<str>),
    /// `bytea` and `uuid`.
    Bytes(Rc<[u8]>),
    /// Days since 2000-01-01. The extremes of the range are the infinities.
    Date(i32),
    /// Microseconds since 2000-01-01, in UTC if the type has a time zone. The extremes of the
    /// range are the infinities.
    Timestamp(i64),
    Interval(Interval),
    Array(Rc<[Value]>),
}

impl Value {
    /// Reads a number as written in a statement, giving it the first of `integer`, `bigint` and
    /// `numeric` that holds it.
    pub fn number_literal(text: &str) -> Result<(Self, Type)> {
        super::check_input_size(Type::NUMERIC, text)?;
        Ok(match text_format::integer(text).and_then(|n| i64::try_from(n).ok()) {
            Some(n) if Type::Int4.holds(n) => (Self::Int(n), Type::Int4),
            Some(n) => (Self::Int(n), Type::Int8),
            None => (Numeric::parse(text)?.into(), Type::NUMERIC),
        })
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Unlike `==`, this tells `1.0` from `1.00`.
    pub fn is_identical(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Numeric(a), Self::Numeric(b))
                if let (Numeric::Finite(a), Numeric::Finite(b)) = (&**a, &**b) =>
            {
                a == b && a.scale == b.scale
            }
            (Self::Bpchar(a), Self::Bpchar(b)) => a == b,
            (Self::Interval(a), Self::Interval(b)) => {
                a == b && (a.months, a.days) == (b.months, b.days)
            }
            (Self::Array(a), Self::Array(b)) => {
                a.len() == b.len() && a.iter().zip(&**b).all(|(a, b)| a.is_identical(b))
            }
            _ => self == other,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(b) = *self { Some(b) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(n) = *self { Some(n) } else { None }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(x) = *self { Some(x) } else { None }
    }

    pub fn as_numeric(&self) -> Option<&Numeric> {
        if let Self::Numeric(n) = self { Some(n) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) | Self::Bpchar(text) = self { Some(text) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Self]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    /// Roughly the bytes that keeping this value costs, for the limit on sort memory.
    pub fn memory_size(&self) -> usize {
        const ALLOCATION_OVERHEAD: usize = 32;
        size_of::<Self>()
            + match self {
                Self::Numeric(n) => 2 * ALLOCATION_OVERHEAD + n.memory_size(),
                Self::Text(text) | Self::Bpchar(text) => ALLOCATION_OVERHEAD + text.len(),
                Self::Bytes(bytes) => ALLOCATION_OVERHEAD + bytes.len(),
                Self::Array(items) => items.iter().map(Self::memory_size).sum(),
                _ => 0,
            }
    }

    /// Reports a planner bug, which is not worth restarting every session for.
    pub fn mismatch(&self, expected: Type) -> Error {
        Error::new(SqlState::INTERNAL_ERROR, format!("{self:?} is not of type {expected}"))
    }

    /// Orders values of different kinds. Only NULL's place matters.
    fn rank(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Int(_) => 1,
            Self::Float(_) => 2,
            Self::Numeric(_) => 3,
            Self::Text(_) => 4,
            Self::Bpchar(_) => 5,
            Self::Bytes(_) => 6,
            Self::Date(_) => 7,
            Self::Timestamp(_) => 8,
            Self::Interval(_) => 9,
            Self::Array(_) => 10,
            Self::Null => 11,
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) | (Self::Timestamp(a), Self::Timestamp(b)) => a.cmp(b),
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => float::sort_key(*a).cmp(&float::sort_key(*b)),
            (Self::Numeric(a), Self::Numeric(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Bpchar(a), Self::Bpchar(b)) => {
                a.trim_end_matches(' ').cmp(b.trim_end_matches(' '))
            }
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Date(a), Self::Date(b)) => a.cmp(b),
            (Self::Interval(a), Self::Interval(b)) => a.cmp(b),
            (Self::Array(a), Self::Array(b)) => a.cmp(b),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => self.rank().hash(state),
            Self::Bool(b) => b.hash(state),
            Self::Int(n) | Self::Timestamp(n) => n.hash(state),
            Self::Float(x) => float::sort_key(*x).hash(state),
            Self::Numeric(n) => n.hash(state),
            Self::Text(text) => text.hash(state),
            Self::Bpchar(text) => text.trim_end_matches(' ').hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
            Self::Date(days) => days.hash(state),
            Self::Interval(interval) => interval.length().hash(state),
            Self::Array(items) => items.hash(state),
        }
    }
}

macro_rules! value_from {
    ($($variant:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )+)+};
}

value_from! {
    Bool: bool;
    Int: i16, i32, u32, i64;
    Float: f32, f64;
    Numeric: Numeric;
    Text: &str, String;
    Bytes: Vec<u8>;
    Interval: Interval;
    Array: Vec<Value>;
}

impl From<SystemTime> for Value {
    fn from(time: SystemTime) -> Self {
        Self::Timestamp(timestamp_from(time))
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Null, Into::into)
    }
}
