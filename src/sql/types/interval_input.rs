//! Reads intervals: `1 year 2.5 days ago`, `3 04:05:06`, `1-2`, and ISO 8601's `P1Y2DT3H`.

use super::datetime::{DAY, HOUR, MINUTE, SECOND};
use super::interval::{DAYS_PER_MONTH, Interval};
use super::text_format::sign;
use super::trim_space;
use crate::error::{Error, Result, SqlState};

/// No interval needs more, and reading is not interrupted.
const MAX_TEXT_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum IntervalUnit {
    Micros(i64),
    Days(i64),
    Month,
    Years(i64),
}

use IntervalUnit::{Days, Micros, Month, Years};

/// Only the first ten letters of a name count.
const UNITS: [(IntervalUnit, &str); 12] = [
    (Micros(1), "us usec usecs usecond useconds microsecon"),
    (Micros(1000), "ms msec msecs msecond mseconds millisecon"),
    (Micros(SECOND), "s sec secs second seconds"),
    (Micros(MINUTE), "m min mins minute minutes"),
    (Micros(HOUR), "h hr hrs hour hours"),
    (Days(1), "d day days"),
    (Days(7), "w week weeks"),
    (Month, "mon mons month months"),
    (Years(1), "y yr yrs year years"),
    (Years(10), "dec decs decade decades"),
    (Years(100), "c cent century centuries"),
    (Years(1000), "mil mils millennia millennium"),
];

enum IntervalFault {
    Syntax,
    Overflow,
}

type IntervalResult<T = ()> = std::result::Result<T, IntervalFault>;

/// The parts read so far.
#[derive(Default)]
struct IntervalReader {
    years: i128,
    months: i128,
    days: i128,
    micros: i128,
    /// No unit may come twice.
    used: Vec<IntervalUnit>,
}

pub fn parse(text: &str) -> Result<Interval> {
    let mut reader = IntervalReader::default();
    let read = match trim_space(text) {
        long if long.len() > MAX_TEXT_BYTES => Err(IntervalFault::Syntax),
        word if sign(word).1.eq_ignore_ascii_case("infinity") => {
            return Ok(Interval::infinity(sign(word).0));
        }
        iso if iso.len() > 1 && iso.starts_with('P') => reader.iso_8601(&iso[1..]),
        words => reader.words(&words.to_ascii_lowercase()),
    };
    match read.and_then(|()| reader.check_range()) {
        Ok(()) => Interval::finite(reader.years * 12 + reader.months, reader.days, reader.micros),
        Err(IntervalFault::Syntax) => {
            let message = format!("invalid input syntax for type interval: \"{text}\"");
            Err(Error::new(SqlState::INVALID_DATETIME_FORMAT, message))
        }
        Err(IntervalFault::Overflow) => {
            let message = format!("interval field value out of range: \"{text}\"");
            Err(Error::new(SqlState::INTERVAL_FIELD_OVERFLOW, message))
        }
    }
}

/// Splits `text` before the first character that is not `wanted`.
fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}

fn whole_number(digits: &str) -> IntervalResult<i128> {
    if digits.is_empty() || !digits.bytes().all(|b| b.is_ascii_digit()) {
        return Err(IntervalFault::Syntax);
    }
    digits.parse::<u64>().map(i128::from).map_err(|_| IntervalFault::Overflow)
}

/// The second of two fields, which must be below `limit`.
fn bounded(digits: &str, limit: i128) -> IntervalResult<i128> {
    Some(whole_number(digits)?).filter(|&n| n < limit).ok_or(IntervalFault::Overflow)
}

impl IntervalReader {
    fn words(&mut self, text: &str) -> IntervalResult {
        let is_filler = |c: char| c.is_ascii_whitespace() || c == '@' || c == ',';
        let before_ago = text.strip_suffix("ago");
        let mut rest = before_ago.unwrap_or(text).trim_matches(is_filler);
        loop {
            let (negative, unsigned) = sign(rest);
            let (number, after) =
                split_while(unsigned.trim_start(), |c| matches!(c, '0'..='9' | '.' | ':' | '-'));
            let (name, after) = split_while(after.trim_start(), |c| c.is_ascii_alphabetic());
            rest = after.trim_start_matches(is_filler);
            match number.split_once('-') {
                None if name.is_empty() && number.contains(':') => self.clock(negative, number)?,
                Some((years, months)) if name.is_empty() => {
                    let months = whole_number(years)? * 12 + bounded(months, 12)?;
                    self.months += if negative { -months } else { months };
                    self.claim(Month)?;
                }
                _ => {
                    let unit = unit_named(name, rest)?;
                    self.claim(unit)?;
                    self.add(negative, number, unit)?;
                }
            }
            if rest.is_empty() {
                break;
            }
        }
        if before_ago.is_some() {
            for part in [&mut self.years, &mut self.months, &mut self.days, &mut self.micros] {
                *part = -*part;
            }
        }
        Ok(())
    }

