//! Mathematical functions.

use std::hash::{BuildHasher, RandomState};

use super::arithmetic::{int_remainder, numeric_remainder};
use super::{Builtin, Invocation, builtin, invalid_parameter};
use crate::error::Result;
use crate::sql::types::Type::{self, Float4, Float8, Int2, Int4, Int8};
use crate::sql::types::numeric_math::{check_logarithm, check_power, negative_root};
use crate::sql::types::{Rounding, Value, float};

const NUMERIC: Type = Type::NUMERIC;

pub(super) const FUNCTIONS: &[Builtin] = &[
    builtin("abs", &[Int2], Int2, |c| c.checked(c.int(0)?.checked_abs())),
    builtin("abs", &[Int4], Int4, |c| c.checked(c.int(0)?.checked_abs())),
    builtin("abs", &[Int8], Int8, |c| c.checked(c.int(0)?.checked_abs())),
    builtin("abs", &[Float4], Float4, |c| Ok(c.float(0)?.abs().into())),
    builtin("abs", &[Float8], Float8, |c| Ok(c.float(0)?.abs().into())),
    builtin("abs", &[NUMERIC], NUMERIC, |c| Ok(c.numeric(0)?.abs().into())),
    builtin("sign", &[Float8], Float8, |c| {
        Ok(f64::from(c.float(0)?.partial_cmp(&0.0).map_or(0, |order| order as i8)).into())
    }),
    builtin("sign", &[NUMERIC], NUMERIC, |c| Ok(c.numeric(0)?.signum().into())),
    builtin("mod", &[Int2, Int2], Int2, int_remainder),
    builtin("mod", &[Int4, Int4], Int4, int_remainder),
    builtin("mod", &[Int8, Int8], Int8, int_remainder),
    builtin("mod", &[NUMERIC, NUMERIC], NUMERIC, numeric_remainder),
    builtin("round", &[Float8], Float8, |c| Ok(c.float(0)?.round_ties_even().into())),
    builtin("round", &[NUMERIC], NUMERIC, |c| round(c, Rounding::Nearest)),
    builtin("round", &[NUMERIC, Int4], NUMERIC, |c| round(c, Rounding::Nearest)),
    builtin("trunc", &[Float8], Float8, |c| Ok(c.float(0)?.trunc().into())),
    builtin("trunc", &[NUMERIC], NUMERIC, |c| round(c, Rounding::TowardZero)),
    builtin("trunc", &[NUMERIC, Int4], NUMERIC, |c| round(c, Rounding::TowardZero)),
    builtin("floor", &[Float8], Float8, |c| Ok(c.float(0)?.floor().into())),
    builtin("floor", &[NUMERIC], NUMERIC, |c| round(c, Rounding::Floor)),
    builtin("ceil", &[Float8], Float8, |c| Ok(c.float(0)?.ceil().into())),
    builtin("ceil", &[NUMERIC], NUMERIC, |c| round(c, Rounding::Ceiling)),
    builtin("ceiling", &[Float8], Float8, |c| Ok(c.float(0)?.ceil().into())),
    builtin("ceiling", &[NUMERIC], NUMERIC, |c| round(c, Rounding::Ceiling)),
    builtin("sqrt", &[Float8], Float8, |c| match c.float(0)? {
        ..0.0 => Err(negative_root()),
        x => Ok(x.sqrt().into()),
    }),
    builtin("sqrt", &[NUMERIC], NUMERIC, |c| Ok(c.numeric(0)?.sqrt()?.into())),
    builtin("power", &[NUMERIC, NUMERIC], NUMERIC, numeric_power),
    builtin("pow", &[NUMERIC, NUMERIC], NUMERIC, numeric_power),
    builtin("power", &[Float8, Float8], Float8, power),
    builtin("pow", &[Float8, Float8], Float8, power),
    builtin("exp", &[Float8], Float8, |c| {
        let x = c.float(0)?;
        Ok(float::checked(Float8, x.exp(), x.is_infinite(), x.is_infinite())?.into())
    }),
    builtin("ln", &[Float8], Float8, |c| logarithm(c, f64::ln)),
    builtin("log", &[Float8], Float8, |c| logarithm(c, f64::log10)),
    builtin("log10", &[Float8], Float8, |c| logarithm(c, f64::log10)),
    builtin("exp", &[NUMERIC], NUMERIC, |c| Ok(c.numeric(0)?.exp(c.cx)?.into())),
    builtin("ln", &[NUMERIC], NUMERIC, |c| Ok(c.numeric(0)?.ln(c.cx)?.into())),
    builtin("log", &[NUMERIC], NUMERIC, numeric_log10),
    builtin("log10", &[NUMERIC], NUMERIC, numeric_log10),
    builtin("log", &[NUMERIC, NUMERIC], NUMERIC, |c| {
        Ok(c.numeric(1)?.log(c.numeric(0)?, c.cx)?.into())
    }),
    builtin("pi", &[], Float8, |_| Ok(std::f64::consts::PI.into())),
    builtin("random", &[], Float8, |_| {
        Ok(((random_bits() >> 11) as f64 / (1u64 << 53) as f64).into())
    })
    .volatile(),
    builtin("random", &[Int4, Int4], Int4, random_between).volatile(),
    builtin("random", &[Int8, Int8], Int8, random_between).volatile(),
];

fn round(c: &Invocation, rounding: Rounding) -> Result<Value> {
    let scale = if c.args.len() > 1 { c.int(1)? } else { 0 };
    Ok(c.numeric(0)?.round(scale, rounding)?.into())
}

pub(super) fn power(c: &Invocation) -> Result<Value> {
    let (base, exponent) = (c.float(0)?, c.float(1)?);
    check_power(base, exponent, !exponent.is_finite() || exponent.fract() == 0.0)?;
    let infinite = base.is_infinite() || exponent.is_infinite();
    Ok(float::checked(Float8, base.powf(exponent), infinite, infinite || base == 0.0)?.into())
}

pub(super) fn numeric_power(c: &Invocation) -> Result<Value> {
    Ok(c.numeric(0)?.power(c.numeric(1)?, c.cx)?.into())
}

fn logarithm(c: &Invocation, log: fn(f64) -> f64) -> Result<Value> {
    let x = c.float(0)?;
    check_logarithm(x).map(|()| log(x).into())
}

fn numeric_log10(c: &Invocation) -> Result<Value> {
    Ok(c.numeric(0)?.log(&10.into(), c.cx)?.into())
}

/// Each `RandomState` has a new key. Forked backends inherit the sequence of keys, so the pid goes
/// into the hash.
fn random_bits() -> u64 {
    thread_local!(static PID: u32 = std::process::id());
    RandomState::new().hash_one(PID.with(|pid| *pid))
}

fn random_between(c: &Invocation) -> Result<Value> {
    let (low, high) = (c.int(0)?, c.int(1)?);
    if low > high {
        return Err(invalid_parameter("lower bound must be less than or equal to upper bound"));
    }
    let bits = u128::from(random_bits()) << 64 | u128::from(random_bits());
    Ok(low.wrapping_add((bits % (u128::from(high.abs_diff(low)) + 1)) as i64).into())
}
