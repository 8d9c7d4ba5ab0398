//! Turns `tracing` events and spans into lines on standard error.
//!
//! Every process writes there by itself, so a line is one `write`. Control characters are escaped:
//! messages quote clients, who must not be able to begin a line of their own.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry, Scope};

use crate::error::Error;

/// A write to a pipe is atomic up to 4096 bytes.
const MAX_LINE_BYTES: usize = 4000;

/// Least important first. As in PostgreSQL, LOG outranks the errors of single statements.
const SEVERITIES: [&str; 9] =
    ["DEBUG2", "DEBUG1", "INFO", "NOTICE", "WARNING", "ERROR", "LOG", "FATAL", "PANIC"];

/// The index of the least severity that is written.
static THRESHOLD: AtomicUsize = AtomicUsize::new(4);

/// Sends this process's events and panics, and those of its future children, to the log.
pub fn install() {
    // A command that runs the server may have a subscriber already, and then that one serves.
    let _ = tracing::subscriber::set_global_default(Registry::default().with(Lines));
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(target: "PANIC", "{panic}");
        // Unwinding would release shared locks over half-changed data.
        std::process::abort();
    }));
}

/// Applies `log_min_messages`.
pub fn set_threshold(name: &str) {
    // The levels that are not listed are the debugging levels beyond the second.
    let index = SEVERITIES.iter().position(|severity| severity.eq_ignore_ascii_case(name));
    THRESHOLD.store(index.unwrap_or(0), Relaxed);
}

pub fn warning(error: &Error) {
    tracing::warn!("{}", InFull(error));
}

pub fn error(error: &Error) {
    tracing::error!("{}", InFull(error));
}

/// An error that ends a session or a process.
pub fn fatal(error: &Error) {
    tracing::error!(target: "FATAL", "{}", InFull(error));
}

struct InFull<'a>(&'a Error);

impl fmt::Display for InFull<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = self.0;
        f.write_str(&error.message)?;
        let parts = [("DETAIL", &error.detail), ("CONTEXT", &error.context), ("HINT", &error.hint)];
        for (label, text) in parts {
            if let Some(text) = text {
                write!(f, "  {label}: {text}")?;
            }
        }
        Ok(())
    }
}

fn severity(metadata: &Metadata<'_>) -> usize {
    let name = match (*metadata.level(), metadata.target()) {
        (Level::ERROR, target @ ("FATAL" | "PANIC")) => target,
        (Level::ERROR, _) => "ERROR",
        (Level::WARN, _) => "WARNING",
        (Level::INFO, _) => "LOG",
        (Level::DEBUG, _) => "DEBUG1",
        _ => "DEBUG2",
    };
    SEVERITIES.iter().position(|severity| *severity == name).unwrap_or(0)
}

/// The message of an event, and the other fields of an event or a span.
#[derive(Default)]
struct Fields {
    message: String,
    named: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.named, " {name}={value:?}"),
        };
    }
}

struct OpenSpan {
    fields: Fields,
    opened: Instant,
}

struct Lines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        // The threshold changes on reload.
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        severity(metadata) >= THRESHOLD.load(Relaxed)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(OpenSpan { fields, opened: Instant::now() });
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(open) = span.extensions_mut().get_mut::<OpenSpan>()
        {
            values.record(&mut open.fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let path = context.event_scope(event).map(path).unwrap_or_default();
        write(event.metadata(), &format!("{path}{}{}", fields.message, fields.named));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        let opened = span.extensions().get::<OpenSpan>().map(|open| open.opened);
        let millis = opened.map_or(0.0, |opened| opened.elapsed().as_secs_f64() * 1e3);
        write(span.metadata(), &format!("{}took {millis:.1} ms", path(span.scope())));
    }
}

/// `outer{a=1}: inner: `
fn path<S: for<'a> LookupSpan<'a>>(scope: Scope<'_, S>) -> String {
    let mut path = String::new();
    for span in scope.from_root() {
        let extensions = span.extensions();
        let _ = match extensions.get::<OpenSpan>().map(|open| open.fields.named.trim_start()) {
            None | Some("") => write!(path, "{}: ", span.name()),
            Some(fields) => write!(path, "{}{{{fields}}}: ", span.name()),
        };
    }
    path
}

fn write(metadata: &Metadata<'_>, text: &str) {
    let (now, pid) = (jiff::Timestamp::now(), std::process::id());
    let severity = SEVERITIES[severity(metadata)];
    let prefix = format!("{} UTC [{pid}] {severity}:  ", now.strftime("%Y-%m-%d %H:%M:%S%.3f"));
    // A log that cannot be written is no reason to stop serving.
    let _ = io::stderr().write_all(line(prefix, text).as_bytes());
}

fn line(prefix: String, text: &str) -> String {
    let mut line = prefix;
    for character in text.chars() {
        if line.len() >= MAX_LINE_BYTES {
            line.push_str("...");
            break;
        } else if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line.push('\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_makes_one_line_that_a_pipe_takes_whole() {
        assert_eq!(line("> ".into(), "a\r\nb\x1b[2Jé"), "> a\\r\\nb\\u{1b}[2Jé\n");
        let long = line(String::new(), &"\u{2028}".repeat(5000));
        assert!(long.len() <= 4096 && long.ends_with("...\n"));
    }
}