    /// `hours:minutes[:seconds]`, or `minutes:seconds.fraction`.
    fn clock(&mut self, negative: bool, text: &str) -> IntervalResult {
        let (hours, minutes, seconds) = match text.split(':').collect::<Vec<_>>()[..] {
            [minutes, seconds] if seconds.contains('.') => ("0", minutes, seconds),
            [hours, minutes] => (hours, minutes, "0"),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return Err(IntervalFault::Syntax),
        };
        let (seconds, fraction) = split_while(seconds, |c| c != '.');
        let fraction: f64 = format!("0{fraction}").parse().map_err(|_| IntervalFault::Syntax)?;
        let seconds =
            (whole_number(hours)? * 60 + bounded(minutes, 60)?) * 60 + bounded(seconds, 61)?;
        let micros =
            seconds * i128::from(SECOND) + (fraction * SECOND as f64).round_ties_even() as i128;
        self.micros += if negative { -micros } else { micros };
        [HOUR, MINUTE, SECOND, 1000, 1].into_iter().try_for_each(|unit| self.claim(Micros(unit)))
    }

    fn iso_8601(&mut self, text: &str) -> IntervalResult {
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        let date_units = [('Y', Years(1)), ('M', Month), ('W', Days(7)), ('D', Days(1))];
        let time_units = [('H', Micros(HOUR)), ('M', Micros(MINUTE)), ('S', Micros(SECOND))];
        for (part, units) in [(date, &date_units[..]), (time, &time_units)] {
            for field in part.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
                let known =
                    units.iter().find_map(|unit| Some((field.strip_suffix(unit.0)?, unit.1)));
                let (number, unit) = known.ok_or(IntervalFault::Syntax)?;
                let (negative, number) = sign(number);
                self.add(negative, number, unit)?;
            }
        }
        Ok(())
    }

    fn claim(&mut self, unit: IntervalUnit) -> IntervalResult {
        if self.used.contains(&unit) {
            return Err(IntervalFault::Syntax);
        }
        self.used.push(unit);
        Ok(())
    }

    /// A fraction of a unit goes to the smaller parts. That of a year is rounded to months.
    fn add(&mut self, negative: bool, number: &str, unit: IntervalUnit) -> IntervalResult {
        let (whole, digits) = number.split_once('.').unwrap_or((number, ""));
        if !digits.bytes().all(|b| b.is_ascii_digit()) {
            return Err(IntervalFault::Syntax);
        }
        let whole = if whole.is_empty() && !digits.is_empty() { 0 } else { whole_number(whole)? };
        let fraction: f64 = format!("0.{digits}").parse().map_err(|_| IntervalFault::Syntax)?;
        let (whole, fraction) = if negative { (-whole, -fraction) } else { (whole, fraction) };
        match unit {
            Micros(micros) => {
                self.micros += whole * i128::from(micros);
                self.add_micros(fraction * micros as f64);
            }
            Days(days) => {
                self.days += whole * i128::from(days);
                self.add_days(fraction * days as f64);
            }
            Month => {
                self.months += whole;
                self.add_days(fraction * DAYS_PER_MONTH as f64);
            }
            Years(years) => {
                self.years += whole * i128::from(years);
                self.months += (fraction * years as f64 * 12.0).round_ties_even() as i128;
            }
        }
        Ok(())
    }

    fn add_days(&mut self, days: f64) {
        self.days += days as i128;
        self.add_micros(days.fract() * DAY as f64);
    }

    /// A half is rounded toward zero.
    fn add_micros(&mut self, micros: f64) {
        self.micros += micros as i128 + micros.fract().round_ties_even() as i128;
    }

    fn check_range(&self) -> IntervalResult {
        let dated = [self.years, self.months, self.days];
        let fits = dated.into_iter().all(|part| i32::try_from(part).is_ok());
        (fits && i64::try_from(self.micros).is_ok()).then_some(()).ok_or(IntervalFault::Overflow)
    }
}

/// A number without a unit counts seconds at the end of the text, and days before a time.
fn unit_named(name: &str, rest: &str) -> IntervalResult<IntervalUnit> {
    let name = &name[..name.len().min(10)];
    match rest.split(' ').next() {
        _ if name.is_empty() && rest.is_empty() => Ok(Micros(SECOND)),
        Some(next) if name.is_empty() && next.contains(':') => Ok(Days(1)),
        _ => {
            let known = UNITS.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
            known.map(|known| known.0).ok_or(IntervalFault::Syntax)
        }
    }
}
