//! Functions of arrays. Positions count from 1.

use super::string::join;
use super::{Builtin, Invocation, builtin};
use crate::error::Result;
use crate::sql::types::Type::{self, Int4, Text};
use crate::sql::types::Value;

/// In a signature, stands for an array of any type.
pub(super) const ANY_ARRAY: Type = Type::Array(0);
const TEXT_ARRAY: Type = Type::TEXT_ARRAY;

pub(super) const OPERATORS: &[Builtin] =
    &[builtin("||", &[TEXT_ARRAY, TEXT_ARRAY], TEXT_ARRAY, |c| {
        let parts = c.args.iter().filter_map(Value::as_array);
        Ok(parts.map(<[_]>::to_vec).reduce(|a, b| [a, b].concat()).into())
    })
    .called_on_null()];

pub(super) const FUNCTIONS: &[Builtin] = &[
    builtin("array_to_string", &[ANY_ARRAY, Text], Text, |c| {
        let present = items(c)?.iter().filter(|item| !item.is_null());
        let element = c.types[0].element().unwrap_or(Text);
        join(c, present.map(|item| element.to_text(item, c.cx)), c.text(1)?)
    }),
    builtin("array_length", &[ANY_ARRAY, Int4], Int4, length),
    builtin("array_upper", &[ANY_ARRAY, Int4], Int4, length),
    builtin("cardinality", &[ANY_ARRAY], Int4, |c| Ok((items(c)?.len() as i64).into())),
    builtin("array_position", &[TEXT_ARRAY, Text], Int4, |c| {
        Ok(items(c)?.iter().position(|item| *item == c.args[1]).map(|at| at as i64 + 1).into())
    }),
];

fn items<'a>(c: &Invocation<'a>) -> Result<&'a [Value]> {
    c.arg(0, Value::as_array)
}

/// An empty array has no dimension, and any other has one.
fn length(c: &Invocation) -> Result<Value> {
    let (length, dimension) = (items(c)?.len() as i64, c.int(1)?);
    Ok((length > 0 && dimension == 1).then_some(length).into())
}
