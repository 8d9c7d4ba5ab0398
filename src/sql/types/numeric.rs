//! Exact decimal arithmetic, with PostgreSQL's choice of scale for each result.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

use super::{Type, division_by_zero, out_of_range};
use crate::error::{Error, Result, SqlState};

pub(super) const MAX_INTEGER_DIGITS: i32 = 131_072;
pub(super) const MAX_SCALE: i32 = 16_383;
const MAX_DECLARED: i64 = 1000;
const QUOTIENT_DIGITS: i32 = 16;

/// The modifier of `numeric(digits, scale)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Precision {
    pub digits: u16,
    pub scale: i16,
}

impl Precision {
    pub(super) fn new(digits: i64, scale: i64) -> Result<Self> {
        for (what, n, least) in [("precision", digits, 1), ("scale", scale, -MAX_DECLARED)] {
            if !(least..=MAX_DECLARED).contains(&n) {
                let message =
                    format!("NUMERIC {what} {n} must be between {least} and {MAX_DECLARED}");
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
            }
        }
        Ok(Self { digits: digits as u16, scale: scale as i16 })
    }

    /// The scale takes the low 11 bits, in two's complement.
    pub(super) fn pack(self) -> i32 {
        i32::from(self.digits) << 16 | i32::from(self.scale) & 0x7ff
    }

    pub(super) fn unpack(packed: i32) -> Self {
        Self { digits: (packed >> 16) as u16, scale: (packed << 21 >> 21) as i16 }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Rounding {
    /// Ties go away from zero.
    Nearest,
    TowardZero,
    Floor,
    Ceiling,
}

/// A value of type `numeric`. The variants are in SQL's order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Numeric {
    NegativeInfinity,
    Finite(Decimal),
    Infinity,
    NaN,
}

/// `coefficient` / 10^`scale`. The scale is never negative; it shows in output, so 1.0 and 1.00
/// are different but equal.
#[derive(Clone, Debug)]
pub struct Decimal {
    pub(super) coefficient: BigInt,
    pub(super) scale: i32,
}

pub(super) fn power_of_ten(exponent: i32) -> BigInt {
    let exponent = exponent.unsigned_abs();
    10_u64.checked_pow(exponent).map_or_else(|| BigInt::from(10).pow(exponent), BigInt::from)
}

pub(super) fn divide(dividend: &BigInt, divisor: &BigInt, rounding: Rounding) -> BigInt {
    let (quotient, remainder) = (dividend / divisor, dividend % divisor);
    let sign = remainder.sign() * divisor.sign();
    let away = match rounding {
        Rounding::Nearest => remainder.magnitude() * 2u32 >= *divisor.magnitude(),
        Rounding::TowardZero => false,
        Rounding::Floor => sign == Sign::Minus,
        Rounding::Ceiling => sign == Sign::Plus,
    };
    match sign {
        Sign::Plus if away => quotient + 1,
        Sign::Minus if away => quotient - 1,
        _ => quotient,
    }
}

pub(super) fn overflow() -> Error {
    out_of_range("value overflows numeric format")
}

impl Decimal {
    /// Accepts a negative scale too.
    pub(super) fn new(coefficient: BigInt, scale: i32) -> Self {
        if scale < 0 {
            Self { coefficient: coefficient * power_of_ten(scale), scale: 0 }
        } else {
            Self { coefficient, scale }
        }
    }

    pub(super) fn round(&self, scale: i32, rounding: Rounding) -> Self {
        let factor = power_of_ten(scale - self.scale);
        if scale >= self.scale {
            Self::new(&self.coefficient * factor, scale)
        } else {
            Self::new(divide(&self.coefficient, &factor, rounding), scale)
        }
    }

    /// Applies an integer operation to two numbers brought to the same scale.
    fn aligned<T>(&self, other: &Self, apply: impl Fn(&BigInt, &BigInt) -> T) -> (T, i32) {
        let widen = |n: &Self, scale| &n.coefficient * power_of_ten(scale - n.scale);
        let result = match self.scale.cmp(&other.scale) {
            Ordering::Equal => apply(&self.coefficient, &other.coefficient),
            Ordering::Less => apply(&widen(self, other.scale), &other.coefficient),
            Ordering::Greater => apply(&self.coefficient, &widen(other, self.scale)),
        };
        (result, self.scale.max(other.scale))
    }

