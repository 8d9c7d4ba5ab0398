//! Turns `tracing` events and spans into lines on standard error.
//!
//! Every process writes there by itself, so a line is one `write`.

mod format;

use std::fmt;
use std::io::{self, Write as _};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry, Scope};

use self::format::{LogEntry, LogFields};
use super::settings::Settings;
use crate::error::Error;

/// Least important first. As in PostgreSQL, LOG outranks the errors of single statements.
const SEVERITIES: [&str; 9] =
    ["DEBUG2", "DEBUG1", "INFO", "NOTICE", "WARNING", "ERROR", "LOG", "FATAL", "PANIC"];

/// The index of the least severity that is written.
static THRESHOLD: AtomicUsize = AtomicUsize::new(4);
static JSON: AtomicBool = AtomicBool::new(false);

/// Sends this process's events and panics, and those of its future children, to the log.
pub fn install() {
    // A command that runs the server may have a subscriber already, and then that one serves.
    let _ = tracing::subscriber::set_global_default(Registry::default().with(LogLayer));
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(target: "PANIC", "{panic}");
        // Unwinding would release shared locks over half-changed data.
        std::process::abort();
    }));
}

pub fn configure(settings: &Settings) {
    JSON.store(settings.log_format() == "json", Relaxed);
    let name = settings.log_min_messages();
    // The levels that are not listed are the debugging levels beyond the second.
    let index = SEVERITIES.iter().position(|severity| severity.eq_ignore_ascii_case(name));
    THRESHOLD.store(index.unwrap_or(0), Relaxed);
}

macro_rules! report {
    ($target:expr, $level:expr, $error:ident) => {
        tracing::event!(
            target: $target,
            $level,
            sqlstate = $error.code.as_str(),
            message = $error.message,
            detail = $error.detail,
            context = $error.context,
            hint = $error.hint,
        )
    };
}

pub fn warning(error: &Error) {
    report!(module_path!(), Level::WARN, error);
}

pub fn error(error: &Error) {
    report!(module_path!(), Level::ERROR, error);
}

/// An error that ends a session or a process.
pub fn fatal(error: &Error) {
    report!("FATAL", Level::ERROR, error);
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

struct Collector<'a>(&'a mut LogFields);

impl Visit for Collector<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.name(), value.to_owned()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.push((field.name(), format!("{value:?}")));
    }
}

struct OpenSpan {
    fields: LogFields,
    opened: Instant,
}

struct LogLayer;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogLayer {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        // The threshold changes on reload.
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        severity(metadata) >= THRESHOLD.load(Relaxed)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = LogFields::default();
        attributes.record(&mut Collector(&mut fields));
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(OpenSpan { fields, opened: Instant::now() });
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(open) = span.extensions_mut().get_mut::<OpenSpan>()
        {
            values.record(&mut Collector(&mut open.fields));
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = LogFields::default();
        event.record(&mut Collector(&mut fields));
        write(event.metadata(), context.event_scope(event), fields);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        let opened = span.extensions().get::<OpenSpan>().map(|open| open.opened);
        let millis = opened.map_or(0.0, |opened| opened.elapsed().as_secs_f64() * 1e3);
        let fields = vec![("message", format!("took {millis:.1} ms"))];
        write(span.metadata(), Some(span.scope()), fields);
    }
}

fn write<S: for<'a> LookupSpan<'a>>(
    metadata: &Metadata<'_>,
    scope: Option<Scope<'_, S>>,
    fields: LogFields,
) {
    let spans = scope.into_iter().flat_map(Scope::from_root).map(|span| {
        let fields = span.extensions().get::<OpenSpan>().map(|open| open.fields.clone());
        (span.name(), fields.unwrap_or_default())
    });
    let entry = LogEntry {
        time: jiff::Timestamp::now(),
        pid: std::process::id(),
        severity: SEVERITIES[severity(metadata)],
        spans: spans.collect(),
        fields,
    };
    let line = if JSON.load(Relaxed) { entry.json() } else { entry.text() };
    // A log that cannot be written is no reason to stop serving.
    let _ = io::stderr().write_all(line.as_bytes());
}
