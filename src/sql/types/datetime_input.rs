//! Reads dates and timestamps as PostgreSQL does.

use jiff::tz::Offset;

use super::datetime::{self, Civil, DAY, HOUR, MINUTE, SECOND, UNIX_EPOCH_MICROS, overflow};
use super::{Context, DateOrder, TimeZone, Type, parse_time_zone, trim_space};
use crate::error::{Error, Result, SqlState};

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "sunday monday tuesday wednesday thursday friday saturday";

/// The usual meanings of zone abbreviations, in hours east of Greenwich.
const ABBREVIATIONS: [(i8, &[&str]); 10] = [
    (0, &["z", "utc", "gmt", "zulu", "wet"]),
    (1, &["cet", "met", "bst"]),
    (2, &["cest", "eet"]),
    (3, &["eest"]),
    (9, &["jst"]),
    (-4, &["edt"]),
    (-5, &["est", "cdt"]),
    (-6, &["cst", "mdt"]),
    (-7, &["mst", "pdt"]),
    (-8, &["pst"]),
];

/// What an abbreviation last stood for in the session's zone, as `CST` in China, or else its usual meaning.
pub fn abbreviated_offset(word: &str, cx: &dyn Context) -> Option<Offset> {
    let is_word = |name: &str| name.eq_ignore_ascii_case(word);
    let &(hours, _) =
        ABBREVIATIONS.iter().find(|(_, names)| names.iter().any(|name| is_word(name)))?;
    let zone = cx.time_zone();
    // A POSIX rule has transitions without end.
    let mut recent = zone.preceding(jiff::Timestamp::now()).take(if hours == 0 { 0 } else { 500 });
    let own = recent.find(|transition| is_word(transition.abbreviation()));
    Some(own.map_or(Offset::constant(hours), |transition| transition.offset()))
}

pub(super) fn date(text: &str, cx: &dyn Context) -> Result<i32> {
    if let Some(local) = special(text, cx, false)? {
        return Ok(datetime::date_of(local));
    }
    let moment = Moment::parse(text, cx).map_err(|fault| fault.report(Type::Date, text))?;
    datetime::checked_date(moment.days)
        .map_err(|_| overflow(format!("date out of range: \"{text}\"")))
}

pub(super) fn timestamp(ty: Type, text: &str, cx: &dyn Context) -> Result<i64> {
    let zoned = ty == Type::TIMESTAMPTZ;
    if let Some(micros) = special(text, cx, zoned)? {
        return Ok(micros);
    }
    let moment = Moment::parse(text, cx).map_err(|fault| fault.report(ty, text))?;
    let local = i128::from(moment.days) * i128::from(DAY) + i128::from(moment.time);
    let near = local.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    let offset = match moment.zone {
        _ if !zoned => 0,
        Some(Zone::Offset(offset)) => offset,
        Some(Zone::Named(zone)) => datetime::offset_of_local(near, &zone),
        None => datetime::offset_of_local(near, &cx.time_zone()),
    };
    datetime::checked_timestamp(local - i128::from(offset))
        .map_err(|_| overflow(format!("timestamp out of range: \"{text}\"")))
}

/// Words that stand for a moment, in UTC if `zoned` and otherwise in local time.
fn special(text: &str, cx: &dyn Context, zoned: bool) -> Result<Option<i64>> {
    let text = trim_space(text);
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(None);
    }
    let local_now = || datetime::to_local(cx.transaction_start(), &cx.time_zone());
    let day = |ahead: i64| {
        let local = (local_now()?.div_euclid(DAY) + ahead) * DAY;
        if zoned { datetime::to_utc(local, &cx.time_zone()) } else { Ok(local) }
    };
    Ok(Some(match text.to_ascii_lowercase().as_str() {
        "infinity" | "+infinity" => i64::MAX,
        "-infinity" => i64::MIN,
        "epoch" => UNIX_EPOCH_MICROS,
        "now" if zoned => cx.transaction_start(),
        "now" => local_now()?,
        "today" => day(0)?,
        "tomorrow" => day(1)?,
        "yesterday" => day(-1)?,
        _ => return Ok(None),
    }))
}

enum Fault {
    Syntax,
    Field,
    /// A month or day that might be right in another order.
    FieldOrder,
    Displacement,
    UnknownZone(String),
}