    /// The digits from the first to the last that is not zero, and how many places before the
    /// point they start. Equal numbers give equal results.
    pub(super) fn significant_digits(&self) -> (Vec<u8>, i32) {
        let mut digits = self.coefficient.magnitude().to_radix_be(10);
        let exponent = digits.len() as i32 - self.scale;
        digits.truncate(digits.iter().rposition(|&digit| digit != 0).map_or(0, |last| last + 1));
        if digits.is_empty() { (digits, 0) } else { (digits, exponent) }
    }

    /// The significant digits in PostgreSQL's base 10000, and the power of the first.
    pub(super) fn groups(&self) -> (Vec<u16>, i32) {
        let (digits, exponent) = self.significant_digits();
        if digits.is_empty() {
            return (Vec::new(), 0);
        }
        let mut padded = vec![0; (-exponent).rem_euclid(4) as usize];
        padded.extend(digits);
        padded.resize(padded.len().next_multiple_of(4), 0);
        let group = |digits: &[u8]| digits.iter().fold(0, |n, &digit| n * 10 + u16::from(digit));
        (padded.chunks(4).map(group).collect(), (exponent - 1).div_euclid(4))
    }

    /// Whether the magnitude is below 10^`digits`.
    fn fits(&self, digits: i32) -> bool {
        let places = digits + self.scale;
        // 2^3 is below 10, which settles most cases without arithmetic.
        self.coefficient.bits() <= 3 * places.max(0) as u64
            || places > 0 && self.coefficient.magnitude() < power_of_ten(places).magnitude()
    }

    pub(super) fn checked(self) -> Result<Numeric> {
        if self.fits(MAX_INTEGER_DIGITS) { Ok(Numeric::Finite(self)) } else { Err(overflow()) }
    }

    /// Enough scale for 16 significant digits, as estimated from the leading groups.
    fn quotient_scale(&self, divisor: &Self) -> i32 {
        let ((a, a_weight), (b, b_weight)) = (self.groups(), divisor.groups());
        let weight = a_weight - b_weight - i32::from(a.first() <= b.first());
        (QUOTIENT_DIGITS - 4 * weight).max(self.scale).max(divisor.scale).min(MAX_DECLARED as i32)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        self.aligned(other, BigInt::cmp).0
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl Hash for Decimal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.coefficient.sign(), self.significant_digits()).hash(state);
    }
}

impl From<i128> for Numeric {
    fn from(n: i128) -> Self {
        Self::Finite(Decimal::new(n.into(), 0))
    }
}

impl Numeric {
    /// -1, 0 or 1 for a finite number, else the float of the same name. Where an operand is not
    /// finite, float arithmetic on these gives the result.
    pub(super) fn stand_in(&self) -> f64 {
        match self {
            Self::NegativeInfinity => f64::NEG_INFINITY,
            Self::Finite(n) => n.coefficient.sign().cmp(&Sign::NoSign) as i8 as f64,
            Self::Infinity => f64::INFINITY,
            Self::NaN => f64::NAN,
        }
    }

    pub(super) fn from_stand_in(x: f64) -> Self {
        match x {
            f64::NEG_INFINITY => Self::NegativeInfinity,
            f64::INFINITY => Self::Infinity,
            _ if x.is_nan() => Self::NaN,
            _ => Self::from(x as i128),
        }
    }

    pub fn add(&self, other: &Self) -> Result<Self> {
        let (Self::Finite(a), Self::Finite(b)) = (self, other) else {
            return Ok(Self::from_stand_in(self.stand_in() + other.stand_in()));
        };
        let (sum, scale) = a.aligned(b, |a, b| a + b);
        Decimal::new(sum, scale).checked()
    }

    pub fn subtract(&self, other: &Self) -> Result<Self> {
        self.add(&other.negate())
    }

