//! The kinds of value that a setting can take: reading, checking and showing them.

use std::time::Duration;

use elasticbuf_core::duration::TIME_UNITS;

use super::table::Definition;
use super::unsupported;
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, HugePages, PAGE_SIZE};
use crate::runtime::dynamic::DynamicKind;
use crate::sizing::{BareNumber, format_size, parse_size};
use crate::sql::types::DateOrder;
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
    /// A choice that also takes words that it does not list, each with what it stands for.
    Aliased(&'static [&'static str], &'static [(&'static str, &'static str)]),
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

    /// How many of this unit come to `number` of the unit `name`.
    fn convert(self, number: f64, name: &str) -> Option<f64> {
        let (scale, smaller) = if self.is_time() {
            let at = TIME_UNITS.iter().position(|unit| unit.0.eq_ignore_ascii_case(name))?;
            (TIME_UNITS[at].1, TIME_UNITS.get(at + 1).map(|unit| unit.1))
        } else {
            let is_word = name.starts_with(char::is_alphabetic);
            let bytes =
                parse_size(&format!("1{name}"), BareNumber::Refused).ok().filter(|_| is_word)?;
            (bytes, (bytes > 1).then_some(bytes >> 10))
        };
        // PostgreSQL rounds a fraction to the next smaller unit, so that 1.01h is 61min.
        let exact = number * scale as f64;
        let rounded =
            smaller.map_or(exact, |step| (exact / step as f64).round_ties_even() * step as f64);
        Some(rounded / self.scale() as f64)
    }

    fn remedy(self) -> &'static str {
        match self.is_time() {
            true => "Write a time such as 500ms, 30s or 5min.",
            false => "Write a size such as 512kB, 128MB or 1.5GB.",
        }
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
            Self::Aliased(choices, aliases) => {
                match aliases.iter().find(|alias| alias.0.eq_ignore_ascii_case(text.trim())) {
                    Some(&(_, choice)) => Ok(SettingValue::Text(choice.into())),
                    None => Self::Choice(choices).parse(text),
                }
            }
            Self::Text(check) => Ok(SettingValue::Text(check(text)?)),
            Self::Integer { min, max, unit } => {
                let exact = match (split_number(text), unit) {
                    (Some((number, "")), _) => number,
                    (amount, Some(unit)) => amount
                        .and_then(|(number, name)| unit.convert(number, name))
                        .ok_or(unit.remedy())?,
                    (_, None) => return Err("Write a whole number.".into()),
                };
                // A size of the pool that is zero means "no limit", so a small one must not round to it.
                let least = if exact > 0.0 && unit == Some(Unit::Blocks) { 1.0 } else { f64::MIN };
                let rounded = exact.round_ties_even().max(least);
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
            let error = Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(remedy);
            match unsupported::find(self.name, text) {
                Some(found) => error.with_detail(found.cause),
                None => error,
            }
        })
    }
}

/// The number at the start of `text`, and what follows it. As in C, it is hexadecimal after `0x`,
/// and a whole number is octal after `0`.
fn split_number(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let in_base = |digits: &str, base: u32| {
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let scaled = u64::from_str_radix(&format!("{whole}{fraction}"), base).ok()?;
        Some(scaled as f64 / f64::from(base).powi(fraction.len() as i32))
    };
    let (number, rest) = if let Some(hex) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        let rest = hex.trim_start_matches(|c: char| c.is_ascii_hexdigit() || c == '.');
        (in_base(&hex[..hex.len() - rest.len()], 16)?, rest)
    } else {
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c.is_whitespace());
        let is_octal = digits.starts_with('0') && !digits.contains('.');
        let octal = in_base(digits, 8).filter(|_| is_octal);
        let decimal = || digits.parse().ok().filter(|_| !digits.starts_with(['+', '-']));
        (octal.or_else(decimal)?, &text[digits.len()..])
    };
    Some((sign * number, rest.trim_start()))
}

/// Takes any prefix that is unambiguous, as PostgreSQL does.
pub fn parse_bool(text: &str) -> Option<&'static str> {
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
    i64: |value, _| value.integer();
    u16: |value, _| value.integer().try_into().expect("the setting's range fits");
    u32: |value, _| value.integer().try_into().expect("the setting's range fits");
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
    DateOrder: |value, _| match value.text() {
        "ISO, DMY" => DateOrder::Dmy,
        "ISO, YMD" => DateOrder::Ymd,
        _ => DateOrder::Mdy,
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