impl Fault {
    fn report(self, ty: Type, text: &str) -> Error {
        let field = || overflow(format!("date/time field value out of range: \"{text}\""));
        match self {
            Self::Syntax => {
                let name = if ty == Type::TIMESTAMP { "timestamp".into() } else { ty.to_string() };
                let message = format!("invalid input syntax for type {name}: \"{text}\"");
                Error::new(SqlState::INVALID_DATETIME_FORMAT, message)
            }
            Self::Field => field(),
            Self::FieldOrder => field().with_hint("Write dates as year-month-day."),
            Self::Displacement => Error::new(
                SqlState::INVALID_TIME_ZONE_DISPLACEMENT_VALUE,
                format!("time zone displacement out of range: \"{text}\""),
            ),
            Self::UnknownZone(name) => Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("time zone \"{name}\" not recognized"),
            ),
        }
    }
}

enum Zone {
    /// Microseconds east of Greenwich.
    Offset(i64),
    Named(TimeZone),
}

struct Moment {
    days: i64,
    /// Microseconds since midnight.
    time: i64,
    zone: Option<Zone>,
}

/// The fields met so far, and the text that is left.
#[derive(Default)]
struct Scanner<'a> {
    rest: &'a str,
    /// The numbers of the date, as written.
    numbers: Vec<&'a str>,
    named_month: Option<i64>,
    /// The date was one run of digits, which begins with the year in any order of fields.
    is_packed: bool,
    time: Option<i64>,
    afternoon: Option<bool>,
    before_christ: Option<bool>,
    zone: Option<Zone>,
}

