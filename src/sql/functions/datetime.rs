//! Functions of dates and timestamps.

use std::time::SystemTime;

use super::{Builtin, Invocation, builtin, invalid_parameter};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::Type::{self, Date, Float8, Int4, Text};
use crate::sql::types::datetime::{
    Civil, DAY, HOUR, MINUTE, SECOND, UNIX_EPOCH_MICROS, checked_date, checked_timestamp, date_of,
    is_infinite, midnight, offset_at, overflow, to_local, to_utc,
};
use crate::sql::types::{Numeric, TimeZone, Value, abbreviated_offset, parse_time_zone};

const TIMESTAMP: Type = Type::TIMESTAMP;
const TIMESTAMPTZ: Type = Type::TIMESTAMPTZ;

pub(super) const OPERATORS: &[Builtin] = &[
    builtin("+", &[Date, Int4], Date, |c| add_days(date(c, 0)?, c.int(1)?)),
    builtin("+", &[Int4, Date], Date, |c| add_days(date(c, 1)?, c.int(0)?)),
    builtin("-", &[Date, Int4], Date, |c| add_days(date(c, 0)?, -c.int(1)?)),
    builtin("-", &[Date, Date], Int4, |c| match (date(c, 0)?, date(c, 1)?) {
        (i32::MIN | i32::MAX, _) | (_, i32::MIN | i32::MAX) => {
            Err(overflow("cannot subtract infinite dates"))
        }
        (later, earlier) => Ok((i64::from(later) - i64::from(earlier)).into()),
    }),
];

pub(super) const FUNCTIONS: &[Builtin] = &[
    builtin("now", &[], TIMESTAMPTZ, now).stable(),
    builtin("current_timestamp", &[], TIMESTAMPTZ, now).stable(),
    builtin("localtimestamp", &[], TIMESTAMP, |c| local_now(c).map(Value::Timestamp)).stable(),
    builtin("current_date", &[], Date, |c| Ok(Value::Date(date_of(local_now(c)?)))).stable(),
    builtin("transaction_timestamp", &[], TIMESTAMPTZ, now).stable(),
    builtin("statement_timestamp", &[], TIMESTAMPTZ, |c| {
        Ok(Value::Timestamp(c.cx.statement_start()))
    })
    .stable(),
    builtin("clock_timestamp", &[], TIMESTAMPTZ, |_| Ok(SystemTime::now().into())).volatile(),
    builtin("date", &[TIMESTAMP], Date, |c| Ok(Value::Date(date_of(timestamp(c, 0)?)))),
    builtin("date", &[TIMESTAMPTZ], Date, |c| {
        Ok(Value::Date(date_of(to_local(timestamp(c, 0)?, &c.cx.time_zone())?)))
    })
    .stable(),
    builtin("to_timestamp", &[Float8], TIMESTAMPTZ, to_timestamp),
    builtin("timezone", &[Text, TIMESTAMPTZ], TIMESTAMP, |c| {
        to_local(timestamp(c, 1)?, &named_zone(c)?).map(Value::Timestamp)
    }),
    builtin("timezone", &[Text, TIMESTAMP], TIMESTAMPTZ, |c| {
        to_utc(timestamp(c, 1)?, &named_zone(c)?).map(Value::Timestamp)
    }),
    builtin("date_trunc", &[Text, TIMESTAMP], TIMESTAMP, truncate),
    builtin("date_trunc", &[Text, TIMESTAMPTZ], TIMESTAMPTZ, truncate).stable(),
    builtin("extract", &[Text, Date], Type::NUMERIC, extract),
    builtin("extract", &[Text, TIMESTAMP], Type::NUMERIC, extract),
    builtin("extract", &[Text, TIMESTAMPTZ], Type::NUMERIC, extract).stable(),
    builtin("date_part", &[Text, Date], Float8, extract),
    builtin("date_part", &[Text, TIMESTAMP], Float8, extract),
    builtin("date_part", &[Text, TIMESTAMPTZ], Float8, extract).stable(),
];

fn date(c: &Invocation, i: usize) -> Result<i32> {
    c.arg(i, |value| if let Value::Date(days) = value { Some(*days) } else { None })
}

pub(super) fn timestamp(c: &Invocation, i: usize) -> Result<i64> {
    if let Value::Timestamp(micros) = c.args[i] { Ok(micros) } else { midnight(date(c, i)?) }
}

fn add_days(date: i32, days: i64) -> Result<Value> {
    match date {
        i32::MIN | i32::MAX => Ok(Value::Date(date)),
        _ => checked_date(i64::from(date) + days).map(Value::Date),
    }
}

fn now(c: &Invocation) -> Result<Value> {
    Ok(Value::Timestamp(c.cx.transaction_start()))
}

fn local_now(c: &Invocation) -> Result<i64> {
    to_local(c.cx.transaction_start(), &c.cx.time_zone())
}

fn named_zone(c: &Invocation) -> Result<TimeZone> {
    let name = c.text(0)?.trim_ascii();
    // A bare number counts hours westward here, unlike in the TimeZone setting.
    let zone = match name.parse::<f64>() {
        Ok(hours) => parse_time_zone(&(-hours).to_string()),
        // `CET` is a zone with summer time too, but here the abbreviation comes first.
        Err(_) => {
            abbreviated_offset(name, c.cx).map(TimeZone::fixed).or_else(|| parse_time_zone(name))
        }
    };
    zone.ok_or_else(|| invalid_parameter(format!("time zone \"{name}\" not recognized")))
}

