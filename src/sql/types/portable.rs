//! Values as they pass between the processes of one server.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Interval, Numeric, Value};

#[derive(Serialize, Deserialize)]
enum Portable<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// As a stored field.
    Numeric(&'a [u8]),
    Text(&'a str),
    Bpchar(&'a str),
    Bytes(&'a [u8]),
    Date(i32),
    Timestamp(i64),
    Interval(Interval),
    Array(Vec<Value>),
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut field = Vec::new();
        let portable = match self {
            Self::Null => Portable::Null,
            Self::Bool(b) => Portable::Bool(*b),
            Self::Int(n) => Portable::Int(*n),
            Self::Float(x) => Portable::Float(*x),
            Self::Numeric(n) => {
                n.encode(&mut field);
                Portable::Numeric(&field)
            }
            Self::Text(text) => Portable::Text(text),
            Self::Bpchar(text) => Portable::Bpchar(text),
            Self::Bytes(bytes) => Portable::Bytes(bytes),
            Self::Date(days) => Portable::Date(*days),
            Self::Timestamp(micros) => Portable::Timestamp(*micros),
            Self::Interval(interval) => Portable::Interval(*interval),
            Self::Array(items) => Portable::Array(items.to_vec()),
        };
        portable.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Portable::deserialize(deserializer)? {
            Portable::Null => Self::Null,
            Portable::Bool(b) => Self::Bool(b),
            Portable::Int(n) => Self::Int(n),
            Portable::Float(x) => Self::Float(x),
            Portable::Numeric(field) => {
                Numeric::decode(field).ok_or_else(|| de::Error::custom("invalid numeric"))?.into()
            }
            Portable::Text(text) => Self::Text(text.into()),
            Portable::Bpchar(text) => Self::Bpchar(text.into()),
            Portable::Bytes(bytes) => Self::Bytes(bytes.into()),
            Portable::Date(days) => Self::Date(days),
            Portable::Timestamp(micros) => Self::Timestamp(micros),
            Portable::Interval(interval) => Self::Interval(interval),
            Portable::Array(items) => Self::Array(items.into()),
        })
    }
}