fn set_once<T>(field: &mut Option<T>, value: T) -> Result<(), Fault> {
    field.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

fn number(digits: &str) -> Result<i64, Fault> {
    if digits.is_empty() {
        return Err(Fault::Syntax);
    }
    digits.parse::<i32>().map(i64::from).map_err(|_| Fault::Field)
}

impl Moment {
    fn parse(text: &str, cx: &dyn Context) -> Result<Self, Fault> {
        let mut scanner = Scanner { rest: text, ..Scanner::default() };
        loop {
            scanner.take(|c| c.is_ascii_whitespace() || c == ',');
            match scanner.rest.as_bytes().first() {
                None => break,
                Some(b'0'..=b'9') => scanner.numeric_field()?,
                Some(b'+' | b'-') => scanner.offset()?,
                Some(_) => scanner.word(cx)?,
            }
        }
        let time = match (scanner.time.unwrap_or(0), scanner.afternoon) {
            (time, None) => time,
            (time, Some(_)) if time >= 13 * HOUR => return Err(Fault::Field),
            (time, Some(afternoon)) => time % (12 * HOUR) + i64::from(afternoon) * 12 * HOUR,
        };
        Ok(Self { days: scanner.days(cx)?, time, zone: scanner.zone })
    }
}

impl<'a> Scanner<'a> {
    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(end);
        taken
    }

    fn digits(&mut self) -> &'a str {
        self.take(|c| c.is_ascii_digit())
    }

    fn skip(&mut self, any_of: &[char]) -> bool {
        self.rest.strip_prefix(any_of).map(|rest| self.rest = rest).is_some()
    }

    /// The number after a colon, or zero if no colon follows.
    fn sixtieths(&mut self) -> Result<i64, Fault> {
        if self.skip(&[':']) { number(self.digits()) } else { Ok(0) }
    }

    fn has_date(&self) -> bool {
        self.numbers.len() + usize::from(self.named_month.is_some()) >= 3
    }

    fn skip_date_separator(&mut self) {
        if !self.has_date() {
            self.skip(&['-', '/', '.']);
        }
    }

    fn numeric_field(&mut self) -> Result<(), Fault> {
        let digits = self.digits();
        if self.rest.starts_with(':') {
            let (minute, second) = (self.sixtieths()?, self.sixtieths()?);
            return self.time_of_day(number(digits)?, minute, second);
        }
        let first = self.numbers.is_empty() && self.named_month.is_none();
        match digits.len() {
            4 | 6 if self.has_date() => {
                let packed = number(digits)? * if digits.len() == 4 { 100 } else { 1 };
                return self.time_of_day(packed / 10_000, packed / 100 % 100, packed % 100);
            }
            _ if self.has_date() => return Err(Fault::Syntax),
            6 | 8 if first && !self.rest.starts_with('-') => {
                let (year, month_day) = digits.split_at(digits.len() - 4);
                let (month, day) = month_day.split_at(2);
                (self.numbers, self.is_packed) = (vec![year, month, day], true);
            }
            _ => self.numbers.push(digits),
        }
        self.skip_date_separator();
        Ok(())
    }

    fn time_of_day(&mut self, hour: i64, minute: i64, second: i64) -> Result<(), Fault> {
        let mut fraction = 0.0;
        if self.skip(&['.']) {
            fraction = format!("0.{}", self.digits()).parse::<f64>().map_err(|_| Fault::Syntax)?;
        }
        if hour > 24 || minute > 59 || second > 60 {
            return Err(Fault::Field);
        }
        let micros = (fraction * SECOND as f64).round_ties_even() as i64;
        let time = hour * HOUR + minute * MINUTE + second * SECOND + micros;
        if time > DAY { Err(Fault::Field) } else { set_once(&mut self.time, time) }
    }

    fn offset(&mut self) -> Result<(), Fault> {
        let sign = if self.rest.starts_with('-') { -1 } else { 1 };
        self.skip(&['+', '-']);
        let digits = self.digits();
        let (hours, minutes, seconds) = match number(digits)? {
            packed if digits.len() > 2 => (packed / 100, packed % 100, 0),
            hours => (hours, self.sixtieths()?, self.sixtieths()?),
        };
        if hours > 15 || minutes > 59 || seconds > 59 {
            return Err(Fault::Displacement);
        }
        let offset = hours * HOUR + minutes * MINUTE + seconds * SECOND;
        set_once(&mut self.zone, Zone::Offset(sign * offset))
    }

    fn word(&mut self, cx: &dyn Context) -> Result<(), Fault> {
        let start = self.rest;
        let word = self.take(|c| c.is_ascii_alphabetic()).to_ascii_lowercase();
        let names = |list: &str| list.split(' ').position(|name| word == name || word == name[..3]);
        if let Some(month) = names(MONTHS).or((word == "sept").then_some(8)) {
            set_once(&mut self.named_month, month as i64 + 1)?;
            self.skip_date_separator();
            return Ok(());
        }
        match word.as_str() {
            "t" if self.has_date() && self.rest.starts_with(|c: char| c.is_ascii_digit()) => Ok(()),
            "am" | "pm" => set_once(&mut self.afternoon, word == "pm"),
            "ad" | "bc" => set_once(&mut self.before_christ, word == "bc"),
            _ if names(WEEKDAYS).is_some() => Ok(()),
            _ if self.has_date() && !word.is_empty() && self.rest.starts_with(['/', '+', '-']) => {
                self.rest = start;
                let name = self.take(|c| !c.is_ascii_whitespace());
                let unknown = || Fault::UnknownZone(name.to_ascii_lowercase());
                set_once(&mut self.zone, Zone::Named(parse_time_zone(name).ok_or_else(unknown)?))
            }
            word => {
                let offset = abbreviated_offset(word, cx).ok_or(Fault::Syntax)?;
                set_once(&mut self.zone, Zone::Offset(i64::from(offset.seconds()) * SECOND))
            }
        }
    }

    fn days(&self, cx: &dyn Context) -> Result<i64, Fault> {
        let order = match self.numbers.as_slice() {
            [first, ..] if first.len() > 2 || self.is_packed => DateOrder::Ymd,
            [_, year] if year.len() > 2 => DateOrder::Dmy,
            _ => cx.formats().date_order,
        };
        let (year, month, day) = match (self.named_month, order, self.numbers.as_slice()) {
            (Some(month), DateOrder::Ymd, &[year, day]) | (Some(month), _, &[day, year]) => {
                (year, month, day)
            }
            (None, DateOrder::Ymd, &[year, month, day])
            | (None, DateOrder::Mdy, &[month, day, year])
            | (None, DateOrder::Dmy, &[day, month, year]) => (year, number(month)?, day),
            _ => return Err(Fault::Syntax),
        };
        let before_christ = self.before_christ == Some(true);
        let year = match number(year)? {
            short if year.len() <= 2 && !before_christ => 1970 + (short + 30) % 100,
            0 => return Err(Fault::Field),
            year if before_christ => 1 - year,
            year => year,
        };
        let day = number(day)?;
        if !(1..=12).contains(&month) || !(1..=31).contains(&day) {
            return Err(Fault::FieldOrder);
        }
        Civil { year, month, day }.to_days().ok_or(Fault::Field)
    }
}
