//! Checks of text settings. Each gives the value's usual spelling, or the remedy.

use super::value::split_list;
use crate::metrics::parse_address;
use crate::sql::types::{parse_interval, parse_time_zone};
use crate::storage::RestoreTarget;

type Checked = Result<String, &'static str>;

pub fn any(text: &str) -> Checked {
    Ok(text.to_owned())
}

pub fn list(text: &str) -> Checked {
    split_list(text).map(|_| text.to_owned()).ok_or("Write a list separated by commas.")
}

pub fn socket_directories(text: &str) -> Checked {
    if split_list(text).is_some_and(|all| all.iter().any(|directory| directory.starts_with('@'))) {
        return Err("The server makes no socket in the abstract namespace: name a directory.");
    }
    list(text)
}

pub fn metrics_address(text: &str) -> Checked {
    if text.is_empty() { Ok(String::new()) } else { parse_address(text).map(|it| it.to_string()) }
}

pub fn restore_timeline(text: &str) -> Checked {
    const REMEDY: &str =
        "Write current, or the first eight digits of a file's name in the archive.";
    text.parse::<RestoreTarget>().map(|_| text.to_owned()).or(Err(REMEDY))
}

/// Others read this name in views and logs, so it is kept short and printable.
pub fn application_name(text: &str) -> Checked {
    let printable = |byte: u8| match byte {
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    Ok(text.bytes().take(63).map(printable).collect())
}

/// SQL_ASCII, which psql asks for in the C locale, means that no conversion is wanted.
pub fn client_encoding(text: &str) -> Checked {
    let mut name = text.to_ascii_uppercase();
    name.retain(|c| c.is_ascii_alphanumeric());
    match name.as_str() {
        "UTF8" | "UNICODE" => Ok("UTF8".into()),
        "SQLASCII" => Ok("SQL_ASCII".into()),
        _ => Err("The server converts no text: use UTF8."),
    }
}

pub fn date_style(text: &str) -> Checked {
    const REMEDY: &str = "Write ISO and an order of fields: MDY, DMY or YMD.";
    let mut order = "MDY";
    for word in split_list(&text.to_ascii_uppercase()).ok_or(REMEDY)? {
        order = match word.as_str() {
            "ISO" | "DEFAULT" => order,
            word if matches!(word, "MDY" | "US") || word.starts_with("NONEURO") => "MDY",
            word if word == "DMY" || word.starts_with("EURO") => "DMY",
            "YMD" => "YMD",
            _ => return Err(REMEDY),
        };
    }
    Ok(format!("ISO, {order}"))
}

pub fn time_zone(text: &str) -> Checked {
    const REMEDY: &str = "Name a zone of the system's time zone database, such as UTC or Europe/Paris, \
        or give an offset of at most 24 hours.";
    let text = &east_of_greenwich(text).map_or(text.to_owned(), posix_rule);
    let zone = parse_time_zone(text).ok_or(REMEDY)?;
    // The database finds a name in any letter case, and gives its usual one.
    let usual_name = zone.iana_name().filter(|name| name.eq_ignore_ascii_case(text));
    Ok(usual_name.map_or_else(|| text.to_ascii_uppercase(), str::to_owned))
}

/// Reads a number of hours, or `INTERVAL '...'`, as seconds.
fn east_of_greenwich(text: &str) -> Option<i32> {
    let text = text.trim_start().to_ascii_lowercase();
    let Some(quoted) = text.strip_prefix("interval") else {
        return text
            .parse()
            .ok()
            .filter(|hours: &f64| hours.is_finite())
            .map(|hours| (hours * 3600.0) as i32);
    };
    let interval =
        parse_interval(quoted.trim_start().strip_prefix('\'')?.strip_suffix('\'')?).ok()?;
    (interval.micros / 1_000_000)
        .try_into()
        .ok()
        .filter(|_| (interval.months, interval.days) == (0, 0))
}

/// As in `<+05:30>-05:30`: a name, and the offset westward.
fn posix_rule(east: i32) -> String {
    let seconds = east.unsigned_abs();
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let (clock, [sign, opposite]) =
        (clock.trim_end_matches(":00"), if east < 0 { ['-', '+'] } else { ['+', '-'] });
    format!("<{sign}{clock}>{opposite}{clock}")
}

/// Schemas that do not exist are skipped, as in PostgreSQL. Without `public`, a table needs its schema.
pub fn search_path(text: &str) -> Checked {
    // Two quotes are an empty name, or a quote within a name.
    list(&text.replace("\"\"", "_")).and(any(text))
}
