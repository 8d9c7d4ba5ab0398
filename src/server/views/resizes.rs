//! `pg_stat_progress_resize` and `pg_resize_history`.

use std::sync::atomic::Ordering::Acquire;

use super::bigint;
use crate::error::Result;
use crate::server::instance::Instance;
use crate::sql::types::Type::{self, Float8, Int4, Int8, Text};
use crate::sql::{ColumnDefs, RowSink};

pub const PROGRESS: ColumnDefs = &[
    ("id", Int8),
    ("pid", Int4),
    ("requested_by", Int4),
    ("cause", Text),
    ("phase", Text),
    ("old_size", Int8),
    ("target_size", Int8),
    ("bytes_done", Int8),
    ("bytes_total", Int8),
    ("waiting_for_pid", Int4),
    ("started_at", Type::TIMESTAMPTZ),
];

pub fn progress(instance: &Instance, sink: RowSink) -> Result<()> {
    let Some(job) = instance.mailbox.current() else { return Ok(()) };
    sink(&[
        bigint(job.id),
        instance.mailbox.resizer().pid.load(Acquire).into(),
        job.cause.requester().map(|requester| requester.pid).into(),
        job.cause.name().into(),
        job.progress.map_or("starting", |progress| progress.phase.name()).into(),
        bigint(job.old.bytes()),
        bigint(job.target.bytes()),
        bigint(job.progress.map_or(0, |progress| progress.bytes_done)),
        bigint(job.progress.map_or(0, |progress| progress.bytes_total)),
        job.progress.and_then(|progress| progress.waiting_for).into(),
        job.started.into(),
    ])
}

pub const HISTORY: ColumnDefs = &[
    ("id", Int8),
    ("started_at", Type::TIMESTAMPTZ),
    ("requested_by", Int4),
    ("cause", Text),
    ("outcome", Text),
    ("old_size", Int8),
    ("target_size", Int8),
    ("new_size", Int8),
    ("duration_ms", Float8),
    ("pages_moved", Int8),
    ("pages_written", Int8),
    ("pages_evicted", Int8),
    ("message", Text),
    ("reason", Text),
];

pub fn history(instance: &Instance, sink: RowSink) -> Result<()> {
    instance.mailbox.history().iter().try_for_each(|record| {
        let job = record.job;
        sink(&[
            bigint(job.id),
            job.started.into(),
            job.cause.requester().map(|requester| requester.pid).into(),
            job.cause.name().into(),
            record.outcome.name().into(),
            bigint(job.old.bytes()),
            bigint(job.target.bytes()),
            bigint(record.new.bytes()),
            (record.duration.as_micros() as f64 / 1e3).into(),
            bigint(record.pages.moved),
            bigint(record.pages.written),
            bigint(record.pages.evicted),
            record.message.as_ref().map(|message| message.as_str()).into(),
            job.cause.reason().map(|reason| reason.to_string()).into(),
        ])
    })
}
