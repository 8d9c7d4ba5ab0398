//! `interval`: its order, arithmetic and output.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::datetime::{
    self, Civil, DAY, HOUR, MINUTE, SECOND, checked_timestamp, is_infinite, overflow,
};
use super::{TimeZone, division_by_zero};
use crate::error::{Error, Result};

/// What a month is taken to have where no date says otherwise.
pub const DAYS_PER_MONTH: i64 = 30;

/// The three parts are kept apart, because months and days vary in length. Two intervals compare by
/// their [`length`](Self::length), so a month equals 30 days.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

pub fn interval_out_of_range() -> Error {
    overflow("interval out of range")
}

impl Interval {
    const INFINITY: Self = Self { months: i32::MAX, days: i32::MAX, micros: i64::MAX };
    const MINUS_INFINITY: Self = Self { months: i32::MIN, days: i32::MIN, micros: i64::MIN };

    pub fn infinity(negative: bool) -> Self {
        if negative { Self::MINUS_INFINITY } else { Self::INFINITY }
    }

    /// Fails if a part is too large, or if the parts are those that stand for an infinity.
    pub fn finite(months: i128, days: i128, micros: i128) -> Result<Self> {
        let (Ok(months), Ok(days), Ok(micros)) =
            (months.try_into(), days.try_into(), micros.try_into())
        else {
            return Err(interval_out_of_range());
        };
        let interval = Self { months, days, micros };
        if interval.is_infinite() { Err(interval_out_of_range()) } else { Ok(interval) }
    }

    /// In microseconds.
    pub fn length(self) -> i128 {
        let days = i64::from(self.months) * DAYS_PER_MONTH + i64::from(self.days);
        i128::from(days) * i128::from(DAY) + i128::from(self.micros)
    }

    pub fn is_infinite(self) -> bool {
        self == Self::INFINITY || self == Self::MINUS_INFINITY
    }

    pub fn is_negative(self) -> bool {
        self.length() < 0
    }

    fn parts(self) -> [i128; 3] {
        [self.months.into(), self.days.into(), self.micros.into()]
    }

    pub fn negate(self) -> Result<Self> {
        if self.is_infinite() {
            return Ok(Self::infinity(!self.is_negative()));
        }
        let [months, days, micros] = self.parts();
        Self::finite(-months, -days, -micros)
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        match (self.is_infinite(), other.is_infinite()) {
            (true, true) if self != other => Err(interval_out_of_range()),
            (true, _) => Ok(self),
            (_, true) => Ok(other),
            _ => {
                let (a, b) = (self.parts(), other.parts());
                Self::finite(a[0] + b[0], a[1] + b[1], a[2] + b[2])
            }
        }
    }

    pub fn times(self, factor: f64) -> Result<Self> {
        if !self.is_infinite() && !factor.is_infinite() {
            return self.scale(|part| part * factor);
        }
        if factor.is_nan() || factor == 0.0 || self.length() == 0 {
            return Err(interval_out_of_range());
        }
        Ok(Self::infinity(self.is_negative() != (factor < 0.0)))
    }

    pub fn divided_by(self, divisor: f64) -> Result<Self> {
        match self.is_infinite() {
            _ if divisor == 0.0 => Err(division_by_zero()),
            true if !divisor.is_finite() => Err(interval_out_of_range()),
            true => self.times(divisor),
            false => self.scale(|part| part / divisor),
        }
    }

    /// A fraction of a month becomes days, and one of a day becomes time. Nothing is carried upward,
    /// except a whole day that those two fractions make together.
    fn scale(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        const SECONDS_PER_DAY: f64 = (DAY / SECOND) as f64;
        let to_six_places = |x: f64| (x * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let extra_days = to_six_places(months.fract() * DAYS_PER_MONTH as f64);
        let seconds =
            to_six_places((days.fract() + extra_days - extra_days.trunc()) * SECONDS_PER_DAY);
        let days = days.trunc() + extra_days.trunc() + (seconds / SECONDS_PER_DAY).trunc();
        let micros = scale(self.micros as f64) + seconds % SECONDS_PER_DAY * SECOND as f64;
        if micros.is_nan() {
            return Err(interval_out_of_range());
        }
        Self::finite(months as i128, days as i128, micros.round_ties_even() as i128)
    }

    /// The time from one timestamp to another, in days of 24 hours and less.
    pub fn between(from: i64, to: i64) -> Result<Self> {
        if is_infinite(from) || is_infinite(to) {
            return (from != to)
                .then(|| Self::infinity(to < from))
                .ok_or_else(interval_out_of_range);
        }
        let micros = to.checked_sub(from).ok_or_else(interval_out_of_range)?;
        Self::finite(0, (micros / DAY).into(), (micros % DAY).into())
    }

    /// Adds the months, then the days, then the time. The first two move the date on the clocks of
    /// `zone`, and keep the time of day.
    pub fn after(self, timestamp: i64, zone: &TimeZone) -> Result<i64> {
        let out_of_range = || overflow("timestamp out of range");
        if self.is_infinite() {
            let end = if self.is_negative() { i64::MIN } else { i64::MAX };
            return (timestamp != !end).then_some(end).ok_or_else(out_of_range);
        }
        if is_infinite(timestamp) {
            return Ok(timestamp);
        }
        let move_date = |moment: i64, new_date: &dyn Fn(i64) -> i64| {
            let local = datetime::to_local(moment, zone)?;
            let midnight = i128::from(new_date(local.div_euclid(DAY))) * i128::from(DAY);
            datetime::to_utc(checked_timestamp(midnight + i128::from(local.rem_euclid(DAY)))?, zone)
        };
        let mut moment = timestamp;
        if self.months != 0 {
            moment = move_date(moment, &|date| add_months(date, self.months))?;
        }
        if self.days != 0 {
            moment = move_date(moment, &|date| date + i64::from(self.days))?;
        }
        checked_timestamp(i128::from(moment) + i128::from(self.micros))
    }
}

/// A day that the new month lacks becomes its last.
fn add_months(date: i64, months: i32) -> i64 {
    let Civil { year, month, day } = Civil::from_days(date);
    let months = year * 12 + month - 1 + i64::from(months);
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
    let latest = (1..=day).rev().find_map(|day| Civil { year, month, day }.to_days());
    latest.expect("every month has a first day")
}

impl Ord for Interval {
    fn cmp(&self, other: &Self) -> Ordering {
        self.length().cmp(&other.length())
    }
}

impl PartialOrd for Interval {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Interval {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Interval {}

/// As with `IntervalStyle = postgres`: a part has a plus sign if the part before it is negative.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_infinite() {
            return f.write_str(if self.is_negative() { "-infinity" } else { "infinity" });
        }
        let (mut words, mut plus) = (Vec::new(), "");
        let dated = [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")];
        for (count, unit) in dated.into_iter().filter(|part| part.0 != 0) {
            let (sign, plural) =
                (if count > 0 { plus } else { "" }, if count == 1 { "" } else { "s" });
            words.push(format!("{sign}{count} {unit}{plural}"));
            plus = if count < 0 { "+" } else { "" };
        }
        if self.micros != 0 || words.is_empty() {
            let sign = if self.micros < 0 { "-" } else { plus };
            let [hours, minutes, seconds] =
                [HOUR, MINUTE, SECOND].map(|unit| (self.micros / unit).abs());
            let fraction = format!(".{:06}", (self.micros % SECOND).abs());
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            words.push(format!(
                "{sign}{hours:02}:{:02}:{:02}{fraction}",
                minutes % 60,
                seconds % 60
            ));
        }
        f.write_str(&words.join(" "))
    }
}
