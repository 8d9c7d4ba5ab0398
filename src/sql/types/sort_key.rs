//! Values as byte strings that compare as the values do, for sorts and hash tables.
//!
//! No key is a prefix of another of the same type, so keys can be joined end to end. Each starts
//! with a byte near 0x80, unless it is NULL.

use super::{Value, float};

const NULL_FIRST: u8 = 0x00;
const NULL_LAST: u8 = 0xff;
const NOT_NULL: u8 = 0x80;

impl Value {
    /// Appends the key for the ascending order, in which NULL is last.
    #[inline]
    pub fn push_key(&self, key: &mut Vec<u8>) {
        match self {
            Self::Null => key.push(NULL_LAST),
            Self::Bool(b) => push_integer((*b).into(), key),
            Self::Int(n) | Self::Timestamp(n) => push_integer(*n, key),
            Self::Date(days) => push_integer((*days).into(), key),
            Self::Float(x) => {
                key.push(NOT_NULL);
                key.extend(float::sort_key(*x).to_be_bytes());
            }
            Self::Numeric(n) => {
                key.push(NOT_NULL);
                n.encode(key);
                // A stored field ends with the scale, which plays no part in its order.
                key.truncate(key.len() - size_of::<u16>());
            }
            Self::Interval(interval) => {
                key.push(NOT_NULL);
                key.extend((interval.length() ^ i128::MIN).to_be_bytes());
            }
            Self::Text(text) => push_bytes(text.as_bytes(), key),
            Self::Bpchar(text) => push_bytes(text.trim_end_matches(' ').as_bytes(), key),
            Self::Bytes(bytes) => push_bytes(bytes, key),
            Self::Array(items) => {
                key.push(NOT_NULL);
                items.iter().for_each(|item| item.push_key(key));
                key.push(0);
            }
        }
    }

    pub fn push_sort_key(&self, descending: bool, nulls_first: bool, key: &mut Vec<u8>) {
        if self.is_null() {
            return key.push(if nulls_first { NULL_FIRST } else { NULL_LAST });
        }
        let start = key.len();
        self.push_key(key);
        if descending {
            key[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

/// The first byte gives the sign and the number of bytes that follow, so small numbers are short.
#[inline]
fn push_integer(n: i64, key: &mut Vec<u8>) {
    let magnitude = if n < 0 { !n } else { n };
    let length = (i64::BITS - magnitude.leading_zeros()).div_ceil(8) as u8;
    key.push(if n < 0 { NOT_NULL - 1 - length } else { NOT_NULL + length });
    key.extend_from_slice(&n.to_be_bytes()[8 - usize::from(length)..]);
}

/// A zero is written as 0 255, and the end as 0 0.
fn push_bytes(mut bytes: &[u8], key: &mut Vec<u8>) {
    key.push(NOT_NULL);
    while let Some(zero) = memchr::memchr(0, bytes) {
        key.extend_from_slice(&bytes[..=zero]);
        key.push(0xff);
        bytes = &bytes[zero + 1..];
    }
    key.extend_from_slice(bytes);
    key.extend([0, 0]);
}
