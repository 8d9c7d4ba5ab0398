//! The kinds of value that a setting can take: reading, checking and showing them.

use std::num::IntErrorKind;
use std::time::Duration;

use elasticbuf_core::duration::{TIME_UNITS, parse_duration};

use super::table::Definition;
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, HugePages, PAGE_SIZE};
use crate::runtime::dynamic::DynamicKind;
use crate::sizing::{BareNumber, format_size, parse_size};
use crate::wire::Severity;

pub enum SettingType {
    Bool,
    /// The bounds count `unit`s.
    Integer {
        min: i64,
        max: i64,
        unit: Option<Unit>,
    },
    Choice(&'static [&'static str]),
    /// The function gives the value's usual spelling, or the remedy if it cannot be honoured.
    Text(fn(&str) -> Result<String, &'static str>),
}

/// What a bare number counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Blocks,
    Kilobytes,
    Megabytes,
    Milliseconds,
    Seconds,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Blocks => "8kB",
            Self::Kilobytes => "kB",
            Self::Megabytes => "MB",
            Self::Milliseconds => "ms",
            Self::Seconds => "s",
        }
    }

    fn is_time(self) -> bool {
        matches!(self, Self::Milliseconds | Self::Seconds)
    }

    /// In bytes or microseconds.
    fn scale(self) -> u64 {
        match self {
            Self::Blocks => PAGE_SIZE as u64,
            Self::Kilobytes => 1 << 10,
            Self::Megabytes => 1 << 20,
            Self::Milliseconds => 1_000,
            Self::Seconds => 1_000_000,
        }
    }

    /// How many of this unit `text` comes to, or why it cannot be read.
    fn parse(self, text: &str) -> Result<f64, String> {
        let quantity = if self.is_time() {
            let remedy = "Write a time such as 500ms, 30s or 5min.";
            parse_duration(text).ok_or(remedy)?.as_micros() as f64
        } else {
            parse_size(text, BareNumber::Blocks)
                .map_err(|_| "Write a size such as 512kB, 128MB or 1.5GB.")? as f64
        };
        Ok(quantity / self.scale() as f64)
    }

    fn show(self, count: i64) -> String {
        let quantity = count.unsigned_abs() * self.scale();
        if count == 0 {
            "0".to_owned()
        } else if self.is_time() {
            let exact = TIME_UNITS.iter().find(|(_, scale)| quantity.is_multiple_of(*scale));
            let (name, scale) = exact.expect("the last unit is 1");
            format!("{}{name}", quantity / scale)
        } else {
            format_size(quantity)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingValue {
    Integer(i64),
    /// Booleans are `on` and `off`.
    Text(String),
}

impl SettingValue {
    fn integer(&self) -> i64 {
        match self {
            Self::Integer(number) => *number,
            Self::Text(_) => unreachable!("the table gives a numeric getter to a text setting"),
        }
    }

    fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Integer(_) => unreachable!("the table gives a text getter to a numeric setting"),
        }
    }

    /// Without a unit, as `pg_settings.setting` has it.
    pub fn plain(&self) -> String {
        match self {
            Self::Integer(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}

impl SettingType {
    pub fn unit(&self) -> Option<Unit> {
        match self {
            Self::Integer { unit, .. } => *unit,
            _ => None,
        }
    }

    /// As SHOW has it.
    pub fn show(&self, value: &SettingValue) -> String {
        self.unit().map_or_else(|| value.plain(), |unit| unit.show(value.integer()))
    }

    fn parse(&self, text: &str) -> Result<SettingValue, String> {
        match *self {
            Self::Bool => parse_bool(text)
                .map(|word| SettingValue::Text(word.into()))
                .ok_or("Write on or off.".into()),
            Self::Choice(choices) => {
                let word = parse_bool(text).unwrap_or(text.trim());
                let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(word));
                choice
                    .map(|&choice| SettingValue::Text(choice.into()))
                    .ok_or_else(|| format!("Available values: {}.", choices.join(", ")))
            }
            Self::Text(check) => Ok(SettingValue::Text(check(text)?)),
            Self::Integer { min, max, unit } => {
                let exact = match (parse_number(text.trim()), unit) {
                    (Some(number), _) => number,
                    (None, Some(unit)) => unit.parse(text)?,
                    (None, None) => return Err("Write a whole number.".into()),
                };
                // Zero often means "no limit", so a small amount must not round to it.
                let rounded = if exact > 0.0 { exact.round().max(1.0) } else { exact.round() };
                if (min as f64..=max as f64).contains(&rounded) {
                    return Ok(SettingValue::Integer(rounded as i64));
                }
                let [min, max] = [min, max].map(|bound| self.show(&SettingValue::Integer(bound)));
                Err(format!("The valid range is {min} to {max}."))
            }
        }
    }
}

impl Definition {
    pub(super) fn parse(&self, text: &str) -> Result<SettingValue> {
        self.kind.parse(text).map_err(|remedy| {
            let message = format!("invalid value for parameter \"{}\": \"{text}\"", self.name);
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(remedy)
        })
    }
}

/// Decimal, or as in C, hexadecimal after `0x` and octal after `0`.
fn parse_number(text: &str) -> Option<f64> {
    let whole = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => i64::from_str_radix(&text[2..], 16),
        [b'0', b'0'..=b'9', ..] => i64::from_str_radix(text, 8),
        _ => return text.parse().ok().filter(|number: &f64| number.is_finite()),
    };
    match whole {
        Ok(number) => Some(number as f64),
        Err(cause) => (*cause.kind() == IntErrorKind::PosOverflow).then_some(f64::MAX),
    }
}

/// Takes any prefix that is unambiguous, as PostgreSQL does.
fn parse_bool(text: &str) -> Option<&'static str> {
    let text = text.trim().to_ascii_lowercase();
    let begins = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    match (begins(["on", "true", "yes", "1"]), begins(["off", "false", "no", "0"])) {
        (true, false) => Some("on"),
        (false, true) => Some("off"),
        _ => None,
    }
}

