//! Prints what a node took.

use std::time::Duration;

use crate::sql::exec::Measures;

/// What follows a node's title. Times and rows are averages over its loops.
pub fn actual(measures: Option<Measures>, timing: bool) -> String {
    let Some(Measures { loops, rows, time_to_first_row, time, .. }) = measures else {
        return " (never executed)".to_owned();
    };
    let milliseconds = |total: Duration| total.as_secs_f64() * 1e3 / loops as f64;
    let times = match timing {
        true => format!("time={:.3}..{:.3} ", milliseconds(time_to_first_row), milliseconds(time)),
        false => String::new(),
    };
    format!(" (actual {times}rows={:.2} loops={loops})", rows as f64 / loops as f64)
}

/// The parts of a `Buffers` line, which are totals over all loops. Zeroes are left out.
pub fn buffers(Measures { buffers, .. }: Measures) -> Vec<String> {
    let part = |kind: &str, counts: [(&str, u64); 2]| {
        let counts = counts.iter().filter(|(_, count)| *count > 0);
        let text: String = counts.map(|(name, count)| format!(" {name}={count}")).collect();
        (!text.is_empty()).then(|| format!("{kind}{text}"))
    };
    let shared = part("shared", [("hit", buffers.hits), ("read", buffers.reads)]);
    let temp = part("temp", [("read", buffers.temp_read), ("written", buffers.temp_written)]);
    shared.into_iter().chain(temp).collect()
}
