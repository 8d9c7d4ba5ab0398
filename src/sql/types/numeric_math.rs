//! Roots, powers and logarithms of `numeric`.
//!
//! Each result is rounded to the scale that PostgreSQL chooses: enough for 16 significant digits,
//! as it estimates them beforehand, and no less than the scale of an argument.

use std::f64::consts::{LN_10, LOG10_E};

use num_bigint::{BigInt, Sign};

use super::Context;
use super::fixed_point::FixedPoint;
use super::numeric::{
    Decimal, MAX_INTEGER_DIGITS, Numeric, Rounding, divide, overflow, power_of_ten,
};
use crate::error::{Error, Result, SqlState};

const SIGNIFICANT_DIGITS: i32 = 16;
const MAX_RESULT_SCALE: i32 = 1000;
/// e^x overflows from this x on, and is zero from its negative down.
const MAX_EXPONENT: f64 = 6000.0;
/// Carried through the steps of an integer power, beyond the digits of its result.
const GUARD_DIGITS: i32 = 30;

pub fn negative_root() -> Error {
    bad_power("cannot take square root of a negative number")
}

fn bad_power(message: &str) -> Error {
    Error::new(SqlState::INVALID_ARGUMENT_FOR_POWER_FUNCTION, message)
}

/// Refuses the powers that have no real value, given the signs of the base and the exponent.
pub fn check_power(base: f64, exponent: f64, is_integral: bool) -> Result<()> {
    if base == 0.0 && exponent < 0.0 {
        return Err(bad_power("zero raised to a negative power is undefined"));
    }
    if base < 0.0 && !is_integral {
        let message = "a negative number raised to a non-integer power yields a complex result";
        return Err(bad_power(message));
    }
    Ok(())
}

/// Refuses a logarithm of zero or less, given the sign of its argument.
pub fn check_logarithm(x: f64) -> Result<()> {
    let of = match x {
        0.0 => "zero",
        ..0.0 => "a negative number",
        _ => return Ok(()),
    };
    let message = format!("cannot take logarithm of {of}");
    Err(Error::new(SqlState::INVALID_ARGUMENT_FOR_LOGARITHM, message))
}

/// `weight` estimates the result's decimal logarithm.
fn result_scale(weight: i32, arguments: &[&Decimal]) -> i32 {
    let least = arguments.iter().map(|argument| argument.scale).max().unwrap_or(0);
    (SIGNIFICANT_DIGITS - weight).max(least).min(MAX_RESULT_SCALE)
}

impl Numeric {
    pub fn sqrt(&self) -> Result<Self> {
        if self.stand_in() < 0.0 {
            return Err(negative_root());
        }
        let Self::Finite(n) = self else { return Ok(self.clone()) };
        let scale = result_scale(n.groups().1 * 2 + 1, &[n]);
        // One more digit, cut off, decides the rounding.
        let root = n.round(2 * (scale + 1), Rounding::TowardZero).coefficient.sqrt();
        Decimal::new(root, scale + 1).round(scale, Rounding::Nearest).checked()
    }

    pub fn exp(&self, cx: &dyn Context) -> Result<Self> {
        let Self::Finite(n) = self else { return Ok(Self::from_stand_in(self.stand_in().exp())) };
        let x = n.to_f64();
        let weight = (x.clamp(-MAX_EXPONENT, MAX_EXPONENT) * LOG10_E) as i32;
        exponential(x, result_scale(weight, &[n]), 0, cx, |fixed| Ok(fixed.encode(n)))?.checked()
    }

    pub fn ln(&self, cx: &dyn Context) -> Result<Self> {
        check_logarithm(self.stand_in())?;
        let Self::Finite(n) = self else { return Ok(self.clone()) };
        n.ln(result_scale(n.ln_weight(), &[n]), cx)?.checked()
    }

