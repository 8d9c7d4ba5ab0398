//! SQL data types and their values: input, output, storage form and casts.
//!
//! Results, messages and SQLSTATEs are those of PostgreSQL 18 with UTF-8 and the C collation.

mod array;
mod binary_format;
mod cast;
mod context;
pub mod datetime;
mod datetime_input;
mod field;
mod fixed_point;
pub mod float;
mod identifier;
mod interval;
mod interval_input;
mod numeric;
mod numeric_format;
pub mod numeric_math;
mod portable;
mod sort_key;
#[cfg(test)]
mod tests;
mod text_format;
mod uuid;
mod value;

use std::fmt;

pub use array::check_length as check_array_length;
pub use cast::{Cast, Coercion, common_type};
#[cfg(any(test, feature = "fuzzing"))]
pub use context::FixedContext;
pub use context::{Context, DateOrder, Formats, RelationNames, check_now_and_then};
pub use datetime::{parse_time_zone, timestamp_from};
pub use datetime_input::abbreviated_offset;
pub use identifier::{CATALOG_SCHEMA, PUBLIC_SCHEMA, SCHEMAS, quote_identifier};
pub use interval::{DAYS_PER_MONTH, Interval};
pub use interval_input::parse as parse_interval;
pub use jiff::tz::TimeZone;
pub use numeric::{Numeric, Precision, Rounding};
pub use text_format::{hex, utf8};
pub use uuid::UUID_BYTES;
pub use value::Value;

use serde::{Deserialize, Serialize};

use super::syntax::ast::TypeName;
use crate::error::{Error, Result, SqlState};

/// The longest string that a function may build or a column may declare, in bytes.
pub const MAX_STRING_BYTES: usize = 64 << 20;
/// The longest text that is read as a number, a time or a name. Reading it is not interrupted.
const MAX_INPUT_BYTES: usize = 1 << 20;
const MAX_DECLARED_LENGTH: i64 = 10 << 20;
/// Modifiers of strings and numerics are offset by the size of PostgreSQL's length word.
const TYPMOD_OFFSET: i32 = 4;

/// A data type with its modifier, if it takes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(clippy::enum_variant_names, reason = "PostgreSQL names one `regtype`")]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric(Option<Precision>),
    Text,
    Varchar(Option<u32>),
    /// `char(n)`: padded with spaces, which comparisons ignore.
    Bpchar(Option<u32>),
    Name,
    /// The catalogs' one-byte `"char"`.
    Char,
    Bytea,
    Date,
    /// The modifier counts the digits kept after the seconds.
    Timestamp(Option<u8>),
    TimestampTz(Option<u8>),
    Interval,
    Uuid,
    Oid,
    RegClass,
    RegType,
    RegNamespace,
    /// Of one dimension, with the oid of its elements' type. No column holds one.
    Array(u32),
    Void,
    /// A quoted literal, NULL or parameter whose type is yet to be inferred.
    Unknown,
}

/// Types that overload resolution treats as akin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Number,
    String,
    DateTime,
    Array,
    /// A type akin only to itself, by its oid.
    Alone(u32),
}

/// A type's row in PostgreSQL's catalog.
struct Description {
    oid: u32,
    /// Zero if the type has no arrays.
    array_oid: u32,
    short_name: &'static str,
    sql_name: &'static str,
    size: i16,
}

impl Type {
    pub const NUMERIC: Self = Self::Numeric(None);
    pub const VARCHAR: Self = Self::Varchar(None);
    pub const BPCHAR: Self = Self::Bpchar(None);
    pub const TIMESTAMP: Self = Self::Timestamp(None);
    pub const TIMESTAMPTZ: Self = Self::TimestampTz(None);

    pub const CHAR_ARRAY: Self = Self::Array(18);
    pub const INT2_ARRAY: Self = Self::Array(21);
    pub const TEXT_ARRAY: Self = Self::Array(25);
    pub const OID_ARRAY: Self = Self::Array(26);

    /// Every type but the arrays.
    pub const ALL: [Self; 24] = [
        Self::Int4,
        Self::Text,
        Self::Int8,
        Self::Int2,
        Self::Bool,
        Self::Float4,
        Self::Float8,
        Self::NUMERIC,
        Self::VARCHAR,
        Self::BPCHAR,
        Self::Name,
        Self::Char,
        Self::Bytea,
        Self::Date,
        Self::TIMESTAMP,
        Self::TIMESTAMPTZ,
        Self::Interval,
        Self::Uuid,
        Self::Oid,
        Self::RegClass,
        Self::RegType,
        Self::RegNamespace,
        Self::Void,
        Self::Unknown,
    ];

