//! Input, output and order of `real` and `double precision`.

use super::{Type, invalid_text, out_of_range, trim_space};
use crate::error::Result;

const SIGN: u64 = 1 << 63;

/// An integer that sorts as SQL sorts floats: the zeros are equal, and so are all NaNs, above
/// infinity.
pub(super) fn sort_key(x: f64) -> u64 {
    match x {
        _ if x.is_nan() => u64::MAX,
        _ if x < 0.0 => !x.to_bits(),
        _ => x.to_bits() | SIGN,
    }
}

pub(super) fn from_sort_key(key: u64) -> f64 {
    f64::from_bits(if key & SIGN == 0 { !key } else { key & !SIGN })
}

pub(super) fn parse(ty: Type, text: &str) -> Result<f64> {
    let trimmed = trim_space(text);
    // Going through f64 would round a `real` twice.
    let parsed =
        if ty == Type::Float4 { trimmed.parse::<f32>().map(f64::from) } else { trimmed.parse() };
    let x = parsed.map_err(|_| invalid_text(ty, text))?;
    let mantissa = || trimmed.bytes().take_while(|b| !b.eq_ignore_ascii_case(&b'e'));
    if (x.is_infinite() || x == 0.0) && mantissa().any(|b| matches!(b, b'1'..=b'9')) {
        return Err(out_of_range(format!("\"{trimmed}\" is out of range for type {ty}")));
    }
    Ok(x)
}

/// The shortest text that reads back as the same value, unless digits are `dropped`.
pub(super) fn format(ty: Type, x: f64, dropped: Option<u32>) -> String {
    if x.is_nan() {
        return "NaN".into();
    }
    if x.is_infinite() {
        return if x < 0.0 { "-Infinity" } else { "Infinity" }.into();
    }
    let narrow = ty == Type::Float4;
    if let Some(dropped) = dropped {
        return format_rounded(
            x,
            if narrow { f32::DIGITS } else { f64::DIGITS }.saturating_sub(dropped).max(1),
        );
    }
    let scientific = if narrow { format!("{:e}", x as f32) } else { format!("{x:e}") };
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse::<i32>().unwrap_or(0) {
        -4..6 if narrow => (x as f32).to_string(),
        -4..15 if !narrow => x.to_string(),
        exponent => format!("{mantissa}e{exponent:+03}"),
    }
}

/// As C's `%g`.
fn format_rounded(x: f64, digits: u32) -> String {
    let scientific = format!("{x:.*e}", digits as usize - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    // So few digits survive a trip through an `f64`, whose shortest form has no trailing zeros.
    let shortest = |text: &str| text.parse().unwrap_or(x).to_string();
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent if (-4..digits as i32).contains(&exponent) => shortest(&scientific),
        exponent => format!("{}e{exponent:+03}", shortest(mantissa)),
    }
}

/// Rounds a result to `ty`. It may be infinite, or zero, only where the operands explain that.
pub fn checked(ty: Type, x: f64, may_be_infinite: bool, may_be_zero: bool) -> Result<f64> {
    let x = if ty == Type::Float4 { f64::from(x as f32) } else { x };
    if x.is_infinite() && !may_be_infinite {
        Err(out_of_range("value out of range: overflow"))
    } else if x == 0.0 && !may_be_zero {
        Err(out_of_range("value out of range: underflow"))
    } else {
        Ok(x)
    }
}

/// Rounds to the nearest integer, ties to even.
pub(super) fn to_int(x: f64) -> Option<i64> {
    let x = x.round_ties_even();
    (i64::MIN as f64..-(i64::MIN as f64)).contains(&x).then_some(x as i64)
}
