//! The system views. `docs/monitoring.md` describes their columns.

mod advice;
mod archiver;
mod buffers;
mod map;
mod processes;
mod resizes;
mod settings;

use super::backend::Backend;
use crate::error::{Error, Result, SqlState};
use crate::sql::types::Value;
use crate::sql::{Role, RowSink, ViewDef};

pub static DEFINITIONS: &[ViewDef] = &[
    ViewDef { name: "pg_buffer_advice", columns: advice::COLUMNS },
    ViewDef { name: "pg_buffer_map", columns: map::COLUMNS },
    ViewDef { name: "pg_buffercache", columns: buffers::CACHE },
    ViewDef { name: "pg_resize_history", columns: resizes::HISTORY },
    ViewDef { name: "pg_settings", columns: settings::COLUMNS },
    ViewDef { name: "pg_shmem_segments", columns: buffers::SEGMENTS },
    ViewDef { name: "pg_stat_activity", columns: processes::ACTIVITY },
    ViewDef { name: "pg_stat_archiver", columns: archiver::COLUMNS },
    ViewDef { name: "pg_stat_database", columns: processes::DATABASE },
    ViewDef { name: "pg_stat_memory", columns: processes::MEMORY },
    ViewDef { name: "pg_stat_progress_resize", columns: resizes::PROGRESS },
];

/// PostgreSQL's oid for the database `postgres`.
const DATABASE_OID: u32 = 5;

pub fn rows(backend: &Backend, view: &ViewDef, caller: &Role, sink: RowSink) -> Result<()> {
    let instance = &backend.child.instance;
    match view.name {
        "pg_buffer_advice" => advice::rows(&instance.pool, sink),
        "pg_buffer_map" => map::rows(backend, sink),
        // It shows which parts of other roles' tables are in use.
        "pg_buffercache" if !caller.superuser => Err(Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            "permission denied for view pg_buffercache",
        )),
        "pg_buffercache" => buffers::cache(backend, sink),
        "pg_resize_history" => resizes::history(instance, sink),
        "pg_settings" => settings::rows(backend, caller, sink),
        "pg_shmem_segments" => buffers::segments(instance, sink),
        "pg_stat_activity" => processes::activity(instance, caller, sink),
        "pg_stat_archiver" => archiver::rows(instance, sink),
        "pg_stat_database" => processes::database(instance, sink),
        "pg_stat_memory" => processes::memory(&backend.child, sink),
        "pg_stat_progress_resize" => resizes::progress(instance, sink),
        name => unreachable!("{name} is not a view"),
    }
}

fn bigint(count: u64) -> Value {
    Value::Int(i64::try_from(count).unwrap_or(i64::MAX))
}
