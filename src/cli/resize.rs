//! `elasticbuf resize`, and reading what the server says about resizes.

use std::io::{self, IsTerminal};
use std::time::Duration;
use std::{fmt, thread};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use postgres::types::ToSql;
use postgres::{Client, Row};
use serde::Serialize;

use super::connect::{self, Target, is_connection_string, unsigned};
use super::{bad_usage, duration, interrupt, output};
use crate::error::{Error, Result, SqlState};
use crate::sizing::{BareNumber, approximate_size, format_size, parse_size};

#[derive(Args)]
#[command(disable_help_flag = true)]
#[group(skip)]
pub struct Options {
    /// The new size (2GB), a change (+256MB, -256MB), or a share of the memory limit (25%)
    #[arg(allow_hyphen_values = true, required_unless_present = "cancel")]
    size: Option<String>,
    /// Give up after this long without progress [default: the server's resize_timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Start the resize and return
    #[arg(long)]
    no_wait: bool,
    /// Stop the resize that is under way
    #[arg(long, conflicts_with_all = ["timeout", "no_wait"])]
    cancel: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: connect::Options,
}

/// A size that is well formed. The server works out what it comes to, and whether it is in range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Size(String);

impl Size {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(share) = text.strip_suffix('%') {
            let plain = share.starts_with(|c: char| c.is_ascii_digit() || c == '.');
            if !plain || !share.trim_end().parse().is_ok_and(|n: f64| n > 0.0 && n <= 100.0) {
                return Err(format!("{text:?} is not a share above 0% and up to 100%"));
            }
        } else {
            parse_size(text.strip_prefix(['+', '-']).unwrap_or(text), BareNumber::Refused)
                .map_err(|cause| format!("{cause}\nhint: {}", cause.hint()))?;
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn run(mut options: Options) -> Result<()> {
    if options.cancel {
        // With no size before it, a URI lands in the size's place.
        match options.size.take() {
            Some(uri) if is_connection_string(&uri) => options.connection.uri = Some(uri),
            Some(_) => bad_usage("--cancel takes no size"),
            None => {}
        }
        return cancel(&mut options.connection.target().connect()?, options.json);
    }
    let size = Size::parse(options.size.as_deref().unwrap_or_default())
        .unwrap_or_else(|mistake| bad_usage(&mistake));
    let target = options.connection.target();
    let mut client = target.connect()?;
    if let Some(timeout) = options.timeout {
        client.batch_execute(&format!("SET resize_timeout = {}", timeout.as_millis()))?;
    }
    if options.no_wait {
        return start(&mut client, &size, options.json);
    }

    interrupt::watch();
    let mut bar = io::stderr().is_terminal().then(|| Bar::new(&target)).flatten();
    let attempt = attempt(&mut client, &size, || bar.iter_mut().for_each(Bar::update));
    drop(bar);
    let (record, outcome) = attempt?;
    // In words, the server's error says all that the record of a failure does.
    if let Some(record) = record.filter(|_| outcome.is_ok() || options.json) {
        record.print(options.json)?;
    }
    outcome.map_err(|mut error| {
        // The server speaks of a statement, which this command's user never saw.
        if interrupt::requested() && error.code == SqlState::QUERY_CANCELED {
            error.message = "the resize was cancelled".to_owned();
        }
        error
    })
}

/// Resizes, and waits. A request that the server refuses outright leaves no record.
pub fn attempt(
    client: &mut Client,
    size: &Size,
    tick: impl FnMut(),
) -> Result<(Option<Record>, Result<()>)> {
    // An earlier session may have had this one's pid.
    let earlier = Record::latest(client)?.map_or(0, |record| record.id);
    let resize = |client: &mut Client| {
        if interrupt::requested() {
            return Err(interrupt::error());
        }
        client.execute("SELECT pg_resize_shared_buffers($1::text)", &[&size.0])?;
        Ok(())
    };
    let outcome = interrupt::supervise(client, resize, tick);
    let own = "WHERE id > $1 AND requested_by = pg_backend_pid()";
    // A cancel that was too late for the resize may strike the rest of its statement, or this one.
    let is_late_cancel =
        |error: &Error| interrupt::requested() && error.code == SqlState::QUERY_CANCELED;
    let record = loop {
        match Record::find(client, own, &[&earlier]) {
            Ok(record) => break record,
            Err(error) if is_late_cancel(&error) => {}
            Err(error) => return Err(outcome.err().unwrap_or(error)),
        }
    };
    let done = record.as_ref().is_some_and(|record| record.outcome == "done");
    let outcome =
        outcome.or_else(|error| (done && is_late_cancel(&error)).then_some(()).ok_or(error));
    Ok((record, outcome))
}

fn start(client: &mut Client, size: &Size, json: bool) -> Result<()> {
    let row = client.query_one("SELECT pg_resize_shared_buffers($1::text, false)", &[&size.0])?;
    let target: &str = row.try_get(0)?;
    if json {
        let bytes = parse_size(target, BareNumber::Refused).ok();
        let started = serde_json::json!({ "outcome": "started", "target_size_bytes": bytes });
        return output::result(output::json(&started));
    }
    output::result(format!(
        "resizing shared_buffers to {target}; `elasticbuf status` shows how far"
    ))
}

fn cancel(client: &mut Client, json: bool) -> Result<()> {
    let refusal = |message| Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message);
    let signalled = "SELECT id, pg_cancel_backend(pid) FROM pg_stat_progress_resize";
    let row = client.query_opt(signalled, &[])?.ok_or_else(|| refusal("no resize is under way"))?;
    let id: i64 = row.try_get("id")?;
    loop {
        if let Some(record) = Record::find(client, "WHERE id = $1", &[&id])? {
            record.print(json)?;
            let too_late = record.outcome == "done";
            return if too_late { Err(refusal("the resize finished first")) } else { Ok(()) };
        }
        thread::sleep(interrupt::TICK);
    }
}

/// A resize that has ended.
#[derive(Clone, Serialize)]
pub struct Record {
    #[serde(skip)]
    id: i64,
    pub outcome: String,
    pub old_size_bytes: u64,
    pub target_size_bytes: u64,
    pub new_size_bytes: u64,
    pub duration_ms: f64,
    pub pages_moved: u64,
    pub pages_written: u64,
    pub pages_evicted: u64,
    pub message: Option<String>,
}

impl Record {
    pub fn latest(client: &mut Client) -> Result<Option<Self>> {
        Self::find(client, "", &[])
    }

