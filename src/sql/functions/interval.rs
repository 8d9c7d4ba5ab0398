//! Operators and functions of intervals.

use super::datetime::{bad_unit, field_value, timestamp, unit};
use super::{Builtin, Invocation, builtin};
use crate::error::Result;
use crate::sql::types::Type::{self, Date, Float8, Text};
use crate::sql::types::datetime::{DAY, HOUR, MINUTE, SECOND};
use crate::sql::types::{DAYS_PER_MONTH, Interval, TimeZone, Value};

const INTERVAL: Type = Type::Interval;
const TIMESTAMP: Type = Type::TIMESTAMP;
const TIMESTAMPTZ: Type = Type::TIMESTAMPTZ;

pub(super) const OPERATORS: &[Builtin] = &[
    builtin("+", &[Date, INTERVAL], TIMESTAMP, |c| shift(c, 0, interval(c, 1)?)),
    builtin("+", &[TIMESTAMP, INTERVAL], TIMESTAMP, |c| shift(c, 0, interval(c, 1)?)),
    builtin("+", &[TIMESTAMPTZ, INTERVAL], TIMESTAMPTZ, |c| shift(c, 0, interval(c, 1)?)).stable(),
    builtin("+", &[INTERVAL, Date], TIMESTAMP, |c| shift(c, 1, interval(c, 0)?)),
    builtin("+", &[INTERVAL, TIMESTAMP], TIMESTAMP, |c| shift(c, 1, interval(c, 0)?)),
    builtin("+", &[INTERVAL, TIMESTAMPTZ], TIMESTAMPTZ, |c| shift(c, 1, interval(c, 0)?)).stable(),
    builtin("-", &[Date, INTERVAL], TIMESTAMP, shift_back),
    builtin("-", &[TIMESTAMP, INTERVAL], TIMESTAMP, shift_back),
    builtin("-", &[TIMESTAMPTZ, INTERVAL], TIMESTAMPTZ, shift_back).stable(),
    builtin("-", &[TIMESTAMP, TIMESTAMP], INTERVAL, difference),
    builtin("-", &[TIMESTAMPTZ, TIMESTAMPTZ], INTERVAL, difference),
    builtin("+", &[INTERVAL, INTERVAL], INTERVAL, |c| {
        Ok(interval(c, 0)?.plus(interval(c, 1)?)?.into())
    }),
    builtin("-", &[INTERVAL, INTERVAL], INTERVAL, |c| {
        Ok(interval(c, 0)?.plus(interval(c, 1)?.negate()?)?.into())
    }),
    builtin("-", &[INTERVAL], INTERVAL, |c| Ok(interval(c, 0)?.negate()?.into())),
    builtin("*", &[INTERVAL, Float8], INTERVAL, |c| Ok(interval(c, 0)?.times(c.float(1)?)?.into())),
    builtin("*", &[Float8, INTERVAL], INTERVAL, |c| Ok(interval(c, 1)?.times(c.float(0)?)?.into())),
    builtin("/", &[INTERVAL, Float8], INTERVAL, |c| {
        Ok(interval(c, 0)?.divided_by(c.float(1)?)?.into())
    }),
];

pub(super) const FUNCTIONS: &[Builtin] = &[
    builtin("date_trunc", &[Text, INTERVAL], INTERVAL, truncate),
    builtin("extract", &[Text, INTERVAL], Type::NUMERIC, extract),
    builtin("date_part", &[Text, INTERVAL], Float8, extract),
];

fn interval(c: &Invocation, i: usize) -> Result<Interval> {
    c.arg(i, |value| if let Value::Interval(interval) = value { Some(*interval) } else { None })
}

/// Moves the date or timestamp that is argument `i`.
fn shift(c: &Invocation, i: usize, by: Interval) -> Result<Value> {
    let zone = if c.result == TIMESTAMPTZ { c.cx.time_zone() } else { TimeZone::UTC };
    by.after(timestamp(c, i)?, &zone).map(Value::Timestamp)
}

fn shift_back(c: &Invocation) -> Result<Value> {
    shift(c, 0, interval(c, 1)?.negate()?)
}

fn difference(c: &Invocation) -> Result<Value> {
    Ok(Interval::between(timestamp(c, 1)?, timestamp(c, 0)?)?.into())
}

fn truncate(c: &Invocation) -> Result<Value> {
    let (unit, whole) = (unit(c)?, interval(c, 1)?);
    let keep_time = |step| Interval { micros: whole.micros / step * step, ..whole };
    let keep_months = |step| Interval { months: whole.months / step * step, days: 0, micros: 0 };
    let truncated = match &*unit {
        "microsecond" => whole,
        "millisecond" => keep_time(1000),
        "second" => keep_time(SECOND),
        "minute" => keep_time(MINUTE),
        "hour" => keep_time(HOUR),
        "day" => Interval { micros: 0, ..whole },
        "month" => keep_months(1),
        "quarter" => keep_months(3),
        "year" => keep_months(12),
        _ => return Err(bad_unit(c, &unit)),
    };
    Ok(if whole.is_infinite() { whole } else { truncated }.into())
}

fn extract(c: &Invocation) -> Result<Value> {
    /// 365.25 days.
    const YEAR: i128 = 1461 * DAY as i128 / 4;
    let (unit, whole) = (unit(c)?, interval(c, 1)?);
    let (years, months) = (whole.months / 12, whole.months % 12);
    let (digits, scale): (i128, u8) = match &*unit {
        "epoch" => {
            let days = i64::from(months) * DAYS_PER_MONTH + i64::from(whole.days);
            let dated = i128::from(years) * YEAR + i128::from(days) * i128::from(DAY);
            (dated + i128::from(whole.micros), 6)
        }
        "microsecond" => ((whole.micros % MINUTE).into(), 0),
        "millisecond" => ((whole.micros % MINUTE).into(), 3),
        "second" => ((whole.micros % MINUTE).into(), 6),
        "minute" => ((whole.micros / MINUTE % 60).into(), 0),
        "hour" => ((whole.micros / HOUR).into(), 0),
        "day" => (whole.days.into(), 0),
        "month" => (months.into(), 0),
        "year" => (years.into(), 0),
        _ => return Err(bad_unit(c, &unit)),
    };
    match &*unit {
        _ if !whole.is_infinite() => field_value(c, &format!("{digits}e-{scale}")),
        // Only the fields that grow without bound have an infinity.
        "epoch" | "year" | "day" | "hour" => field_value(c, &whole.to_string()),
        _ => Ok(Value::Null),
    }
}
