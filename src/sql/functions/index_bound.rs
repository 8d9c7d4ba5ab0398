//! Functions that only the planner calls. Each gives a bound on a column, from the value that a
//! qual compares it with in some other way. The bound may pass more rows than the qual, never fewer.

use super::datetime::timestamp;
use super::{Builtin, Function, Invocation, builtin};
use crate::error::Result;
use crate::sql::types::Type::{self, Date, Text};
use crate::sql::types::Value;
use crate::sql::types::datetime::{DAY, date_of, is_infinite, offset_at};

/// Longer than any string that an index can hold.
const BEYOND_INDEXED_BYTES: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IndexBound {
    Lower,
    Upper,
}

macro_rules! bounds {
    ($side:expr) => {
        &[
            builtin($side.name(), &[Text], Text, |c| Ok($side.of_like(c.text(0)?).into())),
            builtin($side.name(), &[Type::TIMESTAMP], Date, |c| $side.of_time(c)),
            builtin($side.name(), &[Type::TIMESTAMP], Type::TIMESTAMP, |c| $side.of_time(c)),
            builtin($side.name(), &[Type::TIMESTAMPTZ], Date, |c| $side.of_time(c)).stable(),
            builtin($side.name(), &[Type::TIMESTAMPTZ], Type::TIMESTAMP, |c| $side.of_time(c))
                .stable(),
        ]
    };
}

const LOWER: &[Builtin] = bounds!(IndexBound::Lower);
const UPPER: &[Builtin] = bounds!(IndexBound::Upper);

/// What every string that matches a LIKE pattern begins with.
pub fn like_prefix(pattern: &str) -> &str {
    &pattern[..pattern.find(['%', '_', '\\']).unwrap_or(pattern.len())]
}

impl IndexBound {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Lower => "lower_bound",
            Self::Upper => "upper_bound",
        }
    }

    /// From a LIKE pattern to `text`, or from a timestamp to a `date` or a `timestamp`.
    pub fn function(self, value: Type, column: Type) -> Function {
        let mut all = if self == Self::Lower { LOWER } else { UPPER }.iter();
        let found = all.find(|known| known.args == [value.base()] && known.result == column.base());
        found.expect("the planner asks only for these types").instantiate(&[value.base()])
    }

    pub fn of_like(self, pattern: &str) -> String {
        let mut bound = like_prefix(pattern).to_owned();
        if self == Self::Lower {
            return bound;
        }
        while let Some(last) = bound.pop() {
            if let Some(next) = (last..=char::MAX).nth(1) {
                bound.push(next);
                return bound;
            }
        }
        char::MAX.to_string().repeat(BEYOND_INDEXED_BYTES / char::MAX.len_utf8())
    }

    /// Near a change of a zone's clocks, readings and instants are not in the same order. So this takes
    /// the least or the greatest offset that is in force within two days.
    fn of_time(self, c: &Invocation) -> Result<Value> {
        let mut moment = timestamp(c, 0)?;
        if c.types[0] == Type::TIMESTAMPTZ && !is_infinite(moment) {
            let zone = c.cx.time_zone();
            let [a, b, c] = [-2, 0, 2].map(|days| offset_at(moment + days * DAY, &zone));
            moment += if self == Self::Lower { a.min(b).min(c) } else { a.max(b).max(c) };
        }
        Ok(if c.result == Date { Value::Date(date_of(moment)) } else { Value::Timestamp(moment) })
    }
}
