//! Passes what the library logs through `tracing` on to PostgreSQL's log.

use std::fmt::Debug;

use pgrx::PgLogLevel;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::error::{Code, Error};

/// Call once, in the postmaster.
pub fn install() {
    tracing::subscriber::set_global_default(ServerLog).expect("the library is loaded once");
}

struct ServerLog;

impl Subscriber for ServerLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let (code, level) = match *event.metadata().level() {
            Level::ERROR | Level::WARN => (Code::ERRCODE_WARNING, PgLogLevel::WARNING),
            Level::INFO => (Code::ERRCODE_SUCCESSFUL_COMPLETION, PgLogLevel::LOG),
            _ => (Code::ERRCODE_SUCCESSFUL_COMPLETION, PgLogLevel::DEBUG2),
        };
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| message += &format!("{value:?}"));
        Error::new(code, message).report(level);
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
