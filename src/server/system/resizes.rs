//! Asking for a resize, and following it.

use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use super::{Arguments, Caller, SystemFunction, SystemView, bigint, function, row_function, view};
use crate::error::{Error, Result, SqlState};
use crate::server::resize::Requester;
use crate::sizing::ResizeProgress;
use crate::sql::types::Type::{self, Bool, Float8, Int4, Int8, Text};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, RowSink};

pub const VIEWS: &[SystemView] = &[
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
    function("pg_start_resize", &[Text], Int8, |caller, args| start(caller, args, None, false))
        .superuser_only(),
    function("pg_start_resize", &[Text, Int4], Int8, |caller, args| {
        start(caller, args, Some(args.int(1)?), false)
    })
    .superuser_only(),
    function("pg_start_resize_on_demand", &[Text], Int8, |caller, args| {
        start(caller, args, None, true)
    })
    .superuser_only(),
    function("pg_start_resize_on_demand", &[Text, Int4], Int8, |caller, args| {
        start(caller, args, Some(args.int(1)?), true)
    })
    .superuser_only(),
    function("pg_wait_for_resize", &[Int8], Bool, |caller, args| {
        requester(caller).wait(job_id(args)?, None).map(Value::from)
    })
    .superuser_only(),
    function("pg_wait_for_resize", &[Int8, Int4], Bool, |caller, args| {
        let timeout = milliseconds(args.int(1)?, 0)?;
        requester(caller).wait(job_id(args)?, Some(timeout)).map(Value::from)
    })
    .superuser_only(),
    function("pg_cancel_resize", &[Int8], Bool, |caller, args| {
        Ok(caller.instance.mailbox.cancel(job_id(args)?).into())
    })
    .superuser_only(),
    row_function("pg_get_buffer_resize_status", STATUS, status),
];

fn requester<'a>(&Caller { server, child, instance, .. }: &Caller<'a>) -> Requester<'a> {
    Requester { server, child, mailbox: &instance.mailbox, pool: &instance.pool, on_demand: false }
}

fn start(
    caller: &Caller,
    args: Arguments,
    timeout_ms: Option<i64>,
    on_demand: bool,
) -> Result<Value> {
    let timeout = timeout_ms.map(|given| milliseconds(given, 1)).transpose()?;
    Ok(bigint(Requester { on_demand, ..requester(caller) }.start(args.text(0)?, timeout)?.id))
}

fn job_id(args: Arguments) -> Result<u64> {
    let id = args.int(0)?;
    let invalid = |_| {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{id} is not the id of a resize"))
    };
    u64::try_from(id).map_err(invalid)
}

fn milliseconds(given: i64, least: i64) -> Result<Duration> {
    if given < least {
        let message = format!("the timeout must be at least {least} ms");
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
    }
    Ok(Duration::from_millis(given.unsigned_abs()))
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
    let target = job.map_or(sizes.size, |job| job.target());
    let row = [sizes.active.get(), sizes.size.get(), target.get(), pid];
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
    let Some(posted) = instance.mailbox.current() else { return Ok(()) };
    let ResizeProgress { job, phase, bytes_done, bytes_total, waiting_for_pid, .. } =
        posted.progress;
    sink(&[
        bigint(job.id),
        instance.mailbox.resizer().pid.load(Acquire).into(),
        job.requested_by.into(),
        job.cause.name().into(),
        (*phase).into(),
        bigint(job.old_size_bytes),
        bigint(job.target_size_bytes),
        bigint(bytes_done),
        bigint(bytes_total),
        waiting_for_pid.into(),
        job.started_at.into(),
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
            job.started_at.into(),
            job.requested_by.into(),
            job.cause.name().into(),
            record.outcome.name().into(),
            bigint(job.old_size_bytes),
            bigint(job.target_size_bytes),
            bigint(record.new_size_bytes),
            record.duration_ms().into(),
            bigint(record.pages_moved),
            bigint(record.pages_written),
            bigint(record.pages_evicted),
            record.message.as_deref().into(),
            record.reason.as_deref().into(),
        ])
    })
}
