//! The SQL functions that act on the server rather than on values.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use super::host::Backend;
use crate::error::{Error, Result, SqlState};
use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::server::activity::Kind;
use crate::server::resize;
use crate::sql::types::Type::{self, Bool, Float8, Int4, Int8, RegClass, Text, Void};
use crate::sql::types::Value;
use crate::sql::{FunctionDef, Host, Returns, Role, Severity};
use crate::storage::LockMode;

const fn public(name: &'static str, args: &'static [Type], result: Type) -> FunctionDef {
    FunctionDef { name, args, result: Returns::Value(result), superuser_only: false }
}

const fn restricted(name: &'static str, args: &'static [Type], result: Type) -> FunctionDef {
    FunctionDef { superuser_only: true, ..public(name, args, result) }
}

pub static DEFINITIONS: &[FunctionDef] = &[
    public("current_setting", &[Text], Text),
    public("current_setting", &[Text, Bool], Text),
    public("set_config", &[Text, Text, Bool], Text),
    public("pg_backend_pid", &[], Int4),
    public("pg_cancel_backend", &[Int4], Bool),
    public("pg_terminate_backend", &[Int4], Bool),
    public("pg_postmaster_start_time", &[], Type::TIMESTAMPTZ),
    public("pg_sleep", &[Float8], Void),
    public("pg_prewarm", &[RegClass], Int8),
    public("pg_buffer_advice_samples", &[], Int8),
    restricted("pg_reload_conf", &[], Bool),
    restricted("pg_switch_wal", &[], Text),
    restricted("pg_check_buffers", &[], Bool),
    restricted("pg_resize_shared_buffers", &[], Bool),
    restricted("pg_resize_shared_buffers", &[Text], Text),
    restricted("pg_resize_shared_buffers", &[Text, Bool], Text),
    #[cfg(feature = "faults")]
    restricted("fault_set", &[Text, Text, Int4], Void),
    #[cfg(feature = "faults")]
    restricted("fault_clear", &[], Void),
    #[cfg(feature = "faults")]
    restricted("fault_trapped_pid", &[], Int4),
    #[cfg(feature = "faults")]
    restricted("fault_hold_page", &[Type::Oid, Int8], Void),
    FunctionDef {
        name: "pg_get_buffer_resize_status",
        args: &[],
        result: Returns::Row(&[
            ("active_nbuffers", Int4),
            ("current_nbuffers", Int4),
            ("target_nbuffers", Int4),
            ("resizer_pid", Int4),
        ]),
        superuser_only: false,
    },
];

pub fn call(
    backend: &Backend,
    function: &FunctionDef,
    args: &[Value],
    caller: &Role,
) -> Result<Vec<Value>> {
    let value = match (function.name, args) {
        ("current_setting", [Value::Text(name), missing_ok @ ..]) => {
            let is_missing = |error: &Error| error.code != SqlState::INSUFFICIENT_PRIVILEGE;
            match backend.show(name, caller) {
                Err(error) if is_missing(&error) && missing_ok == [Value::Bool(true)] => {
                    Value::Null
                }
                shown => shown?.value.into(),
            }
        }
        ("set_config", [Value::Text(name), Value::Text(value), Value::Bool(local)]) => {
            backend.set(name, Some(value), *local, caller)?;
            backend.show(name, caller)?.value.into()
        }
        ("pg_backend_pid", []) => backend.child.pid.into(),
        ("pg_cancel_backend", &[Value::Int(pid)]) => {
            signal(backend, pid, Signal::SIGINT, caller)?.into()
        }
        ("pg_terminate_backend", &[Value::Int(pid)]) => {
            signal(backend, pid, Signal::SIGTERM, caller)?.into()
        }
        ("pg_postmaster_start_time", []) => backend.child.site.started.into(),
        ("pg_sleep", &[Value::Float(seconds)]) => sleep(backend, seconds).map(|()| "")?.into(),
        ("pg_prewarm", &[Value::Int(relation)]) => prewarm(backend, relation, caller)?.into(),
        ("pg_buffer_advice_samples", []) => {
            Value::Int(backend.child.instance.pool.miss_curve().samples().cast_signed())
        }
        ("pg_reload_conf", []) => reload(backend).map(|()| true)?.into(),
        ("pg_switch_wal", []) => backend.storage.switch_wal().to_string().into(),
        ("pg_check_buffers", []) => check_buffers(backend).map(|()| true)?.into(),
        ("pg_resize_shared_buffers", []) => resize::to_configured_size(backend)?.into(),
        ("pg_resize_shared_buffers", [Value::Text(size), wait @ ..]) => {
            resize::to_size(backend, size, wait != [Value::Bool(false)])?.into()
        }
        ("pg_get_buffer_resize_status", []) => {
            return Ok(resize::status(&backend.child.instance).map(Value::from).to_vec());
        }
        #[cfg(feature = "faults")]
        (name, _) if name.starts_with("fault_") => {
            super::fault_functions::call(backend, name, args)?
        }
        _ => unreachable!("{} was called with the wrong types", function.name),
    };
    Ok(vec![value])
}

