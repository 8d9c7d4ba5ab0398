//! Values as text: literals, text parameters, COPY fields and results.

use std::iter::repeat_n;

use super::context::check_now_and_then;
use super::{
    Category, Context, Numeric, Type, Value, array, check_input_size, datetime, datetime_input,
    float, identifier, interval_input, invalid_text, out_of_range, trim_space, uuid,
};
use crate::error::{Error, Result, SqlState};

impl Type {
    /// Reads a value and fits it to the type's modifier.
    pub fn parse(self, text: &str, cx: &dyn Context) -> Result<Value> {
        if self.category() != Category::String
            && !matches!(self, Self::Bytea | Self::Array(_) | Self::Unknown)
        {
            check_input_size(self, text)?;
        }
        let value = match self {
            Self::Bool => Value::Bool(boolean(text).ok_or_else(|| invalid_text(self, text))?),
            Self::Int2 | Self::Int4 | Self::Int8 | Self::Oid => Value::Int(self.parse_int(text)?),
            Self::RegClass | Self::RegType | Self::RegNamespace => match text {
                "-" => Value::Int(0),
                _ if !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit()) => {
                    Value::Int(Self::Oid.parse_int(text)?)
                }
                _ => identifier::oid_of(self, text, cx)?.into(),
            },
            Self::Float4 | Self::Float8 => Value::Float(float::parse(self, text)?),
            Self::Numeric(_) => Numeric::parse(text)?.into(),
            Self::Text | Self::Varchar(_) | Self::Unknown => text.into(),
            Self::Bpchar(_) => Value::Bpchar(text.into()),
            Self::Name => identifier::truncate_name(text).into(),
            Self::Char => one_byte(char_byte(text.as_bytes()))?,
            Self::Bytea => bytea(text, cx)?.into(),
            Self::Date => Value::Date(datetime_input::date(text, cx)?),
            Self::Timestamp(_) | Self::TimestampTz(_) => {
                Value::Timestamp(datetime_input::timestamp(self.base(), text, cx)?)
            }
            Self::Interval => interval_input::parse(text)?.into(),
            Self::Uuid => uuid::parse(text).ok_or_else(|| invalid_text(self, text))?.into(),
            Self::Array(_) => array::parse(self.element_or_text(), text, cx)?,
            Self::Void => "".into(),
        };
        self.fit(value, false)
    }

    pub(super) fn parse_int(self, text: &str) -> Result<i64> {
        if let Ok(n) = text.parse()
            && self.holds(n)
        {
            return Ok(n);
        }
        check_input_size(self, text)?;
        match i64::try_from(integer(text).ok_or_else(|| invalid_text(self, text))?) {
            Ok(n) if self.holds(n) => Ok(n),
            Ok(n) if self == Self::Oid && Self::Int4.holds(n) => Ok((n as u32).into()),
            _ => Err(out_of_range(format!("value \"{text}\" is out of range for type {self}"))),
        }
    }

    /// Appends the text form of a value. NULL has none, and appends nothing.
    pub fn write_text(self, value: &Value, cx: &dyn Context, out: &mut Vec<u8>) {
        let mut put = |text: &str| out.extend_from_slice(text.as_bytes());
        match value {
            Value::Null => {}
            Value::Bool(b) => put(if *b { "t" } else { "f" }),
            Value::Int(oid) if self.is_oid() && self != Self::Oid => {
                put(&identifier::name_of(self, *oid as u32, cx));
            }
            Value::Int(n) => put(itoa::Buffer::new().format(*n)),
            Value::Float(x) => put(&float::format(self, *x, cx.formats().float_digits_dropped)),
            Value::Numeric(n) => put(&n.to_string()),
            Value::Text(text) | Value::Bpchar(text) => put(text),
            Value::Bytes(bytes) if self == Self::Uuid => put(&uuid::format(bytes)),
            Value::Bytes(bytes) => {
                put("\\x");
                push_hex(bytes, out);
            }
            Value::Date(days) => put(&datetime::format_date(*days)),
            Value::Timestamp(micros) => {
                let zone = matches!(self, Self::TimestampTz(_)).then(|| cx.time_zone());
                put(&datetime::format_timestamp(*micros, zone.as_ref()));
            }
            Value::Interval(interval) => put(&interval.to_string()),
            Value::Array(items) => array::write(self.element_or_text(), items, cx, out),
        }
    }

    pub fn to_text(self, value: &Value, cx: &dyn Context) -> String {
        let mut text = Vec::new();
        self.write_text(value, cx, &mut text);
        String::from_utf8(text).expect("values are written as UTF-8")
    }

    /// Applies the modifier. Only an explicit cast may `truncate` more than spaces from a string.
    pub(super) fn fit(self, value: Value, truncate: bool) -> Result<Value> {
        Ok(match (self, &value) {
            (Self::Varchar(Some(_)), Value::Text(text)) => match self.clip(text, truncate)? {
                (kept, _) if kept.len() == text.len() => value,
                (kept, _) => kept.into(),
            },
            (Self::Bpchar(Some(_)), Value::Bpchar(text)) => match self.clip(text, truncate)? {
                (kept, 0) if kept.len() == text.len() => value,
                (kept, padding) => {
                    let mut padded = String::with_capacity(kept.len() + padding);
                    padded.push_str(kept);
                    padded.extend(repeat_n(' ', padding));
                    Value::Bpchar(padded.into())
                }
            },
            (Self::Numeric(Some(precision)), Value::Numeric(n)) => n.fit(precision)?.into(),
            (
                Self::Timestamp(Some(digits)) | Self::TimestampTz(Some(digits)),
                Value::Timestamp(micros),
            ) => Value::Timestamp(datetime::round(*micros, digits)?),
            _ => value,
        })
    }

    /// The part of `text` that a string type keeps, and the spaces it adds.
    pub(super) fn clip(self, text: &str, truncate: bool) -> Result<(&str, usize)> {
        let (limit, padded) = match self {
            Self::Varchar(Some(limit)) => (limit as usize, false),
            Self::Bpchar(Some(limit)) => (limit as usize, true),
            _ => return Ok((text, 0)),
        };
        let length = if text.is_ascii() { text.len() } else { text.chars().count() };
        if length <= limit {
            return Ok((text, if padded { limit - length } else { 0 }));
        }
        let end = text.char_indices().nth(limit).map_or(text.len(), |(at, _)| at);
        if truncate || text[end..].bytes().all(|b| b == b' ') {
            return Ok((&text[..end], 0));
        }
        let message = format!("value too long for type {self}");
        Err(Error::new(SqlState::STRING_DATA_RIGHT_TRUNCATION, message))
    }
}

