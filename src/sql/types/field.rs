//! Values as stored in a row. This is a disk format: see `design/values.md`.
//!
//! Cut to its [`KeyForm`], a field sorts bytewise as its value sorts in SQL.

use super::{Context, Interval, Numeric, Type, UUID_BYTES, Value, float};
use crate::error::{Error, Result, SqlState};
use crate::storage::KeyForm;

impl Type {
    /// Which part of a field decides its order and equality.
    pub fn key_form(self) -> KeyForm {
        match self {
            Self::Bpchar(_) => KeyForm::TrimSpaces,
            // The sign of a zero, and the digits to show after the point.
            Self::Float4 | Self::Float8 => KeyForm::DropSuffix(1),
            Self::Numeric(_) => KeyForm::DropSuffix(2),
            // The months and the days.
            Self::Interval => KeyForm::DropSuffix(8),
            _ => KeyForm::Whole,
        }
    }

    /// Appends the field for a value that is not NULL. The modifier plays no part, so that an
    /// index can be searched for a value that the column could not hold.
    pub fn encode(self, value: &Value, out: &mut Vec<u8>) -> Result<()> {
        match value {
            Value::Bool(b) => out.push((*b).into()),
            Value::Int(n) => self.encode_int(self.checked_int(Some(*n))?, out),
            Value::Float(x) => {
                out.extend(float::sort_key(*x).to_be_bytes());
                out.push((*x == 0.0 && x.is_sign_negative()).into());
            }
            Value::Numeric(n) => n.encode(out),
            Value::Text(text) | Value::Bpchar(text) => out.extend_from_slice(text.as_bytes()),
            Value::Bytes(bytes) => out.extend_from_slice(bytes),
            Value::Date(days) => Self::Int4.encode_int((*days).into(), out),
            Value::Timestamp(micros) => Self::Int8.encode_int(*micros, out),
            Value::Interval(interval) => {
                out.extend((interval.length() ^ i128::MIN).to_be_bytes());
                out.extend([interval.months, interval.days].map(i32::to_be_bytes).as_flattened());
            }
            Value::Null | Value::Array(_) => return Err(value.mismatch(self)),
        }
        Ok(())
    }

    /// [`Type::parse`] then [`Type::encode`], without allocating for integers and strings.
    pub fn encode_text(self, text: &str, cx: &dyn Context, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Int2 | Self::Int4 | Self::Int8 => self.encode_int(self.parse_int(text)?, out),
            Self::Text | Self::Varchar(_) | Self::Bpchar(_) => {
                let (kept, padding) = self.clip(text, false)?;
                out.extend_from_slice(kept.as_bytes());
                out.resize(out.len() + padding, b' ');
            }
            _ => self.encode(&self.parse(text, cx)?, out)?,
        }
        Ok(())
    }

    fn encode_int(self, n: i64, out: &mut Vec<u8>) {
        match self {
            Self::Int2 => out.extend((n as i16 ^ i16::MIN).to_be_bytes()),
            Self::Int4 => out.extend((n as i32 ^ i32::MIN).to_be_bytes()),
            Self::Oid | Self::RegClass => out.extend((n as u32).to_be_bytes()),
            _ => out.extend((n ^ i64::MIN).to_be_bytes()),
        }
    }

    /// Like [`decode`](Self::decode). A value that is built and then moved stalls the processor, so in a
    /// scan the commonest types overwrite the last row's number where it is.
    #[inline]
    pub fn decode_into(self, field: &[u8], register: &mut Value) -> Result<()> {
        match (self, register) {
            (Self::Int4, Value::Int(old)) if let Some(new) = int4(field) => *old = new.into(),
            (Self::Int8, Value::Int(old)) if let Some(new) = int8(field) => *old = new,
            (_, register) => *register = self.decode(field)?,
        }
        Ok(())
    }

    pub fn decode(self, field: &[u8]) -> Result<Value> {
        self.try_decode(field).ok_or_else(|| {
            let message = format!("stored value of type {self} is corrupt");
            Error::new(SqlState::DATA_CORRUPTED, message)
        })
    }

    #[inline]
    fn try_decode(self, field: &[u8]) -> Option<Value> {
        Some(match self {
            Self::Bool => Value::Bool(u8::from_be_bytes(field.try_into().ok()?) != 0),
            Self::Int2 => (i16::from_be_bytes(field.try_into().ok()?) ^ i16::MIN).into(),
            Self::Int4 => int4(field)?.into(),
            Self::Int8 => int8(field)?.into(),
            Self::Oid | Self::RegClass => u32::from_be_bytes(field.try_into().ok()?).into(),
            Self::Float4 | Self::Float8 => match field.split_first_chunk()? {
                (key, [0]) => float::from_sort_key(u64::from_be_bytes(*key)).into(),
                (_, [1]) => Value::Float(-0.0),
                _ => return None,
            },
            Self::Numeric(_) => Numeric::decode(field)?.into(),
            Self::Text | Self::Varchar(_) | Self::Name | Self::Char => {
                str::from_utf8(field).ok()?.into()
            }
            Self::Bpchar(_) => Value::Bpchar(str::from_utf8(field).ok()?.into()),
            Self::Bytea => Value::Bytes(field.into()),
            Self::Date => Value::Date(int4(field)?),
            Self::Timestamp(_) | Self::TimestampTz(_) => Value::Timestamp(int8(field)?),
            Self::Uuid => Value::Bytes(<[u8; UUID_BYTES]>::try_from(field).ok()?.into()),
            Self::Interval => decode_interval(field)?.into(),
            Self::Array(_) | Self::RegType | Self::RegNamespace | Self::Void | Self::Unknown => {
                return None;
            }
        })
    }
}

#[inline]
fn int4(field: &[u8]) -> Option<i32> {
    Some(i32::from_be_bytes(field.try_into().ok()?) ^ i32::MIN)
}

#[inline]
fn int8(field: &[u8]) -> Option<i64> {
    Some(i64::from_be_bytes(field.try_into().ok()?) ^ i64::MIN)
}

fn decode_interval(field: &[u8]) -> Option<Interval> {
    let (length, dated) = field.split_first_chunk()?;
    let (&[months, days], []) = dated.as_chunks() else { return None };
    let (months, days) = (i32::from_be_bytes(months), i32::from_be_bytes(days));
    let dated = Interval { months, days, micros: 0 };
    let micros = (i128::from_be_bytes(*length) ^ i128::MIN).checked_sub(dated.length())?;
    Some(Interval { micros: micros.try_into().ok()?, ..dated })
}