    fn find(
        client: &mut Client,
        filter: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Option<Self>> {
        let sql = format!("SELECT * FROM pg_resize_history {filter} ORDER BY id DESC LIMIT 1");
        client.query_opt(&sql, values)?.as_ref().map(Self::read).transpose()
    }

    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            outcome: row.try_get("outcome")?,
            old_size_bytes: unsigned(row, "old_size")?,
            target_size_bytes: unsigned(row, "target_size")?,
            new_size_bytes: unsigned(row, "new_size")?,
            duration_ms: row.try_get("duration_ms")?,
            pages_moved: unsigned(row, "pages_moved")?,
            pages_written: unsigned(row, "pages_written")?,
            pages_evicted: unsigned(row, "pages_evicted")?,
            message: row.try_get("message")?,
        })
    }

    fn print(&self, json: bool) -> Result<()> {
        output::result(if json { output::json(self) } else { self.to_string() })
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, target, new] =
            [self.old_size_bytes, self.target_size_bytes, self.new_size_bytes].map(format_size);
        let [moved, evicted, written] =
            [self.pages_moved, self.pages_evicted, self.pages_written].map(output::count);
        let (time, outcome) = (output::milliseconds(self.duration_ms), &self.outcome);
        if outcome != "done" {
            write!(
                f,
                "resize from {old} to {target} {outcome} after {time}; shared_buffers is {new}"
            )
        } else if self.new_size_bytes > self.old_size_bytes {
            write!(f, "shared_buffers grew from {old} to {new} in {time}; every cached page kept")
        } else if self.new_size_bytes < self.old_size_bytes {
            write!(f, "shared_buffers shrank from {old} to {new} in {time}; ")?;
            write!(f, "{moved} pages moved, {evicted} evicted, {written} written")
        } else {
            write!(f, "shared_buffers is already {new}")
        }
    }
}

/// A resize that is under way.
#[derive(Serialize)]
pub struct Progress {
    phase: String,
    old_size_bytes: u64,
    target_size_bytes: u64,
    bytes_done: u64,
    bytes_total: u64,
    waiting_for_pid: Option<i32>,
}

impl Progress {
    pub fn read(client: &mut Client) -> Result<Option<Self>> {
        let Some(row) = client.query_opt("SELECT * FROM pg_stat_progress_resize", &[])? else {
            return Ok(None);
        };
        Ok(Some(Self {
            phase: row.try_get("phase")?,
            old_size_bytes: unsigned(&row, "old_size")?,
            target_size_bytes: unsigned(&row, "target_size")?,
            bytes_done: unsigned(&row, "bytes_done")?,
            bytes_total: unsigned(&row, "bytes_total")?,
            waiting_for_pid: row.try_get("waiting_for_pid")?,
        }))
    }

    /// Of the present phase.
    pub fn share_done(&self) -> f64 {
        self.bytes_done as f64 / self.bytes_total.max(1) as f64
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, target] = [self.old_size_bytes, self.target_size_bytes].map(format_size);
        let [done, total] = [self.bytes_done, self.bytes_total].map(approximate_size);
        write!(f, "{old} to {target}: {}, ", self.phase)?;
        match self.waiting_for_pid {
            Some(pid) => write!(f, "waiting for pid {pid}"),
            None => write!(f, "{done} of {total}"),
        }
    }
}

/// Follows the resize through a second session. It is a nicety, so its failures are passed over.
struct Bar {
    bar: ProgressBar,
    observer: Client,
}

impl Bar {
    fn new(target: &Target) -> Option<Self> {
        let observer = target.connect().ok()?;
        Some(Self { bar: progress_bar(0), observer })
    }

    fn update(&mut self) {
        if let Ok(Some(progress)) = Progress::read(&mut self.observer) {
            self.bar.update(|state| {
                state.set_len(progress.bytes_total.max(1));
                state.set_pos(progress.bytes_done);
            });
            self.bar.set_message(progress.to_string());
        }
    }
}

/// Draws only on a terminal, and leaves nothing behind.
pub fn progress_bar(length: u64) -> ProgressBar {
    // Not as wide as the terminal, or the echo of Ctrl-C would wrap and strand the line.
    let style = ProgressStyle::with_template("[{bar:20}] {percent:>3}% {msg}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_changes_and_shares_are_well_formed() {
        for text in ["2GB", "1.5 gb", "+256MB", "-256M", "25%", "0.5 %", "100%"] {
            assert!(Size::parse(text).is_ok(), "{text}");
        }
        for text in ["", "big", "512", "+512", "--1GB", "0%", "101%", "+5%", "nan%"] {
            assert!(Size::parse(text).is_err(), "{text}");
        }
        assert!(Size::parse("512").unwrap_err().contains("512MB"));
    }
}
