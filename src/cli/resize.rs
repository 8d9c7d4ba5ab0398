//! `elasticbuf resize`.

use std::io::{self, IsTerminal};
use std::time::Duration;
use std::{fmt, thread};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::connect::{self, Client, is_connection_string};
use super::records::{self, Printed};
use super::{bad_usage, duration, gauges, interrupt, output};
use crate::error::{Error, Result, SqlState};
use crate::sizing::{BareNumber, ResizeOutcome, ResizeRecord, format_size, parse_size};

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct ResizeOptions {
    /// The new size (2GB), a change (+256MB, -256MB), or a share of the memory limit (25%)
    #[arg(allow_hyphen_values = true, required_unless_present = "cancel")]
    size: Option<String>,
    /// Give up after this long without progress [default: the server's resize_timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Let a grow take its memory as the load needs it [default: the server's buffer_allocation]
    #[arg(long)]
    on_demand: bool,
    /// Start the resize and return
    #[arg(long)]
    no_wait: bool,
    /// Stop the resize that is under way
    #[arg(long, conflicts_with_all = ["timeout", "on_demand", "no_wait"])]
    cancel: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: connect::ConnectionOptions,
}

/// What overrides the server's settings for one resize.
#[derive(Clone, Copy, Default)]
pub struct ResizeManner {
    timeout: Option<Duration>,
    on_demand: bool,
}

/// A size that is well formed. The server works out what it comes to, and whether it is in range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Size(String);

impl Size {
    pub fn from_bytes(bytes: u64) -> Self {
        Self(format_size(bytes))
    }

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

pub fn run(mut options: ResizeOptions) -> Result<()> {
    if options.cancel {
        // With no size before it, a URI lands in the size's place.
        match options.size.take() {
            Some(uri) if is_connection_string(&uri) => options.connection.uri = Some(uri),
            Some(_) => bad_usage("--cancel takes no size"),
            None => {}
        }
        return cancel(&mut options.connection.endpoint().connect_to_pool()?, options.json);
    }
    let size = Size::parse(options.size.as_deref().unwrap_or_default())
        .unwrap_or_else(|mistake| bad_usage(&mistake));
    let mut client = options.connection.endpoint().connect_to_pool()?;
    let manner = ResizeManner { timeout: options.timeout, on_demand: options.on_demand };
    if options.no_wait {
        return start_only(&mut client, &size, manner, options.json);
    }

    interrupt::watch();
    let bar = io::stderr().is_terminal().then(|| progress_bar(0));
    let draw = |client: &mut Client| bar.iter().for_each(|bar| draw_progress(bar, client));
    let (record, result) = attempt(&mut client, &size, manner, draw);
    drop(bar);
    // In words, the server's error says all that the record of a failure does.
    if let Some(record) = record.filter(|_| result.is_ok() || options.json) {
        print(record, options.json)?;
    }
    result.map_err(|mut error| {
        if interrupt::requested() && error.code == SqlState::QUERY_CANCELED {
            error.message = "the resize was cancelled".to_owned();
        }
        error
    })
}

/// Resizes, and calls `tick` until that has ended. A request to stop cancels the resize.
/// There is no record if the server refused the request, or has gone.
pub fn attempt(
    client: &mut Client,
    size: &Size,
    manner: ResizeManner,
    tick: impl FnMut(&mut Client),
) -> (Option<ResizeRecord>, Result<()>) {
    let id = match start(client, size, manner) {
        Ok(id) => id,
        Err(error) => return (None, Err(error)),
    };
    let result = follow(client, id, tick);
    match records::record_of(client, id) {
        Ok(record) => (record, result),
        Err(error) => (None, result.and(Err(error))),
    }
}

/// Returns the job's id.
fn start(client: &mut Client, size: &Size, manner: ResizeManner) -> Result<u64> {
    if interrupt::requested() {
        return Err(interrupt::error());
    }
    // Where the server offers no choice, every grow is on demand.
    let on_demand = manner.on_demand && gauges::setting(client, "buffer_allocation")?.is_some();
    let function = if on_demand { "pg_start_resize_on_demand" } else { "pg_start_resize" };
    let id = match manner.timeout.map(milliseconds) {
        None => client.value(&format!("SELECT {function}($1::text)"), &[size]),
        Some(timeout) => {
            client.value(&format!("SELECT {function}($1::text, $2::int4)"), &[size, &timeout])
        }
    };
    id.map_err(|error| match error.code {
        SqlState::UNDEFINED_FUNCTION => error.with_hint(
            "The server is older than this command. Restart it with this version, or call \
             pg_resize_shared_buffers from psql.",
        ),
        _ => error,
    })
}

/// Each statement stands alone, so a pooler may pass each to another backend.
fn follow(client: &mut Client, id: u64, mut tick: impl FnMut(&mut Client)) -> Result<()> {
    let patience = milliseconds(interrupt::TICK);
    while !client.value("SELECT pg_wait_for_resize($1::int8, $2::int4)", &[&id, &patience])? {
        if interrupt::requested() {
            cancel_job(client, id)?;
        }
        tick(client);
    }
    Ok(())
}

fn cancel_job(client: &mut Client, id: u64) -> Result<()> {
    client.query("SELECT pg_cancel_resize($1::int8)", &[&id]).map(drop)
}

fn milliseconds(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}

fn start_only(client: &mut Client, size: &Size, manner: ResizeManner, json: bool) -> Result<()> {
    let id = start(client, size, manner)?;
    // A job is in the history before it leaves the progress view, so this order cannot miss it.
    let job = match records::progress(client)?.filter(|progress| progress.job.id == id) {
        Some(progress) => Some(progress.job),
        None => records::record_of(client, id)?.map(|record| record.job),
    };
    let bytes = job.map(|job| job.target_size_bytes);
    if json {
        let started =
            serde_json::json!({ "id": id, "outcome": "started", "target_size_bytes": bytes });
        return output::result(output::json(&started));
    }
    let target = bytes.map_or_else(|| size.to_string(), format_size);
    output::result(format!(
        "resizing shared_buffers to {target}; `elasticbuf status` shows how far"
    ))
}

fn cancel(client: &mut Client, json: bool) -> Result<()> {
    let refusal = |message| Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message);
    let id = records::progress(client)?.ok_or_else(|| refusal("no resize is under way"))?.job.id;
    cancel_job(client, id)?;
    loop {
        if let Some(record) = records::record_of(client, id)? {
            print(record, json)?;
            let too_late = record.outcome == ResizeOutcome::Done;
            return if too_late { Err(refusal("the resize finished first")) } else { Ok(()) };
        }
        thread::sleep(interrupt::TICK);
    }
}

fn print(record: ResizeRecord, json: bool) -> Result<()> {
    let record = Printed(record);
    output::result(if json { output::json(&record) } else { record.to_string() })
}

/// The bar is a nicety, so a failure to read the progress is passed over.
fn draw_progress(bar: &ProgressBar, client: &mut Client) {
    if let Ok(Some(progress)) = records::progress(client) {
        bar.update(|state| {
            state.set_len(progress.bytes_total.max(1));
            state.set_pos(progress.bytes_done);
        });
        bar.set_message(Printed(progress).to_string());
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