/// Checks a client's bytes. NUL is refused too, because the protocol ends strings with it.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let nul = memchr::memchr(0, bytes);
    let bad = match (str::from_utf8(&bytes[..nul.unwrap_or(bytes.len())]), nul) {
        (Ok(text), None) => return Ok(text),
        (Ok(_), Some(at)) => &bytes[at..],
        (Err(error), _) => &bytes[error.valid_up_to()..],
    };
    let announced = match bad[0].leading_ones() {
        width @ 2..=4 => width as usize,
        _ => 1,
    };
    let shown: Vec<_> = bad.iter().take(announced).map(|b| format!("{b:#04x}")).collect();
    let message = format!("invalid byte sequence for encoding \"UTF8\": {}", shown.join(" "));
    Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message))
}

pub fn hex(bytes: &[u8]) -> String {
    let mut digits = Vec::new();
    push_hex(bytes, &mut digits);
    digits.into_iter().map(char::from).collect()
}

/// Arithmetic in place of a table lets the compiler do many bytes at once.
fn push_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    for (pair, byte) in out[start..].as_chunks_mut().0.iter_mut().zip(bytes) {
        *pair = [digit(byte >> 4), digit(byte & 15)];
    }
}

pub(super) fn one_byte(byte: u8) -> Result<Value> {
    match byte {
        0 => Ok("".into()),
        1..128 => Ok(char::from(byte).to_string().into()),
        _ => Err(Error::unsupported("a \"char\" outside ASCII")),
    }
}

/// The first byte, unless the whole text is a backslash and three octal digits.
fn char_byte(text: &[u8]) -> u8 {
    match text {
        [b'\\', digits @ ..] if matches!(digits, [b'0'..=b'7', b'0'..=b'7', b'0'..=b'7']) => {
            digits.iter().fold(0, |byte, digit| byte << 3 | (digit - b'0'))
        }
        _ => text.first().copied().unwrap_or(0),
    }
}

fn boolean(text: &str) -> Option<bool> {
    let text = trim_space(text);
    let abbreviates =
        |word: &&str| word.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    let yes = ["true", "yes", "on", "1"].iter().any(abbreviates);
    let no = ["false", "no", "off", "0"].iter().any(abbreviates);
    (yes != no).then_some(yes)
}

/// Splits off a sign; true means minus.
pub(super) fn sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

/// Splits off a `0x`, `0o` or `0b` prefix, and the underscore that may follow it.
pub(super) fn radix(text: &str) -> (u32, &str) {
    let radix = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => 16,
        [b'0', b'o' | b'O', ..] => 8,
        [b'0', b'b' | b'B', ..] => 2,
        _ => return (10, text),
    };
    (radix, text[2..].strip_prefix('_').unwrap_or(&text[2..]))
}

/// The values of a run of one or more digits, which single underscores may group.
pub(super) fn digits(text: &str, radix: u32) -> Option<impl Iterator<Item = u8>> {
    let valid = |group: &str| !group.is_empty() && group.chars().all(|c| c.is_digit(radix));
    let values = text.chars().filter_map(move |c| c.to_digit(radix)).map(|digit| digit as u8);
    text.split('_').all(valid).then_some(values)
}

/// Reads any spelling of an integer. One too large for the result saturates.
pub(super) fn integer(text: &str) -> Option<i128> {
    let (negative, text) = sign(trim_space(text));
    let (radix, text) = radix(text);
    let magnitude = digits(text, radix)?
        .fold(0i128, |n, digit| n.saturating_mul(radix.into()).saturating_add(digit.into()));
    Some(if negative { -magnitude } else { magnitude })
}

fn bytea(text: &str, cx: &dyn Context) -> Result<Vec<u8>> {
    if let Some(hex) = text.strip_prefix("\\x") {
        return from_hex(hex, cx);
    }
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        check_now_and_then(bytes.len(), cx)?;
        let (byte, width) = match *rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', ..] => {
                let message = "invalid input syntax for type bytea";
                return Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message));
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[width..];
    }
}

fn from_hex(text: &str, cx: &dyn Context) -> Result<Vec<u8>> {
    let invalid = |message: &str| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
    let nibble = |c: char| {
        c.to_digit(16).ok_or_else(|| invalid(&format!("invalid hexadecimal digit: \"{c}\"")))
    };
    let mut bytes = Vec::with_capacity(text.len() / 2);
    let mut chars = text.chars();
    while let Some(high) = chars.find(|c| !matches!(c, ' ' | '\t' | '\n' | '\r')) {
        check_now_and_then(bytes.len(), cx)?;
        let high = nibble(high)?;
        let odd = || invalid("invalid hexadecimal data: odd number of digits");
        bytes.push((high << 4 | nibble(chars.next().ok_or_else(odd)?)?) as u8);
    }
    Ok(bytes)
}