    pub fn multiply(&self, other: &Self) -> Result<Self> {
        let (Self::Finite(a), Self::Finite(b)) = (self, other) else {
            return Ok(Self::from_stand_in(self.stand_in() * other.stand_in()));
        };
        let product = Decimal::new(&a.coefficient * &b.coefficient, a.scale + b.scale);
        product.round(product.scale.min(MAX_SCALE), Rounding::Nearest).checked()
    }

    pub fn divide(&self, other: &Self) -> Result<Self> {
        self.check_divisor(other)?;
        let (Self::Finite(a), Self::Finite(b)) = (self, other) else {
            return Ok(Self::from_stand_in(self.stand_in() / other.stand_in()));
        };
        let scale = a.quotient_scale(b);
        let quotient =
            |a: &BigInt, b: &BigInt| divide(&(a * power_of_ten(scale)), b, Rounding::Nearest);
        Decimal::new(a.aligned(b, quotient).0, scale).checked()
    }

    pub fn remainder(&self, other: &Self) -> Result<Self> {
        self.check_divisor(other)?;
        Ok(match (self, other) {
            (Self::Finite(a), Self::Finite(b)) => {
                let (remainder, scale) = a.aligned(b, |a, b| a % b);
                Self::Finite(Decimal::new(remainder, scale))
            }
            (Self::Finite(_), Self::Infinity | Self::NegativeInfinity) => self.clone(),
            _ => Self::NaN,
        })
    }

    fn check_divisor(&self, divisor: &Self) -> Result<()> {
        let undefined = divisor.stand_in() == 0.0 && !matches!(self, Self::NaN);
        if undefined { Err(division_by_zero()) } else { Ok(()) }
    }

    pub fn negate(&self) -> Self {
        match self {
            Self::Finite(n) => Self::Finite(Decimal::new(-&n.coefficient, n.scale)),
            _ => Self::from_stand_in(-self.stand_in()),
        }
    }

    pub fn abs(&self) -> Self {
        if self.stand_in() < 0.0 { self.negate() } else { self.clone() }
    }

    pub fn signum(&self) -> Self {
        Self::from_stand_in(self.stand_in().clamp(-1.0, 1.0))
    }

    /// Keeps `scale` digits after the point; a negative scale rounds to tens, hundreds and so on.
    pub fn round(&self, scale: i64, rounding: Rounding) -> Result<Self> {
        let Self::Finite(n) = self else { return Ok(self.clone()) };
        let scale = scale.clamp((-MAX_INTEGER_DIGITS - 1).into(), MAX_SCALE.into());
        n.round(scale as i32, rounding).checked()
    }

    /// Drops the zeros at the end of the fraction.
    pub(super) fn trim_scale(self) -> Self {
        let Self::Finite(n) = &self else { return self };
        let (digits, exponent) = n.significant_digits();
        Self::Finite(n.round((digits.len() as i32 - exponent).max(0), Rounding::TowardZero))
    }

    pub(super) fn fit(&self, Precision { digits, scale }: Precision) -> Result<Self> {
        let integer_digits = i32::from(digits) - i32::from(scale);
        let rule = match self.round(scale.into(), Rounding::Nearest)? {
            Self::Finite(n) if !n.fits(integer_digits) => match integer_digits {
                0 => "must round to an absolute value less than 1".into(),
                _ => format!("must round to an absolute value less than 10^{integer_digits}"),
            },
            Self::Infinity | Self::NegativeInfinity => "cannot hold an infinite value".into(),
            rounded => return Ok(rounded),
        };
        Err(out_of_range("numeric field overflow")
            .with_detail(format!("A field with precision {digits}, scale {scale} {rule}.")))
    }

    /// Rounds to a value of the integer type `ty`.
    pub fn to_int(&self, ty: Type) -> Result<i64> {
        let Self::Finite(n) = self else {
            let what = if matches!(self, Self::NaN) { "NaN" } else { "infinity" };
            let message = format!("cannot convert {what} to {ty}");
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        };
        ty.checked_int(n.round(0, Rounding::Nearest).coefficient.try_into().ok())
    }

    pub(super) fn memory_size(&self) -> usize {
        size_of::<Self>()
            + if let Self::Finite(n) = self { n.coefficient.bits() as usize / 8 } else { 0 }
    }
}
