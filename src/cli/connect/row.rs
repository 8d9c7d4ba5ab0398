//! The rows of a query, and their binary values as Rust's types.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::libpq::Reply;
use crate::error::{Error, Result, SqlState};

const BOOL: u32 = 16;
const NAME: u32 = 19;
const INT8: u32 = 20;
const INT4: u32 = 23;
const TEXT: u32 = 25;
const FLOAT8: u32 = 701;
const TIMESTAMPTZ: u32 = 1184;
/// From 1970 to 2000, where PostgreSQL's timestamps begin.
const POSTGRES_EPOCH: Duration = Duration::from_secs(946_684_800);

pub struct Row {
    reply: Rc<Reply>,
    number: i32,
}

impl Row {
    pub(super) fn all_of(reply: Reply) -> Vec<Self> {
        let reply = Rc::new(reply);
        (0..reply.rows()).map(|number| Self { reply: reply.clone(), number }).collect()
    }

    pub fn get<T: FromColumn>(&self, column: &str) -> Result<T> {
        let position = self.reply.column_names().position(|name| name == column.as_bytes());
        self.at(position.ok_or_else(|| mismatch(format!("has no column {column}")))?)
    }

    pub fn has(&self, column: &str) -> bool {
        self.reply.column_names().any(|name| name == column.as_bytes())
    }

    pub(super) fn at<T: FromColumn>(&self, position: usize) -> Result<T> {
        let (reply, column) = (&self.reply, position as i32);
        let value = match reply.value(self.number, column) {
            Some(bytes) => T::decode(reply.column_type(column), bytes),
            None => T::null(),
        };
        value.ok_or_else(|| {
            let name = reply.column_names().nth(position).unwrap_or_default().escape_ascii();
            mismatch(format!("has an unexpected kind of value for {name}"))
        })
    }
}

fn mismatch(how: String) -> Error {
    Error::new(SqlState::DATATYPE_MISMATCH, format!("the server's answer {how}"))
        .with_hint("Use the version of this command that came with the server.")
}

pub trait FromColumn: Sized {
    /// `None` if a value of this SQL type cannot be one of these.
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self>;

    /// What NULL stands for, if anything.
    fn null() -> Option<Self> {
        None
    }
}

impl<T: FromColumn> FromColumn for Option<T> {
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self> {
        T::decode(type_oid, bytes).map(Some)
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}

impl FromColumn for bool {
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self> {
        (type_oid == BOOL).then(|| bytes == [1])
    }
}

impl FromColumn for i64 {
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self> {
        match type_oid {
            INT4 => Some(i32::from_be_bytes(bytes.try_into().ok()?).into()),
            INT8 => Some(Self::from_be_bytes(bytes.try_into().ok()?)),
            _ => None,
        }
    }
}

impl FromColumn for i32 {
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self> {
        i64::decode(type_oid, bytes)?.try_into().ok()
    }
}

/// A count or a size, which is 0 if the server does not know it.
impl FromColumn for u64 {
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self> {
        Some(i64::decode(type_oid, bytes)?.max(0).cast_unsigned())
    }

    fn null() -> Option<Self> {
        Some(0)
    }
}

impl FromColumn for f64 {
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().filter(|_| type_oid == FLOAT8).map(Self::from_be_bytes)
    }
}

/// Another database's statement, in `pg_stat_activity`, can be in any encoding.
impl FromColumn for String {
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self> {
        matches!(type_oid, TEXT | NAME).then(|| Self::from_utf8_lossy(bytes).into_owned())
    }
}

impl FromColumn for SystemTime {
    fn decode(type_oid: u32, bytes: &[u8]) -> Option<Self> {
        let micros = i64::from_be_bytes(bytes.try_into().ok().filter(|_| type_oid == TIMESTAMPTZ)?);
        let (epoch, span) =
            (Self::UNIX_EPOCH + POSTGRES_EPOCH, Duration::from_micros(micros.unsigned_abs()));
        if micros < 0 { epoch.checked_sub(span) } else { epoch.checked_add(span) }
    }
}
