//! The calendar, time zones, and the ISO output of dates and timestamps.
//!
//! The calendar is computed here because PostgreSQL's range of years is far wider than `jiff`'s,
//! which supplies only the zone rules.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::error::{Error, Result, SqlState};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// 1970-01-01 as a timestamp.
pub const UNIX_EPOCH_MICROS: i64 = -10_957 * DAY;

/// From 4714-11-24 BC to the end of the year 5874897.
const DATES: Range<i64> = -2_451_545..2_145_031_949;
/// From the same day to the end of the year 294276.
const TIMESTAMPS: Range<i64> = DATES.start * DAY..106_751_983 * DAY;
/// The Gregorian calendar repeats every 400 years.
const DAYS_PER_CYCLE: i64 = 146_097;

/// A day of the proleptic Gregorian calendar. Year 0 is 1 BC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

const CYCLE_START: jiff::civil::Date = jiff::civil::date(2000, 1, 1);

impl Civil {
    pub fn from_days(days: i64) -> Self {
        let within = jiff::SignedDuration::from_hours(24 * days.rem_euclid(DAYS_PER_CYCLE));
        let date = CYCLE_START.saturating_add(within);
        let year = i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_CYCLE);
        Self { year, month: date.month().into(), day: date.day().into() }
    }

    /// Days since 2000-01-01, or `None` if there is no such day.
    pub fn to_days(self) -> Option<i64> {
        let (month, day) = (self.month.try_into().ok()?, self.day.try_into().ok()?);
        let date = jiff::civil::Date::new(2000 + self.year.rem_euclid(400) as i16, month, day);
        let within = date.ok()?.duration_since(CYCLE_START).as_hours() / 24;
        Some(within + (self.year.div_euclid(400) - 5) * DAYS_PER_CYCLE)
    }

    /// The date in ISO form, and the era to print after everything else.
    fn format(self) -> (String, &'static str) {
        let (year, era) = if self.year > 0 { (self.year, "") } else { (1 - self.year, " BC") };
        (format!("{year:04}-{:02}-{:02}", self.month, self.day), era)
    }
}

pub fn timestamp_from(time: SystemTime) -> i64 {
    let since_1970 = match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_micros() as i64,
        Err(before) => -(before.duration().as_micros() as i64),
    };
    since_1970 + UNIX_EPOCH_MICROS
}

pub fn is_infinite(timestamp: i64) -> bool {
    timestamp == i64::MIN || timestamp == i64::MAX
}

pub fn overflow(message: impl Into<String>) -> Error {
    Error::new(SqlState::DATETIME_FIELD_OVERFLOW, message)
}

pub fn checked_date(days: i64) -> Result<i32> {
    if DATES.contains(&days) { Ok(days as i32) } else { Err(overflow("date out of range")) }
}

pub fn checked_timestamp(micros: i128) -> Result<i64> {
    let valid = i64::try_from(micros).ok().filter(|micros| TIMESTAMPS.contains(micros));
    valid.ok_or_else(|| overflow("timestamp out of range"))
}

pub fn midnight(date: i32) -> Result<i64> {
    match date {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => checked_timestamp(i128::from(date) * i128::from(DAY))
            .map_err(|_| overflow("date out of range for timestamp")),
    }
}

pub fn date_of(timestamp: i64) -> i32 {
    match timestamp {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => timestamp.div_euclid(DAY) as i32,
    }
}

/// Keeps `digits` places after the seconds.
pub(super) fn round(timestamp: i64, digits: u8) -> Result<i64> {
    if is_infinite(timestamp) {
        return Ok(timestamp);
    }
    let unit = 10i64.pow(6 - u32::from(digits));
    checked_timestamp((timestamp.signum() * ((timestamp.abs() + unit / 2) / unit * unit)).into())
}

