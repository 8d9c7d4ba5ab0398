//! Values in the protocol's binary format.

use super::{
    Context, Interval, Numeric, Type, UUID_BYTES, Value, array, datetime, text_format, utf8,
};
use crate::error::{Error, Result, SqlState};

impl Type {
    /// Reads a binary parameter and fits it to the type's modifier.
    pub fn parse_binary(self, bytes: &[u8], cx: &dyn Context) -> Result<Value> {
        let mut input = Input(bytes);
        let value = match self {
            Self::Bool => Value::Bool(input.take()? != [0]),
            Self::Int2 => i16::from_be_bytes(input.take()?).into(),
            Self::Int4 => i32::from_be_bytes(input.take()?).into(),
            Self::Int8 => i64::from_be_bytes(input.take()?).into(),
            Self::Oid | Self::RegClass | Self::RegType | Self::RegNamespace => {
                u32::from_be_bytes(input.take()?).into()
            }
            Self::Float4 => f32::from_be_bytes(input.take()?).into(),
            Self::Float8 => f64::from_be_bytes(input.take()?).into(),
            Self::Numeric(_) => Numeric::read_binary(&mut input)?.into(),
            Self::Char => text_format::one_byte(u8::from_be_bytes(input.take()?))?,
            Self::Date => match i32::from_be_bytes(input.take()?) {
                infinite @ (i32::MIN | i32::MAX) => Value::Date(infinite),
                days => Value::Date(datetime::checked_date(days.into())?),
            },
            Self::Timestamp(_) | Self::TimestampTz(_) => match i64::from_be_bytes(input.take()?) {
                infinite @ (i64::MIN | i64::MAX) => Value::Timestamp(infinite),
                micros => Value::Timestamp(datetime::checked_timestamp(micros.into())?),
            },
            Self::Interval => {
                let micros = i64::from_be_bytes(input.take()?);
                Interval { micros, days: input.int()?, months: input.int()? }.into()
            }
            Self::Uuid => Value::Bytes(input.take::<UUID_BYTES>()?.into()),
            Self::Array(_) => read_array(self.element_or_text(), &mut input, cx)?,
            Self::Bytea => return Ok(Value::Bytes(bytes.into())),
            Self::Text
            | Self::Varchar(_)
            | Self::Bpchar(_)
            | Self::Name
            | Self::Void
            | Self::Unknown => return self.parse(utf8(bytes)?, cx),
        };
        if !input.0.is_empty() {
            return Err(invalid_binary("incorrect binary data format"));
        }
        self.fit(value, false)
    }

    /// Appends the binary form of a value. NULL has none, and appends nothing.
    pub fn write_binary(self, value: &Value, out: &mut Vec<u8>) {
        match (value, self) {
            (Value::Null, _) => {}
            (Value::Bool(b), _) => out.push((*b).into()),
            (Value::Int(n), Self::Int2) => out.extend((*n as i16).to_be_bytes()),
            (Value::Int(n), _) if self == Self::Int4 || self.is_oid() => {
                out.extend((*n as i32).to_be_bytes());
            }
            (Value::Int(n) | Value::Timestamp(n), _) => out.extend(n.to_be_bytes()),
            (Value::Float(x), Self::Float4) => out.extend((*x as f32).to_be_bytes()),
            (Value::Float(x), _) => out.extend(x.to_be_bytes()),
            (Value::Numeric(n), _) => n.write_binary(out),
            (Value::Text(text), Self::Char) => out.push(text.bytes().next().unwrap_or(0)),
            (Value::Text(text) | Value::Bpchar(text), _) => out.extend_from_slice(text.as_bytes()),
            (Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
            (Value::Date(days), _) => out.extend(days.to_be_bytes()),
            (Value::Interval(interval), _) => {
                out.extend(interval.micros.to_be_bytes());
                out.extend([interval.days, interval.months].map(i32::to_be_bytes).as_flattened());
            }
            (Value::Array(items), _) => write_array(self.element_or_text(), items, out),
        }
    }
}

/// The unread part of a binary value.
pub(super) struct Input<'a>(&'a [u8]);

impl Input<'_> {
    pub(super) fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(insufficient_data)?;
        self.0 = rest;
        Ok(*first)
    }

    fn int(&mut self) -> Result<i32> {
        self.take().map(i32::from_be_bytes)
    }
}

fn insufficient_data() -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, "insufficient data left in message")
}

pub(super) fn invalid_binary(message: &str) -> Error {
    Error::new(SqlState::INVALID_BINARY_REPRESENTATION, message)
}

fn read_array(element: Type, input: &mut Input, cx: &dyn Context) -> Result<Value> {
    let (dimensions, _has_nulls, oid) = (input.int()?, input.int()?, input.int()?);
    if oid as u32 != element.oid() {
        let message = format!("binary array does not have elements of type {element}");
        return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
    }
    let length = match dimensions {
        0 => 0,
        1 => match (input.int()?, input.int()?) {
            (length, 1) => length,
            _ => return Err(Error::unsupported("an array that does not start at 1")),
        },
        _ => return Err(Error::unsupported("a multidimensional array")),
    };
    array::check_length(length.max(0) as usize)?;
    let items = (0..length).map(|_| {
        cx.check_interrupts()?;
        let Ok(size) = usize::try_from(input.int()?) else { return Ok(Value::Null) };
        element.parse_binary(input.0.split_off(..size).ok_or_else(insufficient_data)?, cx)
    });
    items.collect::<Result<_>>().map(Value::Array)
}

fn write_array(element: Type, items: &[Value], out: &mut Vec<u8>) {
    let has_nulls = items.iter().any(Value::is_null);
    let header = [!items.is_empty() as u32, has_nulls.into(), element.oid()];
    out.extend(header.map(u32::to_be_bytes).as_flattened());
    if !items.is_empty() {
        out.extend([items.len() as u32, 1].map(u32::to_be_bytes).as_flattened());
    }
    let mut bytes = Vec::new();
    for item in items {
        element.write_binary(item, &mut bytes);
        out.extend(if item.is_null() { -1 } else { bytes.len() as i32 }.to_be_bytes());
        out.append(&mut bytes);
    }
}