fn signal(backend: &Backend, pid: i64, signal: Signal, caller: &Role) -> Result<bool> {
    let instance = &backend.child.instance;
    let target = u32::try_from(pid).ok().and_then(|pid| instance.activity.find(pid));
    let Some(target) = target.filter(|target| matches!(target.kind, Kind::Client | Kind::Resizer))
    else {
        let message = format!("PID {pid} is not a backend process");
        backend.notice(Severity::Warning, Error::new(SqlState::WARNING, message));
        return Ok(false);
    };
    if !caller.superuser && (target.kind != Kind::Client || target.role != caller.oid) {
        let message = format!("permission denied to signal process {pid}");
        return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
            .with_detail("Only a superuser may signal a process that belongs to another role."));
    }
    if target.kind == Kind::Resizer {
        return Ok(instance.mailbox.cancel_current());
    }
    let sent = process::send(target.pid, signal);
    // A session that has signalled itself fails in this statement, not in some later one.
    backend.check_interrupts().map(|()| sent)
}

fn sleep(backend: &Backend, seconds: f64) -> Result<()> {
    let start = Instant::now();
    let length = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
    while let Some(left) = length.checked_sub(start.elapsed()) {
        backend.check_interrupts()?;
        backend.child.latch().wait(Some(left.min(Duration::from_secs(86_400))));
    }
    Ok(())
}

fn prewarm(backend: &Backend, relation: i64, caller: &Role) -> Result<i64> {
    let storage = &backend.storage;
    let file_in = |table: &crate::storage::Table| {
        table.files().find_map(|(file, id)| (i64::from(id) == relation).then_some(file))
    };
    let listed = storage.tables()?.into_iter().find(|table| file_in(table).is_some());
    // The file may have been replaced or dropped before the lock was had.
    let locked = listed.map(|table| storage.open_table_by_id(table.id, LockMode::Read));
    let locked = locked.transpose()?.flatten();
    let Some((table, file)) = locked.and_then(|table| file_in(&table).map(|file| (table, file)))
    else {
        let message = format!("relation with OID {relation} is not a table or an index");
        return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
    };
    crate::sql::check_access(&table, caller)?;
    Ok(storage.prewarm(file)? as i64)
}

/// Waits until the postmaster has read the files, so that the next statement can rely on them.
fn reload(backend: &Backend) -> Result<()> {
    let child = &backend.child;
    let counters = &child.instance.counters;
    let ticket = counters.reloads_asked.fetch_add(1, AcqRel) + 1;
    process::send(child.site.postmaster, Signal::SIGHUP);
    while counters.reloads_done.load(Acquire) < ticket {
        backend.check_interrupts()?;
        child.latch().wait(None);
    }
    if let Err(error) = child.site.reload_settings() {
        backend.notice(Severity::Warning, error.with_detail("The old settings stay in force."));
    }
    Ok(())
}

fn check_buffers(backend: &Backend) -> Result<()> {
    backend.storage.pool().audit().map_err(|broken| {
        Error::new(SqlState::DATA_CORRUPTED, format!("the buffer pool is inconsistent: {broken}"))
    })
}
