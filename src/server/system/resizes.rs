//! Asking for a resize, and following it.

use std::sync::atomic::Ordering::Acquire;

use super::{Arguments, Caller, SystemFunction, View, bigint, function, row_function, view};
use crate::error::Result;
use crate::server::resize::Requester;
use crate::sql::types::Type::{self, Bool, Float8, Int4, Int8, Text};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, RowSink};

pub const VIEWS: &[View] = &[
    view("pg_stat_progress_resize", PROGRESS, progress),
    view("pg_resize_history", HISTORY, history),
];

pub const FUNCTIONS: &[SystemFunction] = &[
    function("pg_resize_shared_buffers", &[], Bool, |caller, _| {
        requester(caller).resize_to_configured_size().map(Value::from)
    })
    .superuser_only(),
    function("pg_resize_shared_buffers", &[Text], Text, |caller, args| {
        requester(caller).resize(args.text(0)?, true).map(Value::from)
    })
    .superuser_only(),
    function("pg_resize_shared_buffers", &[Text, Bool], Text, |caller, args| {
        requester(caller).resize(args.text(0)?, args.bool(1)?).map(Value::from)
    })
    .superuser_only(),
    row_function("pg_get_buffer_resize_status", STATUS, status),
];

fn requester<'a>(&Caller { host, child, instance, .. }: &Caller<'a>) -> Requester<'a> {
    Requester { host, child, mailbox: &instance.mailbox, pool: &instance.pool }
}

const STATUS: ColumnDefs = &[
    ("active_nbuffers", Int4),
    ("current_nbuffers", Int4),
    ("target_nbuffers", Int4),
    ("resizer_pid", Int4),
];

fn status(Caller { instance, .. }: &Caller, _: Arguments) -> Result<Value> {
    // Read first: if there is no job now, the sizes read after it are those that the last one left.
    let job = instance.mailbox.current();
    let sizes = instance.pool.sizes();
    let pid = job.map_or(0, |_| instance.mailbox.resizer().pid.load(Acquire));
    let target = job.map_or(sizes.current, |job| job.target);
    let row = [sizes.active.get(), sizes.current.get(), target.get(), pid];
    Ok(Value::Array(row.map(Value::from).into()))
}

const PROGRESS: ColumnDefs = &[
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

fn progress(Caller { instance, .. }: &Caller, sink: RowSink) -> Result<()> {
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

const HISTORY: ColumnDefs = &[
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

fn history(Caller { instance, .. }: &Caller, sink: RowSink) -> Result<()> {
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