    fn describe(self) -> Description {
        let (oid, array_oid, short_name, sql_name, size) = match self {
            Self::Bool => (16, 1000, "bool", "boolean", 1),
            Self::Bytea => (17, 1001, "bytea", "bytea", -1),
            Self::Char => (18, 1002, "char", "\"char\"", 1),
            Self::Name => (19, 1003, "name", "name", 64),
            Self::Int8 => (20, 1016, "int8", "bigint", 8),
            Self::Int2 => (21, 1005, "int2", "smallint", 2),
            Self::Int4 => (23, 1007, "int4", "integer", 4),
            Self::Text => (25, 1009, "text", "text", -1),
            Self::Oid => (26, 1028, "oid", "oid", 4),
            Self::Float4 => (700, 1021, "float4", "real", 4),
            Self::Float8 => (701, 1022, "float8", "double precision", 8),
            Self::Unknown => (705, 0, "unknown", "unknown", -2),

            Self::Bpchar(_) => (1042, 1014, "bpchar", "character", -1),
            Self::Varchar(_) => (1043, 1015, "varchar", "character varying", -1),
            Self::Date => (1082, 1182, "date", "date", 4),
            Self::Timestamp(_) => (1114, 1115, "timestamp", "timestamp without time zone", 8),
            Self::TimestampTz(_) => (1184, 1185, "timestamptz", "timestamp with time zone", 8),
            Self::Interval => (1186, 1187, "interval", "interval", 16),
            Self::Numeric(_) => (1700, 1231, "numeric", "numeric", -1),
            Self::RegClass => (2205, 2210, "regclass", "regclass", 4),
            Self::RegType => (2206, 2211, "regtype", "regtype", 4),
            Self::Void => (2278, 0, "void", "void", 4),
            Self::Uuid => (2950, 2951, "uuid", "uuid", 16),
            Self::RegNamespace => (4089, 4090, "regnamespace", "regnamespace", 4),
            Self::Array(_) => {
                let element = self.element().unwrap_or(Self::Unknown).describe();
                (element.array_oid, 0, element.short_name, element.sql_name, -1)
            }
        };
        Description { oid, array_oid, short_name, sql_name, size }
    }

    pub fn oid(self) -> u32 {
        self.describe().oid
    }