    pub fn log(&self, base: &Self, cx: &dyn Context) -> Result<Self> {
        if matches!(self, Self::NaN) || matches!(base, Self::NaN) {
            return Ok(Self::NaN);
        }
        check_logarithm(base.stand_in().min(self.stand_in()))?;
        let (Self::Finite(n), Self::Finite(base)) = (self, base) else {
            return Ok(Self::from_stand_in(self.stand_in() / base.stand_in()));
        };
        if base.is_one() {
            return Err(super::division_by_zero());
        }
        let (weight, base_weight) = (n.ln_weight(), base.ln_weight());
        let scale = result_scale(weight - base_weight, &[n, base]);
        // Dividing by a small logarithm magnifies the errors of both.
        let fixed = FixedPoint::with_digits(scale + weight.max(0) - 2 * base_weight.min(0), cx);
        let dividend = fixed.ln(n)? * power_of_ten(scale);
        Decimal::new(divide(&dividend, &fixed.ln(base)?, Rounding::Nearest), scale).checked()
    }

    pub fn power(&self, exponent: &Self, cx: &dyn Context) -> Result<Self> {
        let integer = if let Self::Finite(n) = exponent { n.to_integer() } else { None };
        let is_integral = integer.is_some() || !matches!(exponent, Self::Finite(_));
        check_power(self.stand_in(), exponent.stand_in(), is_integral)?;
        let is_odd = integer.as_ref().is_some_and(|n| n.bit(0));
        let (Self::Finite(base), Self::Finite(exponent)) = (self, exponent) else {
            return Ok(self.power_of_stand_ins(exponent, is_odd));
        };
        let magnitude = Decimal::new(base.coefficient.magnitude().clone().into(), base.scale);
        let power = match integer.and_then(|n| i32::try_from(n).ok()) {
            Some(n) => magnitude.integer_power(n, exponent, cx)?,
            None => magnitude.real_power(exponent, cx)?,
        };
        power.checked().map(|n| if self.stand_in() < 0.0 && is_odd { n.negate() } else { n })
    }

    /// Where an operand is not finite, all that counts of the base is how it compares with 0, 1 and
    /// -1, and of the exponent its sign and whether it is odd.
    fn power_of_stand_ins(&self, exponent: &Self, is_odd: bool) -> Self {
        let size = 2f64.powi(self.abs().cmp(&Self::from(1)) as i32);
        let exponent = exponent.stand_in() * if is_odd { 1.0 } else { 2.0 };
        Self::from_stand_in((self.stand_in() * size).powf(exponent))
    }
}

/// e^x, where `estimate` is near x. `exact` gives x, and may lose `lost_digits` in doing so.
fn exponential(
    estimate: f64,
    scale: i32,
    lost_digits: i32,
    cx: &dyn Context,
    exact: impl FnOnce(FixedPoint) -> Result<BigInt>,
) -> Result<Decimal> {
    match estimate {
        MAX_EXPONENT.. => Err(overflow()),
        _ if estimate <= -MAX_EXPONENT => Ok(Decimal::new(BigInt::ZERO, scale)),
        _ => {
            let integer_digits = (estimate * LOG10_E).max(0.0) as i32 + 1;
            let fixed = FixedPoint::with_digits(integer_digits + scale + lost_digits, cx);
            Ok(fixed.to_decimal(&fixed.exp(&exact(fixed)?)?, scale))
        }
    }
}

impl Decimal {
    fn is_one(&self) -> bool {
        self.coefficient == power_of_ten(self.scale)
    }

    fn to_integer(&self) -> Option<BigInt> {
        let whole = self.round(0, Rounding::TowardZero);
        (whole == *self).then_some(whole.coefficient)
    }

    fn to_f64(&self) -> f64 {
        let (digits, exponent) = self.leading_groups(5);
        let sign = if self.coefficient.sign() == Sign::Minus { "-" } else { "" };
        format!("{sign}{digits}e{exponent}").parse().expect("this is how a float is written")
    }

    /// The first `count` digits in base 10000 as one number, and the power of ten of its last digit.
    fn leading_groups(&self, count: usize) -> (u128, i32) {
        let (mut groups, weight) = self.groups();
        groups.truncate(count);
        let digits = groups.iter().fold(0, |n, &group| n * 10_000 + u128::from(group));
        (digits, 4 * (weight + 1 - groups.len() as i32))
    }

