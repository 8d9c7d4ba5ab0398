//! The server's processes: what they do, and signals to them.

use std::iter::zip;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Caller, DATABASE_OID, SystemFunction, SystemView, bigint, function, view, void};
use crate::error::{Error, Result, SqlState};
use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::server::POSTGRES;
use crate::server::instance::Instance;
use crate::server::slots::BackendType;
use crate::sql::types::Type::{self, Bool, Float8, Int4, Int8, Name, Oid, Text, Void};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, NoticeLevel, RowSink};

pub const VIEWS: &[SystemView] =
    &[view("pg_stat_activity", ACTIVITY, activity), view("pg_stat_database", DATABASE, database)];

pub const FUNCTIONS: &[SystemFunction] = &[
    function("pg_backend_pid", &[], Int4, |caller, _| Ok(caller.child.pid.into())),
    function("pg_cancel_backend", &[Int4], Bool, |caller, args| {
        signal(caller, args.int(0)?, Signal::SIGINT).map(Value::from)
    }),
    function("pg_terminate_backend", &[Int4], Bool, |caller, args| {
        signal(caller, args.int(0)?, Signal::SIGTERM).map(Value::from)
    }),
    function("pg_postmaster_start_time", &[], Type::TIMESTAMPTZ, |caller, _| {
        Ok(caller.child.postmaster_start.into())
    }),
    function("pg_stat_reset", &[], Void, |caller, _| {
        reset_statistics(caller.instance);
        caller.storage.buffers().reset_io_counts();
        Ok(void(()))
    })
    .superuser_only(),
    function("pg_sleep", &[Float8], Void, |caller, args| sleep(caller, args.float(0)?).map(void)),
];

const ACTIVITY: ColumnDefs = &[
    ("datid", Oid),
    ("datname", Name),
    ("pid", Int4),
    ("usesysid", Oid),
    ("usename", Name),
    ("application_name", Text),
    ("client_addr", Text),
    ("client_port", Int4),
    ("backend_start", Type::TIMESTAMPTZ),
    ("xact_start", Type::TIMESTAMPTZ),
    ("query_start", Type::TIMESTAMPTZ),
    ("state_change", Type::TIMESTAMPTZ),
    ("state", Text),
    ("query", Text),
    ("backend_type", Text),
    ("wait_event_type", Text),
];

fn activity(Caller { role, instance, storage, .. }: &Caller, sink: RowSink) -> Result<()> {
    let lock_waiters = storage.lock_waiters();
    let time = |micros| if micros == 0 { Value::Null } else { Value::Timestamp(micros) };
    instance.activity.snapshots().try_for_each(|process| {
        let is_client = process.kind == BackendType::Client;
        let is_open = is_client && (role.superuser || process.role == role.oid);
        let of_client = |value: Value| if is_client { value } else { Value::Null };
        let private = |value: Value| if is_open { value } else { Value::Null };
        let query = if is_client && !is_open { "<insufficient privilege>" } else { &process.query };
        sink(&[
            of_client(DATABASE_OID.into()),
            of_client(POSTGRES.into()),
            process.pid.into(),
            of_client(process.role.into()),
            of_client(process.user.as_str().into()),
            if is_client { process.application.as_str() } else { "" }.into(),
            private(process.address.map(|address| address.ip().to_string()).into()),
            private(process.address.map_or(-1, |address| i32::from(address.port())).into()),
            time(process.started),
            private(time(process.transaction_started)),
            private(time(process.query_started)),
            private(time(process.state_changed)),
            private(process.state.name().into()),
            query.into(),
            process.kind.name().into(),
            private(lock_waiters.contains(&process.pid).then_some("Lock").into()),
        ])
    })
}

const DATABASE: ColumnDefs = &[
    ("datid", Oid),
    ("datname", Name),
    ("numbackends", Int4),
    ("xact_commit", Int8),
    ("xact_rollback", Int8),
    ("blks_read", Int8),
    ("blks_hit", Int8),
];

fn database(Caller { instance, .. }: &Caller, sink: RowSink) -> Result<()> {
    let sessions = instance.counters.sessions.load(Relaxed);
    let totals = zip(database_totals(instance), &instance.counters.totals_at_reset);
    let since_reset = totals.map(|(now, then)| bigint(now.saturating_sub(then.load(Relaxed))));
    let row = [DATABASE_OID.into(), POSTGRES.into(), sessions.into()];
    sink(&row.into_iter().chain(since_reset).collect::<Vec<_>>())
}

/// Commits, rollbacks, pages read and pages hit. Each process counts its own, so a reset cannot
/// zero them: it notes where they stand.
fn database_totals(instance: &Instance) -> [u64; 4] {
    let ((commits, rollbacks), pool) = (instance.activity.transactions(), instance.pool.stats());
    [commits, rollbacks, pool.reads, pool.hits]
}

fn reset_statistics(instance: &Instance) {
    zip(database_totals(instance), &instance.counters.totals_at_reset)
        .for_each(|(now, at_reset)| at_reset.store(now, Relaxed));
}

fn signal(caller: &Caller, pid: i64, signal: Signal) -> Result<bool> {
    let Caller { role, server, instance, .. } = caller;
    let target = u32::try_from(pid).ok().and_then(|pid| instance.activity.find(pid));
    let Some(target) =
        target.filter(|target| matches!(target.kind, BackendType::Client | BackendType::Resizer))
    else {
        let message = format!("PID {pid} is not a backend process");
        server.notice(NoticeLevel::Warning, Error::new(SqlState::WARNING, message));
        return Ok(false);
    };
    if !role.superuser && (target.kind != BackendType::Client || target.role != role.oid) {
        let message = format!("permission denied to signal process {pid}");
        return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
            .with_detail("Only a superuser may signal a process that belongs to another role."));
    }
    if target.kind == BackendType::Resizer {
        return Ok(instance.mailbox.cancel_current(&caller.host()));
    }
    let sent = process::send(target.pid, signal);
    // A session that has signalled itself fails in this statement, not in some later one.
    server.check_interrupts().map(|()| sent)
}

fn sleep(caller: &Caller, seconds: f64) -> Result<()> {
    let start = Instant::now();
    let length = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
    while let Some(left) = length.checked_sub(start.elapsed()) {
        caller.server.check_interrupts()?;
        caller.child.latch().wait(Some(left.min(Duration::from_secs(86_400))));
    }
    Ok(())
}