    /// The name in `pg_type`. An array has its elements' name.
    pub fn short_name(self) -> &'static str {
        self.describe().short_name
    }

    /// The width that a row description reports; negative if it varies.
    pub fn size(self) -> i16 {
        self.describe().size
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        Self::with_arrays().find(|ty| ty.oid() == oid)
    }

    /// Every type.
    pub fn with_arrays() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().chain(Self::ALL.into_iter().filter_map(Self::array))
    }

    /// The type of an array of these, if there is one. Its elements have no modifier.
    pub fn array(self) -> Option<Self> {
        let description = self.describe();
        (description.array_oid != 0).then_some(Self::Array(description.oid))
    }

    /// `None` unless this is an array type.
    pub fn element(self) -> Option<Self> {
        let Self::Array(oid) = self else { return None };
        Self::ALL.into_iter().find(|ty| ty.oid() == oid)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_collatable(self) -> bool {
        self.element().unwrap_or(self).category() == Category::String
    }

    pub fn require_collatable(self) -> Result<()> {
        if self == Self::Unknown || self.is_collatable() {
            return Ok(());
        }
        let message = format!("collations are not supported by type {}", self.base());
        Err(Error::new(SqlState::DATATYPE_MISMATCH, message))
    }

    /// Whether this is `oid`, or a type that prints an oid as a name.
    fn is_oid(self) -> bool {
        matches!(self, Self::Oid | Self::RegClass | Self::RegType | Self::RegNamespace)
    }

    pub(super) fn named(name: &TypeName) -> Result<Self> {
        let modifiers: Vec<_> = name.modifiers.iter().map(|&modifier| modifier.into()).collect();
        // The parser turned a bare `char` into `bpchar`, so this one was in quotes.
        let spelling = if name.name == "char" { "\"char\"" } else { &name.name };
        let ty = Self::from_name(spelling, &modifiers)?;
        if !name.is_array {
            return Ok(ty);
        }
        let array = ty.array().filter(|_| ty == ty.base());
        array.ok_or_else(|| Error::unsupported(format_args!("an array of {ty}")))
    }

    /// Reads a type's name, in lower case with single spaces, and the numbers in its parentheses.
    pub fn from_name(name: &str, modifiers: &[i64]) -> Result<Self> {
        let named = match name {
            "int" => Self::Int4,
            "decimal" | "dec" => Self::NUMERIC,
            "char varying" => Self::VARCHAR,
            "char" | "character" => Self::Bpchar(Some(1)),
            "float" => return float_with_bits(modifiers),
            _ => Self::ALL
                .into_iter()
                .find_map(|ty| match name.strip_prefix('_') {
                    Some(element) => ty.array().filter(|_| element == ty.short_name()),
                    None => {
                        (name == ty.short_name() || name == ty.describe().sql_name).then_some(ty)
                    }
                })
                .ok_or_else(|| no_such_type(name))?,
        };
        let invalid = |message: String| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
        let length = |name: &str, length: i64| match length {
            ..1 => Err(invalid(format!("length for type {name} must be at least 1"))),
            1..=MAX_DECLARED_LENGTH => Ok(Some(length as u32)),
            _ => {
                Err(invalid(format!("length for type {name} cannot exceed {MAX_DECLARED_LENGTH}")))
            }
        };
        Ok(match (named, modifiers) {
            (_, []) => named,
            (Self::Varchar(_), &[n]) => Self::Varchar(length("varchar", n)?),
            (Self::Bpchar(_), &[n]) => Self::Bpchar(length("char", n)?),
            (Self::Numeric(_), &[digits]) => Self::Numeric(Some(Precision::new(digits, 0)?)),
            (Self::Numeric(_), &[digits, scale]) => {
                Self::Numeric(Some(Precision::new(digits, scale)?))
            }
            (Self::Timestamp(_) | Self::TimestampTz(_), &[digits @ 0..=i64::MAX]) => {
                named.with_typmod(digits.min(6) as i32)
            }
            (Self::Interval, _) => return Err(Error::unsupported("a precision for interval")),
            (
                Self::Varchar(_)
                | Self::Bpchar(_)
                | Self::Numeric(_)
                | Self::Timestamp(_)
                | Self::TimestampTz(_),
                _,
            ) => return Err(invalid("invalid type modifier".into())),
            _ => {
                let message = format!("type modifier is not allowed for type \"{name}\"");
                return Err(Error::new(SqlState::SYNTAX_ERROR, message));
            }
        })
    }

    /// The modifier as PostgreSQL packs it; -1 if there is none.
    pub fn typmod(self) -> i32 {
        match self {
            Self::Varchar(Some(n)) | Self::Bpchar(Some(n)) => n as i32 + TYPMOD_OFFSET,
            Self::Numeric(Some(precision)) => precision.pack() + TYPMOD_OFFSET,
            Self::Timestamp(Some(digits)) | Self::TimestampTz(Some(digits)) => digits.into(),
            _ => -1,
        }
    }

    /// The inverse of [`Type::typmod`].
    pub fn with_typmod(self, typmod: i32) -> Self {
        let packed = (typmod >= TYPMOD_OFFSET).then(|| typmod - TYPMOD_OFFSET);
        let digits = u8::try_from(typmod).ok().map(|digits| digits.min(6));
        match self {
            Self::Varchar(_) => Self::Varchar(packed.map(i32::unsigned_abs)),
            Self::Bpchar(_) => Self::Bpchar(packed.map(i32::unsigned_abs)),
            Self::Numeric(_) => Self::Numeric(packed.map(Precision::unpack)),
            Self::Timestamp(_) => Self::Timestamp(digits),
            Self::TimestampTz(_) => Self::TimestampTz(digits),
            _ => self,
        }
    }

    /// The type without its modifier.
    pub fn base(self) -> Self {
        self.with_typmod(-1)
    }

    /// Whether a table may have a column of this type.
    pub fn is_storable(self) -> bool {
        !matches!(
            self,
            Self::Array(_) | Self::RegType | Self::RegNamespace | Self::Void | Self::Unknown
        )
    }

    pub fn category(self) -> Category {
        match self {
            Self::Int2 | Self::Int4 | Self::Int8 => Category::Number,
            _ if self.is_oid() => Category::Number,
            Self::Array(_) => Category::Array,
            Self::Float4 | Self::Float8 | Self::Numeric(_) => Category::Number,
            Self::Text | Self::Varchar(_) | Self::Bpchar(_) | Self::Name => Category::String,
            Self::Date | Self::Timestamp(_) | Self::TimestampTz(_) => Category::DateTime,
            _ => Category::Alone(self.oid()),
        }
    }

    /// Whether the type wins a tie within its category.
    pub fn is_preferred(self) -> bool {
        matches!(self, Self::Bool | Self::Float8 | Self::Oid | Self::Text | Self::TimestampTz(_))
    }

    /// Whether `n` is in the range of this type, which is one of those that [`Value::Int`] serves.
    fn holds(self, n: i64) -> bool {
        match self {
            Self::Int2 => i16::try_from(n).is_ok(),
            Self::Int4 => i32::try_from(n).is_ok(),
            _ if self.is_oid() => u32::try_from(n).is_ok(),
            _ => true,
        }
    }

    /// Accepts the result of checked arithmetic if it is in this integer type's range.
    pub fn checked_int(self, n: Option<i64>) -> Result<i64> {
        n.filter(|&n| self.holds(n)).ok_or_else(|| match self {
            _ if self.is_oid() => out_of_range("OID out of range"),
            _ => out_of_range(format!("{self} out of range")),
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.describe().sql_name;
        match *self {
            Self::Varchar(Some(n)) | Self::Bpchar(Some(n)) => write!(f, "{name}({n})"),
            Self::Numeric(Some(Precision { digits, scale })) => {
                write!(f, "{name}({digits},{scale})")
            }
            Self::Timestamp(Some(digits)) => write!(f, "timestamp({digits}) without time zone"),
            Self::TimestampTz(Some(digits)) => write!(f, "timestamp({digits}) with time zone"),
            Self::Array(_) => write!(f, "{name}[]"),
            _ => f.write_str(name),
        }
    }
}

fn float_with_bits(modifiers: &[i64]) -> Result<Type> {
    match modifiers {
        [1..=24] => Ok(Type::Float4),
        [] | [25..=53] => Ok(Type::Float8),
        _ => Err(Error::new(
            SqlState::INVALID_PARAMETER_VALUE,
            "precision for type float must be between 1 and 53 bits",
        )),
    }
}

/// Tells a type that only PostgreSQL has from a misspelling.
fn no_such_type(name: &str) -> Error {
    const ABSENT: &str = "bit box cidr circle inet json jsonb line macaddr money point polygon \
        regproc regrole time timetz tsquery tsvector varbit xml";
    let first_word = name.split(' ').next();
    if ABSENT.split(' ').any(|absent| Some(absent) == first_word) {
        Error::unsupported(format_args!("type {name}"))
    } else {
        Error::new(SqlState::UNDEFINED_OBJECT, format!("type \"{name}\" does not exist"))
    }
}

pub fn out_of_range(message: impl Into<String>) -> Error {
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}

pub fn division_by_zero() -> Error {
    Error::new(SqlState::DIVISION_BY_ZERO, "division by zero")
}

/// Refuses to build a string that could exhaust the backend's memory.
pub fn check_string_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_STRING_BYTES {
        return Ok(());
    }
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "requested length too large")
        .with_detail(format!("A string may take at most {} MB.", MAX_STRING_BYTES >> 20)))
}

/// Refuses text that could not be read as a `ty` without holding up a cancel.
pub fn check_input_size(ty: Type, text: &str) -> Result<()> {
    if text.len() <= MAX_INPUT_BYTES {
        return Ok(());
    }
    let message =
        format!("input for type {} is longer than {} MB", ty.base(), MAX_INPUT_BYTES >> 20);
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
}

fn invalid_text(ty: Type, text: &str) -> Error {
    let message = format!("invalid input syntax for type {}: \"{text}\"", ty.base());
    Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
}

/// Strips what C's `isspace` accepts, which input functions allow around a value.
fn trim_space(text: &str) -> &str {
    text.trim_matches([' ', '\t', '\n', '\r', '\x0b', '\x0c'])
}
