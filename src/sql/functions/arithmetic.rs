//! Arithmetic and bitwise operators. Overflow is an error.

use super::{Builtin, Invocation, builtin, math};
use crate::error::Result;
use crate::sql::types::Type::{self, Float4, Float8, Int2, Int4, Int8};
use crate::sql::types::{Value, division_by_zero, float};

const NUMERIC: Type = Type::NUMERIC;

/// Repeats each row for every type in its list, as the type of the arguments and of the result.
macro_rules! for_each_type {
    ($($name:literal $arity:literal [$($ty:ident),+] $body:expr;)+) => {
        &[$($(builtin($name, &[$ty; $arity], $ty, $body),)+)+]
    };
}

pub(super) const OPERATORS: &[Builtin] = for_each_type! {
    "+" 2 [Int4, Int8, Int2] |c| c.checked(c.int(0)?.checked_add(c.int(1)?));
    "-" 2 [Int4, Int8, Int2] |c| c.checked(c.int(0)?.checked_sub(c.int(1)?));
    "-" 1 [Int4, Int8, Int2] |c| c.checked(c.int(0)?.checked_neg());
    "*" 2 [Int4, Int8, Int2] |c| c.checked(c.int(0)?.checked_mul(c.int(1)?));
    "/" 2 [Int4, Int8, Int2] |c| c.checked(c.int(0)?.checked_div(divisor(c)?));
    "%" 2 [Int4, Int8, Int2] int_remainder;
    "&" 2 [Int4, Int8, Int2] |c| Ok((c.int(0)? & c.int(1)?).into());
    "|" 2 [Int4, Int8, Int2] |c| Ok((c.int(0)? | c.int(1)?).into());
    "#" 2 [Int4, Int8, Int2] |c| Ok((c.int(0)? ^ c.int(1)?).into());
    "~" 1 [Int4, Int8, Int2] |c| Ok((!c.int(0)?).into());
    "+" 1 [Int4, Int8, Int2, Float8, Float4, NUMERIC] |c| Ok(c.args[0].clone());

    "+" 2 [Float8, Float4] |c| Ok(float_sum(c.result, c.float(0)?, c.float(1)?)?.into());
    "-" 2 [Float8, Float4] |c| Ok(float_sum(c.result, c.float(0)?, -c.float(1)?)?.into());
    "-" 1 [Float8, Float4] |c| Ok((-c.float(0)?).into());
    "*" 2 [Float8, Float4] float_product;
    "/" 2 [Float8, Float4] float_quotient;
    "^" 2 [Float8] math::power;
    "^" 2 [NUMERIC] math::numeric_power;

    "+" 2 [NUMERIC] |c| Ok(c.numeric(0)?.add(c.numeric(1)?)?.into());
    "-" 2 [NUMERIC] |c| Ok(c.numeric(0)?.subtract(c.numeric(1)?)?.into());
    "-" 1 [NUMERIC] |c| Ok(c.numeric(0)?.negate().into());
    "*" 2 [NUMERIC] |c| Ok(c.numeric(0)?.multiply(c.numeric(1)?)?.into());
    "/" 2 [NUMERIC] |c| Ok(c.numeric(0)?.divide(c.numeric(1)?)?.into());
    "%" 2 [NUMERIC] numeric_remainder;
};

/// Shifts wrap, and take their count modulo the width, as the processor does.
pub(super) const SHIFTS: &[Builtin] = &[
    builtin("<<", &[Int4, Int4], Int4, |c| Ok((c.int(0)? as i32).wrapping_shl(count(c)?).into())),
    builtin(">>", &[Int4, Int4], Int4, |c| Ok((c.int(0)? as i32).wrapping_shr(count(c)?).into())),
    builtin("<<", &[Int8, Int4], Int8, |c| Ok(c.int(0)?.wrapping_shl(count(c)?).into())),
    builtin(">>", &[Int8, Int4], Int8, |c| Ok(c.int(0)?.wrapping_shr(count(c)?).into())),
    builtin("<<", &[Int2, Int4], Int2, |c| Ok(((c.int(0)? << (count(c)? % 32)) as i16).into())),
    builtin(">>", &[Int2, Int4], Int2, |c| Ok((c.int(0)? >> (count(c)? % 32)).into())),
];

fn count(c: &Invocation) -> Result<u32> {
    Ok(c.int(1)? as u32)
}

fn divisor(c: &Invocation) -> Result<i64> {
    Some(c.int(1)?).filter(|&n| n != 0).ok_or_else(division_by_zero)
}

pub(super) fn int_remainder(c: &Invocation) -> Result<Value> {
    Ok(c.int(0)?.wrapping_rem(divisor(c)?).into())
}

pub(super) fn numeric_remainder(c: &Invocation) -> Result<Value> {
    Ok(c.numeric(0)?.remainder(c.numeric(1)?)?.into())
}

pub(super) fn float_sum(ty: Type, a: f64, b: f64) -> Result<f64> {
    float::checked(ty, a + b, a.is_infinite() || b.is_infinite(), true)
}

fn float_product(c: &Invocation) -> Result<Value> {
    let (a, b) = (c.float(0)?, c.float(1)?);
    let infinite = a.is_infinite() || b.is_infinite();
    Ok(float::checked(c.result, a * b, infinite, a == 0.0 || b == 0.0)?.into())
}

fn float_quotient(c: &Invocation) -> Result<Value> {
    let (a, b) = (c.float(0)?, c.float(1)?);
    if b == 0.0 && !a.is_nan() {
        return Err(division_by_zero());
    }
    Ok(float::checked(c.result, a / b, a.is_infinite(), a == 0.0 || b.is_infinite())?.into())
}
