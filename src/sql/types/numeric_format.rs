//! The text, binary and stored forms of `numeric`.

use std::fmt;

use num_bigint::{BigInt, Sign};

use super::binary_format::{Input, invalid_binary};
use super::numeric::{Decimal, MAX_INTEGER_DIGITS, MAX_SCALE, overflow};
use super::text_format::{digits, integer, radix, sign};
use super::{Numeric, Rounding, Type, invalid_text, trim_space};
use crate::error::Result;

/// The sign word of the binary format.
mod wire {
    pub const POSITIVE: u16 = 0;
    pub const NEGATIVE: u16 = 0x4000;
    pub const NAN: u16 = 0xc000;
    pub const INFINITY: u16 = 0xd000;
    pub const NEGATIVE_INFINITY: u16 = 0xf000;
}

/// The first byte of the stored form.
mod class {
    pub const NEGATIVE_INFINITY: u8 = 0;
    pub const NEGATIVE: u8 = 1;
    pub const ZERO: u8 = 2;
    pub const POSITIVE: u8 = 3;
    pub const INFINITY: u8 = 4;
    pub const NAN: u8 = 5;
}

/// Makes every exponent a positive number of three bytes.
const EXPONENT_BIAS: i32 = 1 << 23;

fn coefficient(negative: bool, digits: &[u8], radix: u32) -> Option<BigInt> {
    BigInt::from_radix_be(if negative { Sign::Minus } else { Sign::Plus }, digits, radix)
}

/// The digits of a number such as `12.5e3`, and the scale that places the point among them.
fn decimal_digits(text: &str) -> Option<(Vec<u8>, i128)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut all = if whole.is_empty() { Vec::new() } else { digits(whole, 10)?.collect() };
    let point = all.len();
    if !fraction.is_empty() {
        all.extend(digits(fraction, 10)?);
    }
    let exponent = digits(sign(exponent).1, 10).and(integer(exponent))?;
    let scale = ((all.len() - point) as i128).saturating_sub(exponent);
    (!all.is_empty()).then_some((all, scale))
}