/// The items of a comma-separated list, any of which may be in double quotes.
pub fn split_list(text: &str) -> Option<Vec<String>> {
    let mut items = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (item, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => {
                let (item, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
                (item.trim_end(), after)
            }
        };
        rest = match after.trim_start() {
            "" => "",
            after => after.strip_prefix(',')?.trim_start(),
        };
        items.push(Some(item).filter(|item| !item.is_empty())?.to_owned());
    }
    Some(items)
}

/// A type that a getter can return. Parsing has already checked the value against its kind.
pub trait FromValue<'a> {
    fn from_value(value: &'a SettingValue, kind: &SettingType) -> Self;
}

macro_rules! from_value {
    ($($type:ty: |$value:ident, $kind:pat_param| $body:expr;)*) => {$(
        impl<'a> FromValue<'a> for $type {
            fn from_value($value: &'a SettingValue, $kind: &SettingType) -> Self {
                $body
            }
        }
    )*};
}

from_value! {
    bool: |value, _| value.text() != "off";
    &'a str: |value, _| value.text();
    Vec<String>: |value, _| split_list(value.text()).unwrap_or_default();
    u16: |value, _| value.integer().try_into().expect("the setting's range fits");
    u32: |value, _| value.integer().try_into().expect("the setting's range fits");
    i64: |value, _| value.integer();
    // Bytes, for a size.
    u64: |value, kind| value.integer().unsigned_abs() * kind.unit().map_or(1, Unit::scale);
    Duration: |value, kind| Duration::from_micros(u64::from_value(value, kind));
    Frames: |value, kind| {
        Frames::from_bytes(u64::from_value(value, kind)).expect("the setting's range fits")
    };
    DynamicKind: |value, _| match value.text() {
        "sysv" => DynamicKind::Sysv,
        "mmap" => DynamicKind::Mmap,
        _ => DynamicKind::Posix,
    };
    HugePages: |value, _| match value.text() {
        "on" => HugePages::On,
        "off" => HugePages::Off,
        _ => HugePages::Try,
    };
    Severity: |value, _| match value.text() {
        "error" => Severity::Error,
        "warning" => Severity::Warning,
        _ => Severity::Notice,
    };
}

/// Zero is `None`.
impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    fn from_value(value: &'a SettingValue, kind: &SettingType) -> Self {
        (value.integer() != 0).then(|| T::from_value(value, kind))
    }
}
