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
mod numeric;
mod numeric_format;
pub mod numeric_math;
mod portable;
mod sort_key;
#[cfg(test)]
mod tests;
mod text_format;
mod value;

use std::fmt;

pub use cast::{Cast, Coercion, common_type};
#[cfg(any(test, feature = "fuzzing"))]
pub use context::FixedContext;
pub use context::{Context, RelationNames};
pub use datetime::{parse_time_zone, timestamp_from};
pub use identifier::quote_identifier;
pub use jiff::tz::TimeZone;
pub use numeric::{Numeric, Precision, Rounding};
pub use text_format::{hex, utf8};
pub use value::Value;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, SqlState};

/// The longest string that a function may build or a column may declare, in bytes.
pub const MAX_STRING_BYTES: usize = 64 << 20;
const MAX_DECLARED_LENGTH: i64 = 10 << 20;
/// Modifiers of strings and numerics are offset by the size of PostgreSQL's length word.
const TYPMOD_OFFSET: i32 = 4;

/// A data type with its modifier, if it takes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    Oid,
    RegClass,
    /// The only array type; psql's catalog queries need one.
    TextArray,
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
    /// A type akin only to itself, by its oid.
    Alone(u32),
}

/// A type's row in PostgreSQL's catalog.
struct Description {
    oid: u32,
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

    pub const ALL: [Self; 21] = [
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
        Self::Oid,
        Self::RegClass,
        Self::TextArray,
        Self::Void,
        Self::Unknown,
    ];

    fn describe(self) -> Description {
        let (oid, short_name, sql_name, size) = match self {
            Self::Bool => (16, "bool", "boolean", 1),
            Self::Bytea => (17, "bytea", "bytea", -1),
            Self::Char => (18, "char", "\"char\"", 1),
            Self::Name => (19, "name", "name", 64),
            Self::Int8 => (20, "int8", "bigint", 8),
            Self::Int2 => (21, "int2", "smallint", 2),
            Self::Int4 => (23, "int4", "integer", 4),
            Self::Text => (25, "text", "text", -1),
            Self::Oid => (26, "oid", "oid", 4),
            Self::Float4 => (700, "float4", "real", 4),
            Self::Float8 => (701, "float8", "double precision", 8),
            Self::Unknown => (705, "unknown", "unknown", -2),
            Self::TextArray => (1009, "_text", "text[]", -1),
            Self::Bpchar(_) => (1042, "bpchar", "character", -1),
            Self::Varchar(_) => (1043, "varchar", "character varying", -1),
            Self::Date => (1082, "date", "date", 4),
            Self::Timestamp(_) => (1114, "timestamp", "timestamp without time zone", 8),
            Self::TimestampTz(_) => (1184, "timestamptz", "timestamp with time zone", 8),
            Self::Numeric(_) => (1700, "numeric", "numeric", -1),
            Self::RegClass => (2205, "regclass", "regclass", 4),
            Self::Void => (2278, "void", "void", 4),
        };
        Description { oid, short_name, sql_name, size }
    }

    pub fn oid(self) -> u32 {
        self.describe().oid
    }

    /// The name in `pg_type`, which also labels a column that is a cast.
    pub fn short_name(self) -> &'static str {
        self.describe().short_name
    }

    /// The width that a row description reports; negative if it varies.
    pub fn size(self) -> i16 {
        self.describe().size
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|ty| ty.oid() == oid)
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
                .find(|ty| name == ty.short_name() || name == ty.describe().sql_name)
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
        !matches!(self, Self::TextArray | Self::Void | Self::Unknown)
    }

    pub fn category(self) -> Category {
        match self {
            Self::Int2 | Self::Int4 | Self::Int8 | Self::Oid | Self::RegClass => Category::Number,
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
            Self::Oid | Self::RegClass => u32::try_from(n).is_ok(),
            _ => true,
        }
    }

    /// Accepts the result of checked arithmetic if it is in this integer type's range.
    pub fn checked_int(self, n: Option<i64>) -> Result<i64> {
        n.filter(|&n| self.holds(n)).ok_or_else(|| match self {
            Self::Oid | Self::RegClass => out_of_range("OID out of range"),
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
    const ABSENT: &str = "bit box cidr circle inet interval json jsonb line macaddr money point \
        polygon regnamespace regproc regrole regtype time timetz tsquery tsvector uuid varbit xml";
    let first_word = name.split(' ').next();
    if name.ends_with("[]") || ABSENT.split(' ').any(|absent| Some(absent) == first_word) {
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

fn invalid_text(ty: Type, text: &str) -> Error {
    let message = format!("invalid input syntax for type {}: \"{text}\"", ty.base());
    Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
}

/// Strips what C's `isspace` accepts, which input functions allow around a value.
fn trim_space(text: &str) -> &str {
    text.trim_matches([' ', '\t', '\n', '\r', '\x0b', '\x0c'])
}
