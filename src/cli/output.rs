//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::error::{Error, Report, Result};

/// Prints a line of the result. A reader that has had enough, such as `head`, is no failure.
pub fn result(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write to standard output", &cause))
        }
        _ => Ok(()),
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have only text keys")
}

/// Prints a line of progress. A terminal that has gone must not keep a command from cleaning up.
pub fn progress(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn report(severity: &str, report: &Report) {
    let mut text = format!("{severity}: {}", report.message);
    for (label, field) in [("detail", &report.detail), ("hint", &report.hint)] {
        text.extend(field.iter().map(|field| format!("\n{label}: {field}")));
    }
    progress(text);
}

/// Text from the server, without whatever would command a terminal or reorder its line.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() || reorders(c), "\u{fffd}")
}

/// `1,234,567`
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// A time to about three digits: `0.42 ms`, `87 ms`, `1.25 s`.
pub fn milliseconds(ms: f64) -> String {
    match ms {
        ..1.0 => format!("{ms:.2} ms"),
        ..10.0 => format!("{ms:.1} ms"),
        ..1000.0 => format!("{ms:.0} ms"),
        _ => format!("{:.2} s", ms / 1000.0),
    }
}

/// In the largest unit that it has two of: `90 s`, `5 min`, `30 h`.
pub fn age(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}

/// A share to a tenth of a percent, or a dash if there was nothing to share.
pub fn percent(ratio: Option<f64>) -> String {
    ratio.map_or("-".to_owned(), |ratio| format!("{:.1}%", ratio * 100.0))
}

/// Lines up `rows` under `heading`: the first column to the left, the others to the right.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let rest = row.iter().zip(widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        format!("{:<1$}", row[0], widths[0]) + &rest.collect::<String>()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