fn to_timestamp(c: &Invocation) -> Result<Value> {
    Ok(Value::Timestamp(match c.float(0)? {
        f64::INFINITY => i64::MAX,
        f64::NEG_INFINITY => i64::MIN,
        seconds if seconds.is_nan() => return Err(overflow("timestamp cannot be NaN")),
        seconds => {
            let since_2000 = seconds + (UNIX_EPOCH_MICROS / SECOND) as f64;
            checked_timestamp((since_2000 * SECOND as f64).round_ties_even() as i128)?
        }
    }))
}

/// The unit named by the first argument, in the singular.
pub(super) fn unit(c: &Invocation) -> Result<String> {
    let name = c.text(0)?.to_ascii_lowercase();
    Ok(name.strip_suffix('s').unwrap_or(&name).into())
}

pub(super) fn bad_unit(c: &Invocation, unit: &str) -> Error {
    const KNOWN: &str = "microsecond millisecond second minute hour day week month quarter year \
        decade century millennium dow isodow doy isoyear julian epoch timezone timezone_hour \
        timezone_minute";
    let (code, problem) = match KNOWN.split(' ').any(|known| known == unit) {
        true => (SqlState::FEATURE_NOT_SUPPORTED, "supported"),
        false => (SqlState::INVALID_PARAMETER_VALUE, "recognized"),
    };
    let name = c.text(0).unwrap_or(unit).to_ascii_lowercase();
    Error::new(code, format!("unit \"{name}\" not {problem} for type {}", c.types[1]))
}

/// How far the clock that the second argument is read on is ahead of UTC.
fn offset(c: &Invocation, moment: i64) -> i64 {
    if c.types[1] == TIMESTAMPTZ { offset_at(moment, &c.cx.time_zone()) } else { 0 }
}

/// Monday is 0. 2000-01-01 was a Saturday.
fn weekday(days: i64) -> i64 {
    (days + 5).rem_euclid(7)
}

fn first_of(year: i64, month: i64) -> Result<i64> {
    Civil { year, month, day: 1 }.to_days().ok_or_else(|| overflow("timestamp out of range"))
}

fn truncate(c: &Invocation) -> Result<Value> {
    let (unit, moment) = (unit(c)?, timestamp(c, 1)?);
    if is_infinite(moment) {
        // Only to check the unit.
        return start_of(c, &unit, 0).and(Ok(Value::Timestamp(moment)));
    }
    start_of(c, &unit, moment).map(Value::Timestamp)
}

fn start_of(c: &Invocation, unit: &str, moment: i64) -> Result<i64> {
    let local = moment + offset(c, moment);
    let within_day = |step| checked_timestamp((moment - local.rem_euclid(step)).into());
    let days = local.div_euclid(DAY);
    let Civil { year, month, .. } = Civil::from_days(days);
    let first_day = match unit {
        "microsecond" => return Ok(moment),
        "millisecond" => return within_day(1000),
        "second" => return within_day(SECOND),
        "minute" => return within_day(MINUTE),
        "hour" => return within_day(HOUR),
        "day" => days,
        "week" => days - weekday(days),
        "month" => first_of(year, month)?,
        "quarter" => first_of(year, month - (month - 1) % 3)?,
        "year" => first_of(year, 1)?,
        _ => return Err(bad_unit(c, unit)),
    };
    let local = checked_timestamp((first_day * DAY).into())?;
    if c.result == TIMESTAMP { Ok(local) } else { to_utc(local, &c.cx.time_zone()) }
}

fn extract(c: &Invocation) -> Result<Value> {
    let (unit, moment) = (unit(c)?, timestamp(c, 1)?);
    let text = if is_infinite(moment) {
        field(c, &unit, 0)?;
        if unit != "epoch" && unit != "year" {
            return Ok(Value::Null);
        }
        if moment < 0 { "-Infinity" } else { "Infinity" }.into()
    } else {
        let (digits, scale) = field(c, &unit, moment)?;
        format!("{digits}e-{scale}")
    };
    field_value(c, &text)
}

/// `extract` gives a `numeric`, and `date_part` a float.
pub(super) fn field_value(c: &Invocation, text: &str) -> Result<Value> {
    if c.result == Float8 { Float8.parse(text, c.cx) } else { Ok(Numeric::parse(text)?.into()) }
}

/// A field's digits, and how many of them follow the point.
fn field(c: &Invocation, unit: &str, moment: i64) -> Result<(i128, u8)> {
    let has_time = c.types[1] != Date || c.result == Float8;
    let offset = offset(c, moment);
    let (days, time) = ((moment + offset).div_euclid(DAY), (moment + offset).rem_euclid(DAY));
    let Civil { year, month, day } = Civil::from_days(days);
    let since_1970 = i128::from(moment) - i128::from(UNIX_EPOCH_MICROS);
    let whole = match unit {
        "epoch" if has_time => return Ok((since_1970, 6)),
        "epoch" => return Ok((since_1970 / i128::from(SECOND), 0)),
        "second" if has_time => return Ok(((time % MINUTE).into(), 6)),
        "millisecond" if has_time => return Ok(((time % MINUTE).into(), 3)),
        "microsecond" if has_time => time % MINUTE,
        "minute" if has_time => time / MINUTE % 60,
        "hour" if has_time => time / HOUR,
        "timezone" if c.types[1] == TIMESTAMPTZ => offset / SECOND,
        "day" => day,
        "dow" => (weekday(days) + 1) % 7,
        "isodow" => weekday(days) + 1,
        "doy" => days - first_of(year, 1)? + 1,
        "week" => {
            // A week belongs to the year of its Thursday.
            let thursday = days - weekday(days) + 3;
            (thursday - first_of(Civil::from_days(thursday).year, 1)?) / 7 + 1
        }
        "month" => month,
        "quarter" => (month + 2) / 3,
        "year" => year - i64::from(year <= 0),
        _ => return Err(bad_unit(c, unit)),
    };
    Ok((whole.into(), 0))
}