    /// Estimates the decimal logarithm of the natural logarithm's magnitude.
    fn ln_weight(&self) -> i32 {
        let tenths = |n: i32| Self::new(n.into(), 1);
        if (tenths(9)..=tenths(11)).contains(self) {
            // Here ln x is about x - 1.
            let distance = Self::new(&self.coefficient - power_of_ten(self.scale), self.scale);
            return if self.is_one() { 0 } else { distance.significant_digits().1 - 1 };
        }
        let (digits, exponent) = self.leading_groups(2);
        ((digits as f64).ln() + f64::from(exponent) * LN_10).abs().log10() as i32
    }

    fn ln(&self, scale: i32, cx: &dyn Context) -> Result<Self> {
        let fixed = FixedPoint::with_digits(scale, cx);
        Ok(fixed.to_decimal(&fixed.ln(self)?, scale))
    }

    /// For a base that is not negative.
    fn real_power(&self, exponent: &Self, cx: &dyn Context) -> Result<Self> {
        if self.coefficient == BigInt::ZERO {
            return Ok(Self::new(BigInt::ZERO, SIGNIFICANT_DIGITS));
        }
        // PostgreSQL's estimate has about eight digits, and the scale depends on how they round.
        let rough_scale = (8 - self.ln_weight()).max(0);
        let rough_ln = self.ln(rough_scale, cx)?;
        let product =
            Self::new(rough_ln.coefficient * &exponent.coefficient, rough_scale + exponent.scale);
        let estimate = product.round(rough_scale, Rounding::Nearest).to_f64();
        let weight = (estimate.clamp(-MAX_EXPONENT, MAX_EXPONENT) * LOG10_E) as i32;
        let scale = result_scale(weight, &[self, exponent]);
        let lost_digits = if self.is_one() { 0 } else { exponent.significant_digits().1.max(0) };
        exponential(estimate, scale, lost_digits, cx, |fixed| {
            Ok(fixed.ln(self)? * &exponent.coefficient / power_of_ten(exponent.scale))
        })
    }

    /// For a base that is not negative. `written` is `n` with its scale.
    fn integer_power(&self, n: i32, written: &Self, cx: &dyn Context) -> Result<Self> {
        let weight = match self.leading_groups(4) {
            (0, _) => 0.0,
            (digits, exponent) => f64::from(n) * ((digits as f64).log10() + f64::from(exponent)),
        };
        if weight > f64::from(MAX_INTEGER_DIGITS) {
            return Err(overflow());
        }
        if weight + 1.0 < f64::from(-MAX_RESULT_SCALE) {
            return Ok(Self::new(BigInt::ZERO, MAX_RESULT_SCALE));
        }
        let scale = result_scale(weight as i32, &[self, written]);
        // By squaring, in decimal, so that a power that is short enough is exact.
        let digits = (scale + weight as i32).max(0) + GUARD_DIGITS;
        let multiply = |a: &Self, b: &Self| -> Result<Self> {
            cx.check_interrupts()?;
            let product = &a.coefficient * &b.coefficient;
            let excess = ((product.bits() * 3 / 10) as i32 - digits).max(0);
            Ok(Self {
                coefficient: product / power_of_ten(excess),
                scale: a.scale + b.scale - excess,
            })
        };
        let mut power = Self::new(1.into(), 0);
        for bit in (0..u32::BITS - n.unsigned_abs().leading_zeros()).rev() {
            power = multiply(&power, &power)?;
            if n.unsigned_abs() >> bit & 1 == 1 {
                power = multiply(&power, self)?;
            }
            if power.coefficient == BigInt::ZERO {
                return Ok(Self::new(BigInt::ZERO, scale));
            }
        }
        let power = Self::new(power.coefficient, power.scale);
        Ok(match n {
            0.. => power.round(scale, Rounding::Nearest),
            _ => {
                let one = power_of_ten(scale + power.scale);
                Self::new(divide(&one, &power.coefficient, Rounding::Nearest), scale)
            }
        })
    }
}
