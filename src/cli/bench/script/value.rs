//! What a script's variables hold.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum ScriptValue {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    /// From a query or the command line. It goes into SQL as it is, and an expression reads it first.
    Text(Vec<u8>),
}

impl ScriptValue {
    /// Never gives text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let word = text.trim().to_ascii_lowercase();
        let begins = |whole: &str| !word.is_empty() && whole.starts_with(&word);
        let digits = word.strip_prefix(['+', '-']).unwrap_or(&word);
        if word == "null" {
            Ok(Self::Null)
        } else if begins("true") || begins("yes") || word == "on" {
            Ok(Self::Boolean(true))
        } else if begins("false") || begins("no") || word == "off" {
            Ok(Self::Boolean(false))
        } else if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            word.parse().map(Self::Integer).map_err(|_| format!("{word} is too large an integer"))
        } else {
            word.parse().map(Self::Double).map_err(|_| format!("{text:?} is not a number"))
        }
    }

    /// NULL and zero are false.
    pub fn is_true(&self) -> bool {
        !matches!(self, Self::Null | Self::Boolean(false) | Self::Integer(0) | Self::Double(0.0))
    }

    pub fn to_boolean(&self) -> Result<bool, String> {
        match *self {
            Self::Boolean(boolean) => Ok(boolean),
            _ => Err(format!("{self} is not a boolean")),
        }
    }

    pub fn to_integer(&self) -> Result<i64, String> {
        match *self {
            Self::Integer(integer) => Ok(integer),
            Self::Double(double) if (i64::MIN as f64..i64::MAX as f64).contains(&double) => {
                Ok(double.round_ties_even() as i64)
            }
            _ => Err(format!("{self} cannot be an integer")),
        }
    }

    pub fn to_double(&self) -> Result<f64, String> {
        match *self {
            Self::Integer(integer) => Ok(integer as f64),
            Self::Double(double) => Ok(double),
            _ => Err(format!("{self} is not a number")),
        }
    }
}

impl fmt::Display for ScriptValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(boolean) => boolean.fmt(f),
            Self::Integer(integer) => integer.fmt(f),
            Self::Double(double) => double.fmt(f),
            Self::Text(text) => String::from_utf8_lossy(text).fmt(f),
        }
    }
}