impl Numeric {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || invalid_text(Type::NUMERIC, text);
        let (negative, unsigned) = sign(trim_space(text));
        if trim_space(text).eq_ignore_ascii_case("nan") {
            return Ok(Self::NaN);
        }
        if ["inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
            return Ok(if negative { Self::NegativeInfinity } else { Self::Infinity });
        }
        let (radix, body) = radix(unsigned);
        let (all, scale) = match radix {
            10 => decimal_digits(body).ok_or_else(invalid)?,
            _ => (digits(body, radix).ok_or_else(invalid)?.collect(), 0),
        };
        // Check the size first: conversion takes time quadratic in it.
        let significant = &all[all.iter().take_while(|&&digit| digit == 0).count()..];
        let scale = if significant.is_empty() { scale.max(0) } else { scale };
        if scale > MAX_SCALE.into()
            || (significant.len() as i128).saturating_sub(scale) > MAX_INTEGER_DIGITS.into()
        {
            return Err(overflow());
        }
        Decimal::new(coefficient(negative, significant, radix).ok_or_else(invalid)?, scale as i32)
            .checked()
    }

    pub(super) fn read_binary(input: &mut Input) -> Result<Self> {
        let mut word = || input.take().map(u16::from_be_bytes);
        let (count, weight, sign, scale) = (word()?, word()? as i16, word()?, word()?);
        let invalid =
            |part| invalid_binary(&format!("invalid {part} in external \"numeric\" value"));
        let mut all = Vec::new();
        for _ in 0..count {
            let group = Some(word()?).filter(|&n| n < 10_000).ok_or_else(|| invalid("digit"))?;
            all.extend([(group / 100) as u8, (group % 100) as u8]);
        }
        match sign {
            _ if i32::from(scale) > MAX_SCALE => Err(invalid("scale")),
            wire::NAN => Ok(Self::NaN),
            wire::INFINITY => Ok(Self::Infinity),
            wire::NEGATIVE_INFINITY => Ok(Self::NegativeInfinity),
            wire::POSITIVE | wire::NEGATIVE => {
                let n = coefficient(sign == wire::NEGATIVE, &all, 100);
                let places = 4 * (i32::from(count) - 1 - i32::from(weight));
                let exact = Decimal::new(n.ok_or_else(|| invalid("digit"))?, places);
                exact.round(scale.into(), Rounding::TowardZero).checked()
            }
            _ => Err(invalid("sign")),
        }
    }

    pub(super) fn write_binary(&self, out: &mut Vec<u8>) {
        let sign = match self {
            Self::Finite(n) if n.coefficient.sign() == Sign::Minus => wire::NEGATIVE,
            Self::Finite(_) => wire::POSITIVE,
            Self::NaN => wire::NAN,
            Self::Infinity => wire::INFINITY,
            Self::NegativeInfinity => wire::NEGATIVE_INFINITY,
        };
        let ((groups, weight), scale) =
            if let Self::Finite(n) = self { (n.groups(), n.scale) } else { Default::default() };
        let header = [groups.len() as u16, weight as u16, sign, scale as u16];
        out.extend(header.into_iter().chain(groups).flat_map(u16::to_be_bytes));
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let n = match self {
            Self::Finite(n) => n,
            Self::NegativeInfinity => return out.extend([class::NEGATIVE_INFINITY, 0, 0]),
            Self::Infinity => return out.extend([class::INFINITY, 0, 0]),
            Self::NaN => return out.extend([class::NAN, 0, 0]),
        };
        let (digits, exponent) = n.significant_digits();
        if digits.is_empty() {
            out.push(class::ZERO);
        } else {
            let negative = n.coefficient.sign() == Sign::Minus;
            out.push(if negative { class::NEGATIVE } else { class::POSITIVE });
            let exponent = (exponent + EXPONENT_BIAS).to_be_bytes().into_iter().skip(1);
            let pairs = digits.chunks(2).map(|pair| 1 + pair[0] * 10 + pair.get(1).unwrap_or(&0));
            // The terminator makes -1.2 sort after -1.23 once the bytes are inverted.
            let magnitude = exponent.chain(pairs).chain([0]);
            out.extend(magnitude.map(|byte| if negative { !byte } else { byte }));
        }
        out.extend((n.scale as u16).to_be_bytes());
    }

    pub(super) fn decode(field: &[u8]) -> Option<Self> {
        let (key, scale) = field.split_last_chunk()?;
        let scale = Some(i32::from(u16::from_be_bytes(*scale))).filter(|&n| n <= MAX_SCALE)?;
        let (negative, magnitude) = match key {
            [class::NEGATIVE_INFINITY] => return Some(Self::NegativeInfinity),
            [class::ZERO] => return Some(Self::Finite(Decimal::new(BigInt::ZERO, scale))),
            [class::INFINITY] => return Some(Self::Infinity),
            [class::NAN] => return Some(Self::NaN),
            [class::NEGATIVE, rest @ ..] => (true, rest.iter().map(|byte| !byte).collect()),
            [class::POSITIVE, rest @ ..] => (false, rest.to_vec()),
            _ => return None,
        };
        let [a, b, c, pairs @ .., 0] = magnitude.as_slice() else { return None };
        let exponent = i32::from_be_bytes([0, *a, *b, *c]) - EXPONENT_BIAS;
        if !(-MAX_SCALE..=MAX_INTEGER_DIGITS).contains(&exponent) {
            return None;
        }
        let pairs: Vec<_> = pairs.iter().map(|pair| pair.wrapping_sub(1)).collect();
        let places = 2 * pairs.len() as i32 - exponent;
        let exact = Decimal::new(coefficient(negative, &pairs, 100)?, places);
        Some(Self::Finite(exact.round(scale, Rounding::TowardZero)))
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let n = match self {
            Self::Finite(n) => n,
            Self::NegativeInfinity => return f.write_str("-Infinity"),
            Self::Infinity => return f.write_str("Infinity"),
            Self::NaN => return f.write_str("NaN"),
        };
        let scale = n.scale as usize;
        let digits = format!("{:0>width$}", n.coefficient.magnitude(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if n.coefficient.sign() == Sign::Minus { "-" } else { "" };
        let point = if scale > 0 { "." } else { "" };
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}