/// Reads a zone's name, a POSIX rule such as `UTC+3`, or a number of hours east of Greenwich.
pub fn parse_time_zone(name: &str) -> Option<TimeZone> {
    if name.eq_ignore_ascii_case("utc") || name.eq_ignore_ascii_case("gmt") {
        return Some(TimeZone::UTC);
    }
    if let Ok(hours) = name.trim_start().parse::<f64>() {
        let offset = Offset::from_seconds((hours * 3600.0) as i32).ok();
        return offset.filter(|_| hours.is_finite()).map(TimeZone::fixed);
    }
    let known = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    // PostgreSQL lets a POSIX rule go with any abbreviation or none, and without the days on which
    // summer time begins and ends.
    let bracketed = name.strip_prefix('<').and_then(|rest| Some(rest.split_once('>')?.1));
    let rest = bracketed.unwrap_or(name.trim_start_matches(|c: char| c.is_ascii_alphabetic()));
    let rule = |days| TimeZone::posix(&format!("STD{rest}{days}")).ok();
    known.or_else(|| rule("")).or_else(|| rule(",M3.2.0,M11.1.0"))
}

/// An instant in `jiff`'s range at which the same zone rules apply as at `timestamp`.
fn rule_instant(timestamp: i64) -> jiff::Timestamp {
    const CYCLE: i64 = DAYS_PER_CYCLE * DAY;
    let near = if timestamp >= 2 * CYCLE { CYCLE + timestamp % CYCLE } else { timestamp };
    let second = near.div_euclid(SECOND) - UNIX_EPOCH_MICROS / SECOND;
    jiff::Timestamp::from_second(second).unwrap_or(jiff::Timestamp::MIN)
}

/// How far the zone's clocks are ahead of UTC at an instant, in microseconds.
pub fn offset_at(utc: i64, zone: &TimeZone) -> i64 {
    i64::from(zone.to_offset(rule_instant(utc)).seconds()) * SECOND
}

/// The same for a reading of the zone's clocks. One that they skip or repeat counts as standard
/// time.
pub(super) fn offset_of_local(local: i64, zone: &TimeZone) -> i64 {
    let reading = Offset::UTC.to_datetime(rule_instant(local));
    let (AmbiguousOffset::Unambiguous { offset }
    | AmbiguousOffset::Gap { before: offset, .. }
    | AmbiguousOffset::Fold { after: offset, .. }) = zone.to_ambiguous_timestamp(reading).offset();
    i64::from(offset.seconds()) * SECOND
}

pub fn to_local(utc: i64, zone: &TimeZone) -> Result<i64> {
    if is_infinite(utc) { Ok(utc) } else { checked_timestamp((utc + offset_at(utc, zone)).into()) }
}

pub fn to_utc(local: i64, zone: &TimeZone) -> Result<i64> {
    if is_infinite(local) {
        return Ok(local);
    }
    checked_timestamp((local - offset_of_local(local, zone)).into())
}

fn infinity(negative: bool) -> String {
    if negative { "-infinity" } else { "infinity" }.into()
}

pub(super) fn format_date(days: i32) -> String {
    if days == i32::MIN || days == i32::MAX {
        return infinity(days < 0);
    }
    let (date, era) = Civil::from_days(days.into()).format();
    date + era
}

fn clock(micros: i64) -> String {
    format!("{:02}:{:02}:{:02}", micros / HOUR, micros / MINUTE % 60, micros / SECOND % 60)
}

pub(super) fn format_timestamp(timestamp: i64, zone: Option<&TimeZone>) -> String {
    if is_infinite(timestamp) {
        return infinity(timestamp < 0);
    }
    let offset = zone.map(|zone| offset_at(timestamp, zone));
    let local = timestamp.saturating_add(offset.unwrap_or(0));
    let (mut text, era) = Civil::from_days(local.div_euclid(DAY)).format();
    text.push(' ');
    text.push_str(&clock(local.rem_euclid(DAY)));
    if local % SECOND != 0 {
        text.push_str(format!(".{:06}", local.rem_euclid(SECOND)).trim_end_matches('0'));
    }
    if let Some(offset) = offset {
        text.push(if offset < 0 { '-' } else { '+' });
        text.push_str(clock(offset.abs()).trim_end_matches(":00"));
    }
    text + era
}
